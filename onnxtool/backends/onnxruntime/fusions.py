"""Works out what became of each node, from the optimised model and the list of each provider's kernels."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from onnxtool.backends.placement import Place
from onnxtool.graph.analysis.constants import known_before_running
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value

CPU = "CPUExecutionProvider"
_IDLE = ("Identity", "Dropout")
_LAYOUT = ("Reshape", "Transpose", "Cast", "ReorderInput", "ReorderOutput")
# What the runtime adds when it changes a layout: the moves of data, and the same moves of a shape.
_HELPERS = (*_LAYOUT, "Gather", "Squeeze", "Unsqueeze", "MemcpyToHost", "MemcpyFromHost")
_COPY = re.compile(r"(_token_\d+)+$")


def places(before: Graph, after: Graph, assigned: Iterable[Place], usual: str | None = None) -> list[Place]:
    """`assigned` are the kernels that the runtime lists, without their nodes.

    The kernels of `after` that it does not list are gone, unless there is a `usual` provider for them.
    """
    listed: dict[tuple[str, str], Place] = {}
    for place in sorted(assigned, key=lambda place: place.device != CPU):  # namesakes share the worse fate
        listed.setdefault((place.kernel, place.op), place)
    # A provider that wants another layout gets a renamed copy of the node.
    copies = {(_COPY.sub("", name), op): place for (name, op), place in listed.items() if op not in _HELPERS}
    found, used = [], set()
    for chain, members in _kernels(before, after):
        keys = [(node.name, node.op) for node in (*chain, *members) if node.name or node in chain]
        homes = [home for key in keys if (home := listed.get(key) or copies.get(key))]
        if usual and not homes:
            main = next((node for node in chain if node.op not in _LAYOUT), chain[0])
            homes = [Place(main.label, main.op, usual, ())]
        # Around a fusion stand reshapes, each with a provider of its own, and some with our nodes in them.
        work = [home for home in homes if home.op not in _LAYOUT] or homes
        shares: dict[Place, list[int]] = {}
        for node in members if homes else []:
            own = [home for home in homes if home.device == CPU != work[0].device and home.op == node.op]
            shares.setdefault(min(own or work, key=lambda home: home.device != CPU), []).append(node.id)
        found += [replace(home, nodes=tuple(ids)) for home, ids in shares.items()]
        used.update(homes)
    named = {node.name: node for node in before.nodes if node.name and not node.scope.in_function}
    for place in listed.values():
        if place in used:
            continue
        if namesake := _namesake(place.kernel, named):  # such as a node in a body
            found.append(replace(place, nodes=(namesake.id,)))
        else:
            found.append(replace(place, on_purpose=place.op in _HELPERS))
    return found


def _namesake(kernel: str, named: dict[str, Node]) -> Node | None:
    """A fusion is called after one of its nodes, as in `dense/MatMul/MatMulAddFusion`."""
    name = _COPY.sub("", kernel)
    while name and name not in named:
        name = name.rpartition("/")[0]
    return named.get(kernel) or named.get(name)


def _kernels(before: Graph, after: Graph) -> Iterator[tuple[list[Node], list[Node]]]:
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
