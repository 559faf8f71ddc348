"""Quantized ops, in plain arithmetic."""

from typing import Any

import ml_dtypes
import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import along, count_to, rules, settings_of
from onnxtool.rewrite.tensor import Call, Tensor

TIES = "A result that lies almost halfway between two steps can round the other way."


def _spread(node: Call, op: Builder, parameter: Tensor) -> Tensor:
    """A scale or zero point, shaped to broadcast against the node's input."""
    x, axis = node.inputs[0], node.get("axis", 1)
    if block := node["block_size"]:
        return op.Gather(parameter, count_to(op, op.size(x, axis)) / block, axis=axis)
    if parameter.shape in ((), (1,)):
        return op.Reshape(parameter, [])
    return along(op, parameter, axis, x.rank)


def _integers_only(node: Call, dtype: np.dtype[Any]) -> None:
    if "int" not in dtype.name:
        node.decline("it holds only for integer types")


@rules.register("DequantizeLinear")
def dequantize(node: Call, op: Builder) -> Tensor:
    """(x − zero point) · scale."""
    x, scale, zero = (node.input(i) for i in range(3))
    y = op.cast(x, np.float32)
    if zero:
        y -= _spread(node, op, op.cast(zero, np.float32))
    return op.cast(y * _spread(node, op, op.cast(scale, np.float32)), node.outputs[0].dtype)


@rules.register("QuantizeLinear")
def quantize(node: Call, op: Builder) -> Tensor:
    """Round(x / scale) + zero point, clipped to the type."""
    return op.cast(_steps(node, op), node.outputs[0].dtype)


def _steps(node: Call, op: Builder) -> Tensor:
    """What a QuantizeLinear gives, as float32."""
    x, scale, zero = (node.input(i) for i in range(3))
    dtype = node.outputs[0].dtype
    _integers_only(node, dtype)
    if node["precision"] or not scale.is_float:
        node.decline("it divides in a precision of its own")
    y = op.Round(op.cast(op.cast(x, scale.dtype) / _spread(node, op, scale), np.float32))
    if zero:
        y += _spread(node, op, op.cast(zero, np.float32))
    return op.Clip(y, ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)


def warn_unrounded(node: Call) -> None:
    # The original kept 8 bits, as bfloat16 does, so the two agree only that far.
    node.warn("What is multiplied by the weights is no longer rounded to 8 bits.", lossy=ml_dtypes.bfloat16)


@rules.register("DequantizeLinear(QuantizeLinear)")
def rounded_floats(node: Call, op: Builder) -> Tensor:
    """Round to the same steps, with no tensor of integers in between."""
    return dequantize(node.changed([_steps(node.source("QuantizeLinear"), op), *node.inputs[1:]]), op)


_DYNAMIC = "Mul(Cast(MatMulInteger|ConvInteger(DynamicQuantizeLinear)), Mul(DynamicQuantizeLinear))"


def _dynamic_product(node: Call) -> tuple[Call, Tensor, Tensor]:
    """The integer product that `node` scales, its input before it was quantized, and the weights' scale."""
    product, scales = node.source("Cast").source("MatMulInteger", "ConvInteger"), node.source("Mul")
    quantizer = product.source("DynamicQuantizeLinear")
    x_scale, scale = sorted(scales.inputs, key=lambda x: x.is_constant)
    used = product.input(0), x_scale, product.input(2)
    if [x and x.name for x in used] != [y.name for y in quantizer.outputs]:
        node.decline("the scale and the zero point are not those of the quantized input")
    return product, quantizer.inputs[0], scale


def _multiplied(product: Call, op: Builder, x: Tensor, weights: Tensor) -> Tensor:
    return op.Conv(x, weights, **settings_of(product)) if product.op == "ConvInteger" else x @ weights


def _real_weights(product: Call, op: Builder, scale: Tensor) -> Tensor:
    weights, zero = product.input(1), product.input(3)
    if scale.value.size > 1 and (product.op == "ConvInteger" or scale.rank > 1):
        product.decline("the weights do not have one scale, or one for each column")
    axis = 0 if product.op == "ConvInteger" else weights.rank - 1
    factor, offset = np.broadcast_arrays(scale.value, zero.value if zero else np.zeros((), weights.dtype))
    return op.DequantizeLinear(
        weights, op.constant(factor), op.constant(offset), axis=axis if factor.ndim else None
    )


@rules.register(_DYNAMIC)
def back_to_float(node: Call, op: Builder) -> Tensor:
    """Multiply the floats themselves by the dequantized weights, in place of quantizing them as they come."""
    product, x, scale = _dynamic_product(node)
    warn_unrounded(node)
    return _multiplied(product, op, x, _real_weights(product, op, scale))


@rules.register(_DYNAMIC)
def steps_in_floats(node: Call, op: Builder) -> Tensor:
    """Round to the same steps and multiply them as floats, with no 8-bit tensor in between."""
    product, x, weights_scale = _dynamic_product(node)
    weights, zero, conv = product.input(1), product.input(3), product.op == "ConvInteger"
    low, high = op.Min(op.ReduceMin(x, keepdims=0), 0), op.Max(op.ReduceMax(x, keepdims=0), 0)
    scale = op.Where(high > low, (high - low) / 255, 1)
    offset = op.Round(-low / scale)
    steps = op.Clip(op.Round(x / scale) + offset, 0, 255) - offset
    if _can_round(weights, zero, conv=conv):
        node.warn("Sums beyond 2²⁴ are rounded.", lossy=np.float32)
    sums = _multiplied(product, op, steps, _centred(op, weights, zero, 0 if conv else -1, np.float32))
    return sums * (scale * weights_scale)


def _can_round(weights: Tensor, zero: Any, *, conv: bool) -> bool:
    """Whether a sum of these weights times 8-bit numbers can pass the whole numbers that float32 holds."""
    w = weights.value.reshape(len(weights.value), -1).T if conv else weights.value
    sums = np.abs(w.astype(np.int32) - (zero.value if zero else 0)).sum(-min(w.ndim, 2))
    return bool(sums.max(initial=0) * 255 > 2**24)


def _centred(op: Builder, x: Tensor, zero: Any, axis: int, dtype: Any) -> Tensor:
    """`x` less its zero point, which may have a value for each place on `axis`."""
    if not zero:
        return op.cast(x, dtype)
    zero = op.cast(zero, dtype)
    return op.cast(x, dtype) - (along(op, zero, axis, x.rank) if zero.rank == 1 else zero)


@rules.register("MatMulInteger")
def matmul_in_int32(node: Call, op: Builder) -> Tensor:
    """Subtract the zero points, and multiply as int32."""
    a, b, a_zero, b_zero = (node.input(i) for i in range(4))
    return _centred(op, a, a_zero, -2, np.int32) @ _centred(op, b, b_zero, -1, np.int32)


@rules.register("ConvInteger")
def conv_in_floats(node: Call, op: Builder) -> Tensor:
    """Subtract the zero points, and convolve as float32."""
    x, weights, x_zero, weights_zero = (node.input(i) for i in range(4))
    node.warn("Sums beyond 2²⁴ are rounded.", lossy=np.float32)
    inputs = _centred(op, x, x_zero, 1, np.float32), _centred(op, weights, weights_zero, 0, np.float32)
    return op.cast(op.Round(op.Conv(*inputs, **{name: node[name] for name in node.attributes})), np.int32)


@rules.register("QLinearMatMul", "QLinearConv")
def through_floats(node: Call, op: Builder) -> Tensor:
    """Dequantize, compute in floats, and quantize."""
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero, bias = (node.input(i) for i in range(9))
    for tensor in (a, b, zero):
        _integers_only(node, tensor.dtype)
    node.warn(TIES, lossy=np.float32)
    a_axis, b_axis = (1, 0) if node.op == "QLinearConv" else (-2, -1)
    x, w = _centred(op, a, a_zero, a_axis, np.float32), _centred(op, b, b_zero, b_axis, np.float32)
    a_scale, b_scale, scale = (op.cast(tensor, np.float32) for tensor in (a_scale, b_scale, scale))
    if node.op == "QLinearConv":
        y = op.Conv(
            x, w, bias and op.cast(bias, np.float32), **{name: node[name] for name in node.attributes}
        )
        y *= along(op, a_scale * b_scale, 1, a.rank)
    else:
        y = x @ w * ((along(op, a_scale, -2, 2) if a_scale.rank == 1 else a_scale) * b_scale)
    return op.QuantizeLinear(y, op.Reshape(scale, []), op.Reshape(zero, []))
