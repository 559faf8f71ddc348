"""Has OpenVINO write IR and compile it, and works out what became of each node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxtool.backends.placement import Place
from onnxtool.core.errors import InputError
from onnxtool.graph.graph import Graph
from onnxtool.graph.types import shape_of

_HALF = "--compress_to_fp16"
_NO_WORK = ("Const", "Input", "Output", "Reorder")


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
            raise InputError(
                f"OpenVINO has no flag {flag}. It takes {_HALF}, and properties such as PERFORMANCE_HINT=LATENCY."
            )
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
    if graph.format != "onnx":
        return {node.name: node.id for node in graph.main.nodes}
    origins: dict[str, int] = {}
    # Only the last operation of a node bears its output's name; those before it inherit from it.
    for operation in reversed(model.get_ordered_ops()):
        values = [graph.main.values.get(name) for port in operation.outputs() for name in port.names]
        ids = [value.producer.id for value in values if value and value.producer]
        if operation.get_type_name() in ("Parameter", "Constant", "Result"):
            origins.pop(operation.friendly_name, None)
            continue
        if ids:
            origins[operation.friendly_name] = min(ids)  # an Identity behind a node adds its name
        if operation.friendly_name in origins:
            for source in operation.input_values():
                origins.setdefault(source.node.friendly_name, origins[operation.friendly_name])
    return origins


def _split(listed: str, known: Mapping[str, int]) -> list[str]:
    """The names in a list with commas between them, and perhaps within them."""
    parts = listed.split(",")
    runs = (",".join(parts[start : start + n]) for start in range(len(parts)) for n in range(1, 5))
    return [name for name in runs if name in known]
