"""A model as someone is looking at it: what is open, marked and coloured. Widgets and files both use it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from onnxtool.core import files
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.draw import svg
from onnxtool.draw.cards import Marks, Types
from onnxtool.draw.folding import Folding
from onnxtool.draw.overlay import Overlay
from onnxtool.draw.picture import Picture, findings_of, marks_of
from onnxtool.draw.raster import png
from onnxtool.draw.scene import Scene
from onnxtool.graph.analysis.shapes import declared_types
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

FORMATS = (".svg", ".png", ".dot", ".html")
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

    def save(self, path: files.PathLike, title: str) -> Path:
        content: str | bytes
        files.named(path, protect=self.graph.files).check()
        match picture_format(path):
            case ".svg":
                content = svg.render(self.picture())
            case ".png":
                picture = self.picture()
                content = png(svg.render(picture), picture.layout.width, picture.layout.height)
            case ".dot":
                from onnxtool.draw.dot import digraph

                content = digraph(self.picture()).source
            case _:
                from onnxtool.draw.page import page

                content = page(self, title)
        return files.write(path, content, protect=self.graph.files)


def picture_format(path: files.PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise InputError(f"Cannot tell a picture format from {path}. End the name in {', '.join(FORMATS)}.")
    return suffix
