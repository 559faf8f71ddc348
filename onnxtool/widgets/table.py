"""A DataFrame that sorts, filters and scrolls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import traitlets

from onnxtool.core.display import html_card, html_table, text_table
from onnxtool.draw.frontend import bundle
from onnxtool.draw.rows import table_data
from onnxtool.widgets.panel import Panel, with_fallback

if TYPE_CHECKING:
    import pandas as pd


class Table(Panel):
    """Shows `frame`. `selected` is the position in `frame` of the chosen row, however it is sorted.

    The column named `wrap` gets lines of its own under each row. `empty` is shown in place of no rows.
    The numbers of the column named `bar` are also drawn as bars.
    Rows that agree in the columns `kinds` are counted on a button, which shows them alone.
    """

    _esm = bundle("table_widget.js")
    _css = bundle("table.css")

    selected = traitlets.CInt(None, allow_none=True).tag(sync=True)
    empty = traitlets.Unicode("No rows.").tag(sync=True)
    _data = traitlets.Dict().tag(sync=True)

    def __init__(
        self,
        frame: pd.DataFrame | None = None,
        *,
        wrap: str | None = None,
        bar: str | None = None,
        kinds: Sequence[str] = (),
        **traits: Any,
    ) -> None:
        self._wrap, self._bar, self.kinds = wrap, bar, kinds
        super().__init__(**traits)
        self.frame = frame

    @property
    def frame(self) -> pd.DataFrame | None:
        return self._frame

    @frame.setter
    def frame(self, frame: pd.DataFrame | None) -> None:
        data = {} if frame is None else table_data(frame, wrap=self._wrap, bar=self._bar, kinds=self.kinds)
        self._frame = frame
        with self.hold_sync():
            self.selected = None
            self._data = data

    def _repr_mimebundle_(self, **_: Any) -> Any:
        if self.frame is None:
            return with_fallback(self, self.empty, html_card(self.empty))
        return with_fallback(self, text_table(self.frame), html_card("", html_table(self.frame)))
