"""Handlers of the ops that only rearrange a tensor."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from onnxtool.converters.ezpc.frontend import infer
from onnxtool.converters.ezpc.frontend.builder import (
    HANDLERS,
    Builder,
    Secret,
    Tensor,
    axis_of,
    integers,
    known,
)
from onnxtool.converters.job import Unsupported


@HANDLERS.register("Identity")
def identity(b: Builder, x: Tensor) -> Tensor:
    return x


@HANDLERS.register("Dropout", since=7)
def dropout(b: Builder, x: Tensor, ratio: Any = None, training: Any = None, *, seed: int = 0) -> list[Tensor]:
    trains = training is not None and known(training, "training mode")
    if trains and (ratio is None or known(ratio, "ratio")):
        raise Unsupported("It is in training mode, where it is random. Export the model for inference.")
    mask = np.ones((), bool if (b.node.opset or 0) >= 10 else x.dtype)
    return [x, np.broadcast_to(mask, x.shape)]


@HANDLERS.register("Reshape")
def reshape(b: Builder, x: Tensor, shape: Any, *, allowzero: int = 0) -> Tensor:
    sizes = integers(shape, "new shape")
    if not allowzero:
        sizes = [size or x.shape[axis_of(axis, x.ndim)] for axis, size in enumerate(sizes)]
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0 and math.prod(x.shape) % rest == 0:
        sizes[sizes.index(-1)] = math.prod(x.shape) // rest
    return b.reshape(x, sizes)


@HANDLERS.register("Flatten")
def flatten(b: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@HANDLERS.register("Squeeze")
def squeeze(b: Builder, x: Tensor, axes: Any = None) -> Tensor:
    if axes is None:
        return b.reshape(x, [size for size in x.shape if size != 1])
    gone = {axis_of(axis, x.ndim) for axis in integers(axes, "list of axes")}
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@HANDLERS.register("Unsqueeze")
def unsqueeze(b: Builder, x: Tensor, axes: Any) -> Tensor:
    named = integers(axes, "list of axes")
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, x.ndim + len(named)) for axis in named):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


@HANDLERS.register("Transpose")
def transpose(b: Builder, x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return b.transpose(x, reversed(range(x.ndim)) if perm is None else perm)


@HANDLERS.register("Expand")
def expand(b: Builder, x: Tensor, shape: Any) -> Tensor:
    sizes = infer.broadcast(x.shape, tuple(integers(shape, "new shape")))
    infer.check_size(sizes)
    x = b.reshape(x, (1,) * (len(sizes) - x.ndim) + x.shape)
    return b.take(x, {axis: np.zeros(size) for axis, size in enumerate(sizes) if size != x.shape[axis]})


@HANDLERS.register("Tile", since=6)
def tile(b: Builder, x: Tensor, repeats: Any) -> Tensor:
    counts = integers(repeats, "list of repeats")
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise Unsupported(f"It needs a count of 0 or more for each of {x.ndim} axes, not {counts}.", "shape")
    sizes = [size * count for size, count in zip(x.shape, counts, strict=True)]
    infer.check_size(sizes)
    return b.take(x, {axis: np.arange(size) % x.shape[axis] for axis, size in enumerate(sizes)})


def _check_blocks(x: Tensor, side: int, mode: str) -> None:
    if mode not in ("DCR", "CRD") or side < 1:
        raise Unsupported(f"There are no blocks of size {side} in mode {mode!r}.")
    if x.ndim != 4:
        raise Unsupported(f"It takes an image of rank 4, not {x.ndim}.", "shape")


def _shuffled(b: Builder, x: Tensor, groups: int) -> Tensor:
    """Deal the channels out from `groups` runs, so that the first of each run come first."""
    runs = b.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return b.reshape(b.transpose(runs, (0, 2, 1, 3, 4)), x.shape)


@HANDLERS.register("DepthToSpace")
def depth_to_space(b: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, side := blocksize, mode)
    batch, channels, height, width = x.shape
    if channels % side**2:
        raise Unsupported(f"Its {channels} channels are no multiple of {side**2}.", "shape")
    x = _shuffled(b, x, side**2) if mode == "DCR" else x
    # Batch and channels share an axis, since EzPC has only five.
    blocks = b.reshape(x, (batch * channels // side**2, side, side, height, width))
    shape = (batch, channels // side**2, height * side, width * side)
    return b.reshape(b.transpose(blocks, (0, 3, 1, 4, 2)), shape)


@HANDLERS.register("SpaceToDepth")
def space_to_depth(b: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, side := blocksize, mode)
    batch, channels, height, width = x.shape
    if height % side or width % side:
        raise Unsupported(f"Each side of its {height}×{width} image must be a multiple of {side}.", "shape")
    blocks = b.reshape(x, (batch * channels, height // side, side, width // side, side))
    shape = (batch, channels * side**2, height // side, width // side)
    deep = b.reshape(b.transpose(blocks, (0, 2, 4, 1, 3)), shape)
    return _shuffled(b, deep, channels) if mode == "DCR" else deep


@HANDLERS.register("Concat", since=4)
def concat(b: Builder, *parts: Tensor, axis: int) -> Tensor:
    return b.concat(parts, axis_of(axis, parts[0].ndim))


@HANDLERS.register("Split", since=2)
def split(b: Builder, x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    size, count = x.shape[axis], len(b.node.outputs)
    if split is None:
        ends = [min(size, math.ceil(size / count) * part) for part in range(count + 1)]
    else:
        ends = [0, *itertools.accumulate(integers(split, "list of sizes"))]
    if ends[-1] != size or ends != sorted(ends) or len(ends) != count + 1:
        raise Unsupported(f"Its sizes do not split {size} elements into {count} parts.", "shape")
    x = b.truncate(x)
    return [b.take(x, {axis: np.arange(*part)}) for part in itertools.pairwise(ends)]


@HANDLERS.register("Slice")
def slice_(b: Builder, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    firsts, lasts = integers(starts, "list of starts"), integers(ends, "list of ends")
    named = range(len(firsts)) if axes is None else integers(axes, "list of axes")
    strides = [1] * len(firsts) if steps is None else integers(steps, "list of steps")
    chosen = {}
    for axis, start, end, step in zip(named, firsts, lasts, strides, strict=True):
        size = x.shape[axis := axis_of(axis, x.ndim)]
        # Going backwards from before the first element, ONNX takes that element and Python none.
        chosen[axis] = np.arange(size)[max(start, -size) : end : step]
    return b.take(x, chosen)


@HANDLERS.register("Gather")
def gather(b: Builder, x: Tensor, indices: Any, *, axis: int = 0) -> Tensor:
    indices = known(indices, "tensor of indices").astype(np.int64)
    size = x.shape[axis := axis_of(axis, x.ndim)]
    if ((indices < -size) | (indices >= size)).any():
        raise Unsupported(f"An index lies outside an axis of {size} elements.", "constant")
    return b.reshape(
        b.take(x, {axis: indices % size}), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    )


@HANDLERS.register("Pad", since=2)
def pad(
    b: Builder, x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise Unsupported(f"There is no padding mode {mode!r}.")
    amounts = integers(pads, "list of pads")
    named = [axis_of(a, x.ndim) for a in (range(x.ndim) if axes is None else integers(axes, "list of axes"))]
    if len(amounts) != 2 * len(named):
        raise Unsupported(f"It has {len(amounts)} pads for {len(named)} axes.", "shape")
    chosen = {}
    for axis, before, after in zip(named, amounts, amounts[len(named) :], strict=False):
        size = x.shape[axis]
        infer.check_size([size + before + after])
        kept = np.arange(max(-before, 0), size - max(-after, 0))
        if size + before + after < 0 or (mode != "constant" and not len(kept)):
            raise Unsupported(f"Its pads remove more than the {size} elements of axis {axis}.", "shape")
        if mode == "constant":
            cells = np.arange(-before, size + after)
            chosen[axis] = np.where((cells >= 0) & (cells < size), cells, -1)
        else:
            chosen[axis] = np.pad(kept, (max(before, 0), max(after, 0)), mode)  # type: ignore[call-overload]
    padded = b.take(b.truncate(x), chosen)
    if mode != "constant" or value is None or not (isinstance(value, Secret) or np.any(value)):
        return padded
    # The value goes where the zeros went.
    sizes = [x.shape[axis] if axis in chosen else 1 for axis in range(x.ndim)]
    border = 1 - np.asarray(b.take(np.ones(sizes, x.dtype), chosen), np.int8)
    filler = b.reshape(value, ()) if isinstance(value, Secret) else np.asarray(value, x.dtype).reshape(())
    return b.add(padded, b.mul(filler, border.astype(x.dtype)))
