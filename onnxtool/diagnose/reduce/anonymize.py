"""Takes out of a reproducer what its owner may not want to share."""

import math

import numpy as np
from onnx import GraphProto, SparseTensorProto, TensorProto, helper, numpy_helper

from onnxtool.graph import schemas, walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Value
from onnxtool.graph.openvino.graph import OpenVinoGraph
from onnxtool.graph.openvino.ir_xml import ONLY_IN_IR
from onnxtool.graph.types import bits, dtype_name, is_float

# Inputs that say what an op is to do, like attributes. Other numbers there would make another model.
_SETTINGS = {"scales", "roi", "min", "max", "start", "limit", "delta", "ratio", "depth", "values"}
_MAX_TABLE = 64  # wide integers are shapes and indices, unless there are more than this


def without_remarks(graph: Graph) -> Graph:
    """Exporters leave stack traces, with paths and source lines, in doc strings and metadata."""
    edited = graph.edit()
    for body in walk.graphs(edited.proto):
        ends = [*body.input, *body.output] if isinstance(body, GraphProto) else []
        for item in (body, *body.node, *body.value_info, *ends):
            item.ClearField("doc_string")
            item.ClearField("metadata_props")
        for attribute in (attribute for node in body.node for attribute in node.attribute):
            attribute.ClearField("doc_string")
    for tensor in walk.tensors(edited.proto):
        whole = graph.weights.tensor(tensor)  # a large one has its remarks in the file, beside its data
        if whole.doc_string or whole.metadata_props:
            tensor.CopyFrom(whole)
            tensor.ClearField("doc_string")
            tensor.ClearField("metadata_props")
    edited.proto.ClearField("doc_string")
    edited.proto.ClearField("metadata_props")
    return edited


def with_random_weights(graph: Graph, seed: int) -> Graph:
    """Every weight drawn anew, evenly over about the range that it had. Single numbers stay."""
    random = np.random.default_rng(seed)
    if isinstance(graph, OpenVinoGraph):
        drawn = {value: _drawn_bytes(graph, tensor, random) for value, tensor in weights_of(graph).items()}
        return graph.with_weights(drawn)
    edited = graph.edit()
    for value, tensor in weights_of(edited).items():
        fresh = _drawn(graph, tensor, random)
        if value.producer and value.producer.proto.attribute[0].name.startswith("value_"):
            value.producer.proto.attribute[0].CopyFrom(helper.make_attribute("value", fresh))
        else:
            tensor.CopyFrom(fresh)
    return edited.derive(edited.proto)


def _drawn(graph: Graph, tensor: TensorProto, random: np.random.Generator) -> TensorProto:
    array = graph.weights.array(tensor)
    numbers = array.astype(np.float64)
    finite = np.isfinite(numbers)
    ends = (numbers[finite].min(), numbers[finite].max()) if finite.any() else (0, 0)
    if is_float(tensor.data_type):
        low, high = (float(f"{end:.1g}") for end in ends)  # the exact ends are weights too
        drawn = low / 2 + high / 2 + random.uniform(-1, 1, array.shape) * (high / 2 - low / 2)
        drawn = np.where(finite, drawn, numbers)
    else:
        drawn = random.integers(int(ends[0]), int(ends[1]), array.shape, endpoint=True)
    return numpy_helper.from_array(drawn.astype(array.dtype), tensor.name)


def _drawn_bytes(graph: Graph, tensor: TensorProto, random: np.random.Generator) -> bytes:
    if tensor.data_type in ONLY_IN_IR.values():  # packed bits, of which any pattern is a number
        return random.bytes(graph.weights.span(tensor)[2])
    return _drawn(graph, tensor, random).raw_data


def weights_of(graph: Graph) -> dict[Value, TensorProto]:
    """The stored tensors that may have been learned, as opposed to shapes, axes and other settings."""
    stored = {value: value.constant for value in graph.index.values if value.constant is not None}
    dense = {value: t.values if isinstance(t, SparseTensorProto) else t for value, t in stored.items()}
    return {value: tensor for value, tensor in dense.items() if _is_weight(value, tensor)}


def _is_weight(value: Value, tensor: TensorProto) -> bool:
    dtype, size = tensor.data_type, math.prod(tensor.dims)
    for node in value.consumers:
        schema = schemas.schema_of(node)
        formal = schema and schemas.parameter(schema.inputs, node.inputs.index(value))
        if formal and formal.name in _SETTINGS:
            return False
    if "int" in dtype_name(dtype):
        return size > (1 if bits(dtype) <= 16 else _MAX_TABLE)
    return size > 1 and (is_float(dtype) or dtype in ONLY_IN_IR.values())
