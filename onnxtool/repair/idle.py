"""Tests the rewrites of nodes that saw only zeros or a constant, since any rewrite gives the same there."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from onnxtool.experiment.fault import Fault
from onnxtool.experiment.inputs.coverage import flat
from onnxtool.graph.index import Node
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Judge
from onnxtool.repair.state import State
from onnxtool.repair.step import Step


def idle_rewrites(judge: Judge, original: Expected, state: State, history: Sequence[Step]) -> list[Fault]:
    """Draws other inputs for such nodes. It is a fault if the rewrite is wrong on them, or none helps."""
    setup, values = original.setup, original.graph.main.values
    names = (step.before.graph.nodes[id_].output for step in history for id_ in step.nodes)
    nodes = [node for name in names if name in values and (node := values[name].producer)]
    idle = {node: holds for node in nodes if (holds := _idleness(node, original))}
    if not idle:
        return []
    for sample in itertools.chain(setup.samples[1:], setup.redrawn()):
        other = Expected(original.graph, sample, setup)
        if not other.first or other.all_nan:
            continue
        twins = {node: other.graph.main.values[node.output or ""].producer for node in idle}
        woken = [node for node, twin in twins.items() if twin and not _idleness(twin, other)]
        if woken and not judge.assess(state.graph, other, state.floor, blame=False).matched:
            message = (
                f"With other inputs, on which {woken[0].op} {woken[0].label} has something to do, the "
                "rewritten model does not give the original's outputs."
            )
            return [Fault("numbers", "wrong-result", message)]
        idle = {node: holds for node, holds in idle.items() if node not in woken}
        if not idle:
            return []
    node, holds = next(iter(idle.items()))
    message = f"{node.op} {node.label} was rewritten, but {holds}, which tests nothing. Pass other `inputs`."
    return [Fault("numbers", "unknown", message)]


def _idleness(node: Node, expected: Expected) -> str:
    """What is the same everywhere in all that the node reads, or in all that it gives; empty if nothing."""
    reads = [value for value in node.reads if value not in expected.excerpts.fixed]
    if not reads or node in expected.excerpts.random:
        return ""
    # A test such as IsNaN is at work even if it always says no.
    results = [
        value
        for value in expected.excerpts.results(node)
        if value not in expected.excerpts.fixed
        and getattr(expected.value(value.name), "dtype", None) != np.bool_
    ]
    for values in filter(None, (reads, results)):
        if all(holds := [flat([expected.value(value.name)]) for value in values]):
            return f"{values[0].name} is {holds[0]}"
    return ""
