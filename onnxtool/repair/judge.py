"""Tests a model, or a piece of one, against the backend and the original's numbers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from onnxtool.backends.placement import Placement
from onnxtool.core import progress
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.diagnosis import Diagnosis
from onnxtool.diagnose.compare.survey import Survey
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
    precision: str | None = None  # the narrow format that the backend computed in
    too_narrow: bool = False  # the outputs are off in that format, whatever they are in the model's own types
    flags: tuple[str, ...] = ()  # those with which they are right
    resized: bool = False  # whether the rewrite also holds with the open sizes doubled
    placement: Placement | None = None


class Judge:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.trials, self.backend = setup, setup.trials, setup.backend
        self._runs = self.backend.runs_models and not self.backend.predicts
        self._twin = self.backend.exact()
        self._first: Diagnosis | None = None

    def refusals(self, graph: Graph) -> list[Fault]:
        diagnosis = Diagnosis(self.trials, graph)
        self._first = self._first or diagnosis
        return diagnosis.run().faults

    def first_found(self) -> list[Fault]:
        """What the first diagnosis has found, even if it was interrupted."""
        return self._first.faults if self._first else []

    def fallback(self, graph: Graph) -> tuple[int, int] | None:
        """How many nodes are left off the device, and its number of pieces. None if the model is refused."""
        with progress.unlogged():
            if placement := self.trials.placement(graph):
                return len(placement.rows()), placement.piece_count or 1
            return (0, 1) if self.trials.compile(graph).ok else None

    def is_wrong(self, graph: Graph, expected: Expected, floor: float, *, closely: bool = False) -> bool:
        """Whether the backend runs models, and fails to run this one or gives other numbers."""
        seen = self.glance(graph, expected, floor, closely=closely)
        return seen.ran is False or seen.matched is False

    def glance(self, graph: Graph, expected: Expected, floor: float, *, closely: bool = False) -> Assessment:
        """What a run shows, with no search for a cause."""
        if not self._runs:
            return Assessment()
        with progress.unlogged():
            return self._run(graph, expected, floor, closely=closely)

    def fails(self, graph: Graph, expected: Expected | None) -> bool:
        """Whether anything is wrong, without the cost of finding out what."""
        with progress.unlogged():
            if (placement := self.trials.placement(graph)) and not placement.ok:
                return True
            if expected is None or not self._runs:
                return not self.trials.compile(graph).ok
        return self.is_wrong(graph, expected, 0.0, closely=True)

    def assess(
        self, graph: Graph, expected: Expected | None, floor: float, *, blame: bool = True
    ) -> Assessment:
        """`floor` is the error that lossy steps explain. Without `blame`, wrong numbers are not traced.

        A format that is too narrow is nothing that a rewrite mends, so it is left to `last_faults`.
        """
        with progress.unlogged():
            seen = self._run(graph, expected, floor, closely=blame) if self._runs and expected else None
            # A run with the random nodes cut away says nothing of whether they compile.
            if seen is None or not seen.ran or (expected and expected.random) or self.backend.accelerator:
                faults = self.refusals(graph)
                compiles = all(fault.stage == "placement" for fault in faults)
                if compiles and seen:  # it may fall back, but the run can be judged
                    seen.faults = faults
                else:
                    seen = Assessment(faults, None if self.backend.predicts else compiles)
                    return seen if faults else self.on_reference(seen, graph, expected, floor)
            assert expected
            if blame and (not seen.ran or seen.matched is False):
                survey = self._survey(graph, expected)
                if seen.ran and all(fault.stage == "placement" for fault in survey.backend_faults):
                    # No node is wrong, so rounding has more room.
                    return replace(self._run(graph, expected, floor, closely=False), faults=seen.faults)
                seen.faults = [fault for fault in survey.backend_faults if fault.cause != "precision"]
            return seen

    def last_faults(self, seen: Assessment, graph: Graph, expected: Expected) -> list[Fault]:
        """What is wrong with a model that needs no more rewrites: its precision, or NaN in its outputs."""
        spoilt = not expected.metric and not all(each.is_finite for each in expected.each)
        if not seen.ran or not (seen.too_narrow or spoilt):
            return []
        with progress.unlogged():
            survey = self._survey(graph, expected)
        seen.flags = survey.flags
        if any(fault.cause == "precision" for fault in survey.faults):
            seen.matched = False
        return survey.faults

    def _run(self, graph: Graph, expected: Expected, floor: float, *, closely: bool) -> Assessment:
        """Run every sample. Where the backend has an exact twin, that one's numbers must match."""
        outcomes = expected.run_each(graph, self.trials)
        seen = Assessment(compiled=True, ran=all(o.ok for o in outcomes), runner=self.backend.name)
        if not seen.ran:
            return seen
        seen.precision = self.backend.precision_of(outcomes[0])
        self._match(seen, expected, outcomes, floor, seen.precision, closely)
        if seen.matched is None or (seen.matched and not seen.precision):
            return seen
        seen.too_narrow = bool(seen.precision) and not seen.matched
        exact = expected.run_each(graph, self.trials.on(self._twin)) if self._twin else []
        if exact and all(outcome.ok for outcome in exact):
            strict = self._match(replace(seen), expected, exact, floor, None, closely)
            if not (seen.matched and strict.matched):
                return replace(strict, too_narrow=not seen.matched)
        return seen

    def _match(
        self,
        seen: Assessment,
        expected: Expected,
        outcomes: list[Outcome],
        floor: float,
        precision: str | None,
        closely: bool,
    ) -> Assessment:
        pairs = zip(expected.each, outcomes, strict=True)
        found = [
            each.gap(ran.value, self.backend, floor, precision, closely=closely)
            for each, ran in pairs
            if each.first
        ]
        if found:
            seen.reference, seen.gap = max(found, key=lambda pair: (not pair[1].ok, pair[1].error))
            seen.matched = seen.gap.ok
        return seen

    def _survey(self, graph: Graph, expected: Expected) -> Survey:
        setup = self.setup.about(graph, *(each.feeds for each in expected.each))
        setup.metric = expected.metric
        return Survey(setup).run()

    def on_reference(
        self, seen: Assessment, graph: Graph, expected: Expected | None, floor: float
    ) -> Assessment:
        """Where the backend gives no numbers, the rewritten model runs on a reference too."""
        if expected is None or not expected.first:
            return seen
        for runner in expected.runners:
            outcomes = expected.run_each(graph, self.trials.on(runner))
            if all(outcome.ok for outcome in outcomes):
                seen.runner = runner.name
                return self._match(seen, expected, outcomes, floor, None, closely=True)
        return seen
