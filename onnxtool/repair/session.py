"""`Repair`: a model being mended, one fault at a time or all at once."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from onnxtool.backends.catalog import resolve
from onnxtool.backends.references import references
from onnxtool.core import progress
from onnxtool.core.errors import InputError, ModelError, did_you_mean
from onnxtool.core.problems import Problem, problems_table
from onnxtool.core.registry import Registry
from onnxtool.core.worker import TIMEOUT
from onnxtool.experiment.failure import short_reason
from onnxtool.experiment.inputs.workable import workable_inputs
from onnxtool.graph import schemas
from onnxtool.graph.analysis.validation import structure_faults, unreadable_weights
from onnxtool.graph.sizes import Shapes, with_shapes
from onnxtool.model import Model, load
from onnxtool.repair import model_moves
from onnxtool.repair.drift import magnifiers
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Judge, Verdict
from onnxtool.repair.result import FixResult
from onnxtool.repair.search import Search, Stale
from onnxtool.repair.state import Fault, State, faults, variants
from onnxtool.repair.step import Step
from onnxtool.rewrite import rules as built_in
from onnxtool.rewrite.edit import Edit
from onnxtool.rewrite.moves import USUAL_OPSET, Move, to_opset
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


class _Stage:
    """The model after some steps. It is judged when first asked."""

    def __init__(self, judge: Judge, state: State, history: list[Step], start: Model) -> None:
        self.judge, self.state, self.history = judge, state, history
        self.model = history[-1].after if history else start

    @cached_property
    def verdict(self) -> Verdict:
        graph = self.state.graph
        # Runners differ in whether they sort, and the checker insists on it.
        if unsorted := [problem for problem in structure_faults(graph) if problem.cause == "order"]:
            return Verdict(unsorted[:1], compiled=False)
        progress.report(f"Testing on {self.judge.backend.name}")
        expected = self.state.expected
        verdict = self.judge.verdict(graph, expected, self.state.floor)
        if verdict.matched is False and verdict.ran is None and expected:
            # Each rewrite passed alone, but in coarse numbers any other rounding is a whole step.
            self.judge.on_reference(verdict, graph, expected, max(self.state.floor, expected.coarseness))
        if not verdict.findings and self.complaint:
            message = f"{model_moves.CHECKER}: {self.complaint.partition('==>')[0].strip().rstrip('.')}."
            verdict.findings = [
                Problem(stage="read", cause="invalid", message=message, detail=self.complaint)
            ]
        if verdict.matched and not verdict.findings and any(step.nodes for step in self.history):
            self._try_other_sizes(verdict)
        return verdict

    def _try_other_sizes(self, verdict: Verdict) -> None:
        """A rewrite can be right by luck at one size, above all at a batch of 1."""
        assert self.state.expected and verdict.gap
        if (doubled := self.state.expected.doubled) is None:
            return
        floor = max(self.state.floor, verdict.gap.tolerance)
        again = self.judge.on_reference(Verdict(), self.state.graph, doubled, floor)
        verdict.matched = verdict.resized = bool(again.matched)
        if not again.matched:
            how = f"its outputs differ from the original's ({again.gap})" if again.gap else "it fails to run"
            message = f"With the open sizes of the rewritten model doubled, {how}. Fix them with `shapes`."
            verdict.findings = [Problem(stage="numbers", cause="wrong-result", message=message)]

    @cached_property
    def complaint(self) -> str:
        """The strict check holds only if the original passed it."""
        graph = self.state.graph
        if not self.history:
            return self.judge.invalid(graph, strict=False)
        said = self.judge.invalid(graph, strict=True)
        if said and self.judge.invalid(self.history[0].before.graph, strict=True):
            return self.judge.invalid(graph, strict=False)
        return said

    @cached_property
    def faults(self) -> list[Fault]:
        return faults(self.state, self.verdict)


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
        rules: Registry | None = None,
        timeout: float | None = TIMEOUT,
    ) -> None:
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise InputError("`timeout` is a number of seconds above 0, or None for no limit.")
        if rules is not None and not isinstance(rules, Registry):
            raise InputError("`rules` is a Registry, such as `onnxtool.rules.copy()`.")
        model = load(model)
        graph, history = model.graph, []
        if graph.format != "onnx":
            raise InputError(f"{model.name} is OpenVINO IR, and only ONNX is rewritten. Fix the ONNX model.")
        if unreadable := next(iter(unreadable_weights(graph)), None):
            raise ModelError(f"{model.name} cannot be fixed without its weights. {unreadable.message}")
        self.backend = resolve(backend, graph)
        if shapes:
            sized = with_shapes(graph, shapes)
            move = Move("sizes", f"Fix the sizes: {', '.join(f'{k}={v}' for k, v in shapes.items())}.")
            history, graph = [Step.of(graph, Edit(sized), move, [], "They were given as `shapes`.")], sized
        self._judge = Judge(self.backend, reference, tolerance, timeout)
        self._search = Search(self._judge, built_in.rules if rules is None else rules)
        feeds, self._notes = workable_inputs(graph, inputs, seed, timeout)
        self._made_up = inputs is None
        self._expected = Expected(graph, feeds, references(reference, graph), timeout)
        self._stages = [_Stage(self._judge, State(graph, self._expected), history, model)]
        self._declined: dict[Any, str] = {}

    @property
    def model(self) -> Model:
        """The model as it is now."""
        return self._stages[-1].model

    @property
    def history(self) -> list[Step]:
        return list(self._stages[-1].history)

    @property
    def findings(self) -> list[Problem]:
        with progress.shown():
            return list(self._stages[-1].verdict.findings)

    @property
    def problems(self) -> pd.DataFrame:
        """What is wrong with `model`. Faults that only running finds show once it compiles."""
        return problems_table(self.findings)

    @property
    def diagnosis(self) -> Any:
        """The result of `check` or `compare` behind `findings`, for onnxtool's own parts."""
        return self._stages[-1].verdict.source

    def propose(self, node: int | str | None = None) -> Proposal:
        """A tested rewrite for a problem: that of a node (id, output or name), of a cause, or the first."""
        with progress.shown():
            return self.propose_for(self._problem(node))

    def propose_for(self, problem: Problem) -> Proposal:
        """`propose`, for one of `findings`."""
        stage = self._stages[-1]
        fault = next((fault for fault in stage.faults if problem in fault.problems), None)
        try:
            return self._propose(fault, stale=False) if fault else Proposal([], "no node is at fault")
        except Stale:
            return Proposal([], "the node has no output")

    def apply(self, proposal: Proposal) -> None:
        if not proposal:
            raise InputError(f"There is no rewrite to apply: {proposal.reason}.")
        stage = self._stages[-1]
        state = stage.state
        if proposal.steps[0].before.graph is not state.graph:
            raise InputError("The model has changed since this was proposed. Call `propose` again.")
        for step in proposal.steps:
            state = state.after(step)
        self._stages.append(_Stage(self._judge, state, stage.history + proposal.steps, stage.model))

    def undo(self) -> None:
        """Take back the last `apply` or `finish`."""
        if len(self._stages) == 1:
            raise InputError("There is nothing to undo.")
        self._stages.pop()

    def finish(self) -> FixResult:
        """Mend all that can be mended, and return the `result`."""
        with progress.shown():
            self._declined, depth = {}, len(self._stages)
            try:
                self._try_usual_opset()
                for _ in range(MAX_ROUNDS):
                    if not self._round():
                        break
            except BaseException:  # such as a cancel: it is all or nothing
                del self._stages[depth:]
                raise
            del self._stages[depth:-1]  # one `undo` takes it all back
            return self.result()

    def result(self) -> FixResult:
        """The model as it is now, with its proof."""
        with progress.shown():
            stage = self._stages[-1]
            findings = stage.verdict.findings or self._unproven(stage)
            declined = [
                f"No rewrite for {fault.problem.op or 'the model'}: {self._declined[fault.key].rstrip('.')}."
                for fault in stage.faults
                if fault.key in self._declined
            ]
            return FixResult(
                stage.model,
                self.backend,
                stage.history,
                stage.verdict,
                self._expected,
                findings,
                valid=not stage.complaint,
                remarks=dict.fromkeys([*self._notes, *declined]),
            )

    def _try_usual_opset(self) -> None:
        """Finding each culprit of a large old model takes many compiles, and a newer opset often cures it."""
        stage, trials = self._stages[-1], self._judge.trials
        graph, opset = stage.state.graph, stage.state.graph.opsets.get("", USUAL_OPSET)
        if len(graph.nodes) < _LARGE or opset >= USUAL_OPSET or stage.history or any(structure_faults(graph)):
            return
        progress.report(f"Compiling on {self.backend.name}")
        with progress.unlogged(), contextlib.suppress(Declined):
            if self._judge.predicts(graph) or (outcome := trials.attempt(graph)).ok:
                return
            why = f"At opset {opset} it is refused: {short_reason(self.backend, outcome)}."
            step = self._search.apply(stage.state, to_opset(opset, USUAL_OPSET), [], why)
            if trials.attempt(step.after.graph).ok:
                self.apply(Proposal([step]))

    def _round(self) -> bool:
        """Mend the faults of one diagnosis. Returns whether anything changed."""
        start = self._stages[-1]
        for fault in start.faults:
            if fault.key in self._declined:
                continue
            try:
                proposal = self._propose(fault, stale=self._stages[-1] is not start)
            except Stale:
                continue
            if proposal:
                self.apply(proposal)
                if any(not step.move.rule for step in proposal.steps):
                    break  # a change to the whole model outdates the diagnosis
        return self._stages[-1] is not start

    def _propose(self, fault: Fault, *, stale: bool) -> Proposal:
        stage = self._stages[-1]
        state, opset = stage.state, stage.state.graph.opsets.get("", USUAL_OPSET)
        left = {step.before.graph.opsets.get("", 0) for step in stage.history if step.move.opset}
        mend = partial(self._search.mend, avoid=left, stale=stale)
        try:
            return Proposal(mend(state, fault)[1])
        except Declined as declined:
            reason = str(declined)
        for some in variants(state, fault):
            with contextlib.suppress(Declined):
                return Proposal(mend(state, some)[1])
        if fault.groups and opset < _ROOMY_OPSET and USUAL_OPSET not in left:
            with contextlib.suppress(Declined, Stale):
                why = f"The rewrite of {fault.problem.op} needs ops that opset {opset} lacks."
                raised = self._search.apply(state, to_opset(opset, USUAL_OPSET), [], why)
                return Proposal([raised, *mend(state.after(raised), fault, avoid={opset, *left})[1]])
        self._declined[fault.key] = reason
        return Proposal([], reason)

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

    def _unproven(self, stage: _Stage) -> list[Problem]:
        """Why the numbers of a model without faults are still not known to be right."""
        verdict, expected = stage.verdict, self._expected
        said = "\n".join(f"{name}: {reason}" for name, reason in expected.failures.items())
        if verdict.matched is False:
            if verdict.ran is None and (found := magnifiers(expected, stage.state.graph)):
                return found  # on a backend that runs, `compare` has looked for these
            message = f"The outputs differ from the original's ({verdict.gap}), and no node is to blame."
            return [Problem(stage="numbers", cause="wrong-result", message=message)]
        if verdict.matched is None:
            which = "rewritten model" if expected.first else "original"
            message = f"No reference can run the {which}, so there is nothing to compare."
        elif changed := [node for node in expected.random if not _survives(node, stage.model)]:
            message = f"The random node {changed[0].label} was rewritten, and its numbers cannot be compared."
        elif self._made_up and (blank := expected.all_nan):
            message = f"Made-up inputs leave only NaN in {blank[0]}, which proves nothing. Pass `inputs`."
        else:
            return []
        return [Problem(stage="numbers", cause="unknown", message=message, detail=said)]


def _survives(node: Any, model: Model) -> bool:
    value = model.graph.main.values.get(node.output)
    twin = value and value.producer
    if not twin:
        return False
    versions = {getattr(schemas.schema_of(each), "since_version", None) for each in (node, twin)}
    return len(versions) == 1 and (twin.op, twin.proto.attribute) == (node.op, node.proto.attribute)
