"""`Repair`: a model being mended, one fault at a time or all at once."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from onnxtool.core import progress
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.core.problems import Problem, problems_table
from onnxtool.core.registry import Registry
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.compare.survey import Survey
from onnxtool.diagnose.reduce.result import Reproducer
from onnxtool.diagnose.reduce.verb import reproducer
from onnxtool.experiment.failure import short_reason
from onnxtool.experiment.fault import Fault, rows_of
from onnxtool.experiment.setup import Metric, Setup
from onnxtool.graph import schemas
from onnxtool.graph.analysis.validation import onnx_objection, structure_faults
from onnxtool.graph.graph import Graph
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.sizes import Shapes
from onnxtool.graph.types import is_tensor, static_shape
from onnxtool.model import Model
from onnxtool.repair import model_moves
from onnxtool.repair.drift import magnifiers
from onnxtool.repair.expected import Expected
from onnxtool.repair.idle import idle_rewrites
from onnxtool.repair.judge import Assessment, Judge
from onnxtool.repair.result import FixResult
from onnxtool.repair.search import Search, Stale
from onnxtool.repair.state import State, Task, tasks, variants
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
    def assessment(self) -> Assessment:
        graph = self.state.graph
        # Runners differ in whether they sort, and the checker insists on it.
        if unsorted := [problem for problem in structure_faults(graph) if problem.cause == "order"]:
            return Assessment([Fault.of_row(unsorted[0], graph)], compiled=False)
        progress.report(f"Testing on {self.judge.backend.name}")
        expected = self.state.expected
        assessment = self.judge.assess(graph, expected, self.state.floor)
        if not assessment.faults and self.complaint:
            said = self.complaint.partition("==>")[0].strip().rstrip(".")
            message = f"{model_moves.CHECKER} refuses the model: {said}."
            assessment.faults = [
                Fault("read", "invalid", message, detail=self.complaint, fingerprint=model_moves.CHECKER)
            ]
        # Outputs of another shape come from a sample with other sizes, and the test below says so.
        resizable = assessment.matched or (assessment.gap and assessment.gap.mismatch and not assessment.ran)
        if resizable and not assessment.faults and any(step.nodes for step in self.history):
            self._try_other_sizes(assessment)
        return assessment

    def _try_other_sizes(self, assessment: Assessment) -> None:
        """A rewrite can be right by luck at one size, above all at a batch of 1."""
        assert self.state.expected and assessment.gap
        if (doubled := self.state.expected.doubled) is None:
            return
        floor = (
            self.state.floor
            if self.state.expected.metric
            else max(self.state.floor, assessment.gap.tolerance)
        )
        again = self.judge.on_reference(Assessment(), self.state.graph, doubled, floor)
        assessment.matched = assessment.resized = bool(assessment.matched and again.matched)
        if not again.matched:
            how = f"its outputs differ from the original's ({again.gap})" if again.gap else "it fails to run"
            message = f"With the open sizes of the rewritten model doubled, {how}. Fix them with `shapes`."
            assessment.faults = [Fault("numbers", "wrong-result", message)]

    @cached_property
    def complaint(self) -> str:
        """The strict check holds only if the original passed it."""
        graph = self.state.graph
        if not self.history:
            return onnx_objection(graph)
        said = onnx_objection(graph, strict=True)
        if said and onnx_objection(self.history[0].before.graph, strict=True):
            return onnx_objection(graph)
        return said

    @cached_property
    def tasks(self) -> list[Task]:
        return tasks(self.state, self.assessment.faults)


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
        self.setup = setup = Setup(
            model,
            backend,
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
        self.backend, history = setup.backend, []
        if shapes:
            move = Move("sizes", f"Fix the sizes: {', '.join(f'{k}={v}' for k, v in shapes.items())}.")
            history = [
                Step.of(setup.model.graph, Edit(setup.graph), move, [], "They were given as `shapes`.")
            ]
        self._judge = Judge(setup)
        self._search = Search(self._judge, built_in.rules if rules is None else rules)
        self._expected = Expected.of(setup)
        self._stages = [_Stage(self._judge, State(setup.graph, self._expected), history, setup.model)]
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
            return rows_of(self._stages[-1].assessment.faults)

    @property
    def problems(self) -> pd.DataFrame:
        """What is wrong with `model`. Faults that only running finds show once it compiles."""
        return problems_table(self.findings)

    def reproducer(self, problem: Problem) -> Reproducer | None:
        """The smallest model that shows one of `findings`, for onnxtool's own parts."""
        fault = next((f for f in self._stages[-1].assessment.faults if problem in f.rows()), None)
        return reproducer(self.setup, fault) if fault else None

    def propose(self, node: int | str | None = None) -> Proposal:
        """A tested rewrite for a problem: that of a node (id, output or name), of a cause, or the first."""
        with progress.shown():
            return self.propose_for(self._problem(node))

    def propose_for(self, problem: Problem) -> Proposal:
        """`propose`, for one of `findings`."""
        stage = self._stages[-1]
        task = next((task for task in stage.tasks if problem in rows_of(task.faults)), None)
        try:
            return self._propose(task, stale=False) if task else Proposal([], "no node is at fault")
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
                with self.setup.doing("fix", self._so_far):
                    self._try_usual_opset()
                    for _ in range(MAX_ROUNDS):
                        if not self._round():
                            break
                    result = self.result()
            except BaseException:  # such as a cancel: it is all or nothing
                del self._stages[depth:]
                raise
            del self._stages[depth:-1]  # one `undo` takes it all back
            return result

    def _so_far(self) -> FixResult:
        """The steps that were found, untested as a whole, with the problems that were last seen."""
        assessed = [stage for stage in self._stages if "assessment" in vars(stage)]
        faults = assessed[-1].assessment.faults if assessed else self._judge.first_found()
        return FixResult(self.setup, self.model, self.history, None, self._expected, faults)

    def result(self) -> FixResult:
        """The model as it is now, with its proof."""
        with progress.shown():
            stage = self._stages[-1]
            faults = stage.assessment.faults or self._unproven(stage)
            declined = [
                f"No rewrite for {task.subject}: {self._declined[task.key].rstrip('.')}."
                for task in stage.tasks
                if task.key in self._declined
            ]
            rewritten = stage.assessment.matched and any(step.nodes for step in stage.history)
            if rewritten and not stage.assessment.resized and _has_open_sizes(stage.state.graph):
                declined.append("Not tested: that the rewrites hold with the open sizes doubled.")
            return FixResult(
                self.setup,
                stage.model,
                stage.history,
                stage.assessment,
                self._expected,
                faults,
                valid=not stage.complaint,
                remarks=[*self.setup.notes, *declined],
            )

    def _try_usual_opset(self) -> None:
        """Finding each culprit of a large old model takes many compiles, and a newer opset often cures it."""
        stage, trials = self._stages[-1], self._judge.trials
        graph, opset = stage.state.graph, stage.state.graph.opsets.get("", USUAL_OPSET)
        if len(graph.nodes) < _LARGE or opset >= USUAL_OPSET or stage.history or any(structure_faults(graph)):
            return
        progress.report(f"Compiling on {self.backend.name}")
        with progress.unlogged(), contextlib.suppress(Declined):
            if self.backend.predicts or (outcome := trials.compile(graph)).ok:
                return
            why = f"At opset {opset} it is refused: {short_reason(self.backend, outcome)}."
            step = self._search.apply(stage.state, to_opset(opset, USUAL_OPSET), [], why)
            if trials.compile(step.after.graph).ok:
                self.apply(Proposal([step]))

    def _round(self) -> bool:
        """Mend the faults of one diagnosis. Returns whether anything changed."""
        start = self._stages[-1]
        for task in start.tasks:
            if task.key in self._declined:
                continue
            try:
                proposal = self._propose(task, stale=self._stages[-1] is not start)
            except Stale:
                continue
            if proposal:
                self.apply(proposal)
                if any(not step.move.rule for step in proposal.steps):
                    break  # a change to the whole model outdates the diagnosis
        return self._stages[-1] is not start

    def _propose(self, task: Task, *, stale: bool) -> Proposal:
        if task.fault.impossible:
            self._declined[task.key] = "the original has no result to keep. Change the inputs, or the model"
            return Proposal([], self._declined[task.key])
        stage = self._stages[-1]
        state, opset = stage.state, stage.state.graph.opsets.get("", USUAL_OPSET)
        left = {step.before.graph.opsets.get("", 0) for step in stage.history if step.move.opset}
        if _came_back(task, stage.history):
            self._declined[task.key] = "its rewrites lead back to it"
            return Proposal([], self._declined[task.key])
        mend = partial(self._search.mend, avoid=left, stale=stale)
        try:
            return Proposal(mend(state, task)[1])
        except Declined as declined:
            reason = str(declined)
        for some in variants(state, task):
            with contextlib.suppress(Declined):
                return Proposal(mend(state, some)[1])
        if task.groups and opset < _ROOMY_OPSET and USUAL_OPSET not in left:
            with contextlib.suppress(Declined, Stale):
                why = f"The rewrite of {task.subject} needs ops that opset {opset} lacks."
                raised = self._search.apply(state, to_opset(opset, USUAL_OPSET), [], why)
                return Proposal([raised, *mend(state.after(raised), task, avoid={opset, *left})[1]])
        self._declined[task.key] = reason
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

    def _unproven(self, stage: _Stage) -> list[Fault]:
        """Why the numbers of a model without faults are still not known to be right."""
        assessment, expected = stage.assessment, self._expected
        said = "\n".join(f"{name}: {reason}" for name, reason in expected.failures.items())
        if found := self._judge.last_faults(assessment, stage.state.graph, expected):
            return found
        if assessment.matched is False:
            if assessment.ran is None and (found := magnifiers(expected, stage.state.graph)):
                return found  # on a backend that runs, `compare` has looked for these
            message = f"The outputs differ from the original's ({assessment.gap}), and no node is to blame."
            return [Fault("numbers", "wrong-result", message)]
        if assessment.matched is None:
            if not expected.first and (impossible := self._impossible()):
                return impossible
            which = "rewritten model" if expected.first else "original"
            message = f"No reference can run the {which}, so there is nothing to compare."
        elif changed := [node for node in expected.random if not _survives(node, stage.model)]:
            message = f"The random node {changed[0].label} was rewritten, and its numbers cannot be compared."
        else:
            return self.setup.inconclusive or idle_rewrites(self._judge, expected, stage.state, stage.history)
        return [Fault("numbers", "unknown", message, detail=said)]

    def _impossible(self) -> list[Fault]:
        """The nodes that no reference can compute from these inputs, though the backend answers."""
        if not self.backend.runs_models or self.backend.predicts:
            return []
        survey = Survey(self.setup.about(self.model.graph, *self.setup.samples))
        survey.run(brief=True)
        return [fault for fault in survey.faults if fault.impossible]


def _has_open_sizes(graph: Graph) -> bool:
    return any(is_tensor(value.declared) and static_shape(value.declared) is None for value in graph.inputs)


def _came_back(task: Task, history: list[Step]) -> bool:
    """Whether these very nodes were rewritten for this very fault before."""
    alike = (step for step in history if step.why == task.fault.message and (step.kind,) == task.kinds)
    rewritten = {step.before.graph.nodes[id_].output for step in alike for id_ in step.nodes}
    return bool(task.groups) and rewritten.issuperset(group[0] for group in task.groups)


def _survives(node: Any, model: Model) -> bool:
    value = model.graph.main.values.get(node.output)
    twin = value and value.producer
    if not twin:
        return False
    versions = {getattr(schemas.schema_of(each), "since_version", None) for each in (node, twin)}
    return len(versions) == 1 and (twin.op, twin.proto.attribute) == (node.op, node.proto.attribute)
