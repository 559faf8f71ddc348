"""Tests the rewrites of nodes that saw only zeros or a constant, since any rewrite gives the same there."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnxtool.experiment.fault import Fault
from onnxtool.experiment.inputs.coverage import flat
from onnxtool.graph.cut import ancestors, cut
from onnxtool.graph.index import Node
from onnxtool.graph.types import is_empty
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Assessment, Judge
from onnxtool.repair.state import State
from onnxtool.repair.step import Step
from onnxtool.rewrite.moves import barrier


def idle_rewrites(judge: Judge, original: Expected, state: State, history: Sequence[Step]) -> list[Fault]:
    """Draws other inputs for such nodes. It is a fault if the rewrite is wrong on them, or none helps."""
    setup, values = original.setup, original.graph.main.values
    # A barrier leaves its node as it is, and Max(x, x) is x for every x.
    changing = (step for step in history if step.move.rule is not barrier)
    names = ((step.before.graph.nodes[id_].output, step) for step in changing for id_ in step.nodes)
    made = [(node, step) for name, step in names if name in values and (node := values[name].producer)]
    idle = {node: holds for node, _ in made if (holds := _idleness(node, original))}
    if not idle:
        return []
    for sample in itertools.chain(setup.samples[1:], setup.redrawn(), _padded(setup.feeds)):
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
    # Weights of zero can silence a node for every input. Its rewrite is then tested on those just like it.
    kind, fixed = State(original.graph, None).kind, original.excerpts.fixed
    tested = {(step, kind(n)) for n, step in made if n not in idle and any(v not in fixed for v in n.reads)}
    for node in dict.fromkeys(n for n, step in made if n in idle and (step, kind(n)) not in tested):
        if not _holds_alone(node, judge, original, state):
            message = f"{node.op} {node.label} was rewritten, but {idle[node]}, which tests nothing."
            return [Fault("numbers", "unknown", f"{message} Pass other `inputs`.")]
    return []


def _holds_alone(node: Node, judge: Judge, original: Expected, state: State) -> bool:
    """Whether a node of logic or of index arithmetic, cut out, matches its rewrite on made-up operands.

    No input can make such a test as `index < 0` come true, and few make `token == padding` so.
    """
    reads = {v.name: original.value(v.name) for v in node.reads if v not in original.excerpts.fixed}
    values = state.graph.main.values
    kinds = {x.dtype.kind if isinstance(x, np.ndarray) else "" for x in reads.values()}
    if not (kinds <= {"b", "i", "u"} and reads.keys() <= values.keys()):
        return False
    ends = [value for value in node.writes if value.name in values]
    new_ends = [values[value.name] for value in ends]
    old = cut(original.graph, [node, *node.inner()], outputs=ends)
    new = cut(state.graph, ancestors(new_ends, map(values.__getitem__, reads)), outputs=new_ends)
    if not ends or not reads.keys() == old.inputs.keys() == new.inputs.keys():
        return False
    random = np.random.default_rng(original.setup.seed)
    for _ in range(4):
        drawn = {name: _operand(x, random) for name, x in reads.items()}
        for feeds in (drawn, {name: np.asarray(~x) for name, x in drawn.items()}):
            expected = Expected(old.graph, feeds, original.setup)
            if not judge.on_reference(Assessment(), new.graph, expected, state.floor).matched:
                return False
    return True


def _operand(like: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.asarray(random.integers(2 if like.dtype == np.bool_ else 9, size=like.shape), like.dtype)


def _padded(feeds: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The inputs with the last place of each mask of ones set to zero, if there is such a mask."""
    arrays = ((name, x) for name, x in feeds.items() if isinstance(x, np.ndarray) and x.dtype.kind in "biu")
    if masks := {name: x.copy() for name, x in arrays if x.ndim and x.shape[-1] > 1 and (x == 1).all()}:
        for mask in masks.values():
            mask[..., -1] = 0
        yield feeds | masks


def _idleness(node: Node, expected: Expected) -> str:
    """What is the same everywhere in all that the node reads, or in all that it gives; empty if nothing."""
    reads = [value for value in node.reads if value not in expected.excerpts.fixed]
    if not reads or node in expected.excerpts.random:
        return ""
    if any(is_empty(expected.graph.types.get(value)) for value in (*reads, *node.writes)):
        return ""  # no other inputs would fill it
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
