"""Matches the nodes of an optimised graph with the model's, by the tensors that kept their names."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnxtool.graph.analysis.constants import known_before_running
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value

_IDLE = ("Identity", "Dropout")


def members_of(before: Graph, after: Graph) -> dict[Node, list[Node]]:
    """For each node of `after`, those of `before` that it works for."""
    found: dict[Node, list[Node]] = {}
    for chain, members in chains(before, after):
        for part in chain:
            found[part] = list(dict.fromkeys([*found.get(part, ()), *members]))
    return found


def chains(before: Graph, after: Graph) -> Iterator[tuple[list[Node], list[Node]]]:
    """Nodes of `after`, with those of `before` that they stand for.

    Tensors that keep their names are the landmarks: the nodes between them were fused.
    """
    constant = {value.producer for value in known_before_running(before, sized=lambda value: True)}
    for kernel in after.main.nodes:
        ends = [before.main.values[v.name] for v in kernel.writes if v.name in before.main.values]
        if not ends:
            continue  # a helper, which counts with the kernel behind it
        chain, reads = _behind(kernel.writes, lambda value: value.name in before.main.values)
        nodes, _ = _behind(ends, lambda value: value.name in after.main.values)
        # A node that does not descend from the kernel's inputs was folded, or merged with a twin.
        fed = {value.name for value in reads}
        members = []
        for node in sorted(nodes, key=lambda node: node.id):
            if any(value.name in fed for value in node.reads) or any(v in ends for v in node.writes):
                fed.update(value.name for value in node.writes)
                members.append(node)
        members = [node for node in members if node.op not in _IDLE and node not in constant] or members
        # A node that is still there is no part of a fusion, though the name of its result is gone.
        kept = {(node.name, node.op): node for node in members if node.name}
        apart = [part for part in chain if (part.name, part.op) in kept] if chain[1:] else []
        for part in apart:
            yield [part], [kept.pop((part.name, part.op))]
        rest = [node for node in members if not node.name or (node.name, node.op) in kept]
        if rest and (chain := [part for part in chain if part not in apart]):
            yield chain, rest


def _behind(ends: list[Value], is_landmark: Callable[[Value], bool]) -> tuple[list[Node], list[Value]]:
    """The nodes from which `ends` come, as far back as the landmarks; and those landmarks."""
    nodes = list(dict.fromkeys(value.producer for value in ends if value.producer))
    seen, reached = set(nodes), []
    for node in nodes:  # grows
        for value in node.reads:
            if is_landmark(value):
                reached.append(value)
            elif value.producer and value.producer not in seen:
                seen.add(value.producer)
                nodes.append(value.producer)
    return nodes, reached
