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
from onnxtool.backends.links import Linker
from onnxtool.core import progress
from onnxtool.core.display import html_card, html_table, printable
from onnxtool.core.errors import InputError
from onnxtool.core.files import PathLike
from onnxtool.core.problems import Problem, problems_table
from onnxtool.draw import layout
from onnxtool.draw.cards import clip
from onnxtool.draw.overlay import Combine
from onnxtool.graph.analysis.validation import faults
from onnxtool.model import Model, load
from onnxtool.widgets import tabs
from onnxtool.widgets.coloring import FAMILY, Coloring
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.node_panel import NodePanel
from onnxtool.widgets.opener import Opener
from onnxtool.widgets.panel import choose_quietly, close_all, with_fallback
from onnxtool.widgets.tabs import share, visible
from onnxtool.widgets.verbs import VERBS

if TYPE_CHECKING:
    import pandas as pd

    from onnxtool.core.result import Result

_UNCHECKED = "Choose a backend and press Check to see which nodes it refuses."


def explore(model: Any = None, backend: Any = None, *, height: int = 660) -> Explorer:
    """Show a model, and check it on `backend` in the background. With no model, offer some to open."""
    layout.warm_up()
    with progress.shown():
        model = None if model is None else load(model)
    return Explorer(model, backend, height=height)


class Explorer(Lasting, w.VBox):
    """`selected` is a node's id, `backend` a name or an object, `shapes` the sizes of symbolic dimensions.

    `check`, `compile`, `compare` and `fix` do what their buttons do: they return at once, and `wait` gives
    the result.
    """

    selected = traitlets.CInt(None, allow_none=True)
    backend = traitlets.Any()
    shapes = traitlets.Dict()

    def __init__(self, model: Any = None, backend: Any = None, *, height: int = 660) -> None:
        super().__init__()
        if not (isinstance(height, int | float) and height > 0):
            raise InputError(f"`height` is a number of pixels, such as 660, not {height!r}.")
        self.graph, self.job = GraphView(), JobBar()
        self.result: Result | None = None
        self._lock = threading.RLock()
        self._findings: list[Problem] = []
        self._chores = JobBar()  # fills the tables, so that the first picture need not wait for pandas
        self._awaited = self.job
        self._steps: Any = None
        self._opener: Opener | None = None
        self._lay_out(height)
        self._wire()
        self.backend = backend or catalog.usual()
        self._wants_check = backend is not None
        if model is None:
            self._toggle_opener()
        else:
            self.show(model)

    def _lay_out(self, height: int) -> None:
        def button(text: str, tooltip: str, action: Callable[[], object]) -> w.Button:
            made = w.Button(description=text, tooltip=tooltip)
            made.on_click(self.job.guard(lambda _: action()))
            return made

        self._title = w.HTML().add_class("ot-heading")
        self._chooser = w.Dropdown(description="Backend", options=[(name, name) for name in catalog.names()])
        self._verbs = [
            *(button(name.title(), verb.tooltip, partial(self._start, name)) for name, verb in VERBS.items()),
            button("Fix", "Rewrite the model until it works", self.fix),
        ]
        self._verbs[0].button_style = "primary"
        another = button("Open…", "Open another model", self._toggle_opener)
        self._header = w.HBox([self._title, self._chooser, *self._verbs, another]).add_class("ot-toolbar")
        self._problems, self._node, self._logs = tabs.ProblemsPage(), NodePanel(), tabs.LogPage()
        self._lists = tabs.ListsPage(lambda op: setattr(self.graph, "search", f"op:{op}"))
        self._pages: dict[str, Any] = {
            "Problems": self._problems,
            "Ops": self._lists,
            "Node": self._node,
            "Log": self._logs,
            "Steps": tabs.Page(),
        }
        self._tabs = w.Tab(children=list(self._pages.values()), titles=list(self._pages))
        self._coloring = Coloring(self.graph)
        left = w.VBox([self.graph, self._coloring]).add_class("ot-left")
        self._body = w.HBox([left, self._tabs], layout={"height": f"{int(height)}px"}).add_class("ot-split")
        self._opening = w.VBox()
        self.children = [self._header, self._opening, self.job, self._chores, self._body]
        for name in ("ot-frame", "ot-explorer", "tex2jax_ignore", "mathjax_ignore"):
            self.add_class(name)
        for widget in (self._body, *self._header.children[1:]):
            visible(widget, False)
        self._title.value = "<b>Open a model</b>"

    def _wire(self) -> None:
        for part in (self.graph, self._problems, self._lists, self._node, self._logs):
            share(self, part)
        traitlets.link((self, "shapes"), (self._coloring, "shapes"))
        self.graph.on_msg(self._on_graph_message)
        self.graph.observe(lambda _: self._node.show(self.graph.view), "inferred")
        self._on_chooser = self.job.guard(lambda change: self.check(change["new"]))
        self._chooser.observe(self._on_chooser, "value")
        self._tabs.observe(self.job.guard(self._on_tab), "selected_index")

    @property
    def model(self) -> Model:
        """The model in the picture: after `fix`, the rewritten one."""
        if self.graph.model is None:
            raise InputError("No model is open. Choose one in the widget, or call `show(model)`.")
        return self.graph.model

    @property
    def problems(self) -> pd.DataFrame:
        """What the Problems tab lists: the faults of the file, and those of the last result."""
        return problems_table(self._findings)

    def show(self, model: Any) -> None:
        """Show another model. If a backend was chosen, it is checked too."""
        self._draw(load(model))
        for widget in (self._body, *self._header.children[1:]):
            visible(widget, True)
        self._opening.children = []
        if not self._wants_check and (usual := catalog.usual(self.model.graph.format)) != catalog.usual():
            self.backend = usual
        if self._steps:
            self._steps.reset(self.model, self.backend)
        if self._wants_check:
            self.check()
        else:
            self.turn_to("Node")

    def check(self, backend: Any = None) -> None:
        self._start("check", backend)

    def compile(self, backend: Any = None, *, flags: Any = None, out: PathLike | None = None) -> None:
        self._start("compile", backend, flags=flags, out=out)

    def compare(self, backend: Any = None, **options: Any) -> None:
        """`options` are those of `onnxtool.compare`."""
        self._start("compare", backend, **options)

    def fix(self, backend: Any = None) -> None:
        self.backend = backend or self.backend
        self.job.reset()
        self.turn_to("Steps")
        self._awaited = self._stepper().job
        self._stepper().fix_all()

    def wait(self, timeout: float | None = None) -> Any:
        """Wait for all background work, and return the last job's result. Raises what the job raised."""
        self.graph._on_seen()
        result = self._awaited.wait(timeout)
        self._chores.wait(timeout)
        self._coloring.job.wait(timeout)
        self.graph.wait(timeout)
        return result

    def cancel(self) -> None:
        self._awaited.cancel()

    def color(self, values: Any, *, title: str = "", combine: Combine = "max") -> None:
        """Colour by a Series indexed by node id or name, by an entry of "Colour by", or with None by op."""
        if values is None or isinstance(values, str):
            if values not in (None, *self._coloring.choice.options):
                raise InputError(f"Colour by a Series, or by: {', '.join(self._coloring.choice.options)}.")
            self._coloring.choice.value = values or FAMILY
        else:
            name = getattr(values, "name", None)
            self._coloring.add(title or (name if isinstance(name, str) else "") or "values", values, combine)

    def cut(self) -> Model:
        """The neighbourhood, the search's matches or else the selected node, as a model of its own."""
        return self.graph.cut()

    def save(self, path: PathLike) -> Path:
        """Write the picture as it is now to an `.svg`, `.png`, `.dot` or `.html` file."""
        return self.graph.save(path)

    def close(self) -> None:
        for part in (*self.children, getattr(self, "_opener", None)):
            close_all(part)
        super().close()

    def _draw(self, model: Model) -> None:
        with self._lock:
            self.job.reset()
            self.selected = self.result = None
            self.graph.show(model)
            facts = model.title.removeprefix(model.name)
            self._title.value = f"<b>{html.escape(clip(model.name, 80))}</b>{html.escape(facts)}"
            self._findings = []
            self._problems.show([], _UNCHECKED)
            self._logs.text.clear()
            self._node.show(self.graph.view)
            self._coloring.reset()
            stale = [self._pages.pop(name, None) for name in ("Build", "Numbers")]
            self._retitle()  # first, or the browser would choose another tab by itself
            for page in stale:
                close_all(page)

        def fill_tables() -> None:
            self.graph._give_way()
            self._report(model, None)

        self._chores.run(fill_tables, title="")

    def _start(self, name: str, backend: Any = None, **options: Any) -> None:
        verb = VERBS[name]
        self.backend = backend or self.backend
        model, backend, shapes = self.model, self.backend, dict(self.shapes)
        self._awaited, self._wants_check, log = self.job, True, self._logs.text

        def run() -> Result:
            self._chores.join()
            with self._lock:
                self.result = None
                self._report(model, [], empty=f"{verb.doing}…")
            log.clear()
            linker = Linker(model.graph)
            log.link = lambda line: node.id if (node := linker(line)) else None
            try:
                return verb.run(self._logs, model, backend, **{"shapes": shapes, **options})
            finally:
                self._problems.table.empty = _UNCHECKED

        def finish(result: Any) -> None:
            with self._lock:
                if model is not self.model:
                    return
                if text := getattr(result, "log", ""):
                    log.replace(text)
                self._conclude(model, result)
                verb.show(self, result)
                guilty = [problem.node for problem in result.findings if problem.node is not None]
                if guilty and self.selected not in guilty:
                    self.selected = guilty[0]

        self.turn_to(verb.page)
        self.job.run(run, title=f"{verb.doing} on {_name(backend)}", done=finish, log=log.append)

    def _report(
        self, model: Model, findings: list[Problem] | None, *, empty: str = _UNCHECKED, notes: Any = ()
    ) -> None:
        """List and paint the file's own faults and `findings`. None keeps the findings that there are."""
        own = list(faults(model.graph))
        model.ops  # noqa: B018 (the slow import of pandas, before the lock is taken)
        with self._lock:
            if model is not self.model:
                return
            kept = self._findings if findings is None else findings
            before, self._findings = self._findings, list(dict.fromkeys([*own, *kept]))
            self._lists.show(model, self._findings)
            if findings is not None or self._findings != before:
                self._problems.show(self._findings, empty, notes)
            if self._findings != before:
                self.graph.mark(self._findings)
                self._node.show(self.graph.view)
                self._retitle()
                if findings is None:
                    self.turn_to("Problems")
            self.graph.view.verdict = self.result  # for saved pictures

    def page(self, name: str, make: Callable[[], Any]) -> Any:
        if name not in self._pages:
            self._pages[name] = make()
            share(self, self._pages[name])
            self._retitle()
        return self._pages[name]

    def offer_colors(self, title: str, values: Any, *, choose: bool = True) -> None:
        self._coloring.add(title, values, choose=choose)

    def _retitle(self) -> None:
        number = f" {len(self._findings):,}" * bool(self._findings)
        if (self._tabs.selected_index or 0) >= len(self._pages):
            self._tabs.selected_index = 0
        self._tabs.children = list(self._pages.values())
        self._tabs.titles = [name + number * (name == "Problems") for name in self._pages]

    def turn_to(self, name: str) -> None:
        self._tabs.selected_index = list(self._pages).index(name)

    def _stepper(self) -> Any:
        if self._steps is None:
            from onnxtool.widgets.steps import Steps

            self._steps = steps = Steps(self.model, self.backend)
            self._pages["Steps"].children = [steps]
            share(self, steps)
            steps.observe(self.job.guard(self._follow_steps), ["model", "findings"])
        return self._steps

    def _follow_steps(self, change: dict[str, Any]) -> None:
        steps = self._steps
        if change["name"] == "model" and steps.model is not self.model:
            self._draw(steps.model)
        elif change["name"] == "findings" and steps.result is not None:
            self.job.reset()  # its verdict may be about the model before
            self._conclude(steps.model, steps.result)

    def _conclude(self, model: Model, result: Result) -> None:
        self.result = result
        self._report(model, result.findings, empty=f"✔ {result.headline}", notes=result.notes)
        self.graph.reveal(problem.node for problem in result.findings if problem.node is not None)

    def _on_tab(self, _change: object) -> None:
        if self._tabs.selected_index == list(self._pages).index("Steps"):
            self._stepper()

    def _on_graph_message(self, _graph: GraphView, content: dict[str, Any], _buffers: object) -> None:
        """A click on a box shows the node, unless the open page has something to say about it."""
        if content.get("action") == "click":
            page = self._tabs.children[self._tabs.selected_index or 0]
            innocent = all(problem.node != content["node"] for problem in self._findings)
            if (page is self._problems and innocent) or (page is self._lists and page.choice.value == "Ops"):
                self.turn_to("Node")

    @traitlets.validate("selected")
    def _check_selected(self, proposal: dict[str, Any]) -> int | None:
        return self.graph.checked_id(proposal["value"])

    @traitlets.observe("backend")
    def _follow_backend(self, _change: object) -> None:
        backend, options = self.backend, list(self._chooser.options)
        if all(backend != value for _, value in options):
            options.append((_name(backend), backend))
        choose_quietly(self._chooser, options, backend, self._on_chooser)
        self._logs.offer_targets(backend)
        if self._steps:
            self._steps.reset(self.model, backend)

    def _toggle_opener(self) -> None:
        def chosen(source: Any) -> None:
            self._chores.run(lambda: load(source), title="Opening", done=self.show)

        self._opener = self._opener or Opener(chosen)
        self._opening.children = [] if self._opening.children and self.graph.model else [self._opener]

    def _repr_mimebundle_(self, **_: Any) -> Any:
        if self.graph.model is None:
            return with_fallback(self, "<Explorer>", html_card("Run this cell to open a model."))
        # Not `model.ops`: the first picture would have to wait for pandas.
        ops = Counter(node.op for node in self.model.graph.nodes).most_common(20)
        cells = "".join(f"<tr><td>{html.escape(op)}</td><td>{number:,}</td></tr>" for op, number in ops)
        table = f"<table><thead><tr><th>op</th><th>count</th></tr></thead><tbody>{cells}</tbody></table>"
        if self._findings:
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
