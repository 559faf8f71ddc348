"""Normalizations, written out."""

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import along, cut, rules, widened
from onnxtool.rewrite.tensor import Call, Tensor


def standardized(op: Builder, x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    wide = widened(op, x)
    centred = wide - op.ReduceMean(wide, axes)
    return op.cast(centred / op.Sqrt(op.ReduceMean(centred * centred, axes) + epsilon), x.dtype)


@rules.register("BatchNormalization")
def batch_norm(node: Call, op: Builder) -> Tensor:
    """Multiply and add, with the statistics folded in."""
    if node["training_mode"] or any(node.outputs[1:]) or node["spatial"] == 0:
        node.decline("it is in training mode, or has statistics for each place")
    x = node.inputs[0]
    scale, bias, mean, variance = (widened(op, tensor) for tensor in node.inputs[1:])
    factor = scale / op.cast(op.Sqrt(variance + node["epsilon"]), scale.dtype)
    offset = bias - op.cast(mean, scale.dtype) * factor
    factor, offset = (along(op, op.cast(t, x.dtype), min(1, x.rank - 1), x.rank) for t in (factor, offset))
    return x * factor + offset


@rules.register("InstanceNormalization")
def instance_norm(node: Call, op: Builder) -> Tensor:
    """Standardize over the spatial axes, then scale and shift."""
    x, scale, bias = node.inputs
    y = standardized(op, x, list(range(2, x.rank)), node["epsilon"])
    return y * along(op, scale, 1, x.rank) + along(op, bias, 1, x.rank)


@rules.register("LayerNormalization")
def layer_norm(node: Call, op: Builder) -> Tensor:
    """Standardize over the last axes, then scale and shift."""
    if any(node.outputs[1:]):
        node.decline("its statistics are used")
    x, scale, bias = (node.input(i) for i in range(3))
    first = node["axis"] if node["axis"] < 0 else node["axis"] - x.rank
    y = standardized(op, x, list(range(first, 0)), node["epsilon"]) * scale
    return y + bias if bias else y


@rules.register("GroupNormalization")
def group_norm(node: Call, op: Builder) -> Tensor:
    """Standardize each group, then scale and shift."""
    x, scale, bias = node.inputs
    y = standardized(op, op.Reshape(x, [0, node["num_groups"], -1]), [2], node["epsilon"])
    if node.opset < 21:  # the scale and bias were then for each group, not each channel
        return op.Reshape(y * along(op, scale, 1, 3) + along(op, bias, 1, 3), op.Shape(x))
    return op.Reshape(y, op.Shape(x)) * along(op, scale, 1, x.rank) + along(op, bias, 1, x.rank)


@rules.register("LpNormalization")
def lp_norm(node: Call, op: Builder) -> Tensor:
    """Divide by the norm, where that is not zero."""
    x = node.inputs[0]
    norm = op.node(f"ReduceL{node['p']}", x, [node["axis"]])
    return x / op.Max(norm, float(np.finfo(x.dtype).smallest_normal))


@rules.register("LRN")
def local_response(node: Call, op: Builder) -> Tensor:
    """Add up the squares of the neighbouring channels."""
    x, size = node.inputs[0], node["size"]
    pads = [0] * 2 * x.rank
    pads[1], pads[x.rank + 1] = (size - 1) // 2, size // 2
    squares, channels = op.Pad(x * x, pads), op.size(x, 1)
    terms = [cut(op, squares, 1, start, channels + start) for start in range(size)]
    base = sum(terms[1:], terms[0]) * (node["alpha"] / size) + node["bias"]
    return x * base ** op.constant(-node["beta"], x.dtype)
