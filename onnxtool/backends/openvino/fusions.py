"""Works out, from the kernels that OpenVINO compiled, what became of each node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnxtool.backends.openvino import nodes
from onnxtool.backends.placement import Place
from onnxtool.graph.analysis.constants import constant_nodes
from onnxtool.graph.graph import Graph
from onnxtool.graph.types import dtype_of, is_float

_NO_WORK = ("Const", "Input", "Output", "Reorder")
_NO_ARITHMETIC = ("Identity", "Dropout", "Cast", "Convert", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


def places(
    graph: Graph, operations: list[dict[str, Any]], kernels: list[dict[str, str]], devices: Mapping[str, str]
) -> list[Place]:
    """The arguments after `graph` are what the driver's `convert` returns."""
    listed = [nodes.Origin(**facts) for facts in operations]
    pairs = zip(listed, nodes.locate(graph, listed), strict=True)
    origins = {item.name: node.id for item, node in pairs if node and item.op != "Constant"}
    found = []
    for kernel in kernels:
        names = [kernel["name"], *_split(kernel.get("originalLayersNames", ""), origins)]
        ids = tuple(sorted({origins[name] for name in names if name in origins}))
        if ids and kernel.get("layerType") not in _NO_WORK:
            device = next((devices[name] for name in names if name in devices), kernel["device"])
            found.append(Place(kernel["name"], kernel.get("layerType", ""), device, ids))
    return _with_absorbed(graph, found)


def queried(
    graph: Graph, operations: list[dict[str, Any]], devices: Mapping[str, str], first: str
) -> list[Place]:
    """The same from the driver's `query`, which knows no kernels. The device `first` should take all."""
    listed, constant = [nodes.Origin(**facts) for facts in operations], constant_nodes(graph)
    found = []
    for item, node in zip(listed, nodes.locate(graph, listed), strict=True):
        if node and node not in constant and item.op not in ("Constant", "Result") and item.name in devices:
            device = devices[item.name]
            if first in (device, device.partition(".")[0]):  # GPU answers as GPU.0
                found.append(Place(item.name, node.op, first, (node.id,)))
            else:
                reason = f"query_model does not give its {item.op} to {first}"
                found.append(Place(item.name, node.op, device, (node.id,), reason))
    return found


def _with_absorbed(graph: Graph, places: list[Place]) -> list[Place]:
    """Add the nodes that a pattern swallowed without a trace, as MVN does those of a layer norm.

    Arithmetic that has no kernel of its own, and is not constant, is done by the kernel that it feeds.
    """
    homes = {number: position for position, place in enumerate(places) for number in place.nodes}
    members = [list(place.nodes) for place in places]
    constant = constant_nodes(graph)
    for node in reversed(graph.order):
        if node.id in homes or node in constant or node.op in _NO_ARITHMETIC:
            continue
        floats = (value for value in node.writes if is_float(dtype_of(graph.types.get(value))))
        if fed := [homes[other.id] for value in floats for other in value.consumers if other.id in homes]:
            homes[node.id] = fed[0]
            members[fed[0]].append(node.id)
    return [replace(place, nodes=tuple(sorted(ids))) for place, ids in zip(places, members, strict=True)]


def _split(listed: str, known: Mapping[str, int]) -> list[str]:
    """The names in a list with commas between them, and perhaps within them."""
    parts = listed.split(",")
    runs = (",".join(parts[start : start + n]) for start in range(len(parts)) for n in range(1, 5))
    return [name for name in runs if name in known]
