"""Padding: made explicit, moved out of a node, or done by gathering."""

from typing import Any

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import along, count_to, cut, rules
from onnxtool.rewrite.tensor import Call, Tensor

WINDOWED = ("Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool")


def window(node: Call) -> tuple[list[int], list[int], list[int]]:
    """The kernel's sizes, the strides and the dilations."""
    weights = node.input(3 if node.op == "QLinearConv" else 1)
    kernel = node["kernel_shape"] or [weights.length(axis) for axis in range(2, weights.rank)]
    return kernel, node["strides"] or [1] * len(kernel), node["dilations"] or [1] * len(kernel)


def _halves(node: Call, totals: list[Any]) -> list[Any]:
    small = [total / 2 if isinstance(total, Tensor) else total // 2 for total in totals]
    large = [total - half for total, half in zip(totals, small, strict=True)]
    return small + large if node["auto_pad"] == "SAME_UPPER" else large + small


def pads_of(node: Call, op: Builder) -> Tensor:
    """The pads of a sliding window, computed at run time if they depend on open sizes."""
    kernel, strides, dilations = window(node)
    if not node["auto_pad"].startswith("SAME"):
        return op.constant((node["auto_pad"] == "NOTSET" and node["pads"]) or [0] * 2 * len(kernel))
    totals = []
    for axis, (size, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        last = op.Mod(op.size(node.inputs[0], axis + 2) - 1, stride) if stride > 1 else op.constant(0)
        totals.append(op.Max((size - 1) * dilation - last, 0))
    return op.vector(*_halves(node, totals))


@rules.register(*WINDOWED)
def explicit_pads(node: Call, op: Builder) -> Any:
    """Replace auto_pad by explicit pads."""
    if node["auto_pad"] == "NOTSET":
        node.decline("it has no auto_pad")
    if not (pads := pads_of(node, op)).is_constant:
        node.decline("the pads depend on sizes that are open")
    return op.again(node, auto_pad=None, pads=pads.value, ceil_mode=None)


@rules.register("ConvTranspose")
def explicit_transposed_pads(node: Call, op: Builder) -> Tensor:
    """Replace auto_pad and output_shape by explicit pads."""
    if node["auto_pad"] == "NOTSET" and not node["output_shape"]:
        node.decline("it has no auto_pad or output_shape")
    kernel, strides, dilations = window(node)
    extra = node["output_padding"] or [0] * len(kernel)
    totals = []
    for axis, stride in enumerate(strides):
        total = (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis] - stride
        if node["output_shape"]:
            total += stride * node.inputs[0].length(axis + 2) - node["output_shape"][axis - len(kernel)]
        totals.append(total if node["output_shape"] or node["auto_pad"] != "VALID" else 0)
    if min(totals) < 0:
        node.decline("its output is larger than the pads can make it")
    return op.again(node, auto_pad=None, output_shape=None, pads=_halves(node, totals))


@rules.register("Conv", "MaxPool", "AveragePool", "LpPool")
def separate_pad(node: Call, op: Builder) -> Any:
    """Pad in a node of its own."""
    x, pads = node.inputs[0], pads_of(node, op)
    if pads.is_constant and not pads.value.any():
        node.decline("it does not pad")
    if (
        node["ceil_mode"]
        or any(node.outputs[1:])
        or (node.op == "AveragePool" and not node["count_include_pad"])
    ):
        node.decline("padded places would be counted differently")
    count = len(window(node)[0])
    full = op.vector(0, 0, cut(op, pads, 0, 0, count), 0, 0, cut(op, pads, 0, count, 2 * count))
    lowest = -np.inf if x.is_float else np.iinfo(x.dtype).min
    padded = op.Pad(x, full, lowest) if node.op == "MaxPool" else op.Pad(x, full)
    return op.again(node, padded, *node.inputs[1:], auto_pad=None, pads=None)


@rules.register("Conv")
def dense_kernel(node: Call, op: Builder) -> Tensor:
    """Put zeros between the kernel's weights, in place of dilation."""
    kernel, _, dilations = window(node)
    if set(dilations) == {1}:
        node.decline("it has no dilation")
    weights = node.inputs[1].value
    sizes = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    dense = np.zeros((*weights.shape[:2], *sizes), weights.dtype)
    dense[:, :, *(slice(None, None, dilation) for dilation in dilations)] = weights
    return op.again(node, node.inputs[0], dense, *node.inputs[2:], dilations=None, kernel_shape=sizes)


def _all_pads(node: Call, op: Builder) -> Tensor:
    pads, axes, rank = node.input("pads") or node.input("paddings"), node.input("axes"), node.inputs[0].rank
    if not axes:
        return pads
    axes = op.Mod(op.cast(axes, np.int64), rank)
    return op.ScatterElements(op.constant([0] * 2 * rank), op.Concat(axes, axes + rank, axis=0), pads)


def _fill(node: Call, op: Builder) -> Tensor:
    fill = node.input("constant_value") or node.input("value") or op.constant(0)
    return op.Reshape(op.cast(fill, node.inputs[0].dtype), [])


def _sides(node: Call, op: Builder) -> list[tuple[int, Tensor, Tensor]]:
    """Each axis that may be padded, with its pads before and after."""
    pads, rank = _all_pads(node, op), node.inputs[0].rank
    sides = [(axis, op.Gather(pads, axis), op.Gather(pads, axis + rank)) for axis in range(rank)]
    return [side for side in sides if not pads.is_constant or side[1].value or side[2].value]


@rules.register("Pad", since=18)
def pads_for_every_axis(node: Call, op: Builder) -> Tensor:
    """Give pads for every axis, in place of axes."""
    if not node.input("axes"):
        node.decline("it has no axes")
    return op.again(node, node.inputs[0], _all_pads(node, op), node.input(2))


@rules.register("Pad")
def pad_by_concat(node: Call, op: Builder) -> Tensor:
    """Join slices of the tensor, or constants, to its ends."""
    x, mode = node.inputs[0], node["mode"]
    for axis, *pads in _sides(node, op):
        before, after = (int(pad.value) for pad in pads)
        if min(before, after) < 0 or (mode != "constant" and max(before, after) >= x.length(axis)):
            node.decline("a pad is negative, or as long as the axis")

        def side(pad: int, at_end: bool, x: Tensor = x, axis: int = axis) -> list[Tensor]:
            if mode == "constant":
                sizes = [pad if i == axis else op.size(x, i) for i in range(x.rank)]
                return [op.Expand(_fill(node, op), op.vector(*sizes))]
            size = x.length(axis)
            if mode == "wrap":
                return [cut(op, x, axis, 0, pad) if at_end else cut(op, x, axis, size - pad, size)]
            places = range(pad, 0, -1) if mode == "reflect" else [0] * pad
            places = [size - 1 - i for i in reversed(places)] if at_end else places
            return [cut(op, x, axis, i, i + 1) for i in places]

        parts = [*(side(before, False) if before else []), x, *(side(after, True) if after else [])]
        x = op.Concat(*parts, axis=axis)
    return x


@rules.register("Pad")
def pad_by_gather(node: Call, op: Builder) -> Tensor:
    """Gather from the places that the padding repeats."""
    x, mode = node.inputs[0], node["mode"]
    for axis, before, after in _sides(node, op):
        size = op.size(node.inputs[0], axis)
        # A negative pad crops first, and what is left is what repeats.
        start = op.Max(-before, 0)
        kept = size - start + op.Min(after, 0)
        places = count_to(op, size + after, -before) - start
        if mode == "wrap":
            source = op.Mod(places, op.Max(kept, 1))
        elif mode == "reflect":
            source = kept - 1 - op.Abs(op.Mod(places, op.Max(kept * 2 - 2, 1)) - (kept - 1))
        else:
            source = op.Max(op.Min(places, kept - 1), 0)
        x = op.Gather(x, op.Min(source + start, size - 1), axis=axis)
        if mode == "constant":
            outside = along(op, (places < 0) | (places >= kept), axis, node.inputs[0].rank)
            x = op.Where(outside, _fill(node, op), x)
    return x
