"""How far one value is from another, and how far its type allows it to be."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from onnxtool.graph.types import bits, dtype_name, is_float, shape_text

Array = np.ndarray[Any, Any]

_BY_NAME = {"float64": 1e-6, "complex128": 1e-6, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2}
_BY_BITS = {16: 5e-2, 8: 0.13}  # bfloat16, and one step of a float8
_NARROWEST = 0.34  # one step of a float4
JUMP = 10.0  # an error that grows this much in one node has jumped
MASK = -9e3  # attention masks add -10000 or less


@dataclass(frozen=True)
class Difference:
    """`error` is the largest difference as a share of the largest expected value.

    It is infinite if the values differ in kind (shape, NaN, text), and `mismatch` then says how.
    """

    error: float
    absolute: float
    tolerance: float
    mismatch: str = ""

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        return self.mismatch or f"off by {percent(self.error)}"


def percent(share: float) -> str:
    """A share in per cent, or as a plain number where that would only add zeros."""
    if 0 < share < 1e-5:
        return f"{share:.1e}".replace("e-0", "e-")
    return f"{share:,.0%}" if share >= 0.1 else f"{share * 100:.2g}%"


def onnx_dtype(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(object) if dtype.kind in "SUT" else dtype)


def type_tolerance(dtype: int) -> float:
    """The error that rounding in an ONNX element type explains. Integers, booleans and text are exact."""
    if not is_float(dtype):
        return _BY_NAME.get(dtype_name(dtype), 0.0)
    return _BY_NAME.get(dtype_name(dtype)) or _BY_BITS.get(bits(dtype), _NARROWEST)


def difference(actual: Any, expected: Any, *, tolerance: float | None = None) -> Difference:
    """Compare tensors, sequences, maps or optionals. `tolerance` replaces that of floating-point types."""
    if actual is None or expected is None:
        return Difference(0, 0, 0) if actual is expected else _unlike("only one side has a value")
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or set(expected) - set(actual):
            return _unlike("some values are missing")
        return worst(difference(actual[key], expected[key], tolerance=tolerance) for key in expected)
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return _unlike(f"not a sequence of {len(expected)}")
        return worst(difference(a, e, tolerance=tolerance) for a, e in zip(actual, expected, strict=True))
    if isinstance(actual, list | Mapping):
        return _unlike("not a tensor")
    # The values of a map arrive as Python floats, but were computed in 32 bits.
    wanted = np.asarray(expected, np.float32 if type(expected) is float else None)
    return _tensors(np.asarray(actual), wanted, tolerance)


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda d: (not d.ok, d.error), default=Difference(0, 0, 0))


def _unlike(mismatch: str, tolerance: float = 0.0) -> Difference:
    return Difference(math.inf, math.inf, tolerance, mismatch)


def _tensors(actual: Array, expected: Array, tolerance: float | None) -> Difference:
    allowed = type_tolerance(onnx_dtype(expected.dtype))
    exact = not allowed
    if tolerance is not None and not exact:
        allowed = tolerance
    if actual.shape != expected.shape:
        return _unlike(f"shape {shape_text(actual.shape)} instead of {shape_text(expected.shape)}", allowed)
    if expected.dtype.kind in "OSUT" or actual.dtype.kind in "OSUT":
        same = list(map(_text, actual.flat)) == list(map(_text, expected.flat))
        return Difference(0, 0, allowed) if same else _unlike("different text", allowed)
    if np.array_equal(actual, expected):
        return Difference(0, 0, allowed)

    kinds = actual.dtype.kind + expected.dtype.kind
    wide: Any = np.complex128 if "c" in kinds else np.float32 if expected.dtype == np.float32 else np.float64
    with np.errstate(all="ignore"):
        got, wanted = actual.astype(wide, copy=False).ravel(), expected.astype(wide, copy=False).ravel()
        finite = np.isfinite(got) & np.isfinite(wanted)
        if not finite.all():
            if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
                return _unlike("NaN or infinity in other places", allowed)
            got, wanted = got[finite], wanted[finite]
        gaps = np.abs(got - wanted)
        # Two 64-bit integers can differ by less than a float64 shows.
        absolute = max(float(gaps.max(initial=0)), float(exact and "f" not in kinds))
        sizes = np.abs(wanted)
        scale = float(sizes.max(initial=0)) or 1.0
        if not exact and scale >= -MASK and (rest := beside_mask(wanted)):
            return Difference(float((gaps / np.maximum(sizes, rest)).max()), absolute, allowed)
    return Difference(absolute / scale, absolute, allowed)


def beside_mask(numbers: Array) -> float:
    """The largest of the numbers beside an attention mask, which must not hide their errors; 0 if none."""
    numbers = numbers[np.isfinite(numbers)]
    masked = numbers.real <= MASK
    rest = float(np.abs(numbers[~masked]).max(initial=0))
    return rest if masked.any() and rest < float(np.abs(numbers[masked]).min()) / 100 else 0.0


def _text(item: Any) -> bytes:
    return item if isinstance(item, bytes) else str(item).encode()
