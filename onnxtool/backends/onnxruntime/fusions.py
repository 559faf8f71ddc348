"""Works out, from ONNX Runtime's optimised model, what became of each node."""

from __future__ import annotations

from collections.abc import Callable

from onnxtool.backends.placement import Place
from onnxtool.graph.analysis.constants import constant_nodes
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value

_IDLE = ("Identity", "Dropout")
_LAYOUT = ("Reshape", "Transpose", "Cast", "ReorderInput", "ReorderOutput")


def places(before: Graph, after: Graph, assigned: list[tuple[str, str]]) -> list[Place]:
    """Tensors that keep their names are the landmarks: the nodes between them were fused."""
    providers = dict(assigned)
    usual = max(set(providers.values()), key=list(providers.values()).count, default="CPUExecutionProvider")
    constant = constant_nodes(before)
    found = []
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
        main = next((node for node in chain if node.op not in _LAYOUT), kernel)
        names = [main.name, *(node.name for node in members)]
        provider = next((providers[name] for name in names if name and name in providers), usual)
        found.append(Place(main.label, main.op, provider, tuple(node.id for node in members)))
    return found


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
