"""What the functions of EzPC's library compute, in terms of four operations on integers.

Each takes the arguments that are printed, and fills its result in place. The sizes among them are checked
against the arrays, which the real library does not do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnxtool.converters.ezpc.seedot import Array, Shape


class Arithmetic(Protocol):
    """Exact integers, be they in the clear or one party's shares."""

    dtype: Any

    def linear(self, function: Callable[..., Array], *operands: Array) -> Array:
        """Apply a function that only adds, and multiplies by public numbers."""

    def product(self, function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
        """Apply `np.multiply` or `np.matmul`."""

    def positive(self, x: Array) -> Array:
        """1 where x > 0, else 0."""

    def divide(self, x: Array, divisor: int) -> Array:
        """Divide by a public number, rounding down."""


class SizeError(Exception):
    """A size argument differs from the array that it describes."""


def _sized(shape: Shape, *arrays: Array) -> None:
    for array in arrays:
        if array.shape != tuple(shape):
            raise SizeError(f"is told of an array of {list(shape)}, and is given one of {list(array.shape)}")


def _fill(out: Array, value: Array) -> None:
    _sized(value.shape, out)
    out[...] = value


def _windows(
    x: Array, kh: int, kw: int, top: int, bottom: int, left: int, right: int, *strides: int
) -> Array:
    """N × OH × OW × C × kh × kw, with zeros as padding."""
    n, h, w, c = x.shape
    padded = np.zeros((n, top + h + bottom, left + w + right, c), x.dtype)
    padded[:, top : top + h, left : left + w] = x
    return sliding_window_view(padded, (kh, kw), (1, 2))[:, :: strides[0], :: strides[1]]


def _select(math: Arithmetic, second: Array, a: Array, b: Array) -> Array:
    """`b` where `second` is 1, and `a` where it is 0."""
    return math.linear(np.add, a, math.product(np.multiply, second, math.linear(np.subtract, b, a)))


def _matmul(math: Arithmetic, i: int, j: int, k: int, a: Array, b: Array, out: Array, _: bool) -> None:
    _sized((i, j), a)
    _sized((j, k), b)
    _fill(out, math.product(np.matmul, a, b))


def _conv(math: Arithmetic, *args: Any) -> None:
    _grouped_conv(math, *args[:-3], 1, *args[-3:])


def _grouped_conv(math: Arithmetic, *args: Any) -> None:
    n, h, w, ci, fh, fw, co, *geometry, groups, x, filters, out = args
    _sized((n, h, w, ci), x)
    _sized((fh, fw, ci // groups, co), filters)
    windows = _windows(x, fh, fw, *geometry)
    rows = windows.reshape(-1, groups, ci // groups * fh * fw).swapaxes(0, 1)
    columns = filters.transpose(2, 0, 1, 3).reshape(-1, groups, co // groups).swapaxes(0, 1)
    _fill(out, math.product(np.matmul, rows, columns).swapaxes(0, 1).reshape(*windows.shape[:3], co))


def _pool_windows(args: tuple[Any, ...]) -> Array:
    _sized(args[:4], args[-1])
    _sized(args[12:16], args[-2])
    return _windows(args[-2], *args[4:12])


def _max_pool(math: Arithmetic, *args: Any) -> None:
    windows = _pool_windows(args)
    best, *others = (windows[..., row, column] for row, column in np.ndindex(windows.shape[-2:]))
    for other in others:  # in the library's order, since the differences can overflow
        best = _select(math, math.positive(math.linear(np.subtract, other, best)), best, other)
    _fill(args[-1], best)


def _avg_pool(math: Arithmetic, *args: Any) -> None:
    sums = math.linear(lambda windows: windows.sum((-2, -1)), _pool_windows(args))
    _fill(args[-1], math.divide(sums, args[4] * args[5]))


def _relu(math: Arithmetic, *args: Any) -> None:
    *shape, x, out, shift, shifts = args
    _sized(tuple(shape), x)
    kept = math.product(np.multiply, math.positive(x), x)
    _fill(out, math.divide(kept, 1 << shift) if shifts else kept)


def _multiply(math: Arithmetic, size: int, a: Array, b: Array, out: Array) -> None:
    _sized((size,), a, b)
    _fill(out, math.product(np.multiply, a, b))


def _argmax(math: Arithmetic, size: int, rows: int, columns: int, x: Array, _: int, out: Array) -> None:
    _sized((rows, columns), x)
    _sized((size,), out)
    best = np.stack([x, np.broadcast_to(np.arange(columns).astype(math.dtype), x.shape)])
    while (width := best.shape[2]) > 1:  # a tournament of neighbours, in which the first wins a tie
        first, second = best[..., : width - 1 : 2], best[..., 1::2]
        wins = math.positive(math.linear(np.subtract, second[0], first[0]))
        best = np.concatenate([_select(math, wins, first, second), best[..., width - width % 2 :]], 2)
    _fill(out, best[1, :, 0])


def _scale_up(math: Arithmetic, *args: Any) -> None:
    *shape, x, bits = args
    _sized(tuple(shape), x)
    _fill(x, math.linear(lambda numbers: numbers * (1 << bits), x))


def _scale_down(math: Arithmetic, *args: Any) -> None:
    *shape, x, bits = args
    _sized(tuple(shape), x)
    _fill(x, math.divide(x, 1 << bits))


FUNCTIONS: dict[str, Callable[..., None]] = {
    "StartComputation": lambda math: None,
    "EndComputation": lambda math: None,
    "MatMul2D": _matmul,
    "Conv2DWrapper": _conv,
    "Conv2DGroupWrapper": _grouped_conv,
    "MaxPool": _max_pool,
    "AvgPool": _avg_pool,
    "ElemWiseActModelVectorMult": _multiply,
    "ElemWiseSecretSharedVectorMult": _multiply,
    "ArgMax1": _argmax,
    **{f"Relu{rank}": _relu for rank in (1, 2, 4, 5)},
    **{f"ScaleUp{rank}": _scale_up for rank in range(1, 6)},
    **{f"ScaleDown{rank}": _scale_down for rank in range(1, 6)},
}
