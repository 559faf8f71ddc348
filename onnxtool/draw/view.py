"""A model as someone is looking at it: what is open, marked and coloured. Widgets and files both use it."""

from __future__ import annotations

from typing import Any

from onnxtool.core.problems import Problem
from onnxtool.draw.cards import Marks, Types
from onnxtool.draw.folding import Folding
from onnxtool.draw.overlay import Overlay
from onnxtool.draw.picture import Picture, findings_of, marks_of
from onnxtool.draw.scene import Scene
from onnxtool.graph.analysis.shapes import declared_types
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

PROBLEM_BOXES = 120  # problems are brought into a still picture until it has this many boxes


class View:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.folding = Folding(graph)
        self.types: Types = graph.types if "types" in vars(graph) else declared_types(graph.index)
        self.findings: list[Problem] = []
        self.marks: Marks = {}
        self.overlay: Overlay | None = None
        self.around: Node | None = None  # show only this node's neighbourhood
        self.steps = 2
        self.selected: Node | None = None

    @classmethod
    def still(cls, graph: Graph, problems: Any, boxes: int | None, shapes: bool) -> View:
        """The view for a picture that nobody can click on."""
        view = cls(graph)
        view.types = graph.types if shapes else declared_types(graph.index)
        view.mark(problems)
        view.folding.reveal_some(view.marks, PROBLEM_BOXES)
        if boxes is not None:
            view.folding.unfold(boxes)
        return view

    def mark(self, problems: Any) -> None:
        findings = findings_of(problems)
        self.marks, self.findings = marks_of(self.graph, findings), findings

    def picture(self) -> Picture:
        self.folding.pinned = {*list(self.marks)[:PROBLEM_BOXES], *filter(None, [self.selected])}
        only = self.folding.neighbors(self.around, self.steps) if self.around else None
        return Picture(Scene(self.folding, only), self.types, self.marks, self.overlay)
