"""The model after some steps, and what each backend makes of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from onnxtool.core import progress
from onnxtool.diagnose.compare.survey import Survey
from onnxtool.experiment.fault import Fault
from onnxtool.graph import schemas
from onnxtool.graph.analysis.validation import onnx_objection, structure_faults
from onnxtool.graph.graph import Graph
from onnxtool.graph.sizes import open_sizes
from onnxtool.graph.types import is_tensor, static_shape
from onnxtool.model import Model
from onnxtool.repair import model_moves
from onnxtool.repair.drift import magnifiers
from onnxtool.repair.idle import idle_rewrites
from onnxtool.repair.judge import Assessment, Judge
from onnxtool.repair.result import FixResult
from onnxtool.repair.state import State, Task, tasks
from onnxtool.repair.step import Step


class Draft:
    """It has an exam for each of the `judges`, which is held when first asked for."""

    def __init__(self, judges: Sequence[Judge], state: State, history: list[Step], start: Model) -> None:
        assert state.expected
        self.state, self.expected, self.history = state, state.expected, history
        self.model = history[-1].after if history else start
        self.exams = [Exam(judge, self) for judge in judges]

    def after(self, steps: list[Step]) -> Draft:
        state = self.state
        for step in steps:
            state = state.after(step)
        return Draft([exam.judge for exam in self.exams], state, self.history + steps, self.model)

    @property
    def faults(self) -> list[Fault]:
        return [fault for exam in self.exams for fault in exam.assessment.faults]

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


class Exam:
    """One draft on one backend."""

    def __init__(self, judge: Judge, draft: Draft) -> None:
        self.judge, self.draft, self.state = judge, draft, draft.state
        self.setup = draft.expected.setup.to(judge.backend)

    @cached_property
    def assessment(self) -> Assessment:
        graph = self.state.graph
        # Runners differ in whether they sort, and the checker insists on it.
        if unsorted := [problem for problem in structure_faults(graph) if problem.cause == "order"]:
            return Assessment([Fault.of_row(unsorted[0], graph)], compiled=False)
        progress.report(f"Testing on {self.judge.backend.name}")
        expected = self.state.expected
        assessment = self.judge.assess(graph, expected, self.state.floor)
        if not assessment.faults and self.draft.complaint:
            said = self.draft.complaint.partition("==>")[0].strip().rstrip(".")
            message = f"{model_moves.CHECKER} refuses the model: {said}."
            assessment.faults = [
                Fault(
                    "read", "invalid", message, detail=self.draft.complaint, fingerprint=model_moves.CHECKER
                )
            ]
        # Outputs of another shape come from a sample with other sizes, and the test below says so.
        resizable = assessment.matched or (assessment.gap and assessment.gap.mismatch and not assessment.ran)
        if resizable and not assessment.faults and any(step.nodes for step in self.draft.history):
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
    def tasks(self) -> list[Task]:
        return tasks(self.state, self.assessment.faults)

    @cached_property
    def faults(self) -> list[Fault]:
        """All that keeps the draft from being called fixed."""
        faults = self.assessment.faults
        if any(fault.stage != "placement" for fault in faults):
            return faults
        # A model that only falls back may be used as it is, so its numbers matter too.
        unproven = self._unproven() if not faults or self.assessment.ran else []
        return faults + [fault for fault in unproven if fault.stage != "placement" or not faults]

    def result(self, remarks: Iterable[str]) -> FixResult:
        draft, faults, seen = self.draft, self.faults, self.assessment
        remarks = [*self.setup.notes, *remarks]
        rewritten = seen.matched and any(step.nodes for step in draft.history)
        if rewritten and not seen.resized and _has_open_sizes(self.state.graph):
            remarks.append("Not tested: that the rewrites hold with the open sizes doubled.")
        if seen.compiled and not (self.judge.backend.needs_fixed_sizes and open_sizes(self.state.graph)):
            seen.placement = self.judge.trials.placement(self.state.graph)
        return FixResult(
            self.setup,
            draft.model,
            draft.history,
            seen,
            draft.expected,
            faults,
            valid=not draft.complaint,
            remarks=remarks,
        )

    def _unproven(self) -> list[Fault]:
        """Why the numbers of a model without faults are still not known to be right."""
        assessment, expected = self.assessment, self.draft.expected
        said = "\n".join(f"{name}: {reason}" for name, reason in expected.failures.items())
        if found := self.judge.last_faults(assessment, self.state.graph, expected):
            return found
        if assessment.matched is False:
            if assessment.ran is None and (found := magnifiers(expected, self.state.graph)):
                return found  # on a backend that runs, `compare` has looked for these
            message = f"The outputs differ from the original's ({assessment.gap}), and no node is to blame."
            return [Fault("numbers", "wrong-result", message)]
        if assessment.matched is None:
            if not expected.first and (impossible := self._impossible()):
                return impossible
            which = "rewritten model" if expected.first else "original"
            message = f"No reference can run the {which}, so there is nothing to compare."
        elif changed := [node for node in expected.random if not _survives(node, self.draft.model)]:
            message = f"The random node {changed[0].label} was rewritten, and its numbers cannot be compared."
        else:
            return self.setup.inconclusive or idle_rewrites(
                self.judge, expected, self.state, self.draft.history
            )
        return [Fault("numbers", "unknown", message, detail=said)]

    def _impossible(self) -> list[Fault]:
        """The nodes that no reference can compute from these inputs, though the backend answers."""
        if not self.setup.backend.runs_models or self.setup.backend.predicts:
            return []
        survey = Survey(self.setup.about(self.state.graph, *self.setup.samples))
        survey.run(brief=True)
        return [fault for fault in survey.faults if fault.impossible]


def _has_open_sizes(graph: Graph) -> bool:
    return any(is_tensor(value.declared) and static_shape(value.declared) is None for value in graph.inputs)


def _survives(node: Any, model: Model) -> bool:
    value = model.graph.main.values.get(node.output)
    twin = value and value.producer
    if not twin:
        return False
    versions = {getattr(schemas.schema_of(each), "since_version", None) for each in (node, twin)}
    return len(versions) == 1 and (twin.op, twin.proto.attribute) == (node.op, node.proto.attribute)
