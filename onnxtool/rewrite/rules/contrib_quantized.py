"""The ops that ONNX Runtime's quantizers emit, as standard ones."""

from typing import Any

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import MICROSOFT, moved, rules, settings_of
from onnxtool.rewrite.rules.quantization import TIES, warn_unrounded
from onnxtool.rewrite.tensor import Array, Call, Tensor

QUANTIZED = ("Add", "Mul", "Where", "Sigmoid", "LeakyRelu", "Softmax", "GlobalAveragePool", "AveragePool")


@rules.register(*(f"QLinear{name}" for name in QUANTIZED), domain=MICROSOFT)
def qlinear(node: Call, op: Builder) -> Tensor:
    """Dequantize, compute in floats, and quantize."""
    node.warn(TIES)
    name = node.op.removeprefix("QLinear")
    first = int(name == "Where")  # its condition is not quantized
    end = first + (6 if name in ("Add", "Mul", "Where") else 3)
    reals = [op.DequantizeLinear(*map(node.input, range(at, at + 3))) for at in range(first, end, 3)]
    if name == "Softmax" and node["opset"] < 13:
        y = op.Reshape(op.Softmax(op.Flatten(*reals, axis=node.get("axis", -1))), op.Shape(*reals))
    elif node["channels_last"]:
        y = op.node(name, moved(op, reals[0], -1, 1), **settings_of(node, "channels_last"))
        y = moved(op, y, 1, -1, reals[0].rank)
    else:
        y = op.node(name, *node.inputs[:first], *reals, **settings_of(node, "channels_last", "opset"))
    return op.QuantizeLinear(
        y, node.inputs[end], node.input(end + 1) or op.constant(0, node.inputs[first].dtype)
    )


@rules.register("QGemm", domain=MICROSOFT)
def quantized_gemm(node: Call, op: Builder) -> Tensor:
    """Subtract the zero points, multiply in floats, and scale."""
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = map(node.input, range(9))
    node.warn(TIES if scale else "Sums beyond 2²⁴ are rounded.", lossy=np.float32)
    sides = []
    for x, x_zero, side in ((a, a_zero, "A"), (b, b_zero, "B")):
        x = op.cast(op.Transpose(x, perm=[1, 0]) if node[f"trans{side}"] else x, np.float32)
        sides.append(x - op.cast(x_zero, np.float32) if x_zero else x)
    y = sides[0] @ sides[1]
    y = (y + op.cast(bias, np.float32) if bias else y) * (a_scale * b_scale * node.get("alpha", 1))
    return op.QuantizeLinear(y, scale, zero) if scale else y


@rules.register("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(node: Call, op: Builder) -> Tensor:
    """Dequantize, join, and quantize."""
    node.warn(TIES)
    parts = [op.DequantizeLinear(*node.inputs[start : start + 3]) for start in range(2, len(node.inputs), 3)]
    return op.QuantizeLinear(op.Concat(*parts, axis=node["axis"]), *node.inputs[:2])


@rules.register("MatMulIntegerToFloat", "DynamicQuantizeMatMul", domain=MICROSOFT)
def integer_product(node: Call, op: Builder) -> Tensor:
    """MatMulInteger, scaled back to floats."""
    if node.op == "DynamicQuantizeMatMul":
        a, a_scale, a_zero = op.DynamicQuantizeLinear(node.inputs[0], outputs=3)
        b, b_scale, b_zero, bias = map(node.input, range(1, 5))
    else:
        a, b, a_scale, b_scale, a_zero, b_zero, bias = map(node.input, range(7))
    y = op.cast(op.MatMulInteger(a, b, a_zero, b_zero), b_scale.dtype) * (a_scale * b_scale)
    return y + bias if bias else y


@rules.register("DynamicQuantizeLSTM", domain=MICROSOFT)
def float_lstm(node: Call, op: Builder) -> list[Tensor]:
    """The standard LSTM, with the weights as floats."""
    warn_unrounded(node)
    node.warn("The weights now take 32 bits each instead of 8.")
    node.warn("On x86 without VNNI the original saturates, and a match can need a wider `tolerance`.")
    weights = []
    for codes, scale, zero in (node.inputs[1], *node.inputs[8:10]), (node.inputs[2], *node.inputs[10:12]):
        per_gate = len(codes.value), -1, 1
        centred = codes.value.swapaxes(1, 2).astype(np.float32) - zero.value.reshape(per_gate)
        weights.append(centred * scale.value.reshape(per_gate))
    return op.LSTM(node.inputs[0], *weights, *node.inputs[3:8], outputs=3, **settings_of(node))


def _unpacked(packed: Array, bits: int, rows: int) -> Array:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return ((packed.reshape(rows, -1, 1) >> shifts) & np.uint8(2**bits - 1)).reshape(rows, -1)


@rules.register("MatMulNBits", domain=MICROSOFT)
def unpacked_weights(node: Call, op: Builder) -> Tensor:
    """Unpack the weights to floats, and MatMul."""
    x, packed, scales, zeros, groups, bias = map(node.input, range(6))
    bits, block, rows = node.get("bits", 4), node["block_size"], node["N"]
    if groups or 8 % bits:
        node.decline("it has group indices, or codes that straddle bytes")
    if node["weight_prepacked"]:
        node.decline("its weights are packed for one kind of device")
    if node["accuracy_level"] == 4:
        warn_unrounded(node)
    node.warn(f"The weights now take {8 * x.dtype.itemsize} bits each instead of {bits}.")
    codes = _unpacked(packed.value, bits, rows).reshape(rows, -1, block).astype(np.float32)
    zero: Any = 2 ** (bits - 1)
    if zeros:
        listed = (
            _unpacked(zeros.value, bits, rows) if zeros.dtype == np.uint8 else zeros.value.reshape(rows, -1)
        )
        zero = listed[:, : codes.shape[1], None]
    y = x @ ((codes - zero) * scales.value.reshape(rows, -1, 1)).reshape(rows, -1)[:, : node["K"]].T
    return y + bias if bias else y


@rules.register("GatherBlockQuantized", domain=MICROSOFT)
def unpacked_table(node: Call, op: Builder) -> Tensor:
    """Unpack the table to floats, and Gather."""
    table, indices, scales, zeros = map(node.input, range(4))
    axis, block, bits = node.get("quantize_axis", 1), node.get("block_size", 128), node.get("bits", 4)
    if "int" not in table.dtype.name:
        node.decline("it holds only for integer codes")
    node.warn(f"The table now takes {8 * scales.dtype.itemsize} bits a number instead of {bits}.")
    node.warn("An index out of range is now an error.")

    def codes(x: Tensor) -> Array:
        if x.dtype != np.uint8:
            return x.value.astype(np.float32)
        return (
            _unpacked(x.value, bits, x.value.size // x.length(-1))
            .reshape(*x.value.shape[:-1], -1)
            .astype(np.float32)
        )

    levels = codes(table)
    blocks = np.arange(levels.shape[axis]) // block
    levels -= codes(zeros).take(blocks, axis) if zeros else 2 ** (bits - 1) * (table.dtype == np.uint8)
    reals = op.constant(levels * scales.value.take(blocks, axis), scales.dtype)
    return op.Gather(reals, indices, axis=node.get("gather_axis", 0))
