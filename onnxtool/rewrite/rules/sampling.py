"""Resize and GridSample, as weighted sums of gathered neighbours."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxtool.rewrite import opsets
from onnxtool.rewrite.builder import DIALECT, Builder
from onnxtool.rewrite.rules.base import along, count_to, floats_only, moved, polynomial, rules, widened
from onnxtool.rewrite.tensor import Call, Tensor

_MAX_MATRIX = 1 << 22


@rules.register("Upsample", since=7)
def upsample(node: Call, op: Builder) -> Tensor:
    """Resize took its place."""
    return op.Resize(
        node.inputs[0],
        None,
        node.input("scales"),
        mode="nearest" if node["mode"] == "nearest" else "linear",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


class _Axis:
    """Where each place of the result lies in the input, along one axis."""

    def __init__(self, node: Call, op: Builder, axis: int, scale: Tensor, length: Tensor, roi: Any) -> None:
        self.axis, self.scale, self.length = axis, scale, length
        self.size = op.size(node.inputs[0], axis)
        size, whole = op.cast(self.size, scale.dtype), op.cast(length, scale.dtype)
        at = op.cast(count_to(op, length), scale.dtype)
        mode = node["coordinate_transformation_mode"]
        self.outside = None
        if mode == "asymmetric":
            self.source = at / scale
        elif mode == "tf_half_pixel_for_nn":
            self.source = (at + 0.5) / scale
        elif mode == "align_corners":
            self.source = at * (size - 1) / op.Max(whole - 1, 1)
        elif mode == "tf_crop_and_resize":
            start, end = (op.cast(edge, scale.dtype) for edge in roi)
            share = op.Where(whole > 1, at / op.Max(whole - 1, 1), op.constant(0.5, scale.dtype))
            self.source = (start + share * (end - start)) * (size - 1)
            self.outside = (self.source < 0) | (self.source > size - 1)
        elif mode.endswith(("half_pixel", "half_pixel_symmetric")):
            self.source = (at + 0.5) / scale - 0.5
            if mode == "half_pixel_symmetric":
                self.source += size * 0.5 * (1 - whole / (size * scale))
            if mode == "pytorch_half_pixel":
                self.source *= op.cast(whole > 1, scale.dtype)
        else:
            node.decline(f"{mode} is no known way to place coordinates")

    def nearest(self, node: Call, op: Builder) -> Tensor:
        at = self.source
        rounded = {
            "floor": lambda: op.Floor(at),
            "ceil": lambda: op.Ceil(at),
            "round_prefer_floor": lambda: op.Ceil(at - 0.5),
            "round_prefer_ceil": lambda: op.Floor(at + 0.5),
        }[node["nearest_mode"]]()
        return self._inside(op, op.cast(rounded, np.int64))

    def taps(self, node: Call, op: Builder) -> tuple[Tensor, Tensor]:
        """The neighbours of each place and their weights, as two matrices with a row per place."""
        dtype = self.scale.dtype
        squeeze = op.Min(self.scale, 1) if node["antialias"] else op.constant(1, dtype)
        reach = op.cast(op.Ceil((2 if node["mode"] == "cubic" else 1) / squeeze), np.int64)
        source = op.Unsqueeze(self.source, [1])
        places = op.cast(op.Floor(source), np.int64) + count_to(op, reach + 1, 1 - reach)
        distance = op.Abs(op.cast(places, dtype) - source) * squeeze
        weights = (
            _cubic(op, distance, node["cubic_coeff_a"])
            if node["mode"] == "cubic"
            else op.Max(1 - distance, 0)
        )
        inside = self._inside(op, places)
        if node["exclude_outside"]:
            weights *= op.cast(op.Equal(inside, places), dtype)
        total = op.ReduceSum(weights, [1])
        return inside, weights / op.Where(op.Equal(total, 0), op.constant(1, dtype), total)

    def _inside(self, op: Builder, places: Tensor) -> Tensor:
        return op.Max(op.Min(places, self.size - 1), 0)


def _cubic(op: Builder, distance: Tensor, a: float) -> Tensor:
    far = op.Min(distance, 2)
    return op.Where(
        distance < 1, polynomial(distance, [1, 0, -a - 3, a + 2]), polynomial(far, [-4 * a, 8 * a, -5 * a, a])
    )


def _axes(node: Call, op: Builder) -> Iterator[_Axis]:
    x, roi, scales, sizes = (node.input(i) for i in range(4))
    axes = [axis % x.rank for axis in node["axes"] or range(x.rank)]
    crop = node["coordinate_transformation_mode"] == "tf_crop_and_resize"
    if crop and not sizes:
        node.decline("runtimes disagree on the size of a crop that is given by scales")
    old = op.vector(*(op.size(x, axis) for axis in axes))
    # What is computed now can be exact. At run time, not every backend has float64.
    real = np.float64 if old.is_constant and (sizes or scales).is_constant else np.float32
    policy = node["keep_aspect_ratio_policy"]
    if not sizes:
        scales = op.cast(scales, real)
        sizes = op.cast(op.Floor(op.cast(op.cast(old, real) * scales, np.float32)), np.int64)
    else:
        scales = op.cast(sizes, real) / op.cast(old, real)
        if policy != "stretch":
            common = op.node("ReduceMin" if policy == "not_larger" else "ReduceMax", scales)
            scales = op.Expand(common, [len(axes)])
            sizes = op.cast(op.Floor(op.cast(old, real) * scales + 0.5), np.int64)
    given = node.input(2) if not node.input(3) else None
    for position, axis in enumerate(axes):
        scale = op.Gather(scales, position)
        same = (
            given.is_constant and given.value[position] == 1
            if given
            else scale.is_constant and scale.value == 1
        )
        edges = [op.Gather(roi, position + side * len(axes)) for side in (0, 1)] if crop else None
        whole = edges is None or all(e.is_constant and e.value == side for side, e in enumerate(edges))
        if not (same and whole and node["coordinate_transformation_mode"] != "tf_half_pixel_for_nn"):
            yield _Axis(node, op, axis, scale, op.Gather(sizes, position), edges)


def _resized(node: Call, op: Builder, combine: Any) -> Tensor:
    node = opsets.restate(node, max(node.opset, DIALECT))
    x = node.inputs[0]
    nearest = node["mode"] == "nearest"
    if not nearest:
        floats_only(node)
    y, axes = x if nearest else widened(op, x), list(_axes(node, op))
    for line in axes:
        if nearest:
            y = op.Gather(y, line.nearest(node, op), axis=line.axis)
        else:
            places, weights = line.taps(node, op)
            y = combine(y, line.axis, places, op.cast(weights, y.dtype))
    for line in axes:
        if line.outside:
            fill = op.constant(np.float32(node["extrapolation_value"]).astype(y.dtype))
            y = op.Where(along(op, line.outside, line.axis, x.rank), fill, y)
    return op.cast(y, x.dtype)


@rules.register("Resize")
def resize_by_matrices(node: Call, op: Builder) -> Tensor:
    """Multiply each resized axis by a constant matrix."""
    x = node.inputs[0]
    if node["mode"] == "nearest":
        node.decline("the nearest neighbour needs no weights")

    def combine(y: Tensor, axis: int, places: Tensor, weights: Tensor) -> Tensor:
        if not weights.is_constant or x.length(axis) * len(places.value) > _MAX_MATRIX:
            node.decline("the sizes are open, or the matrix would be too large")
        matrix = np.zeros((x.length(axis), len(places.value)))
        np.add.at(matrix, (places.value, np.arange(len(places.value))[:, None]), weights.value)
        return moved(op, moved(op, y, axis, -1, x.rank) @ matrix, -1, axis, x.rank)

    node.warn("An infinity or NaN spreads along the resized axes.")
    return _resized(node, op, combine)


@rules.register("Resize")
def resize_by_gather(node: Call, op: Builder) -> Tensor:
    """Gather the neighbours along each resized axis, and weigh them."""
    rank = node.inputs[0].rank

    def combine(y: Tensor, axis: int, places: Tensor, weights: Tensor) -> Tensor:
        after = list(range(2, rank - axis + 1))
        weighed = op.Gather(y, places, axis=axis) * (op.Unsqueeze(weights, after) if after else weights)
        return op.ReduceSum(weighed, [axis + 1], keepdims=0)

    return _resized(node, op, combine)


def _reflected(op: Builder, at: Tensor, size: Tensor, corners: bool) -> Tensor:
    low, span = (0.0, op.Max(size - 1, 1e-9)) if corners else (-0.5, size)
    turns = (at - low) / (span * 2)
    return op.Abs(turns - op.Floor(turns + 0.5)) * (span * 2) + low


@rules.register("GridSample")
def grid_sample(node: Call, op: Builder) -> Tensor:
    """Gather the neighbours of each point, and weigh them."""
    floats_only(node)
    x, grid = (widened(op, tensor) for tensor in node.inputs)
    mode, padding, corners = node["mode"].removeprefix("bi"), node["padding_mode"], node["align_corners"]
    dims = node.inputs[0].rank - 2
    points = op.Reshape(op.cast(grid, x.dtype), [0, 1, -1, dims])
    choices = []
    for axis in range(dims):
        whole = op.size(x, axis + 2)
        size = op.cast(whole, x.dtype)
        unit = op.Gather(points, dims - 1 - axis, axis=3)
        at = (unit + 1) * 0.5 * (size - 1) if corners else ((unit + 1) * size - 1) * 0.5

        def folded(at: Tensor, size: Tensor = size) -> Tensor:
            at = _reflected(op, at, size, corners) if padding == "reflection" else at
            return op.Max(op.Min(at, size - 1), 0)

        at = at if padding == "zeros" or mode == "cubic" else folded(at)
        base = op.Round(at) if mode == "nearest" else op.Floor(at)
        taps = []
        for offset in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
            place = base + offset
            distance = op.Abs(at - place)
            weight: Any = (
                1 if mode == "nearest" else 1 - distance if mode == "linear" else _cubic(op, distance, -0.75)
            )
            if padding == "zeros":
                weight = op.cast((place > -1) & (place < size), x.dtype) * weight
            taps.append((op.cast(op.Round(folded(place)), np.int64), weight, whole))
        choices.append(taps)
    flat = op.Reshape(x, [0, 0, -1])
    spread = op.vector(1, op.size(x, 1), 1)
    terms = []
    for corner in itertools.product(*choices):
        index = functools.reduce(lambda total, tap: total * tap[2] + tap[0], corner[1:], corner[0][0])
        weight = functools.reduce(lambda total, tap: total * tap[1], corner[1:], corner[0][1])
        terms.append(op.GatherElements(flat, op.Expand(index, spread), axis=2) * weight)
    shape = op.vector(0, 0, *(op.size(grid, axis + 1) for axis in range(dims)))
    return op.cast(op.Reshape(sum(terms[1:], terms[0]), shape), node.inputs[0].dtype)
