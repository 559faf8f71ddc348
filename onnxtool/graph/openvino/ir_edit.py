"""Writes IR again: with other input sizes, or with only some of its layers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import Element, SubElement, tostring

from onnx import TypeProto

from onnxtool.core import cleanup, worker
from onnxtool.core.errors import InputError
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Scope, Value
from onnxtool.graph.io import wire
from onnxtool.graph.openvino import ir_xml
from onnxtool.graph.openvino.ir_file import IrFiles, lay_out
from onnxtool.graph.openvino.ir_xml import Layer, Net, Port, make_type, spell_type

_NUMBERED = "node#"


def nets(graph: Graph) -> dict[Scope, Net]:
    """The XML behind each scope, with the input sizes that `graph` has been given since it was read."""
    main = Net(ir_xml.parse(graph.weights.source))
    ports = (port for layer in main.of_type("Parameter") for port in layer.ports)
    for port, value in zip(ports, graph.main.inputs, strict=True):
        stated = spell_type(make_type("", port.layer.data.get("shape")))["shape"]
        if value.declared is not None and (shape := spell_type(value.declared)["shape"]) != stated:
            port.layer.data["shape"] = shape
    found = {graph.main: main}
    for scope in graph.index.scopes:
        for node, layer in zip(scope.nodes, found[scope].operations, strict=True):
            found.update(zip(node.bodies, map(Net, layer.bodies), strict=True))
    return found


def weights_path(graph: Graph) -> Path | None:
    assert isinstance(graph.weights.source, IrFiles)
    return graph.weights.source.weights_path()


def write(graph: Graph, folder: Path) -> Path:
    """The model as an .xml in a temporary `folder`, with a link to its .bin."""
    return lay_out(folder, _text(nets(graph)[graph.main].element), weights_path(graph))


def _text(element: Element) -> bytes:
    try:
        return tostring(element, encoding="utf-8")
    except RecursionError:
        raise wire.too_deep() from None


def piece(
    net: Net,
    kept: Iterable[Layer],
    types: Mapping[Port, TypeProto],
    *,
    version: int,
    loose_inputs: bool = False,
    names: Mapping[Port, str] | None = None,
    outputs: Iterable[Port] | None = None,
) -> bytes:
    """A model of the operations `kept`. What else they read becomes an input, unless it is a Const.

    Such an input has its type from `types`; with `loose_inputs`, the net's own inputs have too.
    With `names`, it can be fed by name. Unless `outputs` are given, they are what the rest of the net needs.
    """
    members = dict.fromkeys(kept)
    root = Element("net", name="piece", version=str(version))
    layers, edges = SubElement(root, "layers"), SubElement(root, "edges")
    ids = map(str, itertools.count(net.free_id))
    supplied: dict[Port, tuple[str, str]] = {}

    def start(port: Port) -> tuple[str, str]:
        layer = port.layer
        if port not in supplied:
            supplied[port] = layer.id, layer.outputs[port.position].get("id", "")
            if layer.type == "Const" or (layer.type == "Parameter" and not loose_inputs):
                layers.append(layer.element)
            elif layer not in members:
                supplied[port] = _add_end(layers, "Parameter", next(ids), layer.name, types[port]), "0"
                if names:
                    layers[-1].set("name", names[port])
                    layers[-1].findall("output/port")[0].set("names", names[port].replace(",", "\\,"))
        return supplied[port]

    def join(port: Port, layer: str, position: str) -> None:
        keys = ("from-layer", "from-port", "to-layer", "to-port")
        SubElement(edges, "edge", dict(zip(keys, (*start(port), layer, position), strict=True)))

    for layer in members:
        layers.append(layer.element)
        for source, element in zip(layer.sources, layer.inputs, strict=True):
            if source:
                join(source, layer.id, element.get("id", ""))
    read_inside = {port.layer for layer in members for port in layer.sources if port}
    ends = []
    for layer in members:
        needed = [port for port in layer.ports if any(x not in members for x in net.readers.get(port, ()))]
        ends += needed or ([] if layer in read_inside or layer.type == "Assign" else layer.ports)
    for port in ends if outputs is None else outputs:
        join(port, _add_end(layers, "Result", next(ids), f"{port.layer.name}/result"), "0")
    return _text(root)


def _add_end(layers: Element, kind: str, id_: str, name: str, type_: TypeProto | None = None) -> str:
    layer = SubElement(layers, "layer", id=id_, name=f"{name}/{id_}", type=kind, version="opset1")
    if type_ is not None:
        SubElement(layer, "data", spell_type(type_))
    SubElement(SubElement(layer, "input" if type_ is None else "output"), "port", id="0", precision="FP32")
    return id_


def inferred_types(graph: Graph) -> dict[Value, TypeProto]:
    """The types as OpenVINO works them out from the inputs' sizes, where the file has its old ones."""
    found = nets(graph)
    for scope, net in found.items():
        for node, layer in zip(scope.nodes, net.operations, strict=True):
            layer.element.set("name", f"{_NUMBERED}{node.id}")
    outcome = worker.call(read_types, _text(found[graph.main].element), weights_path(graph))
    if not outcome.ok:
        said = outcome.message.strip().rpartition("\n")[2]
        raise InputError(f"OpenVINO cannot read {graph.name} with these sizes ({said}). Give other sizes.")
    types = dict(graph.types)
    for node in graph.nodes:
        types.update(zip(node.writes, outcome.value.get(f"{_NUMBERED}{node.id}", ()), strict=False))
    return types


def read_types(xml: bytes, weights: Path | None) -> dict[str, list[TypeProto]]:
    """For the worker: read a model, and give the output types of its layers by name."""
    import openvino

    with cleanup.scratch() as folder:
        return {
            op.get_friendly_name(): [
                make_type(port.get_element_type().to_string(), str(port.get_partial_shape()))
                for port in op.outputs()
            ]
            for op in _ops(openvino.Core().read_model(lay_out(folder, xml, weights)))
        }


def reader_lacks(error: str) -> Literal["op", "opset", None]:
    """What an error of `read_types` says that this OpenVINO does not know."""
    if "from unsupported opset" in error:
        return "opset"
    return "op" if "doesn't contain the operation" in error else None


def _ops(model: Any) -> Iterator[Any]:
    for op in model.get_ordered_ops():
        yield op
        if op.get_type_name() == "If":
            yield from (*_ops(op.get_function(0)), *_ops(op.get_function(1)))
        elif op.get_type_name() in ("Loop", "TensorIterator"):
            yield from _ops(op.get_function())
