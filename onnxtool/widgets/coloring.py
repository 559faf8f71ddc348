"""The controls under the picture: what to colour by, and the sizes of symbolic dimensions."""

from __future__ import annotations

from typing import Any

import ipywidgets as w
import traitlets

from onnxtool.core.errors import InputError
from onnxtool.draw.cards import clip
from onnxtool.draw.overlay import Combine
from onnxtool.graph.analysis.costs import costs
from onnxtool.graph.sizes import parse_size, symbols
from onnxtool.graph.types import shape_of, shape_text
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.panel import choose_quietly

FAMILY = "op family"
COSTS = {"parameters": "parameters", "multiply-accumulates": "macs", "activation bytes": "activation_bytes"}
MAX_FIELDS = 6


class Coloring(w.VBox):
    shapes = traitlets.Dict()

    def __init__(self, graph: GraphView) -> None:
        self._graph = graph
        self._extras: dict[str, tuple[Any, Combine]] = {}
        self._fields: dict[str, w.Text] = {}
        self.job = JobBar()
        self.choice = w.Dropdown(description="Colour by", options=[FAMILY, *COSTS])
        self._on_choice = self.job.guard(self._paint)
        self.choice.observe(self._on_choice, "value")
        self._row = w.HBox([self.choice]).add_class("ot-toolbar")
        super().__init__([self._row, self.job])
        self.add_class("ot-coloring")

    def reset(self) -> None:
        """Follow the picture's new model."""
        graph = self._graph.view.graph
        self._extras = {}
        hints = dict.fromkeys(symbols(graph), "any")
        for value in graph.inputs:
            if None in (shape := shape_of(value.declared) or ()):  # a size with no name to set it by
                hints[value.name] = shape_text(shape)
        for field in self._fields.values():
            field.close()
        self._fields = {name: self._field(name, hint) for name, hint in list(hints.items())[:MAX_FIELDS]}
        self._row.children = [self.choice, *self._fields.values()]
        known = {*hints, *(value.name for value in graph.inputs)}
        self.shapes = {name: size for name, size in self.shapes.items() if name in known}
        self._offer(self.choice.value if self.choice.value in COSTS else FAMILY)
        self._paint()

    def add(self, title: str, values: Any, combine: Combine = "max", *, choose: bool = True) -> None:
        if choose:
            self.job.reset()
            self._graph.color(values, title=title, combine=combine)
        self._extras[title] = (values, combine)
        self._offer(title if choose else self.choice.value)

    def remove(self, title: str) -> None:
        chosen = self.choice.value
        self._extras.pop(title, None)
        self._offer(FAMILY if chosen == title else chosen)
        if chosen == title:
            self._paint()

    def _offer(self, chosen: str) -> None:
        choose_quietly(
            self.choice, list(dict.fromkeys([FAMILY, *COSTS, *self._extras])), chosen, self._on_choice
        )

    def _field(self, name: str, hint: str) -> w.Text:
        def typed(change: dict[str, Any]) -> None:
            text, single = change["new"].strip(), hint == "any"
            size = parse_size(text, single=single)
            if text and size is None:
                raise InputError(
                    f"The size of {name} is like {128 if single else '1x3x224x224'}, not {text!r}."
                )
            others = {key: size for key, size in self.shapes.items() if key != name}
            self.shapes = others | ({name: size} if text else {})

        field = w.Text(_size_text(self.shapes.get(name)), description=clip(name, 20), placeholder=hint)
        field.continuous_update = False
        field.observe(self.job.guard(typed), "value")
        return field.add_class("ot-size" if hint == "any" else "ot-sizes")

    @traitlets.observe("shapes")
    def _resize(self, _change: object) -> None:
        for name, field in self._fields.items():
            field.value = _size_text(self.shapes.get(name))
        if self.choice.value in COSTS:
            self._paint()

    def _paint(self, _change: object = None) -> None:
        title, view = self.choice.value, self._graph.view
        self.job.reset()
        if title in self._extras:
            values, combine = self._extras[title]
            self._graph.color(values, title=title, combine=combine)
        elif title in COSTS:
            by_input = any(value.name in self.shapes for value in view.graph.inputs)
            assumed = {} if by_input else dict.fromkeys(symbols(view.graph), 1)
            sizes = {} if title == "parameters" else assumed | self.shapes
            at = ", ".join(f"{name}={_size_text(size)}" for name, size in sizes.items())

            def done(table: Any) -> None:
                column = table[COSTS[title]]
                unknown = f"; unknown for {column.isna().sum():,} nodes" * bool(column.isna().any())
                if view is self._graph.view:
                    self._graph.color(column, title=title + f" at {at}" * bool(at) + unknown, combine="sum")

            self.job.run(lambda: costs(view.graph, sizes), title="Counting", done=done)
        elif view.overlay:
            self._graph.color(None)


def _size_text(size: Any) -> str:
    return "x".join(map(str, size)) if isinstance(size, tuple | list) else "" if size is None else str(size)
