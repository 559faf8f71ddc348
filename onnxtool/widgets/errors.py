"""The errors of a comparison: their plot along the graph, and a look at any tensor's values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import ipywidgets
import traitlets

from onnxtool.core.errors import InputError
from onnxtool.diagnose.compare import error_plot, error_tables
from onnxtool.diagnose.compare.verb import compare
from onnxtool.draw.frontend import bundle
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.graph.types import shape_of
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.panel import Panel, close_all, with_fallback
from onnxtool.widgets.table import Table

if TYPE_CHECKING:
    from onnxtool.diagnose.compare.result import NumbersResult

LISTED_ELEMENTS = 500


def with_errors(result: NumbersResult) -> NumbersResult:
    """For a background job: `errors` may run the model again, which must not hold up the page."""
    _ = result.errors
    return result


class ErrorPlot(Panel):
    """`selected` is a position in the `errors` table. A click or an arrow key moves it."""

    _esm = bundle("errors.js")
    _css = bundle("errors.css")

    selected = traitlets.CInt(None, allow_none=True).tag(sync=True)
    _plot = traitlets.Dict().tag(sync=True)
    _facts: traitlets.List[Any] = traitlets.List().tag(sync=True)

    def show(self, errors: Any) -> None:
        points = [(point.x, point.y, point.text) for point in error_plot.points(errors)]
        self._plot = {"html": error_plot.svg(errors), "points": points}


class ErrorsView(Lasting, ipywidgets.VBox):
    """Shows a `result` of `compare`. `selected` is a node's id; `tensor` names the tensor in view."""

    selected = traitlets.CInt(None, allow_none=True)
    tensor = traitlets.Unicode(None, allow_none=True)

    def __init__(self, result: NumbersResult | None = None) -> None:
        self.result: NumbersResult | None = None
        self.plot = ErrorPlot()
        self.values = Table(empty="Click the plot, or a node, to see a tensor's values.")
        self.table = Table(empty="No tensor has been compared.")
        self.inputs = Table(empty="No inputs.")
        self._tabs = ipywidgets.Tab(
            [self.values, self.table, self.inputs], titles=["Values", "Tensors", "Inputs"]
        )
        self._tabs.layout = {"flex": "1 1 auto", "min_height": "0"}
        super().__init__([self.plot, self._tabs])
        self.add_class("ot-errors-view")
        for panel in (self.plot, self.table):
            panel.observe(self._picked, "selected")
        if result is not None:
            self.show(result)

    def show(self, result: NumbersResult) -> None:
        """Show another result, starting at its first tensor at fault."""
        self.tensor = self.selected = None
        self.result, errors = result, result.errors
        self.plot.show(errors)
        self.table.frame = errors[["op", "tensor", "error", "own_error", "verdict"]]
        self.inputs.frame = error_tables.described(result.inputs)
        blamed = errors["verdict"].isin(["wrong", "ill-conditioned", "precision", "overflow"])
        self.tensor = next(iter(errors["tensor"][blamed]), None)

    def _picked(self, change: dict[str, Any]) -> None:
        if change["new"] is not None and self.result is not None:
            self.tensor = self.result.errors["tensor"].iloc[change["new"]]

    @traitlets.validate("tensor")
    def _check_tensor(self, proposal: dict[str, Any]) -> str | None:
        if proposal["value"] is not None:
            if self.result is None:
                raise InputError("There is no result yet. Call `show(result)` first.")
            self.result.values(proposal["value"])
        return proposal["value"]

    @traitlets.observe("selected")
    def _follow_node(self, _change: object) -> None:
        if self.result is not None:
            errors = self.result.errors
            names = errors["tensor"][errors["node"] == self.selected].tolist()
            if self.tensor not in names:
                self.tensor = next(iter(names), None)

    @traitlets.observe("tensor")
    def _follow_tensor(self, _change: object) -> None:
        if self.result is None or self.tensor is None:
            self.plot.selected = self.table.selected = self.values.frame = None
            self.plot._facts = []
            return
        errors = self.result.errors
        row = next(iter(errors.index[errors["tensor"] == self.tensor]), None)
        actual, expected = self.result.values(self.tensor)
        sides = {self.result.backend: actual, "reference": expected}
        described = error_tables.described({side: item for side, item in sides.items() if item is not None})
        self.plot._facts = described.to_numpy().tolist()
        self.values.frame = error_tables.elements(actual, expected, LISTED_ELEMENTS)
        self.plot.selected = self.table.selected = row
        if row is not None:
            self.selected = int(errors["node"][row])

    def close(self) -> None:
        for child in self.children:
            close_all(child)
        super().close()

    def _repr_mimebundle_(self, **_: Any) -> Any:
        if self.result is None:
            return with_fallback(self, "No result", "No result")
        return with_fallback(self, repr(self.result), self.result._repr_html_())


class ErrorsExplorer(Lasting, ipywidgets.VBox):
    """A comparison beside the picture of its model, with the means to run it on other made-up inputs."""

    selected = traitlets.CInt(None, allow_none=True)

    def __init__(self, result: NumbersResult) -> None:
        self.graph, self.errors, self.job = GraphView(result.model), ErrorsView(), JobBar()
        sizes = {
            dim: size
            for value in result.model.graph.inputs
            for dim, size in zip(
                shape_of(value.declared) or (), getattr(result.inputs[value.name], "shape", ()), strict=False
            )
            if isinstance(dim, str) and "+" not in dim
        }
        self.sizes = {name: _number(name, size) for name, size in sizes.items()}
        self.seed = _number("seed", 0)
        button = ipywidgets.Button(description="Run on new inputs", tooltip="Make up inputs of these sizes")
        button.on_click(self.job.guard(lambda _button: self.rerun()))
        toolbar = ipywidgets.HBox([*self.sizes.values(), self.seed, button]).add_class("ot-toolbar")
        panels = ipywidgets.HBox([self.graph, self.errors]).add_class("ot-errors-panels")
        super().__init__([toolbar, self.job, panels])
        self.add_class("ot-frame")
        for panel in (self.graph, self.errors):
            traitlets.link((self, "selected"), (panel, "selected"))
        self._show(result)
        self.job.message = result.headline

    def rerun(self) -> None:
        """Compare again in the background, on inputs made up from the sizes and the seed in the toolbar."""
        model, setup = self.result.model, self.result.setup
        shapes = {name: box.value for name, box in self.sizes.items()}
        options: dict[str, Any] = {
            "inputs": make_inputs(model.graph, shapes=shapes, seed=self.seed.value),
            "reference": setup.given_reference,
            "tolerance": setup.given_tolerance,
            "metric": setup.metric,
            "timeout": setup.trials.limits.timeout,
            "memory": setup.trials.limits.memory,
        }
        self.job.run(
            lambda: with_errors(compare(model, setup.backend, **options)), title="Comparing", done=self._show
        )

    def close(self) -> None:
        for child in self.children:
            close_all(child)
        super().close()

    def _show(self, result: NumbersResult) -> None:
        self.result = result
        self.graph.color(result.node_errors, title="error")
        self.graph.mark(result)
        self.errors.show(result)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return with_fallback(self, repr(self.result), self.result._repr_html_() + self.graph.still_html())


def _number(name: str, value: int) -> ipywidgets.BoundedIntText:
    return ipywidgets.BoundedIntText(value, min=0, max=2**31, description=name[:40])
