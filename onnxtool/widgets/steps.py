"""The Steps tab: mend a model one problem at a time, and see each rewrite before it is applied."""

from __future__ import annotations

import html
import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as w
import traitlets

from onnxtool.core import progress
from onnxtool.core.display import count, html_card, html_details
from onnxtool.core.files import PathLike
from onnxtool.core.problems import Problem, problems_table
from onnxtool.draw.frontend import bundle
from onnxtool.graph import text
from onnxtool.repair.result import FixResult
from onnxtool.repair.session import Proposal
from onnxtool.repair.step import Step, pictures
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.panel import close_all, with_fallback
from onnxtool.widgets.ranking import kept_html
from onnxtool.widgets.rewrites import Offer, Rewrites
from onnxtool.widgets.session import Session, is_several
from onnxtool.widgets.table import Table
from onnxtool.widgets.tabs import visible

_UNTESTED = "The problems show here once the model is tested. Mend them one at a time, or all at once."
_ON_OPENED = "The picture shows the model as it was opened. These buttons work on the rewritten model."
_SHOWN_NODES = 12
_PICTURED_STEPS = 20


class _ProblemTable(Table):
    _css = bundle("steps.css")


class Steps(Lasting, w.VBox):
    """A view of a session's `rewrites`. `selected` is a node's id, and `folder` where Save should write.

    The methods do what the buttons do: they return at once, and `job.wait()` waits.
    """

    selected = traitlets.CInt(None, allow_none=True)
    folder = traitlets.Instance(Path, ())

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.job = JobBar()
        self.result: FixResult | None = None
        self.offer: Offer | None = None
        self._picked: Problem | None = None
        self._suggested = self._python = ""
        self._lock = threading.RLock()
        self._lay_out()
        self._forget_pick()
        self.follow(session)

    def _lay_out(self) -> None:
        def button(label: str, tooltip: str, action: Callable[[], object], **look: str) -> w.Button:
            made = w.Button(description=label, tooltip=tooltip, **look)
            made.on_click(self.job.guard(lambda _: action()))
            return made

        self._find = button("Find problems", "Compile and run the model", self.start, button_style="primary")
        self._all = button("Fix all", "Apply every rewrite that works", self.fix_all)
        self._undo = button("Undo", "Take back the last change", self.undo)
        self._apply = button(
            "Apply", "Rewrite the model, and test it again", self.apply, button_style="primary"
        )
        self._skip = button("Skip", "Leave this problem, and go to the next", self.skip)
        self._path = w.Text(placeholder="fixed.onnx")
        save = button("Save", "Write the model as it is now", self._save_or_ask)
        self._question = w.HTML()
        replace = button("Replace", "Write over that file", self._replace, button_style="danger")
        keep = button("Keep it", "Write nothing", self._withdraw)
        self._asking = w.HBox([self._question, replace, keep]).add_class("ot-toolbar").add_class("ot-asking")
        visible(self._asking, False)
        self._path.observe(lambda _: self._withdraw(), "value")
        self._table = _ProblemTable(wrap="message")
        self._table.observe(self.job.guard(self._row_chosen), "selected")
        self._offer, self._pictures, self._reproducer, self._notes, self._done, self._written, self._code = (
            w.HTML().add_class(f"ot-{name}")
            for name in ("offer", "pictures", "reproducer", "tested", "done", "written", "code")
        )
        self._kept = w.HTML().add_class("ot-kept")
        self._choices = w.HBox([self._apply, self._skip]).add_class("ot-toolbar")
        self._saving = w.HBox([self._path, save]).add_class("ot-toolbar").add_class("ot-saving")
        self.children = [
            w.HBox([self._find, self._all, self._undo]).add_class("ot-toolbar"),
            self.job,
            self._table,
            self._reproducer,
            self._offer,
            self._choices,
            self._pictures,
            self._kept,
            self._notes,
            self._done,
            self._saving,
            self._asking,
            self._written,
            self._code,
        ]
        for name in ("ot-frame", "ot-steps", "tex2jax_ignore", "mathjax_ignore"):
            self.add_class(name)

    @property
    def findings(self) -> list[Problem]:
        return [] if self.result is None else self.result.findings

    def follow(self, session: Session) -> None:
        """Start again with another session."""
        with self._lock:
            self.rewrites = Rewrites(session)
            self._settings: object = None
            self._skipped: set[tuple[Any, ...]] = set()
            self._drawn: dict[Step, str] = {}
            self._path.value = self._suggested
            self._suggest()
            session.listeners.append(self._render)
            self._render()

    def start(self) -> None:
        """Find the problems of the model as it is now."""
        self._change("Testing", self.rewrites.test)

    def fix_all(self) -> None:
        self._change("Fixing", self.rewrites.fix_all)

    def apply(self) -> None:
        """Apply the rewrite that is shown. The second half of a double click finds none."""
        if (offer := self.offer) and offer.proposal:
            self._change("Testing", partial(self.rewrites.apply, offer), afresh=False)

    def undo(self) -> None:
        rewrites = self.rewrites

        def take_back() -> FixResult | None:
            if rewrites.history:
                rewrites.undo()
            return None if is_several(rewrites.session.settings.backend) else rewrites.test()

        self._change("Undoing", take_back)

    def skip(self) -> None:
        """Leave the picked problem as it is, and pick the next."""
        if self._picked is None:
            return
        self._skipped.add(_identity(self._picked))
        self._forget_pick()
        self._list()
        left = (row for row, problem in enumerate(self.findings) if _identity(problem) not in self._skipped)
        self._table.selected = next(left, None)

    def save(self, path: PathLike) -> None:
        rewrites = self.rewrites

        def work() -> FixResult | None:
            written = rewrites.save(path)
            self._render()
            self._written.value = _paragraph(f"Saved as {written}.")
            return rewrites.tested  # so that the status line keeps the verdict

        self.job.run(work, title="Saving")

    @traitlets.observe("folder")
    def _suggest(self, _change: object = None) -> None:
        """A name for Save, unless the user has typed one."""
        untouched = self._path.value == self._suggested
        self._suggested = str(self.folder / f"{self.rewrites.session.opened.name}-fixed.onnx")
        if untouched:
            self._path.value = self._suggested

    def _save_or_ask(self) -> None:
        """The box holds a name that we suggested, so a file of that name is not yet given up."""
        path = Path(self._path.value).expanduser()
        if not os.path.isfile(path):
            self.save(self._path.value)
            return
        self.rewrites.session.model.graph.output(path)  # no question if the answer cannot be followed
        self._question.value = f"<b>{html.escape(path.name)}</b> exists already."
        visible(self._asking, True)

    def _replace(self) -> None:
        self._withdraw()
        self.save(self._path.value)

    def _withdraw(self) -> None:
        visible(self._asking, False)

    def close(self) -> None:
        for part in self.children:
            close_all(part)
        super().close()

    def _change(self, title: str, action: Callable[[], FixResult | None], *, afresh: bool = True) -> None:
        rewrites = self.rewrites
        self._forget_pick()
        self._withdraw()
        if afresh:
            rewrites.session.read_again()
        rewrites.session.show_opened(False)

        def work() -> FixResult | None:
            result = action()
            for step in rewrites.history[:_PICTURED_STEPS]:
                self._drawn[step] = self._drawn.get(step) or pictures([step])
            self._render()
            return result

        self.job.run(work, title=title)

    def _render(self) -> None:
        with self._lock, progress.watching(progress.Watcher()):
            rewrites, session = self.rewrites, self.rewrites.session
            result, history = rewrites.tested, rewrites.history
            if (settings := (session.settings, session.on_opened)) != self._settings:
                self._settings = settings
                self.job.reset(result)
            if result is not self.result:
                self.result = result
                self._forget_pick()
                self._list()
            untested = _ON_OPENED if session.on_opened else _UNTESTED
            self._table.empty = untested if result is None else "No problem is left."
            self._undo.disabled, self._find.button_style = not history, "primary" if result is None else ""
            self._notes.value = "" if result is None else _notes(result)
            self._kept.value = (kept := kept_html(result)) and _section("Back in float32", kept)
            steps = (_done(step, self._drawn.get(step, "")) for step in history)
            self._done.value = _section("Steps so far", *steps) if history else ""
            visible(self._saving, history)
            code = rewrites.python()
            if code != self._python:
                self._python, self._written.value = code, ""
                self._withdraw()
            self._code.value = code and _section("The same in Python", f"<pre>{html.escape(code)}</pre>")

    def _list(self) -> None:
        findings = self.findings
        frame = problems_table(findings)
        frame["op"] = [problem.op or "(model)" for problem in findings]
        frame["where"] = [problem.source or problem.name or problem.output or "" for problem in findings]
        frame["state"] = ["skipped" if _identity(problem) in self._skipped else "" for problem in findings]
        columns = ["op", "cause", "where", *(["state"] if frame["state"].any() else []), "message"]
        self._table.frame = frame[columns] if findings else None

    def _forget_pick(self) -> None:
        self._picked = self.offer = None
        self._reproducer.value = self._offer.value = self._pictures.value = ""
        visible(self._choices, False)

    def _row_chosen(self, change: dict[str, Any]) -> None:
        if change["new"] is None or change["new"] >= len(self.findings):
            return
        rewrites, result, problem = self.rewrites, self.result, self.findings[change["new"]]
        again = self._picked is problem and (self.offer or self.job.state == "running")
        self._picked, self.selected = problem, self.findings[change["new"]].node
        if again:
            return
        self._forget_pick()
        self._picked = problem

        def work() -> Any:
            try:
                shown = _reproduced(rewrites.reproducer(problem), problem)
                if problem is self._picked:
                    self._reproducer.value = shown
                offer = rewrites.offer(problem)
                drawn = pictures(offer.proposal.steps) if offer.proposal else ""
            except Exception:  # such as a cancel. The row is let go, so that it can be picked again.
                if problem is self._picked:
                    self._forget_pick()
                    self._table.selected = None
                raise
            if problem is self._picked:
                self.offer, self._apply.disabled = offer, not offer.proposal
                self._offer.value, self._pictures.value = _offered(offer.proposal), drawn
                visible(self._choices, True)
            return result

        self.job.run(work, title="Looking for a rewrite")

    @traitlets.observe("selected")
    def _follow_selection(self, _change: object) -> None:
        """A click on a guilty node elsewhere picks its problem."""
        picked = self._picked.node if self._picked else None
        if self.selected not in (None, picked) and self.result is not None:
            rows = (row for row, problem in enumerate(self.findings) if problem.node == self.selected)
            if (row := next(rows, None)) is not None:
                self._table.selected = row

    def _repr_mimebundle_(self, **_: Any) -> Any:
        if self.result is None:
            return with_fallback(
                self, "<Steps>", html_card(f"Run this cell to mend {self.rewrites.session.opened.name}.")
            )
        return with_fallback(self, repr(self.result), self.result._repr_html_())


def _identity(problem: Problem) -> tuple[Any, ...]:
    """What stays the same about a problem while other nodes are rewritten."""
    return problem.name, problem.output, problem.cause


def _section(title: str, *parts: str) -> str:
    return f"<h6>{html.escape(title)}</h6>{''.join(parts)}"


def _paragraph(words: str, look: str = "") -> str:
    return f'<p class="{look}">{html.escape(words)}</p>' if words else ""


def _reproduced(found: Any, problem: Problem) -> str:
    if found is None:
        return html_details(problem.detail_title, problem.detail) if problem.detail else ""
    graph = found.model.graph
    lines = [text.node_text(graph, node).partition("  # ")[0] for node in graph.nodes[:_SHOWN_NODES]]
    listing = "\n".join(lines + ["…"] * (len(graph.nodes) > _SHOWN_NODES))
    return _section(
        f"Reproducer · {count(len(graph.nodes), 'node')}",
        f"<pre>{html.escape(listing)}</pre>",
        html_details("The whole of it, and the log", f"{found.model.text()}\n\n{found.log}"),
    )


def _described(step: Step) -> str:
    return f"{step.op}{f' ×{len(step.nodes)}' * (len(step.nodes) > 1)}: " * bool(step.op) + step.change


def _caveat(step: Step) -> str:
    return _paragraph(("Loses precision. " * step.lossy) + step.caveat, "ot-caveat")


def _offered(proposal: Proposal) -> str:
    if not proposal:
        return _section("No rewrite", _paragraph(f"{proposal.reason.rstrip('.')}."))
    return _section("Proposed rewrite", *(_paragraph(_described(s)) + _caveat(s) for s in proposal.steps))


def _done(step: Step, drawn: str) -> str:
    title = html.escape(_described(step) + " (loses precision)" * step.lossy)
    why = _paragraph(step.why, "ot-quiet")
    return f"<details><summary>{title}</summary>{why}{_caveat(step)}{drawn}</details>"


def _notes(result: FixResult) -> str:
    changed = getattr(
        result, "history", True
    )  # a comparison with an original has none, and tells the standard
    shown = result.ok or changed or any(note.startswith("No rewrite") for note in result.notes)
    return (
        _section("What was tested", *(_paragraph(note, "ot-quiet") for note in result.notes))
        if shown and result.notes
        else ""
    )
