"""The same work with its axes arranged otherwise."""

from typing import Any

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import count_to, cut, floats_only, moved, rules
from onnxtool.rewrite.rules.padding import window
from onnxtool.rewrite.tensor import Call, Tensor

_MAX_GROUPS = 64


@rules.register("RNN", "GRU", "LSTM", since=14)
def sequence_first(node: Call, op: Builder) -> list[Any]:
    """Transpose to layout=0, and back afterwards."""
    if not node["layout"]:
        node.decline("its layout is 0 already")
    # The input and the two initial states have the batch first.
    inputs = [x and moved(op, x, 0, 1, 3) if i in (0, 5, 6) else x for i, x in enumerate(node.inputs)]
    results = op.emit(node.changed(inputs, layout=None))
    return [y and (moved(op, y, 0, 1, 3) if i else moved(op, y, 2, 0, 4)) for i, y in enumerate(results)]


@rules.register("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
def as_image(node: Call, op: Builder) -> Tensor:
    """Treat the line as an image of height 1."""
    if node.inputs[0].rank != 3 or any(node.outputs[1:]):
        node.decline("it is not a plain 1-D node")
    inputs = [op.Unsqueeze(x, [2]) for x in node.inputs[:2]] + node.inputs[2:]
    settings = {
        name: [1, *node[name]]
        for name in ("kernel_shape", "strides", "dilations", "output_shape")
        if node[name]
    }
    if node["output_padding"]:
        settings["output_padding"] = [0, *node["output_padding"]]
    if pads := node["pads"]:
        settings["pads"] = [0, pads[0], 0, pads[1]]
    return op.Squeeze(op.emit(node.changed(inputs, **settings))[0], [2])


@rules.register("Conv")
def group_by_group(node: Call, op: Builder) -> Tensor:
    """A Conv for each group."""
    x, weights, bias = (node.input(i) for i in range(3))
    if not 1 < (groups := node["group"]) <= _MAX_GROUPS:
        node.decline(f"it has one group, or more than {_MAX_GROUPS}")
    ins, outs = weights.length(1), weights.length(0) // groups
    parts = [
        op.again(
            node,
            cut(op, x, 1, group * ins, (group + 1) * ins),
            *(cut(op, w, 0, group * outs, (group + 1) * outs) for w in (weights, bias) if w),
            group=None,
        )
        for group in range(groups)
    ]
    return op.Concat(*parts, axis=1)


@rules.register("ConvTranspose")
def transposed_as_conv(node: Call, op: Builder) -> Tensor:
    """Put zeros between the inputs, and convolve with the mirrored kernel."""
    if node["auto_pad"] != "NOTSET" or node["output_shape"]:
        node.decline("its pads are not explicit")
    x, weights, bias = (node.input(i) for i in range(3))
    kernel, strides, dilations = window(node)
    count, groups = len(kernel), node["group"]
    if set(strides) != {1}:
        spread = op.Unsqueeze(x, [3 + 2 * axis for axis in range(count)])
        gaps = [0] * (2 * count + 4) + [pad for stride in strides for pad in (0, stride - 1)]
        sizes = [op.size(x, axis + 2) * stride for axis, stride in enumerate(strides)]
        x = op.Reshape(op.Pad(spread, gaps), op.vector(0, 0, *sizes))
    pads, extra = node["pads"] or [0] * 2 * count, node["output_padding"] or [0] * count
    reach = [(size - 1) * dilation for size, dilation in zip(kernel, dilations, strict=True)]
    before = [reach[i] - pads[i] for i in range(count)]
    after = [reach[i] - pads[count + i] + extra[i] - (strides[i] - 1) for i in range(count)]
    grouped = weights.value.reshape(groups, -1, *weights.value.shape[1:]).swapaxes(1, 2)
    mirrored = grouped.reshape(-1, *grouped.shape[2:])[:, :, *[slice(None, None, -1)] * count]
    padded = op.Pad(x, [0, 0, *before, 0, 0, *after])
    return op.Conv(padded, mirrored, bias, group=groups, dilations=dilations, kernel_shape=kernel)


@rules.register("Col2Im")
def overlap_add(node: Call, op: Builder) -> Tensor:
    """A ConvTranspose whose kernels each put one entry of the block in its place."""
    columns, image, block = node.inputs[0], node.inputs[1], node.inputs[2].value
    floats_only(node)
    node.warn("A NaN or infinity now spreads over its block.")
    count, entries = len(block), int(block.prod())
    strides, dilations = (np.array(node.get(name, [1] * count)) for name in ("strides", "dilations"))
    before, after = np.reshape(node.get("pads", [0] * 2 * count), (2, count))
    grid = (image + (before + after - dilations * (block - 1) - 1)) / strides + 1
    y = op.ConvTranspose(
        op.Reshape(columns, op.vector(-1, entries, grid)),
        np.eye(entries).reshape(entries, 1, *block),
        kernel_shape=block,
        strides=strides,
        dilations=dilations,
    )
    if (strides > 1).any():  # the last block can stop short of the edge
        y = op.Pad(y, [0] * (count + 4) + (strides - 1).tolist())
    y = cut(op, y, list(range(2, count + 2)), before, image + before)
    return op.Reshape(y, op.vector(op.size(columns, 0), op.size(columns, 1) / entries, image))


@rules.register("Col2Im")
def scatter_blocks(node: Call, op: Builder) -> Tensor:
    """Compute where each entry of each block belongs, and add it there."""
    columns, image, block = node.inputs
    count = image.length(0)
    pads = node.get("pads", [0] * 2 * count)
    places = op.constant(np.zeros((1, 1), np.int64))  # entries × blocks
    inside, area = op.Equal(places, 0), op.constant(1)
    for axis in range(count):
        size, width = op.Gather(image, axis), op.Gather(block, axis)
        stride, dilation = (node.get(name, [1] * count)[axis] for name in ("strides", "dilations"))
        blocks = (size + (pads[axis] + pads[axis + count] - 1) - (width - 1) * dilation) / stride + 1
        own = op.Reshape(count_to(op, width) * dilation, [-1, 1, 1]) + (
            count_to(op, blocks) * stride - pads[axis]
        )
        shape = op.vector(op.size(places, 0) * width, -1)
        inside = op.Reshape(op.Unsqueeze(inside, [1, 3]) & ((own >= 0) & (own < size)), shape)
        places, area = op.Reshape(op.Unsqueeze(places, [1, 3]) * size + own, shape), area * size
    places = op.Reshape(
        op.Where(inside, places, area), [1, -1]
    )  # what falls on the pads goes to a spare place
    rows = op.Reshape(columns, op.vector(-1, op.size(places, 1)))
    zeros = op.Expand(op.constant(0, rows.dtype), op.vector(op.size(rows, 0), area + 1))
    sums = op.ScatterElements(zeros, op.Expand(places, op.Shape(rows)), rows, axis=1, reduction="add")
    return op.Reshape(cut(op, sums, 1, 0, area), op.vector(op.size(columns, 0), -1, image))
