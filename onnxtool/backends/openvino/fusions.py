"""Has OpenVINO write IR and compile it, and works out what became of each node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxtool.backends.openvino import nodes
from onnxtool.backends.placement import Place, constant_nodes
from onnxtool.core.errors import InputError
from onnxtool.graph.graph import Graph
from onnxtool.graph.types import dtype_of, is_float, shape_of

_HALF = "--compress_to_fp16"
_NO_WORK = ("Const", "Input", "Output", "Reorder")
_NO_ARITHMETIC = ("Identity", "Dropout", "Cast", "Convert", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


def settings(flags: Sequence[str]) -> tuple[dict[str, str], bool]:
    """The properties to compile with, and whether to store the weights as float16."""
    properties, half = {}, False
    for flag in flags:
        key, equals, value = flag.partition("=")
        if key.replace("-", "_") == _HALF.replace("-", "_"):
            half = value.lower() not in ("false", "0", "no")
        elif equals and not key.startswith("-"):
            properties[key] = value
        else:
            raise InputError(f"OpenVINO has no flag {flag}. It takes {_HALF}, and properties as NAME=VALUE.")
    return properties, half


def convert(
    core: Any, graph: Graph, path: Path, out: Path, device: str, config: Mapping[str, str], half: bool
) -> list[Place]:
    """For the worker."""
    import openvino

    print(f"Reading {path}")
    model = core.read_model(path)
    if graph.format != "onnx" and (sizes := _sizes(graph, model)):
        model.reshape(sizes)
    origins = _origins(graph, model)
    print(f"Compiling {len(origins):,} operations for {device}")
    compiled = core.compile_model(model, device, dict(config))
    used = compiled.get_property("EXECUTION_DEVICES")
    used = [used] if isinstance(used, str) else list(used)
    devices = core.query_model(model, device, dict(config)) if len(used) > 1 else {}
    places = []
    for kernel in compiled.get_runtime_model().get_ordered_ops():
        facts = {key: value.astype(str) for key, value in kernel.get_rt_info().items()}
        names = [kernel.friendly_name, *_split(facts.get("originalLayersNames", ""), origins)]
        ids = tuple(sorted({origins[name] for name in names if name in origins}))
        if ids and facts.get("layerType") not in _NO_WORK:
            where = next((devices[name] for name in names if name in devices), used[0])
            places.append(Place(kernel.friendly_name, facts.get("layerType", ""), where, ids))
    print(f"Writing {out} with {'float16' if half else 'unchanged'} weights")
    openvino.save_model(model, out, compress_to_fp16=half)
    return places


def _sizes(graph: Graph, model: Any) -> dict[int, list[int]]:
    """The shapes that were given for an IR model, whose file cannot be written again with them."""
    shapes = {value.name: shape_of(value.declared) for value in graph.inputs}
    sizes = {}
    for index, port in enumerate(model.inputs):
        shape = next((shapes[n] for n in (*port.names, port.node.friendly_name) if n in shapes), None)
        if not graph.verbatim and shape is not None:
            sizes[index] = [dim if isinstance(dim, int) else -1 for dim in shape]
    return sizes


def _origins(graph: Graph, model: Any) -> dict[str, int]:
    """The id of the node that each operation came from, by the operation's name."""
    listed = nodes.origins(model.get_ordered_ops())
    pairs = zip(listed, nodes.locate(graph, listed), strict=True)
    return {item.name: node.id for item, node in pairs if node and item.op != "Constant"}


def with_absorbed(graph: Graph, places: list[Place]) -> list[Place]:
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
