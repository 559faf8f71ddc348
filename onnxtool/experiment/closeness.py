"""How far one value is from another, and how far its type allows it to be."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import helper

from onnxtool.experiment.scales import APART, scales
from onnxtool.graph.types import bits, dtype_name, is_float, shape_text

Array = np.ndarray[Any, Any]

_BY_NAME = {"float64": 1e-6, "complex128": 1e-6, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2}
_BY_BITS = {16: 5e-2, 8: 0.13}  # bfloat16, and one step of a float8
_NARROWEST = 0.34  # one step of a float4
REDUCED = (
    "reduced precision"  # what a backend computes in if it rounds more than its twin, and does not say how
)
JUMP = 10.0  # an error that grows this much in one node has jumped
_MARGIN = 3.0  # an error may be this many times the largest that rounding was seen to cause


@dataclass(frozen=True)
class Difference:
    """`error` is the largest difference as a share of the largest expected value in its part.

    It is infinite if the values differ in kind (shape, NaN, text), and `mismatch` then says how.
    """

    error: float
    absolute: float
    tolerance: float
    mismatch: str = ""
    small: bool = False  # only a part with small values is off; on one scale the tensor would pass
    overall: float | None = None  # the error on one scale, if that is less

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


def format_tolerance(precision: str) -> float:
    """The error allowed to a backend that computes in this format. Any but float16 has 8 bits or fewer.

    Such a device also adds up and approximates in it, so float16 gets more than one tensor of that type does.
    """
    return 0.03 if precision == "float16" else _BY_BITS[16]


def difference(
    actual: Any,
    expected: Any,
    *,
    tolerance: float | None = None,
    floor: float = 0.0,
    parts: bool = False,
    shaken: Sequence[Any] = (),
    ceiling: float = 0.0,
) -> Difference:
    """Compare tensors, sequences, maps or optionals.

    `tolerance` replaces that of floating-point types, and `floor` raises it. With `parts`, much smaller
    slices are measured at their own scale. `shaken` has the expected tensor as other roundings make it:
    their error is allowed too, up to the share `ceiling` of the largest value.
    """
    inner = partial(difference, tolerance=tolerance, floor=floor, parts=parts)
    if actual is None or expected is None:
        return Difference(0, 0, 0) if actual is expected else _unlike("only one side has a value")
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or set(expected) - set(actual):
            return _unlike("some values are missing")
        return worst(inner(actual[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return _unlike(f"not a sequence of {len(expected)}")
        return worst(inner(a, e) for a, e in zip(actual, expected, strict=True))
    if isinstance(actual, list | Mapping):
        return _unlike("not a tensor")
    # The values of a map arrive as Python floats, but were computed in 32 bits.
    wanted = np.asarray(expected, np.float32 if type(expected) is float else None)
    if allowed := type_tolerance(onnx_dtype(wanted.dtype)):
        allowed = max(allowed if tolerance is None else tolerance, floor)
    return _tensors(np.asarray(actual), wanted, allowed, parts, shaken, ceiling)


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda d: (not d.ok, d.error), default=Difference(0, 0, 0))


def _unlike(mismatch: str, tolerance: float = 0.0) -> Difference:
    return Difference(math.inf, math.inf, tolerance, mismatch)


def _tensors(
    actual: Array, expected: Array, allowed: float, parts: bool, shaken: Sequence[Any], ceiling: float
) -> Difference:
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
        got, wanted = actual.astype(wide, copy=False), expected.astype(wide, copy=False)
        gaps = np.abs(got - wanted)
        if not math.isfinite(absolute := float(gaps.max(initial=0))):
            finite = np.isfinite(got) & np.isfinite(wanted)
            if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
                return _unlike(_not_finite(got, wanted), allowed)
            gaps = np.where(finite, gaps, 0)
            absolute = float(gaps.max(initial=0))
        if type_tolerance(onnx_dtype(expected.dtype)):
            whole = scales(wanted, False)
            own = scales(wanted, True) if parts else whole
        else:
            absolute = max(absolute, float("f" not in kinds))  # 64-bit integers can differ unseen in float64
            own = whole = np.abs(wanted).max() or 1.0
        overall = float((gaps / whole).max() if np.ndim(whole) else absolute / whole)
        if not shaken:
            error = overall if own is whole else float((gaps / own).max())
            less = overall if overall < error else None
            return Difference(error, absolute, allowed, small=overall <= allowed < error, overall=less)
        noise = np.max([np.nan_to_num(np.abs(np.asarray(x, wide) - wanted), posinf=0) for x in shaken], 0)
        levels = np.broadcast_to(np.floor(np.log(whole / own) / np.log(APART)), gaps.shape)
        errors, noise, room = (
            gaps / own,
            _MARGIN * noise / own,
            np.broadcast_to(ceiling * whole / own, gaps.shape),
        )
    found = []
    for level in np.unique(levels):
        part = levels == level
        limit = max(allowed, float(min(noise[part].max(), room[part].max())))
        gap = Difference(float(errors[part].max()), absolute, limit, small=bool(level) and overall <= allowed)
        if not level or not gap.ok:  # a small part that is all noise would only alarm
            found.append(gap)
    return worst(found)


def _not_finite(actual: Array, expected: Array) -> str:
    ours, theirs = (int(np.count_nonzero(~np.isfinite(side))) for side in (actual, expected))
    if ours and theirs:
        return "NaN or infinity in other places"
    return f"NaN or infinity on the {'backend' if ours else 'reference'} only"


def _text(item: Any) -> bytes:
    return item if isinstance(item, bytes) else str(item).encode()


def is_all_nan(item: Any) -> bool:
    return bool(isinstance(item, np.ndarray) and item.size and (item != item).all())
