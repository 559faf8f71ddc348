"""Handlers of the ops that reduce axes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtool.converters.ezpc.frontend.builder import HANDLERS, Builder, Tensor, axis_of, integers
from onnxtool.converters.ezpc.frontend.op_math import real, wide


def _reduced(x: Tensor, axes: Any, keepdims: int, noop: int) -> tuple[list[int], list[int]]:
    """The axes of a reduction, and the shape that it leaves."""
    named = [] if axes is None else integers(axes, "list of axes")
    gone = sorted({axis_of(axis, x.ndim) for axis in named or ([] if noop else range(x.ndim))})
    return gone, [1 if i in gone else size for i, size in enumerate(x.shape) if keepdims or i not in gone]


@HANDLERS.register("ReduceSum")
def reduce_sum(
    b: Builder, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    gone, shape = _reduced(x, axes, keepdims, noop_with_empty_axes)
    return b.reshape(b.sum(wide(x), gone), shape)


def _pooled(b: Builder, op: str, x: Tensor, gone: list[int], shape: list[int]) -> Tensor:
    """Reduce by a pool whose one window covers the axes that go."""
    if (count := math.prod(x.shape[axis] for axis in gone)) == 1:
        return b.reshape(x, shape)
    x = b.truncate(x) if op == "avgpool" else x
    kept = [axis for axis in range(x.ndim) if axis not in gone]
    if len(gone) == len(kept) == 2:
        image = b.transpose(x, kept + gone)
    else:
        rows = b.reshape(b.transpose(x, kept + gone), (math.prod(shape), 1, count, 1))
        image = b.transpose(rows, (0, 3, 1, 2))  # so that the rows are NHWC already
    return b.reshape(b.let(op, image, kernel=image.shape[2:], strides=(1, 1), pads=(0,) * 4), shape)


@HANDLERS.register("ReduceMean")
def reduce_mean(
    b: Builder, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    """AvgPool is the one division that rounds alike on every target."""
    return _pooled(b, "avgpool", real(x), *_reduced(x, axes, keepdims, noop_with_empty_axes))


@HANDLERS.register("ReduceMax")
def reduce_max(
    b: Builder, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    return _pooled(b, "maxpool", real(x), *_reduced(x, axes, keepdims, noop_with_empty_axes))


@HANDLERS.register("ReduceMin")
def reduce_min(b: Builder, x: Tensor, axes: Any = None, **settings: int) -> Tensor:
    return b.sub(0, reduce_max(b, b.sub(0, real(x)), axes, **settings))


@HANDLERS.register("ArgMax")
def argmax(b: Builder, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    (axis,), shape = _reduced(x, [axis], keepdims, 0)
    size = x.shape[axis]
    if select_last_index:  # the library finds the first
        x = b.take(x, {axis: np.arange(size)[::-1]})
    rows = b.transpose(x, [*range(axis), *range(axis + 1, x.ndim), axis])
    found = replace(b.let("argmax", b.reshape(rows, (math.prod(shape), size))), dtype=np.dtype(np.int64))
    return b.reshape(b.sub(size - 1, found) if select_last_index else found, shape)
