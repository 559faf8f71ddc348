"""What can be known of one node as it is built: the types of its outputs, and sometimes their values."""

from __future__ import annotations

import contextlib
import functools
import math
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper, shape_inference

from onnxtool.core import worker
from onnxtool.graph import walk
from onnxtool.graph.analysis.constants import MAX_ELEMENTS
from onnxtool.graph.analysis.evaluate import can_evaluate, evaluate
from onnxtool.graph.types import dtype_of, is_tensor, shape_of, static_shape
from onnxtool.rewrite.tensor import Call, Declined, Tensor

MAX_FOLDED = 1 << 18  # elements
MAX_WEIGHT = 1 << 13  # larger weights stay on disk, behind the node that changes them


def _fits(x: Tensor, limit: int) -> bool:
    shape = static_shape(x.type)
    return shape is not None and math.prod(shape) <= limit


def output_types(call: Call) -> list[Any]:
    """The call's outputs with their inferred types. Declines a node that breaks the standard."""
    inputs = {f"i{position}": x for position, x in enumerate(call.inputs) if x is not None}
    typed = all(x.type is not None and (dtype_of(x.type) or not is_tensor(x.type)) for x in inputs.values())
    if call.schema is None:
        return call.outputs
    node = call.proto()
    found = {}
    if bodies := [body for _, body in walk.bodies(node)]:
        found = _handed_out(call, bodies)
    elif typed:
        small = {name for name, x in inputs.items() if x.is_constant and _fits(x, MAX_ELEMENTS)}
        given = tuple(
            (name, x.type.SerializeToString(), _serialized(x) if name in small else b"")
            for name, x in inputs.items()
        )
        answer = _inferred(node.SerializeToString(), call.opset, given)
        if isinstance(answer, str):
            raise Declined(f"{call.op} at opset {call.opset} does not take this: {answer}")
        found = answer
    if call.op == "Cast" and not found:
        found = {"o0": helper.make_tensor_type_proto(call["to"], None)}
    if not found and call.inputs and call.inputs[0] and dtype_of(call.inputs[0].type):
        # Some ops leave inference to their function. Their outputs of the first input's type still have it.
        same = helper.make_tensor_type_proto(dtype_of(call.inputs[0].type), None)
        kind = call.schema.inputs[0].type_str
        found = {f"o{i}": same for i, formal in enumerate(call.schema.outputs) if formal.type_str == kind}
    return [y and Tensor(call.builder, "", found.get(f"o{i}")) for i, y in enumerate(call.outputs)]


def _serialized(x: Tensor) -> bytes:
    return numpy_helper.from_array(x.value).SerializeToString()


@functools.lru_cache(maxsize=4096)  # under their neutral names, like nodes are asked about once
def _inferred(
    node: bytes, opset: int, inputs: tuple[tuple[str, bytes, bytes], ...]
) -> dict[str, TypeProto] | str:
    """The types of a node's outputs, or why it has none. Inference can crash, so it runs in the worker."""
    outcome = worker.call(_infer, node, opset, inputs, lane="shapes")
    return outcome.value if outcome.ok else outcome.message


def _infer(
    serialized: bytes, opset: int, inputs: tuple[tuple[str, bytes, bytes], ...]
) -> dict[str, TypeProto] | str:
    node = NodeProto.FromString(serialized)
    types = {name: TypeProto.FromString(type_) for name, type_, _ in inputs}
    data = {name: TensorProto.FromString(tensor) for name, _, tensor in inputs if tensor}
    imports = [helper.make_opsetid(*item) for item in ({"": 21} | {node.domain: opset}).items()]
    try:
        schema = defs.get_schema(node.op_type, opset, node.domain)
        return shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    except Exception as error:
        return " ".join(str(error).split("==>")[0].split())


def _handed_out(call: Call, bodies: list[GraphProto]) -> dict[str, TypeProto]:
    """The types that If, Loop and Scan pass on from their bodies, as far as every path agrees."""
    if call.op not in ("If", "Loop", "Scan"):
        return {}
    states = {"Loop": len(call.inputs) - 2, "Scan": len(call.inputs) - (call["num_scan_inputs"] or 0)}
    found = {}
    for position, infos in enumerate(zip(*(b.output[call.op == "Loop" :] for b in bodies), strict=False)):
        shapes = [shape_of(info.type) for info in infos]
        if not (dtype := dtype_of(infos[0].type)):
            continue
        shape = None
        if len({None if s is None else len(s) for s in shapes}) == 1 and shapes[0] is not None:
            shape = [dims[0] if len(set(dims)) == 1 else None for dims in zip(*shapes, strict=True)]
            if position >= states.get(call.op, math.inf):
                shape = [None] * (len(shape) + 1)
            elif call.op == "Loop":
                shape = [None] * len(shape)
        found[f"o{position}"] = helper.make_tensor_type_proto(dtype, shape)
    return found


def body_types(call: Call, body: GraphProto) -> list[TypeProto | None]:
    """The types of a body's inputs. Functions leave them out, since they depend on the call."""
    types: list[TypeProto | None] = [x.type if x.type.WhichOneof("value") else None for x in body.input]
    if call.op == "Loop":
        ends = [helper.make_tensor_type_proto(dtype, []) for dtype in (TensorProto.INT64, TensorProto.BOOL)]
        types[:2] = [own or usual for own, usual in zip(types, ends, strict=False)]
    states = len(call.inputs) - (call["num_scan_inputs"] or 0)
    for position, x in enumerate(call.inputs[: len(types)]):
        if types[position] is None and x and dtype_of(x.type):
            shape = shape_of(x.type)
            sizes = list(shape) if call.op == "Scan" and shape is not None else None
            if sizes and position >= states:
                del sizes[call.get("scan_input_axes", [0] * len(types))[position - states]]
            types[position] = helper.make_tensor_type_proto(dtype_of(x.type), sizes)
    return types


def shortcut(call: Call) -> list[Any] | None:
    """The outputs of a node that need not be added, since they are known or are its input."""
    op, x = call.builder, call.input(0)
    if call.domain or not call.schema:
        return None
    with contextlib.suppress(Declined):
        if call.op == "Identity" or (call.op == "Cast" and dtype_of(x.type) == call["to"]):
            return [x]
        if call.op == "CastLike" and "float8" not in (dtype := call.inputs[1].dtype).name:
            return [op.cast(x, dtype)]
        if call.op == "Shape":
            return [op.constant([x.length(axis) for axis in range(x.rank)[call["start"] : call["end"]]])]
        if call.op == "Size":
            return [op.constant(math.prod(map(x.length, range(x.rank))))]
        if call.op == "Constant" and "value" in call.attributes:
            return [op.constant(call["value"])]
        if call.op == "Concat" and len(call.inputs) == 1:
            return [x]
    inputs, outputs = [x for x in call.inputs if x], [y for y in call.outputs if y]
    small = all(_fits(x, MAX_WEIGHT if x.name else MAX_FOLDED) for x in (*inputs, *outputs))
    if small and all(x.is_constant for x in inputs) and call.op not in ("If", "Loop"):
        return computed(call)
    return None


def computed(call: Call) -> list[Any] | None:
    """The outputs of a node whose inputs are all constants."""
    if not can_evaluate(node := call.proto()):
        return None
    inputs = [x and x.value for x in call.inputs]
    try:
        arrays = iter(evaluate(node, inputs, {"": call.opset}))
        return [y and _typed(next(arrays), y) for y in call.outputs]
    except Exception:
        return None  # what the evaluator cannot compute is left to the backend


def _typed(result: Any, like: Tensor) -> Tensor:
    """The evaluator follows numpy in places, where ONNX keeps the type and the rank."""
    array = np.asarray(result).astype(like.dtype)
    return like.builder.constant(
        array if (shape := static_shape(like.type)) is None else array.reshape(shape)
    )
