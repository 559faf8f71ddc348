"""`explore`: the picture of a model beside what a backend thinks of it."""

from __future__ import annotations

import html
import threading
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets as w
import traitlets

from onnxtool.backends import catalog
from onnxtool.core import collector, progress
from onnxtool.core.display import html_card, html_table, printable
from onnxtool.core.errors import Cancelled, InputError
from onnxtool.core.files import PathLike
from onnxtool.core.problems import Problem, problems_table
from onnxtool.draw import layout
from onnxtool.draw.cards import clip
from onnxtool.draw.overlay import Combine
from onnxtool.model import Model, load
from onnxtool.widgets.coloring import FAMILY
from onnxtool.widgets.given import accepted
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.opener import Opener
from onnxtool.widgets.panel import choose_quietly, close_all, with_fallback
from onnxtool.widgets.problems_page import bug_report
from onnxtool.widgets.session import Session, State, family
from onnxtool.widgets.settings import Settings
from onnxtool.widgets.tabs import share, visible
from onnxtool.widgets.verbs import VERBS
from onnxtool.widgets.workbench import Workbench

if TYPE_CHECKING:
    import pandas as pd

    from onnxtool.core.result import Result


def explore(model: Any = None, backend: Any = None, *, height: int = 660) -> Explorer:
    """Show a model, and check it on `backend` in the background. With no model, offer some to open."""
    layout.warm_up()
    with collector.paused():
        return Explorer(model, backend, height=height)


class Explorer(Lasting, w.VBox):
    """`selected` is a node's id, `backend` a name or an object, `shapes` the sizes of symbolic dimensions.

    `check`, `compile`, `compare`, `profile` and `fix` do what their buttons do: they return at once, and
    `wait` gives the result. All that it shows is a view of one `Session`.
    """

    selected = traitlets.CInt(None, allow_none=True)
    backend = traitlets.Any()
    shapes = traitlets.Dict()

    def __init__(self, model: Any = None, backend: Any = None, *, height: int = 660) -> None:
        if not (isinstance(height, int | float) and height > 0):
            raise InputError(f"`height` is a number of pixels, such as 660, not {height!r}.")
        with progress.shown():
            loaded = None if model is None else load(model)
        super().__init__()
        self.job = self._awaited = JobBar()
        self._bench = Workbench(height, self._reporting, self.job.guard(self._open_backend))
        self.graph = self._bench.graph
        self._lock = threading.RLock()
        self._current: Session | None = None
        self._state: State | None = None  # the one on show
        self._started: tuple[State, Callable[[], None]] | None = None  # the last job, and how to repeat it
        self._steps: Any = None
        self._opener: Opener | None = None
        self._lay_out()
        self.backend = backend or catalog.usual()
        self._wants_check = backend is not None
        if loaded is None:
            self._toggle_opener()
        else:
            self._open(model, loaded)

    def _lay_out(self) -> None:
        def button(text: str, tooltip: str, action: Callable[[], object]) -> w.Button:
            made = w.Button(description=text, tooltip=tooltip)
            made.on_click(self.job.guard(lambda _: action()))
            return made

        self._title = w.HTML("<b>Open a model</b>").add_class("ot-heading")
        self._version = w.ToggleButtons(options=[("Rewritten", False), ("As opened", True)])
        self._version.add_class("ot-switch").observe(self.job.guard(self._on_version), "value")
        self._names = [*catalog.names(), "all"]
        self._chooser = w.Dropdown(description="Backend", options=[(name, name) for name in self._names])
        self._on_chooser = self.job.guard(self._choose_backend)
        self._chooser.observe(self._on_chooser, "value")
        verbs = [
            *(
                button(name.title(), verb.tooltip, getattr(self, name, partial(self._start, name)))
                for name, verb in VERBS.items()
            ),
            button("Fix", "Rewrite the model until it works", self.fix),
        ]
        verbs[0].button_style = "primary"
        another = button("Open…", "Open another model", self._toggle_opener)
        header = w.HBox([self._title, self._version, self._chooser, *verbs, another]).add_class("ot-toolbar")
        self._settings, self._opening, bench = Settings(self._change), w.VBox(), self._bench
        self.children = [header, self._opening, self._settings, self.job, bench.chores, bench, bench.below]
        for name in ("ot-frame", "ot-explorer", "tex2jax_ignore", "mathjax_ignore"):
            self.add_class(name)
        self._controls = [self._chooser, *verbs, another, self._settings, bench]
        for widget in (self._version, *self._controls):
            visible(widget, False)
        share(self, bench)
        bench.coloring.observe(self._on_sizes, "shapes")
        bench.tabs.observe(self.job.guard(self._on_tab), "selected_index")

    @property
    def _session(self) -> Session:
        if self._current is None:
            raise InputError("No model is open. Choose one in the widget, or call `show(model)`.")
        return self._current

    @property
    def model(self) -> Model:
        """The model in the picture: after `fix`, the rewritten one."""
        return self._session.model

    @property
    def result(self) -> Result | None:
        """The last result for this model with these settings."""
        return self._current.latest if self._current else None

    @property
    def problems(self) -> pd.DataFrame:
        """What the Problems tab lists: the faults of the file, and those of `result`."""
        return problems_table(self._bench.findings)

    def show(self, model: Any) -> None:
        """Show another model. If a backend was chosen, it is checked too."""
        self._open(model, load(model))

    def check(self, backend: Any = None) -> None:
        self._start("check", backend)

    def compile(self, backend: Any = None, *, flags: Any = None, out: PathLike | None = None) -> None:
        """`flags` are added for this once."""
        self.backend = backend or self.backend
        flags = self._settings.mode if flags is None else flags
        self._start("compile", flags=flags, out=out or self._settings.out.strip() or None)

    def compare(self, backend: Any = None, **options: Any) -> None:
        """`options` are those of `onnxtool.compare`. They hold for later runs, and for Fix, until None."""
        from onnxtool.diagnose.compare.verb import compare

        if wrong := options.keys() - accepted(compare, options):
            raise TypeError(f"compare() got an unexpected keyword argument {min(wrong)!r}")
        if "shapes" in options:
            self._session.change(shapes=dict(options.pop("shapes") or {}))
        self._session.give(**options)
        self._start("compare", backend)

    def profile(self, backend: Any = None, *, runs: int | None = None) -> None:
        self._start("profile", backend, runs=runs)

    def fix(self, backend: Any = None) -> None:
        self.backend = backend or self.backend
        self._session.demand_one_backend()
        self._session.change(shapes=dict(self.shapes))
        self.job.reset()
        self._bench.turn_to("Steps")
        self._awaited, self._wants_check = self._stepper().job, True
        self._stepper().fix_all()

    def wait(self, timeout: float | None = None) -> Any:
        """Wait for all background work, and return the last job's result. Raises what the job raised."""
        self.graph._on_seen()
        self._bench.chores.wait(timeout)  # a model that is being opened starts a job
        result = self._awaited.wait(timeout)
        self._bench.wait(timeout)
        return result

    def cancel(self) -> None:
        self._awaited.cancel()

    def color(self, values: Any, *, title: str = "", combine: Combine = "max") -> None:
        """Colour by a Series indexed by node id or name, by an entry of "Colour by", or with None by op."""
        if values is None or isinstance(values, str):
            if values not in (None, *self._bench.coloring.choice.options):
                raise InputError(
                    f"Colour by a Series, or by: {', '.join(self._bench.coloring.choice.options)}."
                )
            self._bench.coloring.choice.value = values or FAMILY
        else:
            name = getattr(values, "name", None)
            self._bench.coloring.add(
                title or (name if isinstance(name, str) else "") or "values", values, combine
            )

    def cut(self) -> Model:
        """The neighbourhood, the search's matches or else the selected node, as a model of its own."""
        return self.graph.cut()

    def save(self, path: PathLike) -> Path:
        """Write the picture as it is now to an `.svg`, `.png`, `.dot` or `.html` file."""
        return self.graph.save(path)

    def close(self) -> None:
        for part in (*getattr(self, "children", ()), getattr(self, "_opener", None)):
            close_all(part)
        super().close()

    # From the user to the session

    def _open(self, source: Any, model: Model) -> None:
        if not self._wants_check and (usual := catalog.usual(model.graph.format)) != catalog.usual():
            self.backend = usual
        session = Session(source, model, self.backend, before=self._current, shapes=self.shapes)
        with self._lock:
            self._current = session
            session.listeners.append(self._render)
            self._render()
        for widget in self._controls:
            visible(widget, True)
        if self._opener and source != self._opener.upload.path:
            self._opener.forget_upload()
        if not (self._opener and self._opener.missing):
            self._opening.children = []
        if self._steps:
            self._steps.follow(session)
        if self._wants_check:
            self.check()
        else:
            self._bench.turn_to("Node")

    def _start(self, name: str, backend: Any = None, **options: Any) -> None:
        self.backend = backend or self.backend
        verb, session, bench = VERBS[name], self._session, self._bench
        if name != "check":
            session.demand_one_backend()
        session.change(shapes=dict(self.shapes))  # a change in place is not observed
        if verb.runs_model:
            session.read_again()
        state = session.state(runs=verb.runs_model)
        self._awaited, self._wants_check = self.job, True
        self._started = state, partial(self._start, name, **options)

        def run() -> Result:
            bench.chores.join()
            with self._lock:
                bench.begin(state.model, f"{verb.doing}…")
            try:
                return session.run(name, state, partial(verb.run, bench.backend_log, **options))
            except Cancelled as stop:
                if getattr(stop, "result", None) is not None:
                    finish(vars(stop)["result"])
                raise
            finally:
                with self._lock:
                    bench.end()

        def finish(result: Any) -> None:
            with self._lock:
                if session is self._current and session.holds(state):
                    bench.point_out(verb, result)

        bench.turn_to(verb.meanwhile)
        self.job.run(
            run, title=f"{verb.doing} on {_name(state.backend)}", done=finish, log=bench.backend_log.append
        )

    def _change(self, edit: Callable[[Session], None]) -> None:
        """A job that the edit outdates starts again. Else the new state is checked, if the old one was."""
        running = self._started if self.job.state == "running" else None
        edit(self._session)
        if running and not self._session.holds(running[0]):
            running[1]()
        elif not running and self._wants_check and self.result is None:
            page = self._bench.tabs.selected_index
            self.check()
            self._bench.tabs.selected_index = page

    def _choose_backend(self, change: dict[str, Any]) -> None:
        self.backend, self._wants_check = change["new"], True
        self._awaited = self.job
        if self.result is None:
            self.check()

    def _open_backend(self, name: str) -> None:
        self._session.open_backend(name)
        if self.result is None:  # the overview did not wait for this one
            self.check()
        else:
            self._bench.point_out(VERBS["check"], self.result)

    def _on_version(self, change: dict[str, Any]) -> None:
        if change["new"] != self._session.on_opened:
            self._change(lambda session: session.show_opened(change["new"]))

    def _on_sizes(self, change: dict[str, Any]) -> None:
        """The boxes under the picture lack the sizes that a rewrite has built in."""
        shown = self._session.sizes(self._session.state())
        if change["new"] != shown:
            self.shapes = {name: size for name, size in self.shapes.items() if name not in shown} | change[
                "new"
            ]

    @traitlets.observe("shapes")
    def _follow_shapes(self, _change: object) -> None:
        if self._current and self.shapes != self._current.settings.shapes:
            self._change(lambda session: session.change(shapes=dict(self.shapes)))

    @traitlets.observe("backend")
    def _follow_backend(self, _change: object) -> None:
        backend, options = self.backend, list(self._chooser.options)
        if isinstance(backend, str) and family(backend) in self._names:
            backend = family(backend)  # its device has a box of its own
        if all(backend != value for _, value in options):
            options.append((_name(backend), backend))
        choose_quietly(self._chooser, options, backend, self._on_chooser)
        if self._current and self.backend != self._current.settings.backend:
            self._current.change(backend=self.backend)

    @traitlets.validate("selected")
    def _check_selected(self, proposal: dict[str, Any]) -> int | None:
        return self.graph.checked_id(proposal["value"])

    def _reporting(self, problem: Problem) -> Callable[[], Result]:
        session = self._session
        session.demand_one_backend()
        return partial(bug_report, session, session.state(), problem, self._settings.folder)

    def _stepper(self) -> Any:
        if self._steps is None:
            from onnxtool.widgets.steps import Steps

            self._steps = steps = Steps(self._session)
            self._bench.pages["Steps"].children = [steps]
            share(self, steps)
            traitlets.dlink((self._settings, "out"), (steps, "folder"), lambda _: self._settings.folder)
        return self._steps

    def _on_tab(self, _change: object) -> None:
        if self._bench.page == "Steps":
            self._stepper()

    def _toggle_opener(self) -> None:
        def chosen(source: Any) -> None:
            self._bench.chores.run(lambda: load(source), title="Opening", done=partial(self._open, source))

        self._opener = self._opener or Opener(chosen)
        self._opening.children = [] if self._opening.children and self._current else [self._opener]

    # From the session to the screen

    def _render(self) -> None:
        # With a watcher of its own, this is not cancelled along with the job that caused it.
        with self._lock, progress.watching(progress.Watcher()):
            session = self._session
            state, result = session.state(), session.latest
            before, self._state = self._state, state
            self._bench.show(session, self._render)
            if state != before:  # else a trait that another thread is just setting would be set back
                self.backend, self.shapes = state.backend, dict(state.shapes)
                self._version.value = session.on_opened
                if not (self._started and session.holds(self._started[0])):
                    self._started = None
                    self.job.reset(None if self._steps and result is self._steps.rewrites.tested else result)
            model = state.model
            facts = model.title.removeprefix(model.name)
            self._title.value = f"<b>{html.escape(clip(model.name, 80))}</b>{html.escape(facts)}"
            visible(self._version, session.rewritten)
            self._settings.show(session)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        if self._current is None:
            return with_fallback(self, "<Explorer>", html_card("Run this cell to open a model."))
        # Not `model.ops`: the first picture would have to wait for pandas.
        ops = Counter(node.op for node in self.model.graph.nodes).most_common(20)
        cells = "".join(f"<tr><td>{html.escape(op)}</td><td>{number:,}</td></tr>" for op, number in ops)
        table = f"<table><thead><tr><th>op</th><th>count</th></tr></thead><tbody>{cells}</tbody></table>"
        if self._bench.findings:
            table = html_table(self.problems[["op", "name", "cause", "message"]]) + table
        headline = self.model.title if self.result is None else self.result.headline
        card = html_card(headline, self.graph.still_html(), table, ok=getattr(self.result, "ok", None))
        return with_fallback(self, f"<Explorer {printable(headline)}>", card)

    def __repr__(self) -> str:
        return f"<Explorer {printable(self.graph.model.title) if self.graph.model else 'with no model'}>"


def _name(backend: Any) -> str:
    if isinstance(backend, list | tuple):
        return ", ".join(map(_name, backend))
    return clip(str(getattr(backend, "name", backend)), 40)
