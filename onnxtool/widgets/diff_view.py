"""Two models side by side, with the table of what changed between them."""

from __future__ import annotations

import html
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from onnxtool.core.display import html_card
from onnxtool.core.files import PathLike
from onnxtool.diagnose.diff.picture import listing, paint
from onnxtool.diagnose.diff.verb import Diff
from onnxtool.draw.frontend import bundle
from onnxtool.draw.saving import picture_format
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.panel import with_fallback
from onnxtool.widgets.table import Table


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

    def __init__(self, diff: Diff | None = None) -> None:
        self.diff: Diff | None = None
        self.before, self.after = _Side(), _Side()
        self.table = _ChangeTable(kinds=("change", "op"), empty="No changes.")
        self._headline, *self._captions = (_label() for _ in range(3))
        self._following = False
        self._rows: list[tuple[int | None, int | None]] = []
        sides = [
            widgets.VBox([caption, picture]).add_class("ot-diff-side")
            for caption, picture in zip(self._captions, (self.before, self.after), strict=True)
        ]
        super().__init__([self._headline, widgets.HBox(sides), self.table])
        self.add_class("ot-frame").add_class("ot-diff")
        self.table.observe(self._row_chosen, "selected")
        for picture in (self.before, self.after):
            picture.observe(self._node_chosen, "selected")
        if diff is not None:
            self.show(diff)

    def show(self, diff: Diff) -> None:
        self.diff = diff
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
                paint(picture.view, diff.changes, side)
                picture.diff = diff
                picture.mark(diff)  # draws it again, and gives saved pictures the headline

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
        for picture, beside, other in zip(
            (self.before, self.after), self.diff._beside, (after, before), strict=True
        ):
            picture._look_at(None if other is None else beside.get(other))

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


def _label() -> widgets.HTML:
    return widgets.HTML().add_class("ot-diff-label").add_class("mathjax_ignore")
