"""Turns OpenVINO IR into the ModelProto that the rest of onnxtool reads.

A layer's version, such as `opset8`, is its node's domain. Parameter, Const and Result layers become
inputs, initializers and outputs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from onnxtool.graph.io import wire
from onnxtool.graph.openvino.ir_xml import Layer, Net, Port, make_type, tensor_names, whole
from onnxtool.graph.types import dtype_of, shape_of, static_shape

_INTEGER = re.compile(r"\s*-?\d{1,18}\s*")
_NUMBER = re.compile(r"\s*-?(\d{1,30}(\.\d*)?|\.\d+)(e-\d+|e\+?0*[0-2]?\d)?\s*")  # one that fits a float32
# The rank of their result can hang on sizes that are known only when the model runs.
_RESHAPING = re.compile(r"Reshape|Squeeze|Unsqueeze|Broadcast|Tile|RandomUniform")


def to_proto(root: Element, weights_file: str) -> ModelProto:
    """The model, with initializers that point into `weights_file`."""
    model = ModelProto(ir_version=whole(root.get("version")) or 0, producer_name="OpenVINO")
    converter = _Converter(weights_file)
    converter.fill(model.graph, Net(root), 0)
    model.graph.name = root.get("name", "")
    numbers = {version: whole(version.removeprefix("opset")) or 1 for version in converter.versions}
    for version in sorted(numbers, key=lambda version: (numbers[version], version)):
        model.opset_import.add(domain=version, version=numbers[version])
    for key, value in _metadata(root):
        if key in ("OpenVINO Runtime", "Runtime_version", "MO_version"):
            model.producer_version = model.producer_version or value
        else:
            model.metadata_props.add(key=key, value=value)
    return model


def _metadata(root: Element) -> Iterator[tuple[str, str]]:
    stack = [("", group) for group in root if group.tag in ("rt_info", "meta_data")]
    for prefix, group in stack:
        for item in group:
            key = prefix + item.get("name", item.tag)
            if "value" in item.attrib:
                yield key, item.attrib["value"]
            elif key.count("/") < wire.MAX_NESTING:
                stack.append((f"{key}/", item))


def port_types(net: Net) -> dict[Port, TypeProto]:
    """The type of each output, as the file states it."""
    types: dict[Port, TypeProto] = {}
    for layer in (*net.of_type("Parameter", "Const"), *net.operations):
        for port, element in zip(layer.ports, layer.outputs, strict=True):
            stated = layer.data if layer.type in ("Parameter", "Const") else {}
            shape: str | None = stated.get("shape", ",".join(d.text or "?" for d in element.findall("dim")))
            if not shape and not stated and not _gives_scalar(layer, types):
                shape = None
            types[port] = make_type(stated.get("element_type") or element.get("precision", ""), shape)
    return types


def _gives_scalar(layer: Layer, types: dict[Port, TypeProto]) -> bool:
    """A port without sizes is either a scalar or of unknown rank; only the layer's inputs tell which."""
    given = [types.get(port) if port else None for port in layer.sources]
    if layer.type == "Reshape" and given[1:]:
        return static_shape(given[1]) in ((), (0,), (1,))
    if layer.bodies or any(shape_of(type_) is None for type_ in given):
        return False
    if _RESHAPING.fullmatch(layer.type) or layer.type.startswith("Reduce"):
        # Known axes must account for every size of the input.
        axes = static_shape(given[1]) if given[1:] else None
        if given and axes is not None and len(shape_of(given[0]) or ()) <= (axes[0] if axes else 1):
            return layer.type != "Unsqueeze"
        return bool(given) and layer.type == "Squeeze" and set(shape_of(given[0]) or ()) <= {1}
    return True


def _value_names(net: Net) -> dict[Port, str]:
    """A name of its own for each output: one of its tensor's names if it has any, else its layer's."""
    promised = {
        port: tensor_names(result.element.get("output_names"))
        for result in net.of_type("Result")
        for port in result.sources
    }
    names: dict[Port, str] = {}
    taken: set[str] = set()
    layers = [*net.of_type("Parameter"), *net.operations, *net.of_type("Const")]
    for port in (port for layer in layers for port in layer.ports):
        own = tensor_names(port.layer.outputs[port.position].get("names"))
        like_layer = [name for name in own if name == port.layer.name]
        outer = promised.get(port, [])
        ranked = [*like_layer, *own] if port.layer.type == "Parameter" else [*outer, *like_layer, *own]
        if name := next((name for name in ranked if name not in taken), None):
            names[port] = name
            taken.add(name)
    for port in (port for layer in layers for port in layer.ports if port not in names):
        layer = port.layer
        name = (layer.name or layer.type or "layer") + (f":{port.position}" if layer.outputs[1:] else "")
        while name in taken:
            name += f"#{len(taken)}"
        names[port] = name
        taken.add(name)
    return names


class _Converter:
    def __init__(self, weights_file: str) -> None:
        self._weights_file = weights_file
        self.versions: set[str] = set()

    def fill(self, graph: GraphProto, net: Net, depth: int) -> None:
        if depth > wire.MAX_NESTING:
            raise wire.too_deep()
        names, types = _value_names(net), port_types(net)

        def reads(layer: Layer) -> list[str]:
            return [
                names.get(port) or f"(no edge to input {position} of {layer.name})"  # type: ignore[arg-type]
                for position, port in enumerate(layer.sources)
            ]

        for layer in net.of_type("Parameter"):
            for port in layer.ports:
                graph.input.add(name=names[port], type=types[port])
        for layer in net.of_type("Const"):
            for port in layer.ports:
                graph.initializer.append(self._tensor(layer, names[port], types[port]))
        for layer in net.operations:
            self.versions.add(layer.version)
            node = graph.node.add(name=layer.name, op_type=layer.type, domain=layer.version)
            node.input.extend(reads(layer))
            for port in layer.ports:
                node.output.append(names[port])
                graph.value_info.add(name=names[port], type=types[port])
            node.attribute.extend(_attribute(key, text) for key, text in layer.data.items())
            for body in layer.bodies:
                self._add_body(node, layer, Net(body), depth + 1)
        for layer in net.of_type("Result"):
            for name, source in zip(reads(layer), layer.sources, strict=True):
                graph.output.add(name=name, type=types.get(source) if source else None)

    def _tensor(self, layer: Layer, name: str, type_: TypeProto) -> TensorProto:
        offset, size = (whole(layer.data.get(key)) or 0 for key in ("offset", "size"))
        tensor = wire.pointer(offset, size, self._weights_file)
        tensor.name, tensor.data_type = name, dtype_of(type_)
        tensor.dims.extend(dim if isinstance(dim, int) else -1 for dim in shape_of(type_) or ())
        return tensor

    def _add_body(self, node: NodeProto, layer: Layer, body: Net, depth: int) -> None:
        tag = body.element.tag
        graph = node.attribute.add(name=tag, type=AttributeProto.GRAPH).g
        graph.name = tag
        self.fill(graph, body, depth)
        # Layer ids mean nothing outside the file, so the wiring is told by position.
        inner = {
            end.id: f"body {word} {position}"
            for kind, word in (("Parameter", "input"), ("Result", "output"))
            for position, end in enumerate(body.of_type(kind))
        }
        outer = {
            (word, port.get("id")): f"{word} {position}"
            for word, ports in (("input", layer.inputs), ("output", layer.outputs))
            for position, port in enumerate(ports)
        }
        title = tag.removesuffix("body") + "port_map"
        lines = [
            _link_text(link, outer, inner) for part in layer.element if part.tag == title for link in part
        ]
        for edge in layer.element.iterfind("back_edges/edge"):
            lines.append(" -> ".join(inner.get(edge.get(key, ""), "?") for key in ("from-layer", "to-layer")))
        if lines:
            node.attribute.append(helper.make_attribute(title, lines))


def _link_text(link: Element, outer: dict[tuple[str, Any], str], inner: dict[str, str]) -> str:
    settings = dict(link.attrib)
    port = settings.pop("external_port_id", "")
    outside = settings.pop("purpose", None) or outer.get((link.tag, port), f"{link.tag} {port}")
    inside = inner.get(settings.pop("internal_layer_id", ""), "?")
    ends = (outside, inside) if link.tag == "input" else (inside, outside)
    return " ".join([" -> ".join(ends), *(f"{key}={value}" for key, value in settings.items())])


def _attribute(name: str, text: str) -> AttributeProto:
    """IR keeps every attribute as text. What reads as numbers becomes numbers."""
    items = text.split(",")
    if all(map(_INTEGER.fullmatch, items)):
        numbers: list[Any] = [int(item) for item in items]
    elif all(map(_NUMBER.fullmatch, items)):
        numbers = [float(item) for item in items]
    else:
        return AttributeProto(name=name, type=AttributeProto.STRING, s=text.encode())
    return helper.make_attribute(name, numbers if numbers[1:] else numbers[0])
