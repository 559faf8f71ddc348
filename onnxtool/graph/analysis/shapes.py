"""Type and shape inference: symbolic first, then onnx's own for what is left."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping

import onnx
from onnx import GraphProto, ModelProto, TensorProto, TypeProto, helper

from onnxtool.core import worker
from onnxtool.core.errors import ModelError
from onnxtool.graph import walk
from onnxtool.graph.index import Index, Scope, Value, in_order
from onnxtool.graph.io import wire
from onnxtool.graph.io.weights import Weights, location
from onnxtool.graph.types import dtype_of, is_tensor, shape_of, tensor_bytes, type_of

MAX_SYMBOLIC_NODES = 20_000  # above this, sympy's share would take minutes
TIMEOUT = 120.0


def declared_types(index: Index) -> dict[Value, TypeProto]:
    """The types that the file states, which cost no inference."""
    known = {}
    for value in index.values:
        if (tensor := value.constant) is not None:
            known[value] = type_of(tensor)
        elif value.declared is not None:
            known[value] = value.declared
    return known


def infer(
    model: ModelProto, index: Index, weights: Weights, assumed: Mapping[Value, TypeProto] | None = None
) -> dict[Value, TypeProto]:
    """What can be known of each value's type. An `assumed` type overrides what the model says."""
    known = declared_types(index) | dict(assumed or {})
    plain = ModelProto(ir_version=max(model.ir_version, 4), functions=model.functions)
    opsets = {node.domain: 1 for node in index.nodes} | index.scopes[0].opsets
    plain.opset_import.extend(helper.make_opsetid(*item) for item in opsets.items())
    _renumber(index.scopes[0], plain.graph, known, weights)
    # onnx's inference is native code that a damaged model can crash. Declared types are the fallback.
    jobs: list[Callable[[bytes], GraphProto]] = [_infer_symbolic, _infer]
    for job in jobs if len(index.nodes) <= MAX_SYMBOLIC_NODES else jobs[1:]:
        outcome = worker.call(job, plain.SerializeToString(), timeout=TIMEOUT, lane="shapes")
        if outcome.ok:
            for info in outcome.value.value_info:
                value = index.values[int(info.name)]
                if _detail(info.type) > _detail(known.get(value)):
                    known[value] = info.type
            break
    return known


def _detail(type_: TypeProto | None) -> tuple[int, ...]:
    if type_ is None or not type_.WhichOneof("value"):
        return (0,)
    if not is_tensor(type_):
        return (2, 0, type_.ByteSize())
    shape = shape_of(type_)
    sizes = -1 if shape is None else sum(2 * isinstance(dim, int) + isinstance(dim, str) for dim in shape)
    return (1 + bool(dtype_of(type_)), sizes)


def _renumber(scope: Scope, out: GraphProto, known: Mapping[Value, TypeProto], weights: Weights) -> None:
    """Copy a scope, sorted and with each value named by its id, so that bad names and order do no harm."""

    def describe(value: Value) -> onnx.ValueInfoProto:
        return onnx.ValueInfoProto(name=str(value.id), type=known.get(value))

    out.name = "graph"
    out.input.extend(describe(v) for v in scope.inputs if scope.owner or v.initializer is None)
    out.output.extend(map(describe, scope.outputs))
    ends = set(scope.outputs)
    for value in scope.values.values():
        if value.initializer is not None and (small := _small(value.initializer, weights)) is not None:
            out.initializer.append(small)
            out.initializer[-1].name = str(value.id)
        elif value.is_missing or value.initializer is not None:
            (out.value_info if scope.owner else out.input).append(describe(value))
        elif value.producer and value in known and value not in ends:
            out.value_info.append(describe(value))
    for node in in_order(scope):
        item = out.node.add(op_type=node.op, domain=node.domain, overload=node.proto.overload or None)
        item.input.extend(str(value.id) if value else "" for value in node.inputs)
        item.output.extend(str(value.id) if value else "" for value in node.outputs)
        item.attribute.extend(node.proto.attribute)
        for body, (_, graph) in zip(node.bodies, walk.bodies(item), strict=True):
            graph.Clear()
            _renumber(body, graph, known, weights)


def _small(tensor: TensorProto | onnx.SparseTensorProto, weights: Weights) -> TensorProto | None:
    """The tensor with its data, if it is small enough to be a shape or an axis."""
    if not isinstance(tensor, TensorProto) or tensor_bytes(tensor) > wire.LARGE:
        return None
    if location(tensor) is not None and tensor_bytes(tensor) > 128:  # not worth a read of its own
        return None
    try:
        return weights.tensor(tensor)
    except ModelError:
        return None


@functools.lru_cache(maxsize=1)  # a verb asks again for its working copy, which renumbers to the same bytes
def _infer_symbolic(serialized: bytes) -> GraphProto:
    from onnxtool.graph.analysis import symbolic

    return _infer(symbolic.infer(ModelProto.FromString(serialized)).SerializeToString())


def _infer(serialized: bytes) -> GraphProto:
    model = ModelProto.FromString(serialized)
    for propagate in (True, False):
        with contextlib.suppress(Exception):
            model = onnx.shape_inference.infer_shapes(model, data_prop=propagate)
            break
    graphs = [graph for graph in walk.graphs(model.graph) if isinstance(graph, GraphProto)]
    infos = (info for graph in graphs for info in (*graph.input, *graph.value_info, *graph.output))
    return GraphProto(value_info=(info for info in infos if info.name.isdecimal()))
