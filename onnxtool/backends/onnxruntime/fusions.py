"""Works out what became of each node, from the optimised model and the list of each provider's kernels."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from onnxtool.backends.landmarks import chains
from onnxtool.backends.placement import Place
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

CPU = "CPUExecutionProvider"
_LAYOUT = ("Reshape", "Transpose", "Cast", "ReorderInput", "ReorderOutput")
# What the runtime adds when it changes a layout: the moves of data, and the same moves of a shape.
_HELPERS = (*_LAYOUT, "Gather", "Squeeze", "Unsqueeze", "MemcpyToHost", "MemcpyFromHost")
COPY = re.compile(r"(_token_\d+)+$")


def places(before: Graph, after: Graph, assigned: Iterable[Place], usual: str | None = None) -> list[Place]:
    """`assigned` are the kernels that the runtime lists, without their nodes.

    The kernels of `after` that it does not list are gone, unless there is a `usual` provider for them.
    """
    listed: dict[tuple[str, str], Place] = {}
    for place in sorted(assigned, key=lambda place: place.device != CPU):  # namesakes share the worse fate
        listed.setdefault((place.kernel, place.op), place)
    # A provider that wants another layout gets a renamed copy of the node.
    copies = {(COPY.sub("", name), op): place for (name, op), place in listed.items() if op not in _HELPERS}
    found, used = [], set()
    for chain, members in chains(before, after):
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
    name = COPY.sub("", kernel)
    while name and name not in named:
        name = name.rpartition("/")[0]
    return named.get(kernel) or named.get(name)
