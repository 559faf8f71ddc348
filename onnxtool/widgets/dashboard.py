"""The dashboard of a sweep: it fills while the sweep runs, and opens a clicked model in the explorer."""

from __future__ import annotations

import inspect
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import traitlets
from ipywidgets import VBox

from onnxtool.core import progress
from onnxtool.core.display import html_card
from onnxtool.draw.frontend import bundle
from onnxtool.model import Model
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.panel import Panel, close_all, with_fallback
from onnxtool.zoo import schedule, tally
from onnxtool.zoo.records import Row
from onnxtool.zoo.result import SweepResult
from onnxtool.zoo.sweep import sweep

if TYPE_CHECKING:
    from onnxtool.widgets.explorer import Explorer

REFRESH_SECONDS = 0.3
_WORK_PER_REFRESH = 20  # the sweep gets this many times as long as the last refresh took


def dashboard(source: Any, backends: Any = (), **options: Any) -> Dashboard:
    """Start `sweep(source, backends, **options)` in the background, and show its results as they arrive."""
    inspect.signature(sweep).bind(source, backends, **options)  # a misspelt option is an error here and now
    board = Dashboard()
    board._start(lambda: sweep(source, backends, **options))
    return board


class _Board(Panel):
    _esm = bundle("dashboard.js")
    _css = bundle("grid.css")

    selected = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    _backend = traitlets.Unicode(None, allow_none=True).tag(sync=True)  # whose cell was clicked
    _data = traitlets.Dict().tag(sync=True)


class Dashboard(Lasting, VBox):
    """`result` is the sweep so far, `selected` the chosen model's name, and `explorer` the view of it."""

    selected = traitlets.Unicode(None, allow_none=True)

    def __init__(self, result: SweepResult | None = None) -> None:
        self.job = JobBar(state="done", message=result.headline) if result is not None else JobBar()
        self.explorer: Explorer | None = None
        self._opening = JobBar()
        self.result = SweepResult([], {}) if result is None else result
        self._board = _Board(_data=_data(self.result))  # now: the browser may draw it before any update
        self._frame = VBox([self.job, self._board]).add_class("ot-frame")
        self._lock = threading.Lock()
        super().__init__([self._frame])
        traitlets.link((self, "selected"), (self._board, "selected"))
        self._board.observe(self._open, ["selected", "_backend"])

    def wait(self, timeout: float | None = None) -> SweepResult:
        """The result, once the sweep has ended and the chosen model is open."""
        self.job.wait(timeout)
        self._opening.wait(timeout)
        return self.result

    def cancel(self) -> None:
        """Stop the sweep. What has arrived stays."""
        self.job.cancel()

    def close(self) -> None:
        self.cancel()
        for part in (self._frame, self._opening, self.explorer):
            close_all(part)
        super().close()

    def _start(self, run: Callable[[], SweepResult]) -> None:
        rows: list[Row] = []
        due = 0.0

        def refresh(*, now: bool = False) -> None:
            nonlocal due
            start = time.monotonic()
            if len(rows) > len(self.result.rows) and (now or start >= due):
                self._show(SweepResult(list(rows), schedule.versions(row.target for row in rows)))
                due = start + max(REFRESH_SECONDS, _WORK_PER_REFRESH * (time.monotonic() - start))

        def work() -> SweepResult:
            try:
                with (
                    schedule.following(rows.extend),
                    progress.watching(replace(progress.current(), on_wait=refresh)),
                ):
                    return run()
            except BaseException:
                refresh(now=True)
                raise

        self.job.run(work, title="Sweep", done=self._show)

    def _show(self, result: SweepResult) -> None:
        self.result = result
        self._board._data = _data(result)

    def _open(self, change: dict[str, Any]) -> None:
        if change["old"] == change["new"] and self.explorer:  # a second click only retries what did not open
            return
        result, name, clicked = self.result, self._board.selected, self._board._backend
        self._opening.cancel()
        self._place(None)
        if name is None:
            return
        # The backend that was clicked, or else the first that failed.
        rows = [row for row in result.rows if row.entry.name == name]
        rows.sort(key=lambda row: (row.backend != clicked, row.verdict.ok is not False))
        backends = [row.target.backend for row in rows if row.target]

        def show(model: Model) -> None:
            from onnxtool.widgets.explorer import explore

            self._place(explore(model, next((b for b in backends if model.graph.format in b.formats), None)))

        self.children = [self._frame, self._opening]
        self._opening.run(lambda: result.load(name), title=f"Opening {name}", done=show)

    def _place(self, explorer: Explorer | None) -> None:
        with self._lock:
            before, self.explorer = self.explorer, explorer
            self.children = [self._frame, explorer] if explorer else [self._frame]
        if before:
            before.close()

    def _repr_mimebundle_(self, **_: Any) -> Any:
        if self.job.state == "running":
            text = "A sweep is running. Show `.wait()` for its result where widgets do not render."
            return with_fallback(self, text, html_card(text))
        return with_fallback(self, repr(self.result), self.result._repr_html_())


def _data(result: SweepResult) -> dict[str, Any]:
    """The result in few bytes, since each refresh sends it all. A model's ops are positions in `ops`."""
    position = {op["op"]: index for index, op in enumerate(result._ops)}
    models = []
    for name, group in itertools.groupby(result.rows, lambda row: row.entry.name):
        rows = list(group)
        verdicts = [row.verdict for row in rows]
        cells = [(v.status, ", ".join(v.ops), v.error, ", ".join(v.other)) for v in verdicts]
        models.append((name, rows[0].facts.nodes, [position[op] for op in rows[0].facts.ops], cells))
    return {
        "totals": result._totals,
        "predicted": tally.predicted(result.rows),
        "priorities": result._priorities,
        "ops": [(op["op"], op["models"], [op[name] for name in result.backends]) for op in result._ops],
        "models": models,
    }
