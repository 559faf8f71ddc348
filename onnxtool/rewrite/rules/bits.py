"""Floats from their bits and back, and the packed weights of GGUF."""

from typing import Any

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import cut, rules, widened
from onnxtool.rewrite.tensor import Array, Call, Tensor

_BYTES = np.arange(256)
# The formats with 32 numbers a block: how many bytes precede the codes, and what each code stands for.
_BLOCKS: dict[str, tuple[int, Array]] = {
    "q4_0": (2, np.arange(16) - 8),
    "q4_1": (4, np.arange(16)),
    "q5_0": (6, np.arange(16) - 16),
    "q5_1": (8, np.arange(16)),
    "q8_0": (2, _BYTES.astype(np.int8)),
    "q8_1": (4, _BYTES.astype(np.int8)),
    "iq4_nl": (2, np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])),
    "mxfp4": (1, np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel()),
}


@rules.register("BitCast")
def float_from_bits(node: Call, op: Builder) -> Tensor:
    """Take the sign, exponent and fraction apart, and multiply them."""
    x, dtype = node.inputs[0], node.outputs[0].dtype
    if x.dtype.kind not in "iu" or dtype.kind != "f":
        node.decline("it does not make floats of integers")
    node.warn("The bits of a NaN give an infinity.")
    info, real = np.finfo(dtype), np.promote_types(dtype, np.float32)
    x, unit = op.cast(x, f"i{dtype.itemsize}"), 2**info.nmant
    exponent, fraction = (
        op.cast(op.BitwiseAnd(x, mask), real) * (1 / unit) for mask in ((2**info.nexp - 1) * unit, unit - 1)
    )
    powers = np.append(np.ldexp(1.0, np.arange(info.minexp - 1, info.maxexp).clip(info.minexp)), np.inf)
    size = (op.Min(exponent, 1) + fraction) * op.Gather(
        op.constant(powers, real), op.cast(exponent, np.int64)
    )
    return op.cast(size * (1 - op.cast(x < 0, real) * 2), dtype)


@rules.register("BitCast")
def bits_of_float(node: Call, op: Builder) -> Tensor:
    """Work out the sign, exponent and fraction, and add them up."""
    dtype = node.outputs[0].dtype
    if node.inputs[0].dtype.kind != "f" or dtype.kind not in "iu":
        node.decline("it does not make integers of floats")
    node.warn("A NaN does not keep its bits.")
    x, info, whole = (
        widened(op, node.inputs[0]),
        np.finfo(node.inputs[0].dtype),
        np.dtype(f"i{dtype.itemsize}"),
    )
    powers = op.constant(np.ldexp(1.0, np.arange(info.minexp, info.maxexp)), x.dtype)
    size = op.Abs(x)
    bounded = op.Clip(size, float(info.tiny), float(info.max))
    # The logarithm is not exact, so it only finds the nearest power of two.
    near = op.cast(op.Min(op.Round(op.Log(bounded) / np.log(2)), info.maxexp - 1) - info.minexp, np.int64)
    place = near - op.cast(bounded < op.Gather(powers, near), np.int64)
    fraction = op.Min(size / op.Gather(powers, place), 2) * 2**info.nmant
    bits = op.cast(place, whole) * 2**info.nmant + op.cast(fraction, whole)
    return op.cast(bits + op.cast((x < 0) | (1 / x < 0), whole) * np.iinfo(whole).min, dtype)


@rules.register("DequantizePacked")
def look_up_bytes(node: Call, op: Builder) -> Tensor:
    """Look up what each byte of a block stands for, and scale it."""
    name = node["format"].removeprefix("gguf:")
    if name not in _BLOCKS:
        node.decline(f"only {', '.join(_BLOCKS)} are decoded while the model runs")
    head, codes = _BLOCKS[name]
    end = head + (16 if len(codes) == 16 else 32)
    blocks = op.cast(op.Reshape(node.inputs[0], [-1, end]), np.int32)

    def read(table: Array, start: int, stop: Any = None) -> Tensor:
        return op.Gather(op.constant(table, np.float32), cut(op, blocks, 1, start, stop or start + 1))

    def half(at: int) -> Tensor:
        """Under one high byte, a float16 is linear in its low byte."""
        base, after = (
            ((_BYTES << 8) + low).astype(np.uint16).view(np.float16).astype(float) for low in (0, 1)
        )
        with np.errstate(invalid="ignore"):
            return read(base, at + 1) + read(np.nan_to_num(after - base), at + 1) * read(_BYTES, at)

    tables = [codes[_BYTES & 15], codes[_BYTES >> 4]] if len(codes) == 16 else [codes]
    y = op.Concat(*(read(table, head, end) for table in tables), axis=1)
    if name.startswith("q5"):  # the fifth bits come before the codes
        y += op.Reshape(read((_BYTES[:, None] >> np.arange(8) & 1) * 16, head - 4, head), [-1, 32])
    y *= read(np.ldexp(1.0, _BYTES - 128), 0) if name == "mxfp4" else half(0)
    y = y + half(2) if name in ("q4_1", "q5_1") else y
    return op.cast(op.Reshape(y, node["shape"]), node.outputs[0].dtype)
