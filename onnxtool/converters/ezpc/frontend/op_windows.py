"""Handlers of the ops that slide a window over an image.

The library has two spatial axes, zeros as padding and no dilation. Everything else is brought to that form
by copying cells, which costs the parties no communication.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxtool.converters.ezpc.frontend import infer
from onnxtool.converters.ezpc.frontend.builder import HANDLERS, Builder, Tensor, known
from onnxtool.converters.ezpc.seedot import Array
from onnxtool.converters.job import Unsupported


@dataclass(frozen=True)
class Axis:
    """How a window moves along one spatial axis."""

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0  # what `ceil_mode` lets the last window pass the padding by

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        return (self.size + self.before + self.after + self.overhang - self.span) // self.stride + 1

    def cells(self) -> Array:
        """A row per window: the positions that it covers, those in the padding too."""
        infer.check_size([self.count, self.kernel])
        starts = np.arange(self.count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation

    def inside(self, cells: Array) -> Array:
        return (cells >= 0) & (cells < self.size)


def _stated(
    x: Tensor,
    kernel: Sequence[int],
    *,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> list[Axis]:
    rank = x.ndim - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    if rank < 1 or {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise Unsupported(f"Its kernel, strides, dilations and pads do not fit rank {x.ndim}.", "shape")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise Unsupported("Its kernel, strides and dilations must be positive, and no pad negative.")
    return list(map(Axis, x.shape[2:], kernel, strides, dilations, pads[:rank], pads[rank:]))


def _padded(axis: Axis, total: int, auto_pad: str) -> Axis:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return replace(axis, before=before, after=total - before)


def _is_same(auto_pad: str) -> bool:
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Unsupported(f"There is no auto_pad {auto_pad!r}.")
    return auto_pad.startswith("SAME")


def _disputed(auto_pad: str) -> Unsupported:
    return Unsupported(
        f"With a stride longer than its window, {auto_pad} asks for negative pads, on which ONNX Runtime "
        "and onnx's reference disagree. State its pads instead."
    )


def _axes(
    x: Tensor,
    kernel: Sequence[int],
    *,
    pools: bool,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    **stated: Any,
) -> list[Axis]:
    axes = []
    for axis in _stated(x, kernel, **stated):
        if _is_same(auto_pad):
            reach = (math.ceil(axis.size / axis.stride) - 1) * axis.stride + axis.span
            if pools and reach < axis.size:
                raise _disputed(auto_pad)
            axis = _padded(axis, max(reach - axis.size, 0), auto_pad)
        elif auto_pad == "VALID":
            axis = _padded(axis, 0, auto_pad)
        elif ceil_mode:
            longer = replace(axis, overhang=(axis.span - axis.size - axis.before - axis.after) % axis.stride)
            if (longer.count - 1) * axis.stride < axis.size + axis.before:  # none may start in the padding
                axis = longer
        if axis.count < 1:
            raise Unsupported(f"A window of {axis.span} does not fit in an axis of {axis.size}.", "shape")
        axes.append(axis)
    return axes


def _plain(b: Builder, x: Tensor, axes: list[Axis], *, zeros: bool = True) -> tuple[Tensor, dict[str, Any]]:
    """The image and the settings for the library. Without `zeros`, a window's own cells are its padding."""
    chosen, strides, pads = {}, [], []
    for position, axis in enumerate(axes, 2):
        stride, ends = axis.stride, [axis.before, axis.after + axis.overhang]
        if axis.span > axis.kernel:  # lay the windows side by side
            cells = axis.cells()
            inside = np.where(axis.inside(cells), cells, -1)
            chosen[position] = inside if zeros else np.where(inside < 0, inside.max(1, keepdims=True), inside)
            stride, ends = axis.kernel, [0, 0]
        elif not zeros:
            chosen[position] = np.arange(-ends[0], axis.size + ends[1]).clip(0, axis.size - 1)
            ends = [0, 0]
        strides.append(stride)
        pads += ends
    return b.take(x, chosen), {"strides": tuple(strides), "pads": tuple(pads)}


def _pool(b: Builder, op: str, x: Tensor, axes: list[Axis]) -> Tensor:
    batch, channels, *sizes = x.shape
    shape = (batch, channels, *(axis.count for axis in axes))
    if len(axes) == 1:
        return b.reshape(_pool(b, op, b.reshape(x, (batch, channels, 1, *sizes)), [Axis(1), *axes]), shape)
    if len(axes) > 2:  # pool each plane, then across the planes
        planes = _pool(b, op, b.reshape(x, (batch, channels * sizes[0], *sizes[1:])), axes[1:])
        area = math.prod(shape[3:])
        stack = b.reshape(planes, (batch, channels, sizes[0], area))
        return b.reshape(_pool(b, op, stack, [axes[0], Axis(area)]), shape)
    x, settings = _plain(b, x, axes, zeros=op == "avgpool" or b.never_negative(x))
    return b.let(op, x, kernel=tuple(axis.kernel for axis in axes), **settings)


def _cells_inside(axis: Axis) -> Array:
    counts = axis.inside(axis.cells()).sum(1)
    if not counts.all():
        raise Unsupported("One of its windows holds nothing but padding, so it has no value.")
    return counts


@HANDLERS.register("MaxPool")
def max_pool(
    b: Builder, x: Tensor, *, kernel_shape: list[int], storage_order: int = 0, **settings: Any
) -> Tensor:
    axes = _axes(x, kernel_shape, pools=True, **settings)
    for axis in axes:
        _cells_inside(axis)
    return _pool(b, "maxpool", x, axes)


@HANDLERS.register("AveragePool")
def average_pool(
    b: Builder, x: Tensor, *, kernel_shape: list[int], count_include_pad: int = 0, **settings: Any
) -> Tensor:
    axes = _axes(x, kernel_shape, pools=True, **settings)
    if count_include_pad and any(axis.overhang for axis in axes):
        raise Unsupported(
            "With ceil_mode and count_include_pad, ONNX Runtime and onnx's reference divide its last window "
            "by different counts. Turn one of them off."
        )
    pooled = _pool(b, "avgpool", x, axes)
    if count_include_pad:
        return pooled
    # The library divides by the whole kernel, whatever part of it is padding.
    factor = math.prod(kernel_shape) / functools.reduce(np.multiply.outer, map(_cells_inside, axes))
    return pooled if (factor == 1).all() else b.mul(pooled, factor.astype(np.float32))


@HANDLERS.register("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, x: Tensor) -> Tensor:
    image = x if x.ndim == 4 else b.reshape(x, (*x.shape[:2], 1, math.prod(x.shape[2:])))
    op = "maxpool" if b.node.op == "GlobalMaxPool" else "avgpool"
    pooled = _pool(b, op, image, [Axis(size, size) for size in image.shape[2:]])
    return b.reshape(pooled, x.shape[:2] + (1,) * (x.ndim - 2))


def _convolve(b: Builder, x: Tensor, w: Array, axes: list[Axis], group: int) -> Tensor:
    batch, channels, *sizes = x.shape
    counts = [axis.count for axis in axes]
    if len(axes) == 1:
        row = _convolve(b, b.reshape(x, (batch, channels, 1, *sizes)), w[:, :, None], [Axis(1), *axes], group)
        return b.reshape(row, (batch, len(w), *counts))
    if len(axes) > 2:
        # Conv3DWrapper has other parameters on each target. So the planes under a window become channels.
        first, cells = axes[0], axes[0].cells()
        planes = b.take(x, {2: np.where(first.inside(cells), cells, -1)})
        planes = b.reshape(planes, (batch, channels, first.count, first.kernel, math.prod(sizes[1:])))
        planes = b.transpose(planes, (0, 2, 1, 3, 4))
        planes = b.reshape(planes, (batch * first.count, channels * first.kernel, *sizes[1:]))
        flat = _convolve(b, planes, w.reshape(len(w), -1, *w.shape[3:]), axes[1:], group)
        whole = b.reshape(flat, (batch, first.count, len(w), *counts[1:]))
        return b.transpose(whole, (0, 2, 1, *range(3, x.ndim)))
    x, settings = _plain(b, x, axes)
    return b.let("conv", x, w, **settings, group=group)


def _filter(w: Any, kernel_shape: Sequence[int], group: int) -> Array:
    w = known(w, "filter")  # SCI takes it from the server, and would give wrong numbers for a computed one
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise Unsupported(f"Its kernel_shape is {list(kernel_shape)}, but its filter's {list(w.shape[2:])}.")
    if group < 1 or len(w) % group:
        raise Unsupported(f"{len(w)} filters do not make {group} groups.")
    return w


def _biased(b: Builder, y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else b.add(y, b.reshape(bias, y.shape[1:2] + (1,) * (y.ndim - 2)))


@HANDLERS.register("Conv")
def conv(
    b: Builder,
    x: Tensor,
    w: Any,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    **settings: Any,
) -> Tensor:
    w = _filter(w, kernel_shape, group)
    return _biased(b, _convolve(b, x, w, _axes(x, w.shape[2:], pools=False, **settings), group), bias)


@HANDLERS.register("ConvTranspose")
def conv_transpose(
    b: Builder,
    x: Tensor,
    w: Any,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **settings: Any,
) -> Tensor:
    """A convolution by the mirrored filter, of the image with zeros between its cells."""
    w = _filter(w, kernel_shape, group)
    stated = _stated(x, w.shape[2:], **settings)
    chosen, axes = {}, []
    for i, axis in enumerate(stated):
        whole = (axis.size - 1) * axis.stride + axis.span + (output_padding[i] if output_padding else 0)
        if output_shape or _is_same(auto_pad):
            total = whole - (output_shape[i - len(stated)] if output_shape else axis.size * axis.stride)
            if total < 0 and not output_shape:
                raise _disputed(auto_pad)
            axis = _padded(axis, total, auto_pad) if total >= 0 else replace(axis, before=0, after=total)
        if (count := whole - axis.before - axis.after) < 1:
            raise Unsupported("Its pads leave nothing of the output.", "shape")
        infer.check_size([count + axis.span])
        cells, gaps = np.divmod(np.arange(1 - axis.span, count) + axis.before, axis.stride)
        chosen[2 + i] = np.where(axis.inside(cells) & (gaps == 0), cells, -1)
        axes.append(Axis(len(cells), axis.kernel, dilation=axis.dilation))
    mirrored = np.flip(w, tuple(range(2, w.ndim))).reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
    filters = mirrored.reshape(-1, *mirrored.shape[2:])
    return _biased(b, _convolve(b, b.take(x, chosen), filters, axes, group), bias)
