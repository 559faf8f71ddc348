"""Gathering and scattering."""

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import along, count_to, cut, filled, rules
from onnxtool.rewrite.tensor import Call, Tensor

_MAX_SLICES = 64


def _from_start(op: Builder, indices: Tensor, size: Tensor) -> Tensor:
    """Indices as int64, with the negative ones counted from the start."""
    indices = op.cast(indices, np.int64)
    return indices + op.cast(indices < 0, np.int64) * size


def _strides(op: Builder, x: Tensor, axes: range) -> list[Tensor]:
    strides = [op.constant(1)]
    for axis in reversed(axes[1:]):
        strides.insert(0, strides[0] * op.size(x, axis))
    return strides


@rules.register("Scatter")
def scatter_elements(node: Call, op: Builder) -> Tensor:
    """ScatterElements is its new name."""
    return op.ScatterElements(*node.inputs, axis=node["axis"])


@rules.register("ScatterElements", "ScatterND")
def scatter_mean(node: Call, op: Builder) -> Tensor:
    """Scatter the sums and the counts, and divide."""
    if node["reduction"] != "mean":
        node.decline("its reduction is not the mean")
    data, indices, updates = node.inputs
    wide = (
        data.dtype if data.dtype.itemsize > 2 and data.is_float else np.float32 if data.is_float else np.int64
    )
    sums, counts = (
        op.again(node, base, indices, terms, reduction="add")
        for base, terms in [
            (op.cast(data, wide), op.cast(updates, wide)),
            (filled(op, data, 1, wide), filled(op, updates, 1, wide)),
        ]
    )
    return op.cast((sums if data.is_float else sums - op.Mod(sums, counts)) / counts, data.dtype)


@rules.register("Gather")
def gather_as_slices(node: Call, op: Builder) -> Tensor:
    """Slice out each run of constant indices, and join them."""
    x, indices = node.inputs
    axis = node["axis"] % x.rank
    flat = indices.value.ravel().astype(np.int64)
    if (flat < 0).any():
        flat = flat % x.length(axis)
    runs = np.split(flat, np.flatnonzero(np.diff(flat) != 1) + 1)
    if not flat.size or len(runs) > _MAX_SLICES or indices.rank > 1:
        node.decline(f"the indices are not a list of 1 to {_MAX_SLICES} runs")
    joined = op.Concat(*(cut(op, x, axis, run[0], run[-1] + 1) for run in runs), axis=axis)
    return joined if indices.rank else op.Squeeze(joined, [axis])


@rules.register("Gather")
def gather_from_start(node: Call, op: Builder) -> Tensor:
    """Count negative indices from the start."""
    x, indices = node.inputs
    if indices.is_constant and not (indices.value < 0).any():
        node.decline("it has no negative index")
    return op.again(node, x, _from_start(op, indices, op.size(x, node["axis"])))


@rules.register("GatherND")
def gather_rows(node: Call, op: Builder) -> Tensor:
    """Gather from the flattened leading axes."""
    x, indices = node.inputs
    batch = node.get("batch_dims", 0)
    used = batch + indices.length(-1)
    if used == batch:
        node.decline("its indices are empty")
    places = [along(op, count_to(op, op.size(x, axis)), axis, indices.rank - 1) for axis in range(batch)]
    for column, axis in enumerate(range(batch, used)):
        places.append(_from_start(op, op.Gather(indices, column, axis=-1), op.size(x, axis)))
    terms = [place * stride for place, stride in zip(places, _strides(op, x, range(used)), strict=True)]
    rows = op.Reshape(x, op.vector(-1, *(op.size(x, axis) for axis in range(used, x.rank))))
    return op.Gather(rows, sum(terms[1:], terms[0]))


@rules.register("GatherElements")
def gather_flat(node: Call, op: Builder) -> Tensor:
    """Gather from the flattened tensor."""
    x, indices = node.inputs
    places = [along(op, count_to(op, op.size(indices, axis)), axis, x.rank) for axis in range(x.rank)]
    places[node["axis"]] = _from_start(op, indices, op.size(x, node["axis"]))
    terms = [place * stride for place, stride in zip(places, _strides(op, x, range(x.rank)), strict=True)]
    return op.Gather(op.Reshape(x, [-1]), sum(terms[1:], terms[0]))


@rules.register("Slice")
def slice_as_gather(node: Call, op: Builder) -> Tensor:
    """Gather constant indices."""
    x = node.inputs[0]
    starts, ends = node.input("starts").value, node.input("ends").value
    axes = node.input("axes").value if node.input("axes") else range(len(starts))
    steps = node.input("steps").value if node.input("steps") else [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        length = node.inputs[0].length(axis)
        first = max(int(start), -length)  # where Python would find nothing, ONNX starts at the edge
        x = op.Gather(x, np.arange(length)[first : int(end) : int(step)], axis=axis)
    return x


@rules.register("Compress")
def compress(node: Call, op: Builder) -> Tensor:
    """Gather the places that NonZero names."""
    x, condition = node.inputs
    places = op.Reshape(op.NonZero(condition), [-1])
    return op.Gather(op.Reshape(x, [-1]) if node["axis"] is None else x, places, axis=node.get("axis", 0))
