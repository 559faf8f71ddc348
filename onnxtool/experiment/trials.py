"""Every compile, run and prediction that a verb makes: under one set of limits, and none of them twice."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.placement import Placement
from onnxtool.core import progress
from onnxtool.core.limits import Limits
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.experiment.failure import fingerprint
from onnxtool.experiment.memory import SHARED, Memory, backend_key, inputs_key
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.sizes import open_sizes, shapes_of, with_shapes

SMALL_TIMEOUT = 60.0  # a few nodes that take this long are hanging


class Trials:
    """The experiments on one backend. Later verbs reuse them, unless they get a `memory` of their own."""

    def __init__(self, backend: Backend, limits: Limits | None = None, memory: Memory = SHARED) -> None:
        self.backend, self.limits, self.memory = backend, limits or Limits(), memory
        self.key = backend_key(backend)
        self._keys = {backend: self.key}  # shared by the trials that derive from these
        self._held: dict[Hashable, Outcome] = {}  # shared too

    def on(self, backend: Backend) -> Trials:
        """The same limits for another backend, such as a reference."""
        if backend not in self._keys:
            self._keys[backend] = backend_key(backend)
        twin = copy.copy(self)
        twin.backend, twin.key = backend, self._keys[backend]
        return twin

    def within(self, seconds: float) -> Trials:
        twin = copy.copy(self)
        twin.limits = self.limits.at_most(seconds)
        return twin

    def compile(self, graph: Graph, *, small: bool = False) -> Outcome:
        """For a backend that predicts, the outcome's value lists the problems."""
        if small:
            return self.within(SMALL_TIMEOUT).compile(graph)
        if self.backend.predicts:
            return self.once(graph.key, lambda: _as_outcome(self.backend.predict(graph)))
        return self.once(graph.key, lambda: self.backend.attempt(graph, self.limits))

    def placement(self, graph: Graph) -> Placement | None:
        """Which nodes are on the accelerator, which are left and why, for the cost of one compile.

        None if the backend has no accelerator, or refuses the model.
        """
        if not self.backend.accelerator or not (compiled := self.compile(graph)).ok:
            return None
        with progress.unlogged():
            places = partial(self.backend.places, graph, compiled, self.limits)
            found = self.once((graph.key, "places"), lambda: Outcome("ok", places()))
        return Placement(graph, found.value, self.backend.accelerator)

    def run(self, graph: Graph, inputs: Feeds) -> Outcome:
        """Compile and run. The outcome's value holds the outputs by name."""
        return self.run_each(graph, [inputs])[0]

    def run_each(self, graph: Graph, samples: Sequence[Feeds], *, patient: bool = True) -> list[Outcome]:
        """An outcome for each sample, from a single compile if they all run.

        Unless `patient`, a timeout counts for them all, and is not waited for again with each.
        """
        if self.backend.needs_fixed_sizes and open_sizes(graph):  # or the CPU would run it all
            sized = (with_shapes(graph, shapes_of(inputs)) for inputs in samples)
            return [self._run_each(fixed, [inputs])[0] for fixed, inputs in zip(sized, samples, strict=True)]
        return self._run_each(graph, samples, patient)

    def _run_each(self, graph: Graph, samples: Sequence[Feeds], patient: bool = True) -> list[Outcome]:
        compiled = None if self.backend.predicts else self._recall(graph.key)
        if compiled and not compiled.ok:
            return [self.compile(graph)] * len(samples)
        keys = [(graph.key, inputs_key(inputs)) for inputs in samples]
        known = dict(zip(keys, map(self._recall, keys), strict=True))
        if fresh := {key: inputs for key, inputs in zip(keys, samples, strict=True) if not known[key]}:
            ran = self.backend.run(graph, list(fresh.values()), self.limits)
            if ran.ok and not (compiled or self.backend.predicts):
                self._remember(graph.key, replace(ran, value=None))
            for index, (key, inputs) in enumerate(fresh.items()):
                if ran.ok or len(fresh) == 1 or (ran.status == "timeout" and not patient):
                    known[key] = self._remember(key, replace(ran, value=ran.value[index]) if ran.ok else ran)
                else:
                    known[key] = self.run(graph, inputs)
        return [outcome for key in keys if (outcome := known[key])]

    def profile(self, graph: Graph, inputs: Feeds, runs: int | None) -> Outcome:
        """The outcome's value is `Timings`. They are measured anew each time, and never remembered."""
        if self.backend.needs_fixed_sizes and open_sizes(graph):
            graph = with_shapes(graph, shapes_of(inputs))
        return self.backend.profile(graph, inputs, runs, self.limits)

    def hold_each(self, graph: Graph, samples: Sequence[Feeds]) -> list[Outcome]:
        """`run_each` for a run that this verb needs again: its outputs are kept, however large."""
        outcomes = self.run_each(graph, samples)
        for inputs, outcome in zip(samples, outcomes, strict=True):
            if outcome.ok:
                self._held[self.key, (graph.key, inputs_key(inputs))] = outcome
        return outcomes

    def once(self, key: Hashable, measure: Callable[[], Outcome]) -> Outcome:
        """What `measure` gives, or gave before under this key. Its log is shown either way."""
        if outcome := self._recall(key):
            if outcome.log:
                progress.log(outcome.log)
            return outcome
        return self._remember(key, measure())

    def _recall(self, key: Hashable) -> Outcome | None:
        progress.checkpoint()
        held = self._held.get((self.key, key))
        return held or self.memory.get(self.key, (key, self.limits.memory), self.limits.timeout)

    def _remember(self, key: Hashable, outcome: Outcome) -> Outcome:
        self.memory.put(
            self.key, (key, self.limits.memory), self.limits.timeout, outcome, self.backend.is_stable
        )
        return outcome

    def named(self, graph: Graph, outcome: Outcome) -> list[Node]:
        """The nodes that a failure of `graph` seems to name. They are only hints."""
        return [graph.nodes[number] for number in outcome.named]

    def fingerprint(self, outcome: Outcome, graph: Graph) -> str:
        return fingerprint(self.backend, outcome, graph)

    def fails_like(self, outcome: Outcome, graph: Graph, failure: str) -> bool:
        """Whether the `outcome` of `graph` is the failure that has this fingerprint."""
        if isinstance(outcome.value, list) and not outcome.ok:
            return failure in map(predicted_fingerprint, outcome.value)
        return not outcome.ok and self.fingerprint(outcome, graph) == failure


def predicted_fingerprint(problem: Problem) -> str:
    return f"{problem.op} {problem.cause}"


def _as_outcome(problems: list[Problem]) -> Outcome:
    said = "\n".join(dict.fromkeys(problem.message for problem in problems))
    return Outcome("error" if problems else "ok", problems, said)
