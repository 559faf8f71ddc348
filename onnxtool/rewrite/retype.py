"""Changes the type of the tensors between linked nodes, for targets that lack int64, bool or uint8.

A cast around one node leaves the old type on both sides of it. Here each node hands its result on in
the new type, and a tensor of the old one is built only if something still reads it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TypeProto

from onnxtool.graph.types import dtype_of
from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.attention import added_mask
from onnxtool.rewrite.rules.logic import blend
from onnxtool.rewrite.tensor import Call, Tensor, element_type

_COMPARISONS = ("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal")
# The position of each zero point, by that of its tensor. -1 is the output.
_ZERO_POINTS = {
    "QuantizeLinear": {-1: 2},
    "DequantizeLinear": {0: 2},
    "MatMulInteger": {0: 2, 1: 3},
    "ConvInteger": {0: 2, 1: 3},
    "QLinearMatMul": {},
    "QLinearConv": {},
}
KEEP_ORDER = """Reshape Transpose Squeeze Unsqueeze Flatten Identity Concat Split Slice Gather Expand Tile
    DepthToSpace SpaceToDepth MaxPool Max Min""".split()  # noqa: SIM905


def holds(dtype: Any, type_: TypeProto | None) -> bool:
    return dtype_of(type_) == element_type(dtype)


def _retyped(node: Call, old: Any, new: Any, form: Callable[[Tensor], Tensor]) -> Call:
    """The node, with the new form of each input for which its op takes that."""
    inputs = enumerate(node.inputs)
    return node.changed(
        [form(x) if x and holds(old, x.type) and node.takes(i, new) else x for i, x in inputs]
    )


def _handed_on(
    node: Call, op: Builder, results: list[Any], back: Callable[[Tensor, Any], Tensor]
) -> list[Any]:
    for position, (y, result) in enumerate(zip(node.outputs, results, strict=True)):
        if y and result.dtype != y.dtype:
            op.forms[y.name], results[position] = result, back(result, y.dtype)
    return results


def in_int32(node: Call, op: Builder) -> Any:
    """Compute in int32, from where the whole numbers arise to where they are used."""
    node.warn("int64 values that int32 cannot hold will be wrong.", lossy=np.int32)
    return _as_int32(node, op, np.int64)


def bytes_in_int32(node: Call, op: Builder) -> Any:
    """Hold the 8-bit integers in int32, from where they arise to where they are used."""
    node.warn("A result that 8 bits cannot hold no longer wraps around.")
    return _as_int32(node, op, np.uint8, np.int8)


def _as_int32(node: Call, op: Builder, *old: Any) -> Any:
    def form(x: Tensor) -> Tensor:
        if x.is_constant:  # the largest int64 is how exporters say "to the end"
            return op.constant(x.value.astype(np.int64).clip(-(2**31), 2**31 - 1), np.int32)
        return op.forms.get(x.name) or op.cast(x, np.int32)

    if node.domain or node.op.startswith("Bit") or node.op in _ZERO_POINTS:
        return op.again(node)
    changed = node
    for dtype in old:
        changed = _retyped(changed, dtype, np.int32, form)
        if node.op == "Cast" and holds(dtype, node.outputs[0].type):
            changed = changed.changed(to=np.int32)
    return _handed_on(node, op, op.emit(changed), op.cast)


def truths_as_numbers(node: Call, op: Builder) -> Any:
    """Compute with ones and zeros, from where the truth values arise to where they are used."""

    def number(x: Tensor) -> Tensor:
        return op.forms.get(x.name) or op.cast(x, np.float32)

    x, y = node.inputs[0], node.outputs[0]
    if node.domain or node.op == "BitCast":
        return op.again(node)
    if node.op in ("Cast", "CastLike") and x.dtype == bool:
        results = [number(x) if y.dtype == bool else op.cast(number(x), y.dtype)]
    elif node.op in ("Cast", "CastLike"):
        results = [_is_positive(op, op.Abs(x if x.is_float else number(x)), whole=not x.is_float)]
    elif node.op in _COMPARISONS:
        results = [_compared(node, op, *(each if each.is_float else number(each) for each in node.inputs))]
    elif node.op in ("Not", "And", "Or", "Xor"):
        a, b = number(x), number(node.inputs[-1])
        both = {"And": lambda: a * b, "Or": lambda: a + b - a * b, "Xor": lambda: (a - b) * (a - b)}
        results = [1 - a if node.op == "Not" else both[node.op]()]
    elif node.op == "Where":
        sides = (number(side) if side.dtype == bool else side for side in node.inputs[1:])
        results = [blend(node, op, number(x), *sides)]
    elif node.op == "Attention":
        results = added_mask(node, op)
    else:
        results = op.emit(_retyped(node, bool, np.float32, number))
    return _handed_on(node, op, results, op.cast)


def _is_positive(op: Builder, x: Tensor, *, whole: bool) -> Tensor:
    return op.cast(op.Clip(x, 0, 1) if whole else op.Relu(op.Sign(x)), np.float32)


def _compared(node: Call, op: Builder, a: Tensor, b: Tensor) -> Tensor:
    whole = not node.inputs[0].is_float
    if not whole:
        node.warn("A comparison with NaN, or of two infinities, now gives NaN.")
    elif node.inputs[0].dtype.itemsize > 2:
        node.warn("Whole numbers beyond 2²⁴ are rounded before they are compared.", lossy=np.float32)
    gap = b - a if node.op in ("Less", "GreaterOrEqual") else a - b
    apart = _is_positive(op, op.Abs(gap) if node.op == "Equal" else gap, whole=whole)
    return 1 - apart if node.op.endswith("Equal") else apart


def in_int8(node: Call, op: Builder) -> Any:
    """Quantize to int8 in place of uint8, with the zero points 128 lower."""

    def signed(x: Tensor) -> Tensor:
        if x.is_constant:
            return op.constant((x.value ^ 128).view(np.int8))
        return op.forms.get(x.name) or op.cast(op.cast(x, np.int32) - 128, np.int8)

    if node.domain or node.op not in (*_ZERO_POINTS, *KEEP_ORDER):
        return op.again(node)
    inputs = list(node.inputs)
    for position, place in _ZERO_POINTS.get(node.op, {}).items():
        inputs += [None] * (place + 1 - len(inputs))
        if not inputs[place] and holds(np.uint8, [*node.inputs, *node.outputs][position].type):
            sizes = [] if "Integer" in node.op else [inputs[1].length(i) for i in range(inputs[1].rank)]
            inputs[place] = op.constant(np.zeros(sizes, np.uint8))
    changed = _retyped(node.changed(inputs), np.uint8, np.int8, signed)
    results = op.emit(changed.changed(output_dtype=None) if node.op == "QuantizeLinear" else changed)
    return _handed_on(node, op, results, lambda y, dtype: op.cast(op.cast(y, np.int32) + 128, dtype))
