"""Deals a model's nodes out to the fewest stages, given those that must run on the CPU."""

from __future__ import annotations

from collections.abc import Collection
from itertools import groupby

from onnxtool.graph.analysis.constants import is_random
from onnxtool.graph.cut import Piece, cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.repair.state import State

Part = tuple[bool, list[Node]]  # whether it is on the device, and its nodes

_NO_WORK = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Shape", "Size"}


def parts(graph: Graph, on_cpu: Collection[Node]) -> list[Part]:
    """Nodes that only prepare weights are in no part: each stage gets a copy of those that it needs."""
    copied: set[Node] = set()
    for node in graph.order:
        stored = all(v.initializer is not None or v.producer in copied for v in node.reads)
        if node.is_constant or (stored and node not in on_cpu and not is_random(graph, node)):
            copied.add(node)
    nodes = [node for node in graph.order if node in graph.live and node not in copied]
    plans = (_without_idle(_earliest(nodes, on_cpu, first)) for first in (True, False))
    return min(plans, key=lambda plan: (len(plan), sum(on_device for on_device, _ in plan))) or [(True, [])]


def _earliest(nodes: list[Node], on_cpu: Collection[Node], device_first: bool) -> list[Part]:
    """The two sides take turns, and each node goes into the first turn that it can. No plan is shorter."""
    turns: dict[Node | None, int] = {}
    for node in nodes:
        turn = max((turns.get(value.producer, 0) for value in node.reads), default=0)
        is_device_turn = (turn % 2 == 0) == device_first
        turns[node] = turn + 1 if is_device_turn == (node in on_cpu) else turn
    ordered = sorted(nodes, key=turns.__getitem__)
    return [(side, list(run)) for side, run in groupby(ordered, key=lambda node: node not in on_cpu)]


def _without_idle(plan: list[Part]) -> list[Part]:
    """A stage that computes nothing is not worth the copies to the device and back."""
    busy = [(side and (len(plan) == 1 or any(n.op not in _NO_WORK for n in run)), run) for side, run in plan]
    joined = groupby(busy, key=lambda part: part[0])
    return [(side, [node for _, run in alike for node in run]) for side, alike in joined]


def pieces(state: State, plan: list[Part]) -> list[Piece]:
    """A model for each part, which gives what the later ones and the caller need."""
    graph = state.graph
    homes = {node: position for position, (_, nodes) in enumerate(plan) for node in nodes}
    found = []
    for position, (_, nodes) in enumerate(plan):
        ends = set(graph.outputs)
        outputs = [
            value
            for node in nodes
            for value in node.writes
            if value in ends or any(homes.get(n.outermost, -1) > position for n in value.consumers)
        ]
        if position == len(plan) - 1:  # it also hands out the outputs that are constants, or inputs
            outputs += [value for value in graph.outputs if value.producer not in homes]
        kept, stack = set(nodes), [*outputs, *(value for node in nodes for value in node.reads)]
        while stack:
            node = (value := stack.pop()).producer
            if node and value.constant is None and node not in homes and node not in kept:
                kept.add(node)
                stack += node.reads
        whole = {inner for node in kept for inner in (node, *node.inner())}
        found.append(cut(graph, whole, outputs=outputs, types=state.types))
    return found
