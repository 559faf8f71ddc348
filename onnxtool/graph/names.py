"""Names by which a backend can tell the nodes apart."""

from __future__ import annotations

from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Index


def with_unique_names(graph: Graph, *, keep_namesakes: bool = False) -> Graph:
    """The same nodes, each with a name. One that had none is called after its output."""
    taken = {node.name for node in graph.nodes}
    if graph.format != "onnx" or ("" not in taken and (keep_namesakes or len(taken) == len(graph.nodes))):
        return graph
    edited, seen = graph.edit(), set()
    for node in Index(edited.proto).nodes:
        name, stays = node.label, node.name and (keep_namesakes or node.name not in seen)
        while not stays and name in taken:
            name += f"_{node.id}"
        taken.add(name)
        seen.add(name)
        node.proto.name = name
    return edited
