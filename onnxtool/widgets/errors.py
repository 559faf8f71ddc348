"""The errors of a comparison: their plot along the graph, and a look at any tensor's values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import ipywidgets
import traitlets

from onnxtool.core import progress
from onnxtool.core.errors import InputError
from onnxtool.diagnose.compare import error_plot, error_tables
from onnxtool.diagnose.compare.verb import compare
from onnxtool.draw.frontend import bundle
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.graph.types import shape_of
from onnxtool.widgets import colors
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.panel import Panel, close_all, with_fallback
from onnxtool.widgets.ranking import RankingPage, is_ranked
from onnxtool.widgets.table import Table
from onnxtool.widgets.tabs import Switch, share, visible

if TYPE_CHECKING:
    from onnxtool.diagnose.compare.result import NumbersResult

LISTED_ELEMENTS = 500


def with_errors(result: NumbersResult) -> NumbersResult:
    """For a background job: the tables may run the model again, which must not hold up the page."""
    _ = result.errors, is_ranked(result)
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
        self.table.frame = errors[
            ["op", "tensor", "error", "snr" if result.original else "own_error", "verdict"]
        ]
        self.inputs.frame = error_tables.described(result.inputs)
        blamed = errors["verdict"].isin(["wrong", "ill-conditioned", "precision", "overflow"])
        self.tensor = next(iter(errors["tensor"][blamed]), None)

    @property
    def _other(self) -> str:
        return "reference" if getattr(self.result, "original", None) is None else "original"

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
        sides = {self.result.backend: actual, self._other: expected}
        described = error_tables.described({side: item for side, item in sides.items() if item is not None})
        self.plot._facts = described.to_numpy().tolist()
        elements = error_tables.elements(actual, expected, LISTED_ELEMENTS)
        self.values.frame = elements.rename(columns={"reference": self._other})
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


class NumbersPage(Switch):
    """The ranking of the nodes, if there is one, and the tensors. `below` wants the full width."""

    def __init__(self) -> None:
        self.ranking, self.errors = RankingPage(), ErrorsView()
        super().__init__({"Nodes": self.ranking, "Tensors": self.errors}, linked=[self.ranking, self.errors])
        self.beside = ipywidgets.ToggleButton(
            description="Beside the original", tooltip="Show both models below, coloured by error"
        )
        self._tools = (
            ipywidgets.HBox([self.choice, self.beside]).add_class("ot-toolbar").add_class("ot-actions")
        )
        self.children = [self._tools, self.ranking, self.errors]
        self.job = JobBar()
        self.below = ipywidgets.VBox([self.job])
        self.beside.observe(self.job.guard(self._set_beside), "value")

    def show(self, result: NumbersResult) -> None:
        self.beside.value, ranked = False, is_ranked(result)
        self.errors.show(result)
        if ranked:
            self.ranking.show(result)
            self.selected = int(result.sensitivity["node"].iloc[0])
        self.choice.value = "Nodes" if ranked else "Tensors"
        visible(self._tools, ranked)
        visible(self.beside, result.original is not None)

    def _set_beside(self, _change: object) -> None:
        from onnxtool.diagnose.diff.verb import diff

        self.job.reset()
        old, self.below.children = self.below.children[1:], [self.job]
        for view in old:
            view.close()
        if self.beside.value and (result := self.errors.result) is not None:

            def work() -> None:
                view = diff(result.original, result.model, weights=False).explore(result)
                progress.checkpoint()
                share(self, view.after)
                self.below.children = [self.job, view]

            self.job.run(work, title="Pairing the nodes", done=lambda _: self.job.reset())

    def close(self) -> None:
        close_all(getattr(self, "below", None))
        super().close()


class ErrorsExplorer(Lasting, ipywidgets.VBox):
    """A comparison beside the picture of its model, with the means to run it on other made-up inputs."""

    selected = traitlets.CInt(None, allow_none=True)

    def __init__(self, result: NumbersResult) -> None:
        self.graph, self.numbers, self.job = GraphView(result.model), NumbersPage(), JobBar()
        self.errors = self.numbers.errors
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
        panels = ipywidgets.HBox([self.graph, self.numbers]).add_class("ot-errors-panels")
        super().__init__([toolbar, self.job, panels, self.numbers.below])
        self.add_class("ot-frame")
        for panel in (self.graph, self.numbers):
            share(self, panel)
        self._show(result)
        self.numbers.choice.observe(self._color, "value")
        self.job.reset(result)

    def rerun(self) -> None:
        """Compare again in the background, on inputs made up from the sizes and the seed in the toolbar."""
        model, setup, original = self.result.model, self.result.setup, self.result.original
        shapes = {name: box.value for name, box in self.sizes.items()}
        options: dict[str, Any] = {
            "original": original,
            "reference": setup.given_reference,
            "tolerance": setup.given_tolerance,
            "metric": setup.metric,
            "timeout": setup.trials.limits.timeout,
            "memory": setup.trials.limits.memory,
        }
        if original is None:
            options["inputs"] = make_inputs(model.graph, shapes=shapes, seed=self.seed.value)
        else:  # the inputs are the original's, and the verdict must know that they are made up
            options |= {"shapes": shapes, "seed": self.seed.value}
        self.job.run(
            lambda: with_errors(compare(model, setup.backend, **options)), title="Comparing", done=self._show
        )

    def close(self) -> None:
        for child in self.children:
            close_all(child)
        super().close()

    def _show(self, result: NumbersResult) -> None:
        self.result = result
        self.graph.mark(result)
        self.numbers.show(result)
        self._color()

    def _color(self, _change: object = None) -> None:
        """By what the panel beside the picture shows."""
        shown = (colors.effects if self.numbers.choice.value == "Nodes" else colors.errors)(self.result)
        self.graph.color(shown.values, title=shown.title, combine=shown.combine)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return with_fallback(self, repr(self.result), self.result._repr_html_() + self.graph.still_html())


def _number(name: str, value: int) -> ipywidgets.BoundedIntText:
    return ipywidgets.BoundedIntText(value, min=0, max=2**31, description=name[:40])
