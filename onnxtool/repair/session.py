"""`Repair`: a model being mended, one fault at a time or all at once."""

from __future__ import annotations

import contextlib
from collections import Counter
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from onnxtool.backends.catalog import resolve
from onnxtool.core import progress
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.core.problems import Problem, problems_table
from onnxtool.core.registry import Registry
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.reduce.result import Reproducer
from onnxtool.diagnose.reduce.verb import reproducer
from onnxtool.experiment.failure import short_reason
from onnxtool.experiment.fault import Fault, rows_of
from onnxtool.experiment.scores import Metric
from onnxtool.experiment.setup import Setup
from onnxtool.graph.analysis.validation import structure_faults
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.sizes import Shapes, open_sizes
from onnxtool.model import Model
from onnxtool.repair import sizes
from onnxtool.repair.draft import Draft, Exam
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Judge
from onnxtool.repair.needless import without_needless
from onnxtool.repair.options import Stale
from onnxtool.repair.recipe import applied
from onnxtool.repair.result import FixResult, attributed
from onnxtool.repair.search import Search
from onnxtool.repair.state import State, Task, tasks, variants
from onnxtool.repair.steady import steadied
from onnxtool.repair.step import Step
from onnxtool.rewrite import rules as built_in
from onnxtool.rewrite.moves import USUAL_OPSET, to_opset
from onnxtool.rewrite.tensor import Declined

if TYPE_CHECKING:
    import pandas as pd

MAX_ROUNDS = 12  # a mended fault can bring to light those behind it
_LARGE = 50  # nodes
_ROOMY_OPSET = 11  # below it, rules lack such ops as Range, Round and Where


@dataclass(frozen=True)
class Proposal:
    """The `steps` that mend a problem and those like it. If there are none, `reason` says what was tried."""

    steps: list[Step]
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.steps)


class Repair:
    """`propose` a rewrite for one of the `problems`, `apply` or `undo` it, and take the `result`.

    The options are those of `fix`.
    """

    def __init__(
        self,
        model: Any,
        backend: Any,
        *,
        inputs: Any = None,
        shapes: Shapes | None = None,
        seed: int = 0,
        reference: Any = None,
        tolerance: float | None = None,
        metric: Metric | None = None,
        rules: Registry | None = None,
        timeout: float | None = TIMEOUT,
        memory: int | str | None = None,
    ) -> None:
        if rules is not None and not isinstance(rules, Registry):
            raise InputError("`rules` is a Registry, such as `onnxtool.rules.copy()`.")
        backends = list(backend) if isinstance(backend, list | tuple) else [backend]
        if not backends:
            raise InputError('Name at least one backend, such as "onnxruntime".')
        self.setup = setup = Setup(
            model,
            backends[0],
            inputs=inputs,
            shapes=shapes,
            seed=seed,
            reference=reference,
            tolerance=tolerance,
            metric=metric,
            timeout=timeout,
            memory=memory,
        )
        if not isinstance(setup.graph, OnnxGraph):
            raise InputError(
                f"{setup.model.name} is OpenVINO IR, and only ONNX is rewritten. Fix the ONNX model."
            )
        setup.demand_weights("be fixed")
        others = [resolve(other, setup.graph) for other in backends[1:]]
        state = State(setup.graph, Expected.of(setup))
        history = (
            [sizes.step_to(setup.model.graph, setup.graph, "They were given as `shapes`.")] if shapes else []
        )
        judges = [Judge(setup.to(each)) for each in (setup.backend, *others)]
        self._rules = built_in.rules if rules is None else rules
        self._searches = Search.for_each(judges, self._rules)
        self.backend = setup.backend
        self._drafts = [Draft(judges, state.after(history[0]) if history else state, history, setup.model)]
        self._declined: dict[tuple[Judge, Any], str] = {}

    @property
    def model(self) -> Model:
        """The model as it is now."""
        return self._drafts[-1].model

    @property
    def history(self) -> list[Step]:
        return list(self._drafts[-1].history)

    @property
    def exams(self) -> list[Exam]:
        """Of `model`, on each backend, for onnxtool's own parts."""
        return self._drafts[-1].exams

    @property
    def findings(self) -> list[Problem]:
        with progress.shown():
            return [row for exam in self.exams for row in self._rows(exam, exam.assessment.faults)]

    @property
    def problems(self) -> pd.DataFrame:
        """What is wrong with `model`. Faults that only running finds show once it compiles."""
        return problems_table(self.findings)

    def reproducer(self, problem: Problem) -> Reproducer | None:
        """The smallest model that shows one of `findings`, for onnxtool's own parts."""
        for exam in self.exams:
            for fault in exam.assessment.faults:
                if problem in self._rows(exam, [fault]):
                    return reproducer(exam.setup, fault)
        return None

    def propose(self, node: int | str | None = None) -> Proposal:
        """A tested rewrite for a problem: that of a node (id, output or name), of a cause, or the first."""
        with progress.shown():
            return self.propose_for(self._problem(node))

    def propose_for(self, problem: Problem) -> Proposal:
        """`propose`, for one of `findings`."""
        for exam in self.exams:
            for task in exam.tasks:
                if problem in self._rows(exam, task.faults):
                    try:
                        return self._propose(exam.judge, task, stale=False)
                    except Stale:
                        return Proposal([], "the node has no output")
        return Proposal([], "no node is at fault")

    def apply(self, proposal: Proposal) -> None:
        if not proposal:
            raise InputError(f"There is no rewrite to apply: {proposal.reason}.")
        draft = self._drafts[-1]
        if proposal.steps[0].before.graph is not draft.state.graph:
            raise InputError("The model has changed since this was proposed. Call `propose` again.")
        self._drafts.append(draft.after(proposal.steps))

    def undo(self) -> None:
        """Take back the last `apply` or `finish`."""
        if len(self._drafts) == 1:
            raise InputError("There is nothing to undo.")
        self._drafts.pop()

    def finish(self) -> FixResult:
        """Mend all that can be mended, and return the `result`."""
        with progress.shown():
            self._declined, depth, start = {}, len(self._drafts), self._drafts[-1]
            try:
                with self.setup.doing("fix", self._so_far):
                    for _ in range(MAX_ROUNDS * len(self._searches)):
                        if not (self._shortcut() or any(map(self._round, self.exams))):
                            break
                    any(self._steady(exam, last=True) for exam in self.exams)
                    for search in self._searches.values():
                        self._join_pieces(search)
                    if (draft := self._drafts[-1]) is not start:
                        self._drafts.append(without_needless(start, draft, self._rules))
                    result = self.result()
            except BaseException:  # such as a cancel: it is all or nothing
                del self._drafts[depth:]
                raise
            del self._drafts[depth:-1]  # one `undo` takes it all back
            return result

    def _so_far(self) -> FixResult:
        """The steps that were found, untested as a whole, with the problems that were last seen."""
        held = [exam for draft in self._drafts for exam in draft.exams if "assessment" in vars(exam)]
        exam = held[-1] if held else self.exams[0]
        faults = exam.assessment.faults if held else exam.judge.first_found()
        return FixResult(exam.setup, self.model, self.history, None, exam.draft.expected, faults)

    def result(self) -> FixResult:
        """The model as it is now, with its proof."""
        with progress.shown():
            results = [
                exam.result(
                    f"No rewrite for {task.subject}: {reason.rstrip('.')}."
                    for task in exam.tasks
                    if (reason := self._declined.get((exam.judge, task.key)))
                )
                for exam in self.exams
            ]
        return FixResult.joined(results) if results[1:] else results[0]

    def _rows(self, exam: Exam, faults: list[Fault]) -> list[Problem]:
        rows = rows_of(faults)
        return attributed(rows, exam.judge.backend) if len(self._searches) > 1 else rows

    def _shortcut(self) -> bool:
        """Apply a change to the whole model that spares the search for each culprit. Returns if one does."""
        for search in self._searches.values():
            progress.report(f"Compiling on {search.judge.backend.name}")
            for find in (self._wanted_sizes, self._usual_opset):
                with progress.unlogged(), contextlib.suppress(Declined):
                    if step := find(search):
                        self.apply(Proposal([step]))
                        return True
        return False

    def _wanted_sizes(self, search: Search) -> Step | None:
        state = self._drafts[-1].state
        why = sizes.why_wanted(search.judge.trials, state)
        return sizes.of_inputs(state, why) if why else None

    def _usual_opset(self, search: Search) -> Step | None:
        """Finding each culprit of a large old model takes many compiles, and a newer opset often cures it."""
        draft, trials = self._drafts[-1], search.judge.trials
        graph, opset = draft.state.graph, draft.state.graph.opsets.get("", USUAL_OPSET)
        begun = any(step.rule != "sizes" for step in draft.history)
        if len(graph.nodes) < _LARGE or opset >= USUAL_OPSET or begun or any(structure_faults(graph)):
            return None
        if trials.backend.predicts or (outcome := trials.compile(graph)).ok:
            return None
        why = f"At opset {opset} it is refused: {short_reason(trials.backend, outcome)}."
        step = applied(search.rules, draft.state, to_opset(opset, USUAL_OPSET), [], why)
        return step if trials.compile(step.after.graph).ok else None

    def _round(self, exam: Exam) -> bool:
        """Mend the faults of one diagnosis. Returns whether anything changed."""
        if self._steady(exam, last=False):
            return True
        for task in sorted(exam.tasks, key=_urgency):
            if (exam.judge, task.key) in self._declined:
                continue
            try:
                proposal = self._propose(exam.judge, task, stale=self._drafts[-1] is not exam.draft)
            except Stale:
                continue
            if proposal:
                self.apply(proposal)
                if any(not step.move.rule for step in proposal.steps):
                    break  # a change to the whole model outdates the diagnosis
        return self._drafts[-1] is not exam.draft

    def _steady(self, exam: Exam, *, last: bool) -> bool:
        if draft := steadied(exam, self._rules, last=last):
            self._drafts.append(draft)
        return bool(draft)

    def _join_pieces(self, search: Search) -> None:
        """A device may take a node only once the runtime has written it out, as a piece of its own."""
        draft = self._drafts[-1]
        if draft.faults or not (placement := search.judge.trials.placement(draft.state.graph)):
            return
        members = Counter(placement.pieces.values())
        lone = [node for node, piece in placement.pieces.items() if members[piece] == 1 and len(members) > 1]
        faults = [Fault("placement", "op", f"{node.op} is a piece of its own.", [node]) for node in lone]
        for task in tasks(draft.state, faults):
            with contextlib.suppress(Declined, Stale):
                _, steps = search.mend(self._drafts[-1].state, task, avoid=set())
                after = self._drafts[-1].after(steps)
                if not any(step.lossy for step in steps) and not any(exam.faults for exam in after.exams):
                    self._drafts.append(after)

    def _propose(self, judge: Judge, task: Task, *, stale: bool) -> Proposal:
        try:
            return Proposal(self._steps_for(self._searches[judge], task, stale))
        except Declined as reason:
            self._declined[judge, task.key] = str(reason)
            return Proposal([], str(reason))

    def _steps_for(self, search: Search, task: Task, stale: bool) -> list[Step]:
        draft = self._drafts[-1]
        if task.fault.impossible:
            raise Declined("the original has no result to keep. Change the inputs, or the model")
        if _came_back(task, draft.history):
            raise Declined("its rewrites lead back to it")
        if task.fault.cause in ("shape", "combination") and (step := self._wanted_sizes(search)):
            return [step]
        state, opset = draft.state, draft.state.graph.opsets.get("", USUAL_OPSET)
        left = {step.before.graph.opsets.get("", 0) for step in draft.history if step.move.opset}
        mend = partial(search.mend, avoid=left, stale=stale)
        try:
            return mend(state, task)[1]
        except Declined as declined:
            reason = str(declined)
        for some in variants(state, task):
            with contextlib.suppress(Declined):
                return mend(state, some)[1]
        if task.groups and opset < _ROOMY_OPSET and USUAL_OPSET not in left:
            with contextlib.suppress(Declined, Stale):
                why = f"The rewrite of {task.subject} needs ops that opset {opset} lacks."
                raised = applied(search.rules, state, to_opset(opset, USUAL_OPSET), [], why)
                return [raised, *mend(state.after(raised), task, avoid={opset, *left})[1]]
        if self.setup.given_inputs is not None and open_sizes(state.graph):
            with contextlib.suppress(Declined, Stale):
                return _at_fixed_sizes(search, state, task, left)
        raise Declined(reason)

    def _problem(self, node: int | str | None) -> Problem:
        findings = self.findings
        for field in ("node",) if isinstance(node, Integral) else ("output", "name", "cause"):
            for problem in findings:
                if node is None or getattr(problem, field) == node:
                    return problem
        if not findings:
            raise InputError("The model has no problems.")
        hint = did_you_mean(str(node), filter(None, (n for p in findings for n in (p.name, p.output))))
        raise InputError(f"{node!r} is not a node at fault.{hint} `problems` lists them.")


def _urgency(task: Task) -> int:
    """A standard op that is missing must go in any case, and its rewrite may mend its neighbours too."""
    if not task.fault.nodes:
        return 0
    return 1 if task.fault.cause == "op" and not task.fault.nodes[0].domain else 2


def _at_fixed_sizes(search: Search, state: State, task: Task, avoid: set[int]) -> list[Step]:
    """The last resort, since it narrows what the model is good for."""
    step = sizes.of_inputs(state, f"Nothing mends {task.subject} while the sizes are open.")
    fixed, names = state.after(step), {name for group in task.groups for name in group}
    faults = search.judge.assess(fixed.graph, fixed.expected, fixed.floor).faults
    if not any(not (names and fault.nodes) or names & {n.output for n in fault.nodes} for fault in faults):
        return [step]
    return [step, *search.mend(fixed, task, avoid=avoid)[1]]


def _came_back(task: Task, history: list[Step]) -> bool:
    """Whether these very nodes were rewritten for this very fault before."""
    alike = (step for step in history if step.why == task.fault.message and (step.kind,) == task.kinds)
    rewritten = {step.before.graph.nodes[id_].output for step in alike for id_ in step.nodes}
    return bool(task.groups) and rewritten.issuperset(group[0] for group in task.groups)
