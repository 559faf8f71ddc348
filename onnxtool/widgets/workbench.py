"""The explorer's picture and its tabs. They show what a session holds, and keep nothing of their own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ipywidgets as w
import traitlets

from onnxtool.backends.links import Linker
from onnxtool.core.problems import Problem
from onnxtool.graph.analysis.validation import faults
from onnxtool.widgets.coloring import Coloring
from onnxtool.widgets.colors import Colors
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.log import Log
from onnxtool.widgets.node_panel import NodePanel
from onnxtool.widgets.panel import close_all
from onnxtool.widgets.problems_page import BackendsPage, ProblemsPage
from onnxtool.widgets.tabs import ListsPage, Page, share
from onnxtool.widgets.verbs import VERBS, Verb

if TYPE_CHECKING:
    from onnxtool.core.result import Result
    from onnxtool.model import Model
    from onnxtool.widgets.session import Session, State

_UNCHECKED = "Choose a backend and press Check to see which nodes it refuses."


class Workbench(w.HBox):
    """`selected` is a node's id, the same in every part. Call the methods from one thread at a time."""

    selected = traitlets.CInt(None, allow_none=True)

    def __init__(
        self, height: float, reporting: Callable[..., Any], open_backend: Callable[[str], None]
    ) -> None:
        self.graph, self.node = GraphView(), NodePanel()
        self.backend_log = Log(empty="The backend's log appears here.")
        self.coloring = Coloring(self.graph)
        self.chores = JobBar()  # fills the tables, so that the first picture need not wait for pandas
        self.problems = ProblemsPage(reporting)
        self.lists = ListsPage(lambda op: setattr(self.graph, "search", f"op:{op}"))
        self.pages: dict[str, Any] = {
            "Problems": self.problems,
            "Ops": self.lists,
            "Node": self.node,
            "Log": Page([self.backend_log]),
            "Steps": Page(),
        }
        self.below = w.VBox()  # for what a page shows at full width
        self.tabs = w.Tab(children=list(self.pages.values()), titles=list(self.pages))
        left = w.VBox([self.graph, self.coloring]).add_class("ot-left")
        super().__init__([left, self.tabs], layout={"height": f"{int(height)}px"})
        self.add_class("ot-split")
        for part in (self.graph, self.problems, self.lists, self.node, self.backend_log):
            share(self, part)
        self.graph.on_msg(self._on_graph_message)
        self.graph.observe(lambda _: self.node.show(self.graph.view), "inferred")
        self._open_backend = open_backend
        self.findings: list[Problem] = []
        self._faults: list[Problem] | None = None  # the file's own, once they are known
        self._state: State | None = None
        self._result: Result | None = None
        self._in_tabs: dict[str, Result] = {}
        self._colored: dict[str, tuple[Result, list[Colors]]] = {}
        self._doing = ""

    @property
    def page(self) -> str:
        return list(self.pages)[self.tabs.selected_index or 0]

    def turn_to(self, name: str) -> None:
        self.tabs.selected_index = list(self.pages).index(name)

    def wait(self, timeout: float | None) -> None:
        self.chores.wait(timeout)
        self.coloring.job.wait(timeout)
        self.graph.wait(timeout)

    def show(self, session: Session, again: Callable[[], None]) -> None:
        """`again` is to call this once more, which it asks for when the tables can be filled."""
        state, result = session.state(runs=False), session.latest
        if state.model is not self.graph.model:
            self._draw(state.model, again)
        self.coloring.shapes = session.sizes(state)
        if state != self._state:
            self._state = state
            self._show_log(state.model, getattr(result, "log", ""))
        complete = {name: each for name, each in session.results().items() if name in VERBS}
        self._show_tab("Backends", session.overview, lambda: BackendsPage(self._open_backend))
        for name, verb in VERBS.items():
            if verb.page:
                self._show_tab(verb.tab, complete.get(name), verb.page)
        self._show_colors(complete)
        self._result = result
        self._list()

    def begin(self, model: Model, doing: str) -> None:
        """A job starts."""
        self._doing = doing
        self._show_log(model, "")

    def end(self) -> None:
        self._doing = ""
        self._list()

    def point_out(self, verb: Verb, result: Any) -> None:
        """Turn to what a job has found."""
        if text := getattr(result, "log", ""):
            self.backend_log.replace(text)
        guilty = [problem.node for problem in result.findings if problem.node is not None]
        if guilty and self.selected not in guilty:
            self.selected = guilty[0]
        if hasattr(result, "results"):
            self.turn_to("Backends")
        elif self.page in (verb.meanwhile, "Backends"):  # else the user has gone elsewhere
            own = verb.tab in self.pages and (result.ok or (not result.incomplete and verb.explains(result)))
            self.turn_to(verb.tab if own else verb.meanwhile)

    def _draw(self, model: Model, again: Callable[[], None]) -> None:
        self.selected = self._faults = None
        self.graph.show(model)
        self.findings, self._colored = [], {}
        self.problems.show([], _UNCHECKED)
        self.node.show(self.graph.view)
        self.coloring.reset()

        def fill_tables() -> None:
            self.graph._give_way()
            own = list(faults(model.graph))
            model.ops  # noqa: B018 (the slow import of pandas, before any lock is taken)
            if model is self.graph.model:
                self._faults = own
                again()
                if own and self.page == "Node":
                    self.turn_to("Problems")

        self.chores.run(fill_tables, title="")

    def _show_log(self, model: Model, text: str) -> None:
        linker = functools.cache(lambda: Linker(model.graph))
        self.backend_log.clear()
        self.backend_log.link = lambda line: node.id if (node := linker()(line)) else None
        self.backend_log.replace(text)

    def _show_tab(self, name: str, result: Result | None, make: Callable[[], Any]) -> None:
        if result is self._in_tabs.get(name):
            return
        if result is None:
            del self._in_tabs[name]
            if self.page == name:  # first, or the browser would choose another tab by itself
                self.turn_to("Problems")
            current, page = self.page, self.pages.pop(name)
            self.turn_to(current)
            self._retitle()
            close_all(page)
            return
        page = self.pages.get(name) or make()
        page.show(result)
        self._in_tabs[name] = result
        if name not in self.pages:
            self.pages[name] = page
            share(self, page)
            self._retitle()

    def _show_colors(self, results: dict[str, Result]) -> None:
        for name, (result, colors) in list(self._colored.items()):
            if results.get(name) is not result:
                del self._colored[name]
                others = {each.title for _, rest in self._colored.values() for each in rest}
                for title in {each.title for each in colors} - others:
                    self.coloring.remove(title)
        for name, result in results.items():
            if name not in self._colored:
                self._colored[name] = result, VERBS[name].colors(result)
                for title, values, choose, combine in self._colored[name][1]:
                    self.coloring.add(title, values, combine, choose=choose)

    def _list(self) -> None:
        """List and paint the file's own faults, and those of the result."""
        result, model = self._result, self.graph.model
        if self._faults is None or model is None:
            return
        before = self.findings
        self.findings = list(dict.fromkeys([*self._faults, *(() if result is None else result.findings)]))
        verdict = _UNCHECKED if result is None else f"✔ {result.headline}" if result.ok else result.headline
        self.problems.show(self.findings, self._doing or verdict, () if result is None else result.notes)
        if self.findings != before or self.lists.model is not model:
            self.lists.show(model, self.findings)
            self._retitle()
        if self.findings != before:
            self.graph.mark(self.findings)
            self.graph.reveal(problem.node for problem in self.findings if problem.node is not None)
            self.node.show(self.graph.view)
        self.graph.view.verdict = result  # for saved pictures

    def _retitle(self) -> None:
        number = f" {len(self.findings):,}" if self.findings else ""
        self.tabs.children = list(self.pages.values())
        self.below.children = [page.below for page in self.pages.values() if hasattr(page, "below")]
        self.tabs.titles = [name + number if name == "Problems" else name for name in self.pages]

    def _on_graph_message(self, _graph: GraphView, content: dict[str, Any], _buffers: object) -> None:
        """A click on a box shows the node, unless the open page has something to say about it."""
        if content.get("action") == "click":
            innocent = all(problem.node != content["node"] for problem in self.findings)
            on_ops = self.page == "Ops" and self.lists.choice.value == "Ops"
            if on_ops or (self.page == "Problems" and innocent):
                self.turn_to("Node")

    @traitlets.validate("selected")
    def _check_selected(self, proposal: dict[str, Any]) -> int | None:
        return self.graph.checked_id(proposal["value"])
