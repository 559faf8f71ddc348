"""Gets the value of every tensor, by running a model a stretch at a time.

A stretch that fails is halved until the node at fault stands alone, and the walk goes on behind it.
Short stretches also bound the memory that exposed tensors take in the worker.
"""

from __future__ import annotations

import itertools
import math
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TypeProto

from onnxtool.backends.base import Backend
from onnxtool.backends.references import as_typed
from onnxtool.core import progress
from onnxtool.core.process import Outcome
from onnxtool.experiment.closeness import Difference, difference
from onnxtool.experiment.excerpt import Excerpts, Known
from onnxtool.experiment.trials import Trials
from onnxtool.experiment.values import Values
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import Dim, bits, dtype_of, shape_of

PATIENCE = 30.0  # seconds for a reference that is preferred but not needed
_STRETCH_BYTES = 64 << 20
_LONGEST = 512
_UNSIZED = 1 << 20  # the least that is assumed of a tensor whose size only a run tells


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
    together: Callable[[list[Node]], bool],
    alone: Callable[[Node], bool],
    *,
    weight: Callable[[Node], int],
    single: Collection[Node] = (),
) -> None:
    """Offer `nodes` to `together` in stretches. What it declines is split, down to calls of `alone`.

    `weight` gives the bytes of a node's results, or of their best guess.
    """
    troubled: set[str] = set()  # an op that failed once is tried alone from then on, which saves halving

    def lonely(node: Node) -> bool:
        return node in single or node.op in troubled

    done = 0
    while done < len(nodes):
        totals = itertools.accumulate(map(weight, nodes[done : done + _LONGEST]))
        stack = [nodes[done : done + max(1, sum(total <= _STRETCH_BYTES for total in totals))]]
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

    sizes = _named_sizes(inputs)

    def weight(node: Node) -> int:
        guess = max(trace.values.largest, _UNSIZED)
        return sum(_bytes(excerpts.graph.types.get(value), sizes, guess) for value in node.writes)

    _walk("Running the reference", excerpts.nodes, together, alone, weight=weight, single=pinned)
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
    _walk(f"Running {backend.name}", nodes, together, alone, weight=lambda node: expected.size(node.writes))
    return trace


def trace_apart(excerpts: Excerpts, nodes: list[Node], trials: Trials, expected: Values) -> Values:
    """What the backend makes of each node when it is fed the reference's values."""
    values = Values()

    def together(stretch: list[Node]) -> bool:
        outcome = excerpts.apart(stretch, expected).run(trials)
        values.update(outcome.value if outcome.ok else {})
        return outcome.ok

    ready = [node for node in nodes if excerpts.ready([node], expected)]
    _walk(
        "Re-running the suspects",
        ready,
        together,
        lambda node: together([node]),
        weight=lambda node: expected.size([*node.reads, *node.writes]),
    )
    return values


def _named_sizes(inputs: Known) -> dict[Dim, int]:
    shapes = ((shape_of(value.declared) or (), getattr(item, "shape", ())) for value, item in inputs.items())
    return {dim: size for dims, shape in shapes for dim, size in zip(dims, shape, strict=False) if dim}


def _bytes(type_: TypeProto | None, sizes: Mapping[Dim, int], guess: int) -> int:
    dims, dtype = shape_of(type_), dtype_of(type_)
    if dims is None or not dtype or not all(isinstance(dim, int) or dim in sizes for dim in dims):
        return guess
    return math.prod(dim if isinstance(dim, int) else sizes[dim] for dim in dims) * bits(dtype) // 8


def _like(item: Any, expected: Any) -> Any:
    """A backend may answer in a wider type, which the next stretch would not take."""
    if isinstance(expected, np.ndarray) and isinstance(item, np.ndarray | np.generic):
        with np.errstate(all="ignore"):
            return np.asarray(item, expected.dtype)
    return item


def differences(
    actual: Known, expected: Known, tolerance: float | None, parts: bool = False
) -> dict[Value, Difference]:
    shared = (value for value in actual if value in expected)
    return {v: difference(actual[v], expected[v], tolerance=tolerance, parts=parts) for v in shared}
