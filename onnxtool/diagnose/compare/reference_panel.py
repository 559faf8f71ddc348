"""Which references are used for a backend, and what the others say when one disagrees with it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.references import (
    as_typed,
    evaluator_first,
    objects_to_inputs,
    references,
    second_opinions,
)
from onnxtool.core.process import Outcome
from onnxtool.experiment.closeness import Difference, difference, worst
from onnxtool.experiment.excerpt import Excerpts, Known
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.trace import PATIENCE, Trace, trace_reference
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value


@dataclass
class Opinions:
    """The other references, by whose result each one shares."""

    with_backend: list[Backend] = field(default_factory=list)
    with_reference: list[Backend] = field(default_factory=list)
    with_neither: list[Backend] = field(default_factory=list)


class Panel:
    """The references for one backend, the preferred one first."""

    def __init__(self, setup: Setup) -> None:
        self.backend, self.trials = setup.backend, setup.trials
        self.chosen = setup.given_reference is not None
        self.pinned: dict[Node, Backend] = {}  # nodes at which the preferred reference was outvoted
        self._impatient = not self.chosen and evaluator_first(self.backend, setup.graph)
        listed = [*setup.references, *references(None, setup.graph)]
        self.runners = list({runner.name: runner for runner in listed}.values())
        if self._impatient:
            self.runners.reverse()

    def answers(self, graph: Graph, samples: Sequence[Feeds]) -> list[Trace | None]:
        """The outputs for each sample, if the preferred reference can run the whole model."""
        runner, outcomes = self.runners[0], []
        if self._impatient:
            outcomes = self.trials.on(runner).within(PATIENCE).run_each(graph, samples, patient=False)
            if any(outcome.status == "timeout" for outcome in outcomes):
                runner = self.runners[1]
        if runner is not self.runners[0] or not self._impatient:
            outcomes = self.trials.on(runner).hold_each(graph, samples)
        return [_as_trace(graph, runner, outcome) for outcome in outcomes]

    def trace(self, excerpts: Excerpts, inputs: Known) -> Trace:
        """Where no reference can run a node, the backend's own result lets the walk go on."""
        return trace_reference(
            excerpts,
            inputs,
            self.trials,
            list(dict.fromkeys([*self.runners, self.backend])),
            pinned=self.pinned,
            impatient=self._impatient,
        )

    def run(self, excerpts: Excerpts, node: Node, known: Known, runner: Backend) -> dict[Value, Any] | None:
        outcome = excerpts.exposed([node], known).run(self.trials.on(runner).within(PATIENCE))
        return as_typed(runner, outcome.value, excerpts.graph) if outcome.ok else None

    def ask(
        self,
        excerpts: Excerpts,
        node: Node,
        expected: Trace,
        actual: Known,
        tolerance: float | None,
        parts: bool,
    ) -> Opinions:
        """Put a disputed node to the references that have not spoken."""

        def gap(one: Known, other: Known) -> Difference:
            return worst(
                difference(one[v], other[v], tolerance=tolerance, parts=parts) for v in excerpts.results(node)
            )

        opinions = Opinions()
        listed = {runner.name: runner for runner in self.runners}
        for runner in (listed.get(r.name, r) for r in second_opinions()):
            if runner.name in (expected.runners[node].name, self.backend.name):
                continue
            if (theirs := self.run(excerpts, node, expected.values, runner)) is None:
                continue
            if gap(theirs, expected.values).ok:
                opinions.with_reference.append(runner)
                break
            (opinions.with_backend if gap(actual, theirs).ok else opinions.with_neither).append(runner)
        return opinions

    def outvoting(self, opinions: Opinions) -> Backend | None:
        """The reference to believe instead, if one that shares no code with the backend sides with it."""
        if self.chosen or opinions.with_reference:
            return None
        return next((runner for runner in opinions.with_backend if not self.is_kin(runner)), None)

    def is_reference(self, runner: Backend | None) -> bool:
        """Not so for the backend itself, where it only stood in."""
        return runner is not None and (runner is not self.backend or runner in self.runners)

    def is_kin(self, runner: Backend) -> bool:
        return bool(runner.family) and runner.family == self.backend.family

    def objection(self, failures: Mapping[Backend, Outcome]) -> tuple[Backend, Outcome] | None:
        """A reference's complaint that a node cannot be computed from its inputs, if all of them failed."""
        if all(runner in failures for runner in self.runners):
            return next(((r, failures[r]) for r in self.runners if objects_to_inputs(failures[r])), None)
        return None


def _as_trace(graph: Graph, runner: Backend, outcome: Outcome) -> Trace | None:
    if not outcome.ok or any(value.name not in outcome.value for value in graph.outputs):
        return None
    trace = Trace(
        runners=dict.fromkeys(
            (node for node in graph.order if node in graph.live and not node.is_constant), runner
        )
    )
    trace.values.update(
        as_typed(runner, {value: outcome.value[value.name] for value in graph.outputs}, graph)
    )
    return trace
