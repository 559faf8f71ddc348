"""The steps that a session has applied, with the Python that applies them again. No widget is in it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from onnxtool.core.display import count
from onnxtool.core.errors import Cancelled, InputError
from onnxtool.core.files import PathLike
from onnxtool.core.problems import Problem
from onnxtool.core.result import Result
from onnxtool.model import Model
from onnxtool.repair.fix import fix
from onnxtool.repair.result import FixResult
from onnxtool.repair.session import Proposal, Repair
from onnxtool.repair.step import Step
from onnxtool.widgets.given import Given, accepted, model_code
from onnxtool.widgets.recovering import Recovering
from onnxtool.widgets.session import Session, State


class _Change(NamedTuple):
    """What one Undo takes back."""

    line: str
    model: Model
    history: list[Step]


@dataclass(eq=False)
class _Pass:
    """A `Repair` has one backend and one set of inputs. With others, the next starts where it ended."""

    state: State
    backend: Given
    repair: Any  # a `Repair`, or a `Recovering` if there is an original
    changes: list[_Change] = field(default_factory=list)
    tested: FixResult | None = None

    @property
    def end(self) -> Model:
        return self.changes[-1].model if self.changes else self.state.model

    @property
    def history(self) -> list[Step]:
        return self.changes[-1].history if self.changes else []


class Offer(NamedTuple):
    proposal: Proposal
    line: str
    tested: FixResult  # what it was made for


class Rewrites:
    """Changes `session.rewritten`. Call the methods from one thread at a time."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._passes: list[_Pass] = []  # those that changed the model
        self._spare: _Pass | None = None  # one that has only tested it
        self._saved = ""
        self._start = model_code(session.opened)

    @property
    def history(self) -> list[Step]:
        return [step for each in list(self._passes) for step in each.history]

    @property
    def tested(self) -> FixResult | None:
        """The verdict on the model on show, with the present settings."""
        current = self._current()
        return current.tested if current and not self.session.on_opened else None

    def test(self) -> FixResult:
        return self._do(lambda current: None)

    def fix_all(self) -> FixResult:
        def finish(current: _Pass) -> None:
            current.repair.finish()
            if len(current.repair.history) > len(current.history):
                self._commit(current, "repair.finish()")

        return self._do(finish)

    def reproducer(self, problem: Problem) -> Any:
        return self._open().repair.reproducer(problem)

    def offer(self, problem: Problem) -> Offer:
        """The rewrite for one of the findings of `tested`."""
        if (tested := self.tested) is None or problem not in tested.findings:
            raise InputError("The model or the settings have changed. Find the problems again.")
        rows = tested.findings
        if problem.output and sum(row.output == problem.output for row in rows) == 1:
            call = f"propose({problem.output!r})"
        else:
            call = f"propose_for(repair.findings[{rows.index(problem)}])"
        return Offer(self._open().repair.propose_for(problem), f"repair.apply(repair.{call})", tested)

    def apply(self, offer: Offer) -> FixResult:
        if offer.tested is not self.tested:
            raise InputError("The model or the settings have changed. Pick the problem again.")

        def accept(current: _Pass) -> None:
            current.repair.apply(offer.proposal)
            self._commit(current, offer.line)

        return self._do(accept)

    def undo(self) -> None:
        if not self._passes:
            raise InputError("There is nothing to undo.")
        last = self._passes[-1]
        if len(last.changes) == 1:
            self._passes.pop()
        else:
            last.repair.undo()
            last.changes.pop()
        last.tested = None
        self._publish()

    def save(self, path: PathLike) -> Path:
        """Write the rewritten model, whichever model is on show."""
        if not self._passes or not str(path).strip():
            raise InputError("Apply a rewrite first, and name the file to write.")
        written = self._passes[-1].repair.result().save(path)
        self._saved = str(path)
        return written

    def python(self) -> str:
        """The code that builds what `save` writes."""
        session, lines = self.session, []
        model = self._start or session.source.code()
        for each in list(self._passes) or filter(None, [self._current()]):
            state, backend = each.state, each.backend.code()
            if state.flags:
                backend = f"ot.backend({backend}, flags={state.flags!r})"
            options = accepted(fix, state.options or {})
            words = [model, backend, *(f"{name}={given.code()}" for name, given in options.items())]
            if sizes := session.sizes(state):
                words.append(f"shapes={ {name: _plain(size) for name, size in sizes.items()}!r}")
            if isinstance(each.repair, Recovering):
                lines.append(
                    f"result = ot.{'fix' if each.repair.fixed is not None else 'compare'}({', '.join(words)})"
                )
                model = "result.model"
            else:
                lines += [
                    f"repair = ot.Repair({', '.join(words)})",
                    *(change.line for change in each.changes),
                ]
                model = "repair.model"
        if not lines:
            return ""
        imports = ["import onnxtool as ot"]
        if any("kept(" in line for line in lines):
            imports.append("from onnxtool.widgets.given import kept  # what has no variable in this kernel")
        if model == "repair.model":
            lines.append("result = repair.result()")
        if self._saved:
            lines.append(f"result.save({self._saved!r})")
        return "\n".join([*imports, "", *lines])

    def _current(self) -> _Pass | None:
        """The pass that has the present settings, and ends in the newest model."""
        settings, newest = self.session.settings, self.session.rewritten or self.session.opened
        for each in [*self._passes[-1:], self._spare]:
            if each and each.end is newest and replace(each.state, model=settings.model) == settings:
                return each
        return None

    def _open(self) -> _Pass:
        if current := self._current():
            return current
        session = self.session
        session.demand_one_backend()
        state = replace(session.settings, model=session.rewritten or session.opened)
        options = accepted(fix, session.arguments(state))
        kind = Recovering if "original" in options else Repair
        self._spare = _Pass(state, Given(state.backend), kind(state.model, state.target(), **options))
        return self._spare

    def _do(self, action: Callable[[_Pass], None]) -> FixResult:
        session, current = self.session, self._open()

        def record(result: Result | None) -> None:
            session.record("fix", replace(current.state, model=current.end), result)

        session.on_opened, current.tested = False, None
        record(None)
        try:
            action(current)
            result = current.repair.result()
        except Cancelled as stop:
            if (found := getattr(stop, "result", None)) is not None:
                vars(stop)["result"] = found = _taken_back(found, current.end)
                record(found)
            raise
        if isinstance(current.repair, Repair) and (earlier := len(self.history) - len(current.history)):
            result.notes.append(
                f'Here "the original" is the model after {count(earlier, "earlier step")}, '
                "tested against yours with other settings."
            )
        current.tested = result
        record(result)
        return result

    def _commit(self, current: _Pass, line: str) -> None:
        opened, graph = self.session.opened, current.repair.model.graph
        renamed = graph.derive(graph.proto).protect(opened.graph.files)
        renamed.name = f"{opened.name}-rewritten"  # so that no headline or file passes for the opened one's
        current.changes.append(_Change(line, Model(renamed), current.repair.history))
        if current not in self._passes:
            self._passes.append(current)
            self._spare = None
        self._publish()

    def _publish(self) -> None:
        self._saved = ""
        self.session.rewrite(self._passes[-1].end if self._passes else None)


def _plain(size: Any) -> Any:
    return tuple(map(int, size)) if isinstance(size, list | tuple) else int(size)


def _taken_back(stopped: Result, model: Model) -> Result:
    """A cancelled `finish` drops its steps. Of the problems that it saw, those that `model` has."""
    ids = {(node.name, node.op, node.output): node.id for node in model.graph.nodes}
    rows = [
        replace(row, node=ids.get((row.name, row.op, row.output)))  # type: ignore[arg-type]
        for row in stopped.findings
        if row.node is None or (row.name, row.op, row.output) in ids
    ]
    headline = f"Fix left {model.name} as it was (incomplete): {count(len(rows), 'problem')} so far"
    result = Result(False, headline, rows, stopped.notes[-1:])
    result.incomplete = True
    return result
