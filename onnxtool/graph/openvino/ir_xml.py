"""The XML of OpenVINO IR: its layers, the edges between them, and how it spells types."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from onnx import TensorProto, TypeProto, helper

from onnxtool.core.errors import ModelError
from onnxtool.graph.io import wire
from onnxtool.graph.io.source import Source
from onnxtool.graph.types import dtype_of, shape_of

OLDEST_VERSION = 10
ENDS = ("Parameter", "Const", "Result")  # layers that become inputs, initializers and outputs, not nodes

# Element types that ONNX has no number for, under the numbers that `types` names them by.
ONLY_IN_IR = {"u1": -1, "u3": -3, "nf4": -4, "u6": -6}
_IN_ONNX = {
    **{
        f"{sign[0]}{width}": f"{sign.upper()}{width}"
        for sign in ("int", "uint")
        for width in (2, 4, 8, 16, 32, 64)
    },
    "boolean": "BOOL",
    "string": "STRING",
    "f16": "FLOAT16",
    "bf16": "BFLOAT16",
    "f32": "FLOAT",
    "f64": "DOUBLE",
    "f4e2m1": "FLOAT4E2M1",
    "f8e4m3": "FLOAT8E4M3FN",
    "f8e5m2": "FLOAT8E5M2",
    "f8e8m0": "FLOAT8E8M0",
}
_NUMBERS = {name: TensorProto.DataType.Value(its) for name, its in _IN_ONNX.items()} | ONLY_IN_IR
_SPELLINGS = {number: name for name, number in _NUMBERS.items()}
_PRECISIONS = {"fp16": "f16", "fp32": "f32", "fp64": "f64", "bool": "boolean", "bin": "u1"}
# OpenVINO writes a control character in a name as a reference, which XML forbids.
_CONTROL = re.compile(rb"&#0*([0-8]|1[124-9]|2\d|3[01]);")


class Port(NamedTuple):
    """An output of a layer, by its position."""

    layer: Layer
    position: int


@dataclass(eq=False, slots=True)
class Layer:
    element: Element
    id: str
    type: str
    name: str
    data: dict[str, str]
    inputs: list[Element]
    outputs: list[Element]
    sources: list[Port | None] = field(default_factory=list)  # for each input; None if no edge leads there

    @property
    def version(self) -> str:
        return self.element.get("version") or "unversioned"

    @property
    def ports(self) -> list[Port]:
        return [Port(self, position) for position in range(len(self.outputs))]

    @property
    def bodies(self) -> list[Element]:
        return [child for child in self.element if child.find("layers") is not None]


class Net:
    """The `<net>` of a file, or the body of a layer."""

    def __init__(self, element: Element) -> None:
        self.element = element
        self.layers = [_layer(item) for item in element.iterfind("layers/layer")]
        # Of layers that share an id, OpenVINO takes the last.
        outputs = {
            (layer.id, port.get("id")): Port(layer, position)
            for layer in self.layers
            for position, port in enumerate(layer.outputs)
        }
        edges = {
            (edge.get("to-layer"), edge.get("to-port")): (edge.get("from-layer", ""), edge.get("from-port"))
            for edge in element.iterfind("edges/edge")
        }
        for layer in self.layers:
            starts = (edges.get((layer.id, port.get("id"))) for port in layer.inputs)
            layer.sources = [outputs.get(start) if start else None for start in starts]
        # These are the nodes of the graph's scope, in the same order.
        self.operations = [layer for layer in upstream(self.layers) if layer.type not in ENDS]

    @cached_property
    def live(self) -> list[Layer]:
        """The layers that OpenVINO reads: those that an output or a stored state depends on."""
        return upstream(self.of_type("Result", "Assign"))

    @cached_property
    def readers(self) -> dict[Port | None, list[Layer]]:
        found: dict[Port | None, list[Layer]] = {}
        for layer in self.live:
            for port in layer.sources:
                found.setdefault(port, []).append(layer)
        return found

    @cached_property
    def free_id(self) -> int:
        return 1 + max((whole(layer.id) or 0 for layer in self.layers), default=0)

    def of_type(self, *types: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.type in types]


def _layer(element: Element) -> Layer:
    def ports(tag: str) -> list[Element]:
        group = element.find(tag)
        return [] if group is None else group.findall("port")

    data = element.find("data")
    id_, type_, name = (element.get(key, "") for key in ("id", "type", "name"))
    settings = {} if data is None else data.attrib
    return Layer(element, id_, type_, name, settings, ports("input"), ports("output"))


def upstream(layers: Iterable[Layer]) -> list[Layer]:
    """`layers` and all that they read from, each after its sources unless there is a cycle."""
    ordered: list[Layer] = []
    seen: set[Layer] = set()
    stack = [(layer, False) for layer in layers][::-1]
    while stack:
        layer, ready = stack.pop()
        if ready:
            ordered.append(layer)
        elif layer not in seen:
            seen.add(layer)
            stack.append((layer, True))
            stack += [(port.layer, False) for port in reversed(layer.sources) if port]
    return ordered


class _Builder(TreeBuilder):
    def doctype(self, *_: str) -> None:
        raise ParseError("it has a DOCTYPE, whose entities could read other files or fill the memory")


def parse(source: Source) -> Element:
    """The `<net>` element of a file."""
    data = source.read(0, source.size)
    ends = sum(data.count(f'type="{kind}"'.encode()) for kind in ENDS)
    if data.count(b"<layer ") - ends > wire.MAX_NODES:
        raise wire.too_many_nodes()
    data = _CONTROL.sub(lambda match: b"\\x%02x" % int(match[1]), data)
    parser = XMLParser(target=_Builder())
    try:
        for start in range(0, len(data), 1 << 16):  # in pieces, so that a refusal ends the parsing
            parser.feed(data[start : start + (1 << 16)])
        root = parser.close()
    except (ParseError, ValueError, LookupError) as error:
        early = re.match("no element found|unclosed token", str(error))
        raise ModelError(
            f"{source.name} is truncated: its XML ends early. Download or copy it again."
            if early
            else f"{source.name} cannot be read as XML: {error}. Correct it or save the model again."
        ) from None
    if root.tag != "net" or root.find("layers") is None:
        raise ModelError(
            f"{source.name} is XML, but no OpenVINO IR: it has no <net> with <layers>. "
            "Give the .xml file that openvino.save_model wrote."
        )
    if (version := whole(root.get("version"))) is not None and version < OLDEST_VERSION:
        raise ModelError(
            f"{source.name} is IR version {version}, and OpenVINO has read only version {OLDEST_VERSION} "
            "and later since 2021. Convert the original model again."
        )
    return root


def whole(text: str | None) -> int | None:
    """A size or an offset; None for anything else, such as `?`, `-1` and `1..8`."""
    text = (text or "").strip()
    return int(text) if text.isdecimal() and len(text) < 19 else None


def make_type(element_type: str, shape: str | None) -> TypeProto:
    """The type that IR spells, for instance, `f32` and `1,?,3`."""
    name = element_type.lower()
    text = "..." if shape is None else shape.strip("[] ")
    dims = None if text == "..." else [whole(dim) for dim in text.split(",") if dim]
    return helper.make_tensor_type_proto(_NUMBERS.get(_PRECISIONS.get(name, name), 0), dims)


def spell_type(type_: TypeProto) -> dict[str, str]:
    """The `<data>` of a Parameter of this type."""
    shape = shape_of(type_)
    text = "..." if shape is None else ",".join(str(dim) if isinstance(dim, int) else "?" for dim in shape)
    return {"element_type": _SPELLINGS.get(dtype_of(type_), "dynamic"), "shape": text}


def tensor_names(text: str | None) -> list[str]:
    return [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text or "") if name]


def constant_layers(layers: Iterable[Layer], also: Callable[[Layer], bool] = lambda _: False) -> set[Layer]:
    """Of `layers`, in running order, those whose result is known before the model runs."""
    found: set[Layer] = set()
    for layer in layers:
        sources = [port.layer for port in layer.sources if port]
        derived = layer.type != "ReadValue" and sources and found.issuperset(sources)
        if layer.type == "Const" or derived or also(layer):
            found.add(layer)
    return found
