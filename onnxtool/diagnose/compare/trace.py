"""Gets the value of every tensor, by running a model a stretch at a time.

A stretch that fails is halved until the node at fault stands alone, and the walk goes on behind it.
Short stretches also bound the memory that exposed tensors take in the worker.
"""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxtool.backends.base import Backend
from onnxtool.backends.references import as_typed
from onnxtool.core import progress
from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare.excerpt import Excerpts, Known
from onnxtool.diagnose.compare.values import Values
from onnxtool.experiment.closeness import Difference, difference
from onnxtool.experiment.trials import Trials
from onnxtool.graph.index import Node, Value

PATIENCE = 30.0  # seconds for a reference that is preferred but not needed
_STRETCH_BYTES = 256 << 20
_SHORTEST, _FIRST, _LONGEST = 8, 64, 512


@dataclass
class Trace:
    """The values that one side gave, and the nodes at which it failed."""

    values: Values = field(default_factory=Values)
    runners: dict[Node, Backend] = field(default_factory=dict)  # which one ran each node
    failures: dict[Node, dict[Backend, Outcome]] = field(default_factory=dict)

    def shares(self) -> Counter[Backend]:
        return Counter(self.runners.values())


def _walk(
    step: str,
    nodes: list[Node],
    values: Values,
    together: Callable[[list[Node]], bool],
    alone: Callable[[Node], bool],
    *,
    single: Collection[Node] = (),
) -> None:
    """Offer `nodes` to `together` in stretches. What it declines is split, down to calls of `alone`."""
    troubled: set[str] = set()  # an op that failed once is tried alone from then on, which saves halving

    def lonely(node: Node) -> bool:
        return node in single or node.op in troubled

    done = 0
    while done < len(nodes):
        # Sizes are known only after a run, so the largest tensor so far stands for those to come.
        length = max(_SHORTEST, min(_STRETCH_BYTES // (values.largest or 1), _LONGEST if done else _FIRST))
        stack = [nodes[done : done + length]]
        while stack:
            stretch = stack.pop()
            progress.report(step, done, len(nodes))
            if len(stretch) == 1:
                if not alone(stretch[0]):
                    troubled.add(stretch[0].op)
                done += 1
            elif any(map(lonely, stretch)):
                groups = itertools.groupby(stretch, lambda node: lonely(node) and node)
                stack += reversed([list(group) for _, group in groups])
            elif together(stretch):
                done += len(stretch)
            else:
                stack += (stretch[len(stretch) // 2 :], stretch[: len(stretch) // 2])


def trace_reference(
    excerpts: Excerpts,
    inputs: Known,
    trials: Trials,
    runners: list[Backend],
    *,
    pinned: Mapping[Node, Backend],
    impatient: bool,
) -> Trace:
    """Run each node on the first of `runners` that can, or on the one that is `pinned` to it.

    If `impatient`, the first runner gives way to the second when it is slow.
    """
    trace = Trace()
    trace.values.update(inputs)
    runners = list(runners)

    def attempt(nodes: list[Node], runner: Backend) -> Outcome:
        nonlocal impatient
        hurried = impatient and runner is runners[0]
        excerpt = excerpts.exposed(nodes, trace.values)
        outcome = excerpt.run((trials.within(PATIENCE) if hurried else trials).on(runner))
        if hurried and outcome.status == "timeout":
            runners[:2], impatient = (runners[1], runners[0]), False
            return attempt(nodes, runners[0])
        if outcome.ok:
            trace.values.update(as_typed(runner, outcome.value, excerpts.graph))
            trace.runners.update(dict.fromkeys(nodes, runner))
        return outcome

    def together(stretch: list[Node]) -> bool:
        nodes = excerpts.ready(stretch, trace.values)
        return not nodes or attempt(nodes, runners[0]).ok

    def alone(node: Node) -> bool:
        if excerpts.ready([node], trace.values):
            for runner in [pinned[node]] if node in pinned else list(runners):
                if (outcome := attempt([node], runner)).ok:
                    break
                trace.failures.setdefault(node, {})[runner] = outcome
        return node not in trace.failures

    _walk("Running the reference", excerpts.nodes, trace.values, together, alone, single=pinned)
    return trace


def trace_backend(
    excerpts: Excerpts,
    inputs: Known,
    trials: Trials,
    expected: Values,
    *,
    skip: Collection[Node],
) -> Trace:
    """Run the backend on its own values. The reference's stand in for `skip` and for what fails."""
    trace, backend = Trace(), trials.backend
    trace.values.update(inputs)
    trace.values.largest = expected.largest
    known = ChainMap(trace.values, expected)

    def attempt(nodes: list[Node], feeding: Known) -> Outcome:
        outcome = excerpts.exposed(nodes, feeding, expected).run(trials)
        if outcome.ok:
            trace.values.update({v: _like(item, expected.get(v)) for v, item in outcome.value.items()})
            trace.runners.update(dict.fromkeys(nodes, backend))
        return outcome

    def together(stretch: list[Node]) -> bool:
        nodes = excerpts.ready(stretch, known)
        return not nodes or attempt(nodes, known).ok

    def alone(node: Node) -> bool:
        if excerpts.ready([node], known):
            outcome = attempt([node], known)
            inherited = [v for v in node.reads if v in trace.values and v in expected]
            if not outcome.ok and any(difference(known[v], expected[v]).error for v in inherited):
                outcome = attempt([node], ChainMap(expected, known))  # bad inputs are not its fault
            if not outcome.ok:
                trace.failures[node] = {backend: outcome}
        return node not in trace.failures

    nodes = [node for node in excerpts.nodes if node not in skip]
    _walk(f"Running {backend.name}", nodes, trace.values, together, alone)
    return trace


def trace_apart(excerpts: Excerpts, nodes: list[Node], trials: Trials, expected: Values) -> Values:
    """What the backend makes of each node when it is fed the reference's values."""
    values = Values()
    values.largest = 2 * expected.largest

    def together(stretch: list[Node]) -> bool:
        outcome = excerpts.apart(stretch, expected).run(trials)
        values.update(outcome.value if outcome.ok else {})
        return outcome.ok

    ready = [node for node in nodes if excerpts.ready([node], expected)]
    _walk("Re-running the suspects", ready, values, together, lambda node: together([node]))
    return values


def _like(item: Any, expected: Any) -> Any:
    """A backend may answer in a wider type, which the next stretch would not take."""
    if isinstance(expected, np.ndarray) and isinstance(item, np.ndarray | np.generic):
        with np.errstate(all="ignore"):
            return np.asarray(item, expected.dtype)
    return item


def differences(actual: Known, expected: Known, tolerance: float | None) -> dict[Value, Difference]:
    return {v: difference(actual[v], expected[v], tolerance=tolerance) for v in actual if v in expected}
