"""A conversion to EzPC: its stages beside the picture, error and headroom by scale, and the costs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import ipywidgets
import traitlets

from onnxtool.converters.ezpc.pipeline import STAGES, largest_scale
from onnxtool.converters.ezpc.result import EzpcResult
from onnxtool.core import progress
from onnxtool.core.display import byte_size, html_card, html_details, html_table
from onnxtool.core.errors import BackendError
from onnxtool.core.result import Result
from onnxtool.draw.frontend import bundle
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.experiment.reference import run_reference
from onnxtool.model import Model
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.log import Log
from onnxtool.widgets.panel import Panel, with_fallback

if TYPE_CHECKING:
    import pandas as pd

_TITLES = ("ONNX", "AST", "Optimized", "Typed", "IR", "EzPC")


class Tuning(Panel):
    """The scale slider under its plots, and the table of costs, whose rows choose the passes."""

    _esm = bundle("ezpc.js")
    _css = bundle("ezpc.css")

    scale = traitlets.CInt().tag(sync=True)
    swap = traitlets.Bool().tag(sync=True)
    liveness = traitlets.Bool().tag(sync=True)
    _largest = traitlets.Int().tag(sync=True)
    _points: Any = traitlets.List().tag(sync=True)
    _costs: Any = traitlets.List().tag(sync=True)
    _notes: Any = traitlets.List().tag(sync=True)


class EzpcView(Lasting, ipywidgets.VBox):
    """`stage`, `scale`, `swap` and `liveness` choose the `text` on show; the files stay as they were written.

    `selected` is a node's id. `precision` fills in the background, on `inputs` or on seeded ones.
    """

    stage = traitlets.Enum(STAGES, "ezpc")
    scale = traitlets.CInt()
    swap = traitlets.Bool()
    liveness = traitlets.Bool()
    selected = traitlets.CInt(None, allow_none=True)

    def __init__(self, result: EzpcResult, *, inputs: Any = None) -> None:
        self.result = result
        self.precision: pd.DataFrame | None = None
        self._compiled = result.compilation
        chosen = {name: self._compiled.options[name] for name in ("scale", "swap", "liveness")}
        self.graph = GraphView(Model(self._compiled.front.graph), layout={"flex": "2 1 0"})  # with its sizes
        self.jobs = JobBar()
        self._pages = {stage: Log() for stage in STAGES}
        self._tabs = ipywidgets.Tab(list(self._pages.values()), titles=_TITLES, layout={"flex": "3 1 0"})
        self._tuning = Tuning(_largest=largest_scale(self._compiled.program.bitlength), _costs=self._costs())
        halves = ipywidgets.HBox([self.graph, self._tabs])
        halves.add_class("ot-ezpc-stages")
        super().__init__([halves, self._tuning, self.jobs], **chosen)
        self.add_class("ot-frame")

        for name in chosen:
            traitlets.link((self, name), (self._tuning, name))
        for panel in (self.graph, *self._pages.values()):
            traitlets.link((self, "selected"), (panel, "selected"))
        # While it builds its tabs, the browser may report that none is chosen.
        ways = (STAGES.index, lambda index: self.stage if index is None else STAGES[index])
        traitlets.link((self, "stage"), (self._tabs, "selected_index"), ways)
        self.observe(self.jobs.guard(self._show), list(chosen))
        self._show()
        self.jobs.run(lambda: self._measure(inputs), title="Measuring")

    @property
    def text(self) -> str:
        return self._pages[self.stage].text

    def wait(self, timeout: float | None = None) -> pd.DataFrame:
        """`precision`, once every scale has been tried."""
        self.jobs.wait(timeout)
        return self.precision

    def close(self) -> None:
        if self.comm:
            self.jobs.cancel()
            for child in (*self._pages.values(), self._tabs, self.graph, *self.children):
                child.close()
        super().close()

    def _costs(self) -> list[dict[str, Any]]:
        return [
            row | {"memory": byte_size(row["peak_bytes"])} for row in self.result.costs.to_dict("records")
        ]

    def _show(self, _change: object = None) -> None:
        """Every page is filled, so that turning to one needs no answer from a kernel that may be busy."""
        for page in self._pages.values():
            page.clear()  # so that no other scale's text stays on show if this one does not compile
        self._compiled = self._compiled.varied(scale=self.scale, swap=self.swap, liveness=self.liveness)
        self._tuning._notes = list(self._compiled.notes())
        for stage, page in self._pages.items():
            lines = self._compiled.lines(stage)
            with page.hold_sync():
                page.link = dict(lines).get
                page.show("\n".join(line.text for line in lines))
                page._turn_to_selected(None)

    def _measure(self, inputs: Any) -> Result:
        import pandas as pd

        graph = self.result.compilation.front.graph
        feeds = make_inputs(graph, inputs)
        answer = run_reference(graph, feeds)
        if answer.outputs is None:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in answer.failures.items())
            raise BackendError(f"The error cannot be measured, since nothing runs the model. {reasons}")
        rows: list[pd.DataFrame] = []
        # A large model takes seconds for each, so the scales of most interest come first.
        waiting = set(range(1, self._tuning._largest + 1))
        while waiting:
            progress.report("scales", len(rows), len(rows) + len(waiting))
            waiting.remove(scale := min(waiting, key=lambda scale: abs(scale - self.scale)))
            with progress.watching(progress.Watcher(cancelled=progress.current().cancelled)):
                rows.append(self.result.precision(feeds, answer.outputs, scales=[scale]))
            self.precision = pd.concat(rows).sort_values("scale", ignore_index=True)
            self._tuning._points = [
                {
                    "scale": row.scale,
                    "error": row.error if math.isfinite(row.error) else None,
                    "headroom": row.headroom,
                    "where": "" if pd.isna(row.node) else graph.nodes[row.node].label,
                }
                for row in self.precision.itertuples()
            ]
        source = "seeded random inputs" if inputs is None else "your inputs"
        return Result(True, f"{self.result.headline}. Errors are against {answer.reference}, on {source}.")

    def _repr_mimebundle_(self, **_: Any) -> Any:
        parts = html_table(self.result.costs), html_details("The program", self.text)
        card = html_card(self.result.headline, *parts, ok=True)
        return with_fallback(self, repr(self.result), card)
