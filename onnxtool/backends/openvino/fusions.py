"""Works out, from the kernels that OpenVINO compiled, what became of each node."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from onnxtool.backends.openvino import nodes
from onnxtool.backends.placement import Place, with_absorbed
from onnxtool.backends.timings import Kernel
from onnxtool.graph.analysis.constants import constant_nodes
from onnxtool.graph.graph import Graph

_NO_WORK = ("Const", "Input", "Output", "Reorder")


def places(
    graph: Graph, operations: list[dict[str, Any]], kernels: list[dict[str, Any]], devices: Mapping[str, str]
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
    return with_absorbed(graph, found)


def timed(
    graph: Graph,
    rows: list[dict[str, Any]],
    operations: list[dict[str, Any]],
    kernels: list[dict[str, Any]],
    devices: Mapping[str, str],
) -> list[Kernel]:
    """The arguments after `graph` are what the driver's `profile` returns."""
    homes = {place.kernel: place for place in places(graph, operations, kernels, devices)}
    # When a node is decomposed, as an Einsum is, only the last of its kernels keeps its name.
    fed: dict[str, tuple[int, ...]] = {}
    for kernel in reversed(kernels):
        name, later = kernel["name"], fed.get(kernel["name"], ())
        if owners := homes[name].nodes if name in homes else later:
            fed |= dict.fromkeys(kernel.get("reads", ()), owners)
        ids = () if kernel.get("layerType") in (*_NO_WORK, "Convert") else later
        homes.setdefault(name, Place(name, kernel.get("layerType", ""), kernel["device"], ids))
    found = []
    for row in rows:
        name = re.sub(r"^subgraph\d+: ", "", row["name"])  # as HETERO calls it
        home = homes.get(name) or Place(name, row["op"], kernels[0]["device"], ())
        found.append(Kernel(name, home.op, home.device, home.nodes, seconds=row["seconds"]))
    return found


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


def _split(listed: str, known: Mapping[str, int]) -> list[str]:
    """The names in a list with commas between them, and perhaps within them."""
    parts = listed.split(",")
    runs = (",".join(parts[start : start + n]) for start in range(len(parts)) for n in range(1, 5))
    return [name for name in runs if name in known]
