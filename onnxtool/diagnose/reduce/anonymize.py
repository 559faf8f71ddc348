"""Takes out of a reproducer what its owner may not want to share."""

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import tostring

import numpy as np
from onnx import AttributeProto, FunctionProto, SparseTensorProto, TensorProto, helper, numpy_helper

from onnxtool.core.errors import ModelError
from onnxtool.diagnose.reduce import settings
from onnxtool.diagnose.reduce.draws import Draw, Kind
from onnxtool.experiment.failing_piece import FailingPiece
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Value
from onnxtool.graph.io import wire
from onnxtool.graph.io.weights import ZEROS, location
from onnxtool.graph.openvino import ir_edit
from onnxtool.graph.openvino.graph import OpenVinoGraph
from onnxtool.graph.types import bits

_OTHER_KINDS: tuple[Kind, ...] = ("magnitudes", "ties", "edges", "wide", "narrow", "flat")
# The kind of draw for the weights and for the inputs, in the order in which they are tried.
_PLAN: list[tuple[Kind, Kind]] = [("even", "even")] * 4
_PLAN += [pair for k in _OTHER_KINDS for pair in ((k, k), ("even", k), (k, "even"), (k, k))] * 2


def with_random_values(piece: FailingPiece, seed: int, made_up: Collection[str]) -> FailingPiece | None:
    """The same fault on random weights and inputs; None if no draw shows it. `made_up` inputs may stay."""
    for number, (for_weights, for_inputs) in enumerate(_PLAN):
        draw = Draw(seed, number)
        draw.kind = for_weights
        graph, keys = _redrawn(piece.graph, draw)
        draw.kind = for_inputs
        draw.look_up(keys)
        inputs = dict(piece.inputs)
        for value in piece.graph.main.inputs:
            stays = value.name not in inputs or (value.name in made_up and number < 2)
            if not stays and not _is_setting(piece.graph, value, inputs[value.name]):
                inputs[value.name] = draw.like(inputs[value.name])
        if found := piece.again(graph, inputs):
            return found
    return None


def with_random_weights(graph: Graph) -> Graph:
    """`graph` itself if it has no weights."""
    return _redrawn(graph, Draw(0))[0]


def _is_setting(graph: Graph, value: Value, item: Any) -> bool:
    if not isinstance(item, np.ndarray) or item.dtype.kind in "OUS":
        return False
    return settings.is_setting(graph, value, helper.np_dtype_to_tensor_dtype(item.dtype), item.size)


def _redrawn(graph: Graph, draw: Draw) -> tuple[Graph, dict[float, float]]:
    """The graph with other weights, and what became of the numbers that it looks up."""
    if isinstance(graph, OpenVinoGraph):
        return _redrawn_ir(graph, draw), {}
    edited = graph.edit()
    keys: dict[float, float] = {}
    for _, stored in _stored(edited):
        _replace(graph, stored, draw)
    for attribute in _attributes(edited):
        real = [*attribute.ints, *attribute.floats]
        _replace_attribute(graph, attribute, draw)
        if attribute.name.startswith(("keys_", "cats_", "pool_", "int64_vocabulary")):
            keys.update(zip(real, [*attribute.ints, *attribute.floats], strict=True))
    return (graph if edited.proto == graph.proto else edited.derive(edited.proto)), keys


def _stored(graph: Graph) -> Iterator[tuple[Value, TensorProto | SparseTensorProto]]:
    """The initializers that are no settings, also those that another of the same name hides."""
    for scope in graph.index.scopes:
        if not isinstance(scope.proto, FunctionProto):
            stored: list[Any] = [*scope.proto.initializer, *scope.proto.sparse_initializer]
            for item in stored:
                tensor = item.values if isinstance(item, SparseTensorProto) else item
                value = scope.values[tensor.name]
                if not settings.is_setting(graph, value, tensor.data_type, math.prod(item.dims)):
                    yield value, item


def _attributes(graph: Graph) -> list[AttributeProto]:
    found = [a for n in graph.nodes for a in n.proto.attribute if settings.holds_data(graph, n, a)]
    for scope in graph.index.scopes:
        if isinstance(scope.proto, FunctionProto):
            found += [a for a in scope.proto.attribute_proto if settings.passes_data(graph, scope, a)]
    return found


def _replace_attribute(graph: Graph, attribute: AttributeProto, draw: Draw) -> None:
    for field, content in attribute.ListFields():
        name = field.name
        dtype = np.float32 if name[0] == "f" else np.int64
        if name in ("t", "sparse_tensor", "tensors", "sparse_tensors"):
            for tensor in content if name.endswith("s") else [content]:
                _replace(graph, tensor, draw)
        elif name in ("f", "i"):
            setattr(attribute, name, draw.like(np.array(content, dtype)).item())
        elif name == "s":
            attribute.s = draw.like(content)
        elif name == "strings":
            content[:] = draw.like(list(content))
        elif attribute.name == "kernel_params" and name == "floats":  # three unlike numbers, one a degree
            content[:] = [x if x.is_integer() else draw.like(np.array(x)).item() for x in content]
        elif name in ("floats", "ints"):
            content[:] = draw.like(np.array(content, dtype)).tolist()


def _replace(graph: Graph, tensor: TensorProto | SparseTensorProto, draw: Draw) -> None:
    if isinstance(tensor, SparseTensorProto):
        _replace(graph, tensor.values, draw)
        size, count = math.prod(tensor.dims), math.prod(tensor.values.dims)
        places = np.sort(draw.random.choice(max(size, count), count, replace=False))
        if len(tensor.indices.dims) == 2 and count <= size:
            places = np.stack(np.unravel_index(places, tuple(tensor.dims)), axis=1)
        tensor.indices.CopyFrom(numpy_helper.from_array(places.astype(np.int64), tensor.indices.name))
    elif location(tensor) != ZEROS:
        try:
            real = graph.weights.array(tensor)
        except ModelError:
            _blank(graph, tensor)
            return
        if (drawn := draw.like(real)) is not real:
            tensor.CopyFrom(numpy_helper.from_array(drawn, tensor.name))


def _blank(graph: Graph, tensor: TensorProto) -> None:
    """A damaged tensor may be the fault, so it keeps its length."""
    if location(tensor):
        with contextlib.suppress(ModelError):
            tensor.CopyFrom(graph.weights.tensor(tensor))
    for field, content in tensor.ListFields():
        if field.name == "raw_data":
            tensor.raw_data = bytes(len(content))
        elif field.name in (*wire.PAYLOAD, "string_data"):
            content[:] = [type(item)() for item in content]


def _redrawn_ir(graph: OpenVinoGraph, draw: Draw) -> Graph:
    data: Mapping[Value, bytes] = {
        value: drawn
        for value, tensor in _stored(graph)
        if isinstance(tensor, TensorProto) and (drawn := _ir_bytes(graph, tensor, draw))
    }
    root = ir_edit.nets(graph)[graph.main].element
    clamps = root.findall(".//layer[@type='Clamp']/data[@min][@max]")  # the one layer with learned attributes
    before = [dict(clamp.attrib) for clamp in clamps]
    for clamp in clamps:
        real = [np.array(float(clamp.attrib[end])) for end in ("min", "max")]
        if (drawn_ends := sorted(map(draw.like, real))) != real:
            clamp.attrib.update(min=str(drawn_ends[0]), max=str(drawn_ends[1]))
    if before != [clamp.attrib for clamp in clamps]:
        edited = graph.with_xml(tostring(root, encoding="utf-8"))
        return edited.with_weights({edited.index.values[value.id]: drawn for value, drawn in data.items()})
    return graph.with_weights(data) if data else graph


def _ir_bytes(graph: Graph, tensor: TensorProto, draw: Draw) -> bytes | None:
    """None for a constant that tells nothing."""
    if tensor.data_type > 0 and tensor.data_type != TensorProto.STRING and bits(tensor.data_type) >= 8:
        with contextlib.suppress(ModelError):
            real = graph.weights.array(tensor)
            return None if (drawn := draw.like(real)) is real else drawn.tobytes()
    real_bytes = graph.weights.tensor(tensor).raw_data
    length = len(real_bytes)
    if tensor.data_type != TensorProto.STRING:
        return draw.random.bytes(length)  # packed bits, of which any pattern is a number
    table = min(4 * (math.prod(tensor.dims) + 2), length)  # the count and the offsets come before the letters
    return real_bytes[:table] + draw.random.integers(97, 123, length - table, np.uint8).tobytes()
