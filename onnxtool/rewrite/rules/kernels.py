"""Convolutions and pools whose kernels are larger than a target takes."""

import functools
import itertools
import math

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import along, cut, floats_only, rules
from onnxtool.rewrite.rules.padding import pads_of, window
from onnxtool.rewrite.tensor import Call, Tensor

_MAX_PARTS = 256


def _tiles(node: Call, op: Builder) -> tuple[Tensor, list[int], list[int]]:
    """For windows that lie side by side: the input without what is left over, their sizes and counts."""
    x, (kernel, strides, dilations) = node.inputs[0], window(node)
    sizes = [x.length(axis) for axis in range(2, x.rank)]
    counts = [size // side for size, side in zip(sizes, kernel, strict=True)]
    apart = all(side in (stride, size) for side, stride, size in zip(kernel, strides, sizes, strict=True))
    if not apart or set(dilations) != {1} or pads_of(node, op).value.any() or math.prod(kernel) == 1:
        node.decline("its windows do not lie side by side")
    for axis, (size, side, count) in enumerate(zip(sizes, kernel, counts, strict=True), 2):
        if size % side:
            x = (
                node.decline("its last window is cut short")
                if node["ceil_mode"]
                else cut(op, x, axis, 0, side * count)
            )
    return x, kernel, counts


@rules.register("Conv")
def patches_by_matmul(node: Call, op: Builder) -> Tensor:
    """Cut the input into its patches, and multiply each by the weights."""
    weights, bias = node.inputs[1], node.input(2)
    if node["group"] != 1:
        node.decline("it has groups")
    x, kernel, counts = _tiles(node, op)
    features, width = weights.length(0), weights.length(1)
    y = x  # axis by axis, the place of a patch goes in front of what lies within one
    for axis, (side, count) in enumerate(zip(kernel, counts, strict=True)):
        rest = side * math.prod(kernel[axis + 1 :]) * math.prod(counts[axis + 1 :])
        y, width = op.Transpose(op.Reshape(y, [-1, width, count, rest]), perm=[0, 2, 1, 3]), width * side
    matrix = weights.value.reshape(features, width).T
    y = op.Transpose(op.Reshape(y, [-1, math.prod(counts), width]) @ matrix, perm=[0, 2, 1])
    y = op.Reshape(y, [-1, features, *counts])
    return y + along(op, bias, 1, x.rank) if bias else y


def _in_parts(node: Call, op: Builder, limit: int) -> Tensor:
    x, weights, bias = map(node.input, range(3))
    kernel, _, dilations = window(node)
    if max(kernel) <= limit:
        node.decline(f"its kernel is no larger than {limit}")
    spans = [[(int(p[0]), int(p[-1]) + 1) for p in np.array_split(range(k), -(-k // limit))] for k in kernel]
    if math.prod(map(len, spans)) > _MAX_PARTS:
        node.decline(f"it would take more than {_MAX_PARTS} parts")
    before, after = pads_of(node, op).value.reshape(2, -1)
    terms: list[Tensor] = []
    for part in itertools.product(*spans):
        # Each part of the kernel sees the input with that much less padding, or cropped.
        starts, ends = np.array(part).T
        front, back = before - starts * dilations, after - (kernel - ends) * dilations
        seen = x
        if min(*front, *back) < 0:
            stops = np.where(back < 0, back, 2**31 - 1)
            seen = cut(op, x, list(range(2, x.rank)), np.maximum(-front, 0), stops)
        own = weights.value[:, :, *(slice(*span) for span in part)]
        pads = np.maximum([*front, *back], 0)
        if any(
            not x.varies(a) and x.length(a) + min(f, 0) + min(b, 0) < 1
            for a, f, b in zip(itertools.count(2), front, back)
        ):
            continue  # it sees nothing but padding
        terms.append(
            op.again(
                node, seen, own, None if terms else bias, kernel_shape=ends - starts, pads=pads, auto_pad=None
            )
        )
    return functools.reduce(op.Add, terms)


@rules.register("Conv")
def kernels_up_to_7(node: Call, op: Builder) -> Tensor:
    """Add up a Conv for each part of the kernel, of at most 7 a side."""
    return _in_parts(node, op, 7)


@rules.register("Conv")
def kernels_up_to_3(node: Call, op: Builder) -> Tensor:
    """Add up a Conv for each part of the kernel, of at most 3 a side."""
    return _in_parts(node, op, 3)


@rules.register("MaxPool")
def pools_in_a_row(node: Call, op: Builder) -> Tensor:
    """Pool several times, with kernels of at most 3 a side."""
    kernel, strides, dilations = map(np.array, window(node))
    if kernel.max() <= 3 or node["ceil_mode"] or any(node.outputs[1:]) or (dilations > 1).any():
        node.decline("its kernel is small already, or it has ceil_mode, dilation or indices")
    x, pads = node.inputs[0], pads_of(node, op).value.reshape(2, -1)
    for left in range(kernel.max() // 2, 0, -1):
        own = np.minimum(kernel, 3)
        own_pads = np.minimum(own - 1, np.maximum(-(-pads // left), pads - (kernel - own)))
        kernel, pads = kernel - own + 1, pads - own_pads
        x = op.MaxPool(x, kernel_shape=own, pads=own_pads, strides=strides if left == 1 else None)
    return x


@rules.register("AveragePool", "MaxPool")
def pool_as_reduction(node: Call, op: Builder) -> Tensor:
    """Reduce over each window, one axis after another."""
    x, kernel, counts = _tiles(node, op)
    if any(node.outputs[1:]):
        node.decline("its indices are used")
    for axis, side in enumerate(kernel):
        rest = math.prod(kernel[axis + 1 :]) * math.prod(counts[axis + 1 :])
        x = op.node(
            "ReduceMax" if node.op == "MaxPool" else "ReduceMean", op.Reshape(x, [-1, side, rest]), [1]
        )
    return op.Reshape(x, [-1, node.inputs[0].length(1), *counts])


@rules.register("AveragePool")
def average_as_conv(node: Call, op: Builder) -> Tensor:
    """A Conv of each channel with equal weights."""
    floats_only(node)
    x, (kernel, strides, dilations) = node.inputs[0], window(node)
    before, after = pads_of(node, op).value.reshape(2, -1)
    shares, beyond = np.ones(()), np.zeros_like(after)
    if node["ceil_mode"] or not (node["count_include_pad"] or not (before + after).any()):
        for axis, side in enumerate(kernel):  # the windows at the edges have fewer terms
            size, starts = x.length(axis + 2), np.arange(node.outputs[0].length(axis + 2)) * strides[axis]
            places = starts[:, None] + np.arange(side) * dilations[axis] - before[axis]
            low, high = (-before[axis], size + after[axis]) if node["count_include_pad"] else (0, size)
            shares = np.multiply.outer(shares, ((places >= low) & (places < high)).mean(1))
            beyond[axis] = max(places.max() + 1 - size - after[axis], 0)
    weights = np.full((x.length(1), 1, *kernel), 1 / math.prod(kernel))
    settings = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    y = op.Conv(x, weights, group=x.length(1), pads=[*before, *(after + beyond)], **settings)
    if not shares.all():
        node.decline("a window holds nothing but padding")
    return y * (1 / shares) if shares.ndim else y
