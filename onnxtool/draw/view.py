"""A model as someone is looking at it: what is open, marked and coloured. Widgets and files both use it."""

from __future__ import annotations

from typing import Any

from onnxtool.core.problems import Problem
from onnxtool.core.result import Result
from onnxtool.core.sharing import without_paths
from onnxtool.draw import overview
from onnxtool.draw.cards import Caption, Marks, Types, Writer, clip
from onnxtool.draw.folding import WHOLE_BELOW, Folding
from onnxtool.draw.overlay import Overlay
from onnxtool.draw.palette import BAD, GOOD, QUIET
from onnxtool.draw.picture import Picture, findings_of, marks_of
from onnxtool.draw.scene import Scene
from onnxtool.graph.analysis.shapes import declared_types
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

LISTED_FAULTS = 5
TINY = 12  # nodes. So few are better drawn a little smaller than folded.
PROBLEM_BOXES = 120  # problems are brought into a still picture until it has this many boxes


class View:
    def __init__(self, graph: Graph, *, on_screen: bool = False) -> None:
        """A small model starts whole, however long it is, unless it has to fit `on_screen`."""
        self.graph = graph
        self.folding = Folding(graph)
        self.types: Types = graph.types if "types" in vars(graph) else declared_types(graph.index)
        self.findings: list[Problem] = []
        self.verdict: Result | None = None
        self.marks: Marks = {}
        self.overlay: Overlay | None = None
        self.around: Node | None = None  # show only this node's neighbourhood
        self.steps = 2
        self.selected: Node | None = None
        if self.folding.root.weight > (TINY if on_screen else WHOLE_BELOW):
            overview.fit(self.folding, Writer(self.folding.tree, self.types, {}))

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
        self.verdict = problems if isinstance(problems, Result) else None

    def caption(self) -> Caption:
        """What no box can say: the verdict, which names the backend, and the faults of the whole model."""
        lines = []
        if (verdict := self.verdict) is not None:
            sign, tone = ("✔ ", GOOD) if verdict.ok else ("✘ ", BAD)
            lines.append(
                (sign + verdict.headline, tone) if verdict._is_verdict else (verdict.headline, QUIET)
            )
        whole = list(dict.fromkeys(problem.message for problem in self.findings if problem.node is None))
        lines += [(f"The whole model: {message}", BAD) for message in whole[:LISTED_FAULTS]]
        if more := whole[LISTED_FAULTS:]:
            lines.append((f"… and {len(more):,} more", BAD))
        return [(clip(without_paths(text), 400), tone) for text, tone in lines]

    def picture(self) -> Picture:
        self.folding.pinned = {*list(self.marks)[:PROBLEM_BOXES], *filter(None, [self.selected])}
        only = self.folding.neighbors(self.around, self.steps) if self.around else None
        return Picture(Scene(self.folding, only), self.types, self.marks, self.overlay, self.caption())
