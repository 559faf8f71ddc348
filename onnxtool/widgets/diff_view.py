"""Two models side by side, with the table of what changed between them."""

from __future__ import annotations

import html
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from onnxtool.core.display import html_card
from onnxtool.core.errors import InputError
from onnxtool.core.files import PathLike
from onnxtool.diagnose.diff.picture import listing, paint
from onnxtool.diagnose.diff.verb import Diff
from onnxtool.draw.frontend import bundle
from onnxtool.draw.overlay import Overlay
from onnxtool.draw.saving import picture_format
from onnxtool.widgets import colors
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.panel import choose_quietly, with_fallback
from onnxtool.widgets.ranking import is_ranked
from onnxtool.widgets.table import Table
from onnxtool.widgets.tabs import visible

_CHANGES = "changes"


class _ChangeTable(Table):
    _css = bundle("diff.css")


class _Side(GraphView):
    diff: Diff | None = None

    def save(self, path: PathLike) -> Path:
        """A page has both sides."""
        return (
            self.diff.save(path)
            if self.diff is not None and picture_format(path) == ".html"
            else super().save(path)
        )


class DiffView(Lasting, widgets.VBox):
    """Choosing a row, or a node in either picture, selects the same node in all three."""

    def __init__(self, diff: Diff | None = None, comparison: Any = None) -> None:
        self.diff: Diff | None = None
        self._comparison: Any = None
        self._origins: dict[int, int] = {}
        self._colors: dict[str, colors.Colors] = {}
        self.coloring = widgets.ToggleButtons(options=[_CHANGES]).add_class("ot-switch")
        self.before, self.after = _Side(), _Side()
        self.table = _ChangeTable(kinds=("change", "op"), empty="No changes.")
        self._headline, *self._captions = (_label() for _ in range(3))
        self._following = False
        self._rows: list[tuple[int | None, int | None]] = []
        sides = [
            widgets.VBox([caption, picture]).add_class("ot-diff-side")
            for caption, picture in zip(self._captions, (self.before, self.after), strict=True)
        ]
        header = widgets.HBox([self._headline, self.coloring]).add_class("ot-diff-header")
        super().__init__([header, widgets.HBox(sides), self.table])
        self.add_class("ot-frame").add_class("ot-diff")
        self.table.observe(self._row_chosen, "selected")
        for picture in (self.before, self.after):
            picture.observe(self._node_chosen, "selected")
        self.coloring.observe(self._paint, "value")
        if diff is not None:
            self.show(diff, comparison)

    def show(self, diff: Diff, comparison: Any = None) -> None:
        """With the result of `compare(after, backend, original=before)`, it can colour by error."""
        if comparison is not None and not _is_about(comparison, diff):
            raise InputError(
                "To colour by error, pass the result of `compare(after, backend, original=before)`."
            )
        self.diff, self._comparison = diff, comparison
        self._origins = {} if comparison is None else _origins(comparison, diff)
        table, self._rows = listing(diff.changes)
        with self._leading():
            self._headline.value = "<br>".join(
                [f"<b>{html.escape(diff.headline)}</b>", *map(html.escape, diff.notes)]
            )
            self.table.frame = table
            for side, caption in zip(("before", "after"), self._captions, strict=True):
                picture, model = getattr(self, side), getattr(diff, side)
                caption.value = f"<b>{side.title()}</b> {html.escape(model.title)}"
                picture.show(model)
                picture.wait()
                picture.diff = diff
        offered = [] if comparison is None else [colors.errors(comparison)]
        offered += [colors.effects(comparison)] if offered and is_ranked(comparison) else []
        self._colors = {each.title: each for each in offered}
        titles = [*self._colors, _CHANGES]
        choose_quietly(self.coloring, titles, titles[0], self._paint)
        visible(self.coloring, offered)
        self._paint()

    def _paint(self, _change: object = None) -> None:
        diff, chosen, result = self.diff, self._colors.get(self.coloring.value), self._comparison
        assert diff is not None
        for side in ("before", "after"):
            picture = getattr(self, side)
            if chosen is None:
                paint(picture.view, diff.changes, side)
            else:
                values = chosen.values
                if side == "before":
                    values = values[values.index.isin(self._origins)].rename(self._origins)
                picture.view.overlay = Overlay(picture.view.graph, values, chosen.title, chosen.combine)
            # This draws it again, and gives saved pictures the headline.
            picture.mark(result if chosen and side == "after" else diff)

    @contextmanager
    def _leading(self) -> Iterator[None]:
        """While one panel sets the others, their own observers keep still."""
        self._following = True
        try:
            yield
        finally:
            self._following = False

    def _row_chosen(self, change: dict[str, Any]) -> None:
        if not self._following and change["new"] is not None:
            with self._leading():
                self._select(*self._rows[change["new"]])

    def _node_chosen(self, change: dict[str, Any]) -> None:
        if self._following or self.diff is None:
            return
        chosen = change["new"]
        if change["owner"] is self.before:
            ids = chosen, self.diff.pairs.get(chosen)
        else:
            ids = next((first for first, second in self.diff.pairs.items() if second == chosen), None), chosen
        with self._leading():
            self._select(*ids)
            self.table.selected = self._rows.index(ids) if chosen is not None and ids in self._rows else None

    def _select(self, before: int | None, after: int | None) -> None:
        assert self.diff is not None
        self.before.selected, self.after.selected = before, after
        places = self.diff._beside[0] | self._origins, self.diff._beside[1]
        for picture, beside, other in zip((self.before, self.after), places, (after, before), strict=True):
            picture._look_at(beside.get(other) if other is not None and picture.selected is None else None)

    def close(self) -> None:
        for panel in (self.before, self.after, self.table):
            panel.close()
        super().close()

    def _repr_mimebundle_(self, **_: Any) -> Any:
        if self.diff is None:
            return with_fallback(self, "No diff", html_card("No diff"))
        halves = (
            f'<div style="flex:1">{picture.still_html()}</div>' for picture in (self.before, self.after)
        )
        return with_fallback(
            self,
            repr(self.diff),
            f'{self.diff._repr_html_()}<div style="display:flex">{"".join(halves)}</div>',
        )


def _is_about(comparison: Any, diff: Diff) -> bool:
    models = getattr(comparison, "original", None), getattr(comparison, "model", None)
    return all(
        model is not None and model.graph.proto.graph.node == side.graph.proto.graph.node
        for model, side in zip(models, (diff.before, diff.after), strict=True)
    )


def _origins(comparison: Any, diff: Diff) -> dict[int, int]:
    """For each node of the converted model, the original's node whose result it helps to make."""
    named, errors = diff.before.graph.main.values, comparison.errors
    found = {after: before for before, after in diff.pairs.items()}
    for number, tensor in zip(errors["node"], errors["original"], strict=True):
        if (value := named.get(tensor)) and value.producer:
            found[number] = value.producer.id
    # An integer product or a weight has no match of its own, but what reads it has.
    for node in reversed(diff.after.graph.order):
        readers = (reader.id for value in node.writes for reader in value.consumers)
        if node.id not in found and (reader := next(filter(found.__contains__, readers), None)) is not None:
            found[node.id] = found[reader]
    return found


def _label() -> widgets.HTML:
    return widgets.HTML().add_class("ot-diff-label").add_class("mathjax_ignore")
