"""Tests a model, or a piece of one, against the backend and the original's numbers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import onnx

from onnxtool.backends.base import Backend
from onnxtool.core import progress, worker
from onnxtool.core.problems import Problem
from onnxtool.diagnose.check.verb import CheckResult, check_with
from onnxtool.diagnose.compare.verb import CompareResult, compare, runs_models
from onnxtool.experiment.closeness import Difference, chosen_tolerance
from onnxtool.experiment.trials import SMALL_TIMEOUT, Trials
from onnxtool.graph.graph import Graph
from onnxtool.model import Model
from onnxtool.repair.expected import Expected


@dataclass
class Verdict:
    """What was seen of one model. None means that the thing was not tested."""

    findings: list[Problem] = field(default_factory=list)
    source: CheckResult | CompareResult | None = None  # where the findings come from
    compiled: bool | None = None
    ran: bool | None = None
    matched: bool | None = None
    gap: Difference | None = None
    reference: str = ""
    runner: str = ""  # what ran the model for `gap`
    resized: bool = False  # whether the rewrite also holds with the open sizes doubled


class Judge:
    def __init__(
        self, backend: Backend, reference: Any, tolerance: float | None, timeout: float | None
    ) -> None:
        self.backend, self.reference, self.timeout = backend, reference, timeout
        self.trials = Trials(backend, timeout)
        self._tolerance = tolerance
        self._own_tolerance = chosen_tolerance(backend, tolerance)

    def impatient(self) -> Judge:
        """For small pieces, which hang if they take long."""
        return Judge(
            self.backend, self.reference, self._tolerance, min(self.timeout or SMALL_TIMEOUT, SMALL_TIMEOUT)
        )

    def predicts(self, graph: Graph) -> bool:
        return self.backend.predict(graph) is not None

    def fails(self, graph: Graph, expected: Expected | None) -> bool:
        """Whether anything is wrong, without the cost of finding out what."""
        if (predicted := self.backend.predict(graph)) is not None:
            return bool(predicted)
        with progress.unlogged():
            if expected is None or not runs_models(self.backend):
                return not self.trials.attempt(graph).ok
            outcome = expected.run(graph, self.backend, self.timeout)
        if not outcome.ok or not expected.first:
            return not outcome.ok
        return not expected.gap(outcome.value, self._own_tolerance, 0.0)[1].ok

    def verdict(
        self, graph: Graph, expected: Expected | None, floor: float, *, blame: bool = True
    ) -> Verdict:
        """`floor` is the error that lossy steps explain. Without `blame`, wrong numbers are not traced."""
        with progress.unlogged():
            measured = not self.predicts(graph)
            runs = measured and runs_models(self.backend)
            outcome = expected.run(graph, self.backend, self.timeout) if runs and expected else None
            # A run with the random nodes cut away says nothing of whether they compile.
            if outcome is None or not outcome.ok or (expected and expected.random):
                checked = check_with(Model(graph), graph, self.trials)
                if not checked.ok or outcome is None:
                    verdict = Verdict(checked.findings, checked, checked.ok if measured else None)
                    return self.on_reference(verdict, graph, expected, floor) if checked.ok else verdict
            assert expected
            verdict = Verdict(compiled=True, ran=outcome.ok, runner=self.backend.name)
            if outcome.ok and not expected.first:
                return verdict
            if outcome.ok:
                verdict.reference, verdict.gap = expected.gap(outcome.value, self._own_tolerance, floor)
                verdict.matched = verdict.gap.ok
            if blame and not verdict.matched:
                self._investigate(verdict, graph, expected, outcome.value, floor)
            return verdict

    def _investigate(
        self, verdict: Verdict, graph: Graph, expected: Expected, actual: Any, floor: float
    ) -> None:
        verdict.source = compared = compare(
            Model(graph),
            self.backend,
            inputs=expected.feeds,
            reference=self.reference,
            tolerance=self._tolerance,
            timeout=self.timeout,
        )
        verdict.findings = compared.findings
        coarse = max((compared.scene.allowed.get(value, 0.0) for value in graph.outputs), default=0.0)
        if verdict.ran and compared.ok and coarse > floor:  # such as the steps of quantized numbers inside
            verdict.reference, verdict.gap = expected.gap(actual, self._own_tolerance, coarse)
            verdict.matched = verdict.gap.ok

    def on_reference(
        self, verdict: Verdict, graph: Graph, expected: Expected | None, floor: float
    ) -> Verdict:
        """Where the backend gives no numbers, the rewritten model runs on a reference too."""
        if expected is None or not expected.first:
            return verdict
        for runner in expected.runners:
            outcome = expected.run(graph, runner, self.timeout)
            if outcome.ok:
                verdict.reference, verdict.gap = expected.gap(outcome.value, self._tolerance, floor)
                verdict.matched, verdict.runner = verdict.gap.ok, runner.name
                break
        return verdict

    def invalid(self, graph: Graph, *, strict: bool) -> str:
        """What onnx's checker holds against a model; empty if nothing."""
        outcome = worker.call(_check_model, graph, strict, timeout=self.timeout, lane="shapes")
        return "" if outcome.ok else " ".join(outcome.message.split())


def _check_model(graph: Graph, strict: bool) -> None:
    with graph.on_disk() as path:
        onnx.checker.check_model(path)
    if strict:  # as `full_check` does, but that would write to the file
        onnx.shape_inference.infer_shapes(graph.proto, check_type=True, strict_mode=True)
