"""The explorer's list of problems, with the bug report of each, and its list of backends."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as w

from onnxtool.core.problems import Problem, problems_table
from onnxtool.core.result import Result
from onnxtool.widgets.given import accepted
from onnxtool.widgets.jobs import JobBar
from onnxtool.widgets.log import Log
from onnxtool.widgets.session import Session, State
from onnxtool.widgets.table import Table
from onnxtool.widgets.tabs import NodeTable, Page, notes_panel, visible

_BY_OP, _BY_SOURCE = "By op", "By line of code"


class ProblemsPage(Page):
    """`reporting(problem)` gives the work that writes a problem's bug report."""

    def __init__(self, reporting: Callable[[Problem], Callable[[], Result]]) -> None:
        self.table = NodeTable(wrap="message")
        self.notes = notes_panel("Notes")
        self.detail = Log().add_class("ot-aside")
        self.grouping = w.ToggleButtons(options=[_BY_OP, _BY_SOURCE]).add_class("ot-switch")
        self.report = w.Button(
            description="Write a bug report",
            tooltip="The smallest model that shows the selected problem, with random weights and a script",
        )
        self.job = JobBar().add_class("ot-reporting")
        self._tools = w.HBox([self.grouping, self.report]).add_class("ot-toolbar").add_class("ot-actions")
        self._findings: list[Problem] = []
        super().__init__([self._tools, self.job, self.table, self.detail, self.notes], linked=[self.table])
        self.table.observe(self._explain, "selected")
        self.grouping.observe(self._list, "value")

        def write_report(_button: object) -> None:
            if problem := self.problem:
                self.job.run(reporting(problem), title="Writing a bug report")

        self.report.on_click(self.job.guard(write_report))
        self.show([], "")

    @property
    def problem(self) -> Problem | None:
        """The selected one, or the only one."""
        row = 0 if len(self._findings) == 1 else self.table.selected
        return self._findings[row] if row is not None and row < len(self._findings) else None

    def show(self, findings: list[Problem], empty: str, notes: Sequence[str] = ()) -> None:
        self.table.empty = empty
        self.notes.show("\n".join(notes))
        visible(self.notes, notes)
        if findings != self._findings or not findings:
            self._findings = findings
            if self.job.state != "running":
                self.job.reset()
            self._list()

    def _list(self, _change: object = None) -> None:
        findings, frame = self._findings, None
        traced = any(problem.source for problem in findings)
        if findings:  # else pandas is not needed yet
            frame = problems_table(findings)
            frame["name"] = [p.name or p.output or "" for p in findings]
            frame["op"] = [p.op or "(model)" for p in findings]
            guessed = ["evidence"] if any(problem.evidence != "measured" for problem in findings) else []
            if traced and self.grouping.value == _BY_SOURCE:
                frame["source"] = [p.source or "unknown" for p in findings]
                self.table.kinds, columns = ["source"], ["source", "module", *guessed]
            else:
                where = "source" if traced else "name"
                self.table.kinds, columns = ["op", "cause"], ["op", "cause", *guessed, where]
            frame = frame[[*columns, "message"]]
        visible(self._tools, findings)
        visible(self.grouping, traced)
        self.table.show(frame, [problem.node for problem in findings])
        self._explain()

    def _explain(self, _change: object = None) -> None:
        problem = self.problem
        self.report.disabled = problem is None
        visible(self.detail, problem)
        if problem:
            place = ", ".join(filter(None, [problem.module, problem.source]))
            self.detail.title = place or (problem.detail_title if problem.detail else "In full")
        self.detail.show((problem.detail or problem.message) if problem else "")


def bug_report(session: Session, state: State, problem: Problem, folder: Path) -> Result:
    """Write it into a new folder inside `folder`."""
    from onnxtool.diagnose.reduce.verb import reduce

    if problem.cause == "precision" and "original" in (state.options or {}):
        return Result(False, "No bug report was written: the conversion loses this accuracy. Press Fix.")
    options = accepted(reduce, session.arguments(state))
    reduced = reduce(state.model, state.target(), node=problem.node, **options)
    if not reduced.reproducers:
        return Result(False, " ".join(["No bug report was written.", *(reduced.notes or [reduced.headline])]))
    stem = re.sub(r"[^\w-]+", "_", f"bug-{state.model.name[:60]}-{(problem.op or problem.cause)[:40]}")
    places = (folder / (f"{stem}-{number}" if number > 1 else stem) for number in itertools.count(1))
    reduced.save(place := next(place for place in places if not place.exists()))
    withheld = any(reproducer.withheld for reproducer in reduced.reproducers)
    holds = "It holds no model: random values hide this fault." if withheld else "Your weights are not in it."
    return Result(True, f"The bug report is in {place}. {holds}")


class BackendsPage(Page):
    """A row for each backend of a check on several. A click calls `opened` with its name."""

    def __init__(self, opened: Callable[[str], None]) -> None:
        self.table = Table()
        self.notes = notes_panel("Notes")
        super().__init__([self.table, self.notes])
        self.add_class("ot-backends")

        def on_row(change: dict[str, Any]) -> None:
            if change["new"] is not None and (name := self._names[change["new"]]) in self._result.results:
                opened(name)

        self.table.observe(on_row, "selected")

    def show(self, result: Any) -> None:
        import pandas as pd

        rows = []
        for row in result.backends.itertuples():
            checked = result.results.get(row.backend)
            sign = "" if checked is None or checked.incomplete else "✔ " if checked.ok else "✘ "
            share = "" if pd.isna(row.on_device) else f" · {int(100 * row.on_device)}% on device"
            rows.append((row.backend, sign + row.verdict + share, row.in_the_way))
        self._result, self._names = result, [name for name, _, _ in rows]
        self.table.frame = pd.DataFrame(rows, columns=["backend", "verdict", "in the way"])
        self.notes.show("\n".join(result.notes))
        visible(self.notes, result.notes)
