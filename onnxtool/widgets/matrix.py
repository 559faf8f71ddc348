"""The support matrix as a widget: ops by backends, and below them the cases of the chosen op."""

from __future__ import annotations

from typing import Any

import traitlets
from ipywidgets import VBox

from onnxtool.draw.frontend import bundle
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.panel import Panel, with_fallback
from onnxtool.widgets.table import Table
from onnxtool.zoo.matrix import MatrixResult


class _Grid(Panel):
    _esm = bundle("matrix.js")
    _css = bundle("grid.css")

    selected = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    _data = traitlets.Dict().tag(sync=True)


class MatrixView(Lasting, VBox):
    """Shows a `MatrixResult`. `selected` is the chosen op, and `cases.frame` holds its cases."""

    selected = traitlets.Unicode(None, allow_none=True)

    def __init__(self, result: MatrixResult) -> None:
        self.result = result
        self.cases = Table(empty="Choose an op to see its cases, and why they fail.")
        self.cases.layout.max_height = "300px"
        grid = _Grid(_data={"totals": result._totals, "ops": list(result._by_op().values())})
        super().__init__([JobBar(state="done", message=result.headline), grid, self.cases])
        self.add_class("ot-frame")
        traitlets.link((self, "selected"), (grid, "selected"))

    @traitlets.observe("selected")
    def _show_cases(self, _change: object) -> None:
        cases = self.result.cases
        chosen = cases[cases["op"] == self.selected].sort_values(
            "status", key=lambda s: s == "ok", kind="stable"
        )
        self.cases.frame = chosen[["case", "backend", "opset", "status", "error"]]

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return with_fallback(self, repr(self.result), self.result._repr_html_())
