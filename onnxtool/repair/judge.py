"""Tests a model, or a piece of one, against the backend and the original's numbers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from onnxtool.core import progress
from onnxtool.diagnose.check.diagnosis import Diagnosis
from onnxtool.diagnose.compare.result import CompareResult
from onnxtool.diagnose.compare.verb import Survey
from onnxtool.experiment.closeness import Difference
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.setup import Setup
from onnxtool.graph.graph import Graph
from onnxtool.repair.expected import Expected


@dataclass
class Assessment:
    """What was seen of one model. None means that the thing was not tested."""

    faults: list[Fault] = field(default_factory=list)
    compiled: bool | None = None
    ran: bool | None = None
    matched: bool | None = None
    gap: Difference | None = None
    reference: str = ""
    runner: str = ""  # what ran the model for `gap`
    resized: bool = False  # whether the rewrite also holds with the open sizes doubled


class Judge:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.trials, self.backend = setup, setup.trials, setup.backend
        self._runs = self.backend.runs_models and not self.backend.predicts
        self._first: Diagnosis | None = None

    def refusals(self, graph: Graph) -> list[Fault]:
        diagnosis = Diagnosis(self.trials, graph)
        self._first = self._first or diagnosis
        return diagnosis.run().faults

    def first_found(self) -> list[Fault]:
        """What the first diagnosis has found, even if it was interrupted."""
        return self._first.faults if self._first else []

    def fails(self, graph: Graph, expected: Expected | None) -> bool:
        """Whether anything is wrong, without the cost of finding out what."""
        with progress.unlogged():
            if (placement := self.trials.placement(graph)) and not placement.ok:
                return True
            if expected is None or not self._runs:
                return not self.trials.compile(graph).ok
            outcome = expected.run(graph, self.trials)
        if not outcome.ok or not expected.first:
            return not outcome.ok
        return not expected.gap(outcome.value, self.setup.tolerance, 0.0)[1].ok

    def assess(
        self, graph: Graph, expected: Expected | None, floor: float, *, blame: bool = True
    ) -> Assessment:
        """`floor` is the error that lossy steps explain. Without `blame`, wrong numbers are not traced."""
        with progress.unlogged():
            outcome = expected.run(graph, self.trials) if self._runs and expected else None
            # A run with the random nodes cut away says nothing of whether they compile.
            if (
                outcome is None
                or not outcome.ok
                or (expected and expected.random)
                or self.backend.accelerator
            ):
                faults = self.refusals(graph)
                if faults or outcome is None:
                    compiles = all(fault.stage == "placement" for fault in faults)
                    seen = Assessment(faults, None if self.backend.predicts else compiles)
                    return seen if faults else self.on_reference(seen, graph, expected, floor)
            assert expected
            seen = Assessment(compiled=True, ran=outcome.ok, runner=self.backend.name)
            if outcome.ok and not expected.first:
                return seen
            if outcome.ok:
                seen.reference, seen.gap = expected.gap(outcome.value, self.setup.tolerance, floor)
                seen.matched = seen.gap.ok
            if blame and not seen.matched:
                self._investigate(seen, graph, expected, outcome.value, floor)
            return seen

    def _investigate(
        self, seen: Assessment, graph: Graph, expected: Expected, actual: Any, floor: float
    ) -> None:
        survey = Survey(self.setup.about(graph, expected.feeds))
        compared = CompareResult(survey.run(), survey.diagnosis)
        seen.faults = compared.faults
        if seen.ran and compared.ok and compared.coarseness > floor:  # such as the steps of quantized numbers
            seen.reference, seen.gap = expected.gap(actual, self.setup.tolerance, compared.coarseness)
            seen.matched = seen.gap.ok

    def on_reference(
        self, seen: Assessment, graph: Graph, expected: Expected | None, floor: float
    ) -> Assessment:
        """Where the backend gives no numbers, the rewritten model runs on a reference too."""
        if expected is None or not expected.first:
            return seen
        for runner in expected.runners:
            outcome = expected.run(graph, self.trials.on(runner))
            if outcome.ok:
                seen.reference, seen.gap = expected.gap(outcome.value, self.setup.given_tolerance, floor)
                seen.matched, seen.runner = seen.gap.ok, runner.name
                break
        return seen
