"""The Steps tab: mend a model one problem at a time, and see each rewrite before it is applied."""

from __future__ import annotations

import html
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ipywidgets as w
import traitlets

from onnxtool.core.display import count, html_card, html_details
from onnxtool.core.errors import InputError
from onnxtool.core.files import PathLike
from onnxtool.core.problems import Problem, problems_table
from onnxtool.draw.frontend import bundle
from onnxtool.graph import text
from onnxtool.model import Model, load
from onnxtool.repair.result import FixResult
from onnxtool.repair.session import Proposal, Repair
from onnxtool.repair.step import Step, pictures
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.lasting import Lasting
from onnxtool.widgets.panel import close_all, with_fallback
from onnxtool.widgets.table import Table
from onnxtool.widgets.tabs import visible

_UNTESTED = "The problems show here once the model is tested. Mend them one at a time, or all at once."
_SHOWN_NODES = 12
_PICTURED_STEPS = 20


class _ProblemTable(Table):
    _css = bundle("steps.css")


@dataclass
class _Walk:
    """One model on one backend. Only the job's thread touches `repair`."""

    start: Model
    backend: Any
    options: dict[str, Any]
    repair: Repair | None = None
    lines: list[str] = field(default_factory=list)  # the Python of each thing that can be undone
    skipped: set[tuple[Any, ...]] = field(default_factory=set)
    saved: str = ""
    drawn: dict[Step, str] = field(default_factory=dict)

    def opened(self) -> Repair:
        self.repair = self.repair or Repair(self.start, self.backend, **self.options)
        return self.repair

    def python(self) -> str:
        def plain(name: str, value: Any) -> str:
            return repr(value) if isinstance(value, str | int | float) else name

        graph = self.start.graph
        source = repr(str(graph.files[0])) if graph.verbatim and graph.files else "model"
        options = [f"{name}={plain(name, value)}" for name, value in self.options.items()]
        arguments = ", ".join([source, plain("backend", self.backend), *options])
        ending = [f"result.save({self.saved!r})"] * bool(self.saved)
        start = ["import onnxtool as ot", "", f"repair = ot.Repair({arguments})"]
        return "\n".join([*start, *self.lines, "result = repair.result()", *ending])


class Steps(Lasting, w.VBox):
    """`model` is the model as mended so far, `findings` its problems, and `selected` a node's id in it.

    The methods do what the buttons do: they return at once, and `job.wait()` waits. `options` are those
    of `onnxtool.fix`.
    """

    model = traitlets.Instance(Model)
    findings: traitlets.List[Problem] = traitlets.List()
    selected = traitlets.CInt(None, allow_none=True)

    def __init__(self, model: Any, backend: Any, **options: Any) -> None:
        super().__init__()
        self.job = JobBar()
        self.result: FixResult | None = None
        self.proposal: Proposal | None = None
        self._picked: Problem | None = None
        self._lay_out()
        self.reset(model, backend, **options)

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
        self._path.observe(lambda _: self._withdraw(), "value")
        self._table = _ProblemTable(wrap="message")
        self._table.observe(self.job.guard(self._row_chosen), "selected")
        self._offer, self._pictures, self._reproducer, self._proof, self._done, self._code = (
            w.HTML().add_class(f"ot-{name}")
            for name in ("offer", "pictures", "reproducer", "proof", "done", "code")
        )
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
            self._proof,
            self._done,
            self._saving,
            self._asking,
            self._code,
        ]
        for name in ("ot-frame", "ot-steps", "tex2jax_ignore", "mathjax_ignore"):
            self.add_class(name)

    @property
    def python(self) -> str:
        """The code that does what has been done here."""
        return self._walk.python()

    def reset(self, model: Any, backend: Any, **options: Any) -> None:
        """Start again with another model or backend."""
        self.job.reset()
        self._walk = _Walk(load(model), backend, options)
        self.result = None
        self._forget_pick()
        self._table.empty = _UNTESTED
        self._table.frame = None
        self._proof.value = self._done.value = self._code.value = ""
        self._path.value = f"{self._walk.start.name}-fixed.onnx"
        self._undo.disabled, self._find.button_style = True, "primary"
        visible(self._saving, False)
        self._withdraw()
        self.findings = []
        self.model = self._walk.start

    def start(self) -> None:
        """Find the problems of the model as it is now."""
        self._change("Testing", lambda walk: None)

    def fix_all(self) -> None:
        def finish(walk: _Walk) -> None:
            repair, before = walk.opened(), walk.opened().model
            repair.finish()
            walk.lines += ["repair.finish()"] * (repair.model is not before)

        self._change("Fixing", finish)

    def apply(self) -> None:
        """Apply the rewrite that is shown."""
        proposal, problem = self.proposal, self._picked
        if not proposal or problem is None:
            raise InputError("Pick a problem that has a rewrite first.")
        named = problem.output and sum(other.output == problem.output for other in self.findings) == 1
        which = problem.cause if problem.node is None else problem.output if named else problem.node

        def accept(walk: _Walk) -> None:
            walk.opened().apply(proposal)
            walk.lines.append(f"repair.apply(repair.propose({which!r}))")

        self._change("Testing", accept)

    def undo(self) -> None:
        if not self._walk.lines:
            raise InputError("There is nothing to undo.")

        def take_back(walk: _Walk) -> None:
            walk.opened().undo()
            walk.lines.pop()

        self._change("Undoing", take_back)

    def skip(self) -> None:
        """Leave the picked problem as it is, and pick the next."""
        if self._picked is None:
            raise InputError("Pick a problem first.")
        self._walk.skipped.add(_identity(self._picked))
        self._forget_pick()
        self._list()
        left = (
            row for row, problem in enumerate(self.findings) if _identity(problem) not in self._walk.skipped
        )
        self._table.selected = next(left, None)

    def pick(self, row: int) -> None:
        """Show the reproducer and the rewrite for a row of `findings`."""
        if not 0 <= row < len(self.findings):
            raise InputError(f"There is no problem {row}: `findings` has {count(len(self.findings), 'row')}.")
        self._table.selected = row

    def save(self, path: PathLike) -> None:
        walk, result = self._walk, self.result
        if result is None or not str(path).strip():
            raise InputError("Find the problems first, and name the file to write.")

        def work() -> FixResult:
            written = result.save(path)
            walk.saved = str(path)
            self._show_code()
            self._proof.value = _proof(result) + _paragraph(f"Saved as {written}.")
            return result  # so that the status line keeps the verdict

        self.job.run(work, title="Saving")

    def _save_or_ask(self) -> None:
        """The box holds a name that we suggested, so a file of that name is not yet given up."""
        path = Path(self._path.value).expanduser()
        if self.result is None or not os.path.isfile(path):
            self.save(self._path.value)
            return
        self.result.model.graph.output(path)  # no question if the answer cannot be followed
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

    def _change(self, title: str, action: Callable[[_Walk], None]) -> None:
        walk = self._walk
        self._forget_pick()
        self._withdraw()
        # If the job is cancelled, nothing may stay that speaks of the model before it.
        self.result = self._table.frame = None
        self._table.empty, self._proof.value = _UNTESTED, ""

        def work() -> FixResult:
            action(walk)
            result = walk.opened().result()
            for step in result.history[:_PICTURED_STEPS]:
                walk.drawn[step] = walk.drawn.get(step) or pictures([step])
            return result

        self.job.run(work, title=title, done=lambda result: self._show(walk, result))

    def _show(self, walk: _Walk, result: FixResult) -> None:
        if walk is not self._walk:
            return
        old = self.findings
        self.result, walk.saved = result, ""
        if result.model is not self.model:
            self.selected = None
            self.model = result.model
        self.findings = list(result.findings)
        if self.findings == old:  # those who follow must still hear that the model was tested
            self.notify_change(traitlets.Bunch(name="findings", old=old, new=old, owner=self, type="change"))
        self._table.empty = "No problem is left."
        self._list()
        self._undo.disabled, self._find.button_style = not walk.lines, ""
        self._proof.value = _proof(result)
        steps = (_done(step, walk.drawn.get(step, "")) for step in result.history)
        self._done.value = _section("Steps so far", *steps) if result.history else ""
        visible(self._saving, result.history)
        self._show_code()

    def _list(self) -> None:
        frame = problems_table(self.findings)
        frame["op"] = [problem.op or "(model)" for problem in self.findings]
        frame["name"] = [problem.name or problem.output or "" for problem in self.findings]
        frame["state"] = ["skipped" * (_identity(p) in self._walk.skipped) for p in self.findings]
        columns = ["op", "cause", "name", *["state"] * bool(frame["state"].any()), "message"]
        self._table.frame = frame[columns] if self.findings else None

    def _show_code(self) -> None:
        self._code.value = _section("The same in Python", f"<pre>{html.escape(self.python)}</pre>")

    def _forget_pick(self) -> None:
        self._picked = self.proposal = None
        self._reproducer.value = self._offer.value = self._pictures.value = ""
        visible(self._choices, False)

    def _row_chosen(self, change: dict[str, Any]) -> None:
        if self.result is None or change["new"] is None or change["new"] >= len(self.findings):
            return
        walk, result, problem = self._walk, self.result, self.findings[change["new"]]
        self._forget_pick()
        self._picked = problem
        self.selected = problem.node

        def work() -> Any:
            repair = walk.opened()
            shown = _reproduced(repair.reproducer(problem), problem)
            if problem is self._picked:
                self._reproducer.value = shown
            proposal = repair.propose_for(problem)
            drawn = pictures(proposal.steps) if proposal else ""
            if problem is self._picked:
                self.proposal, self._apply.disabled = proposal, not proposal
                self._offer.value, self._pictures.value = _offered(proposal), drawn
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
            return with_fallback(self, "<Steps>", html_card(f"Run this cell to mend {self.model.name}."))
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
        said = html_details("The backend's own words", problem.detail) if problem.detail else ""
        return _section("Reproducer", _paragraph("No smaller model shows this.", "ot-quiet"), said)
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


def _proof(result: FixResult) -> str:
    shown = result.ok or result.history or any(note.startswith("No rewrite") for note in result.notes)
    return (
        _section("Proof", *(_paragraph(note, "ot-quiet") for note in result.notes))
        if shown and result.notes
        else ""
    )
