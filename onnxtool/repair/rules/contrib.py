"""Ops of ONNX Runtime and of other toolkits, as standard ones."""

from typing import Any

import numpy as np

from onnxtool.repair.builder import Builder
from onnxtool.repair.rules.base import moved, rules, widened
from onnxtool.repair.rules.quantization import TIES
from onnxtool.repair.tensor import Call, Tensor

MICROSOFT = "com.microsoft"


def _settings(node: Call, *without: str) -> dict[str, Any]:
    return {name: node[name] for name in node.attributes if name not in without}


@rules.register("QuantizeLinear", "DequantizeLinear", "Trilu", "GatherND", "Range", domain=MICROSOFT)
def standard_twin(node: Call, op: Builder) -> Tensor:
    """The standard op of the same name."""
    if node.op == "Range" and not node.input(2):
        return op.Range(*node.inputs[:2], 1)
    return op.node(node.op, *node.inputs, **_settings(node))


@rules.register("GridSample", domain=MICROSOFT)
def contrib_grid_sample(node: Call, op: Builder) -> Tensor:
    """The standard GridSample."""
    return op.GridSample(
        *node.inputs, **_settings(node) | {"mode": node.get("mode", "linear").removeprefix("bi")}
    )


@rules.register("grid_sampler", domain="mmdeploy")
@rules.register("grid_sampler", domain="mmcv")
def torch_grid_sample(node: Call, op: Builder) -> Tensor:
    """The standard GridSample, with the modes read as PyTorch numbers them."""
    return op.GridSample(
        *node.inputs,
        mode=("linear", "nearest", "cubic")[node.get("interpolation_mode", 0)],
        padding_mode=("zeros", "border", "reflection")[node.get("padding_mode", 0)],
        align_corners=node.get("align_corners", 0),
    )


@rules.register("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(node: Call, op: Builder) -> Tensor:
    """The standard Gelu."""
    x = node.inputs[0] + node.inputs[1] if node.input(1) else node.inputs[0]
    return op.Gelu(x, approximate="tanh" if node.op == "FastGelu" else "none")


@rules.register("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: Call, op: Builder) -> Tensor:
    """x · Sigmoid(alpha · x)."""
    return node.inputs[0] * op.Sigmoid(node.inputs[0] * node.get("alpha", 1.702))


@rules.register("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(node: Call, op: Builder) -> Tensor:
    """Transposes, MatMul and Mul."""
    sides = []
    for x, side in zip(node.inputs, "AB", strict=True):
        x = moved(op, x, 0, -2) if node[f"transBatch{side}"] else x
        sides.append(moved(op, x, -2, -1) if node[f"trans{side}"] and x.rank > 1 else x)
    y = sides[0] @ sides[1]
    return y if node.get("alpha", 1) == 1 else y * node["alpha"]


@rules.register("FusedConv", "FusedGemm", domain=MICROSOFT)
def fused_activation(node: Call, op: Builder) -> Tensor:
    """The op and its activation as two nodes."""
    own = [name for name in node.attributes if name.startswith("activation")]
    y = op.node(node.op.removeprefix("Fused"), *node.inputs[:3], **_settings(node, *own))
    y = y + node.inputs[3] if node.input(3) else y
    name, values = node["activation"], node.get("activation_params", [])
    if name == "Clip":
        return op.Clip(y, *values)
    settings = dict(zip(("alpha", "beta"), values, strict=False))
    settings |= {
        key: node[f"activation_{key}"] for key in ("alpha", "beta", "gamma") if f"activation_{key}" in own
    }
    return op.node(name, y, **settings) if name else y


def _root_mean_square(op: Builder, x: Tensor, axis: int, epsilon: float) -> Tensor:
    wide = widened(op, x)
    axes = list(range(axis if axis < 0 else axis - x.rank, 0))
    return op.cast(wide / op.Sqrt(op.ReduceMean(wide * wide, axes) + epsilon), x.dtype)


@rules.register("SimplifiedLayerNormalization")
@rules.register("SimplifiedLayerNormalization", domain=MICROSOFT)
def simplified_layer_norm(node: Call, op: Builder) -> Tensor:
    """Divide by the root mean square, and scale."""
    x, scale = node.inputs
    return (
        op.cast(_root_mean_square(op, x, node.get("axis", -1), node.get("epsilon", 1e-5)), scale.dtype)
        * scale
    )


@rules.register("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(node: Call, op: Builder) -> list[Any]:
    """Add, then normalize."""
    x, skip, scale = node.inputs[:3]
    shift, bias = (None, node.input(3)) if "Simplified" in node.op else (node.input(3), node.input(4))
    total, epsilon = x + skip + bias if bias else x + skip, node.get("epsilon", 1e-12)
    if "Simplified" in node.op:
        return [_root_mean_square(op, total, -1, epsilon) * scale, None, None, total]
    return [op.LayerNormalization(total, scale, shift, epsilon=epsilon), None, None, total]


@rules.register("Attention", domain=MICROSOFT)
def attention(node: Call, op: Builder) -> Tensor:
    """The projections and the attention as standard nodes."""
    x, weights, bias, mask, past, added = (node.input(i) for i in range(6))
    if past or node["do_rotary"] or (mask and mask.rank != 2):
        node.decline("it has a past, a rotary embedding, or a mask that is not batch × sequence")
    sizes = node["qkv_hidden_sizes"] or [weights.length(1) // 3] * 3
    heads = node["num_heads"]
    parts = op.Split(x @ weights + bias if bias else x @ weights, sizes, axis=2, outputs=3)
    q, k, v = (
        op.Transpose(op.Reshape(part, [0, 0, heads, size // heads]), perm=order)
        for part, size, order in zip(parts, sizes, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    scores = q @ k * (node["scale"] or (sizes[0] // heads) ** -0.5)
    scores = scores + added if added else scores
    if mask:
        scores += op.Unsqueeze(op.cast(mask < 1, x.dtype), [1, 2]) * node.get("mask_filter_value", -10000.0)
    if node["unidirectional"]:
        lowest = op.Expand(op.constant(-np.inf, x.dtype), op.vector(op.size(x, 1), op.size(x, 1)))
        scores += op.Trilu(lowest, 1)
    return op.Reshape(op.Transpose(op.Softmax(scores, axis=-1) @ v, perm=[0, 2, 1, 3]), [0, 0, sizes[2]])


_QUANTIZED = ("Add", "Mul", "Sigmoid", "LeakyRelu", "GlobalAveragePool", "AveragePool")


@rules.register(*(f"QLinear{name}" for name in _QUANTIZED), domain=MICROSOFT)
def qlinear(node: Call, op: Builder) -> Tensor:
    """Dequantize, compute in floats, and quantize."""
    if node["channels_last"]:
        node.decline("its channels come last")
    node.warn(TIES, lossy=np.float32)
    name = node.op.removeprefix("QLinear")
    end = 6 if name in ("Add", "Mul") else 3
    reals = [op.DequantizeLinear(*map(node.input, range(start, start + 3))) for start in range(0, end, 3)]
    zero = node.input(end + 1) or op.constant(0, node.inputs[0].dtype)
    return op.QuantizeLinear(
        op.node(name, *reals, **_settings(node, "channels_last")), node.inputs[end], zero
    )


@rules.register("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(node: Call, op: Builder) -> Tensor:
    """Dequantize, join, and quantize."""
    node.warn(TIES, lossy=np.float32)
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


def _unpacked(packed: np.ndarray[Any, Any], bits: int, rows: int) -> np.ndarray[Any, Any]:
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return ((packed.reshape(rows, -1, 1) >> shifts) & np.uint8(2**bits - 1)).reshape(rows, -1)


@rules.register("MatMulNBits", domain=MICROSOFT)
def unpacked_weights(node: Call, op: Builder) -> Tensor:
    """Unpack the weights to floats, and MatMul."""
    x, packed, scales, zeros, groups, bias = map(node.input, range(6))
    bits, block, rows = node.get("bits", 4), node["block_size"], node["N"]
    if groups or 8 % bits:
        node.decline("it has group indices, or codes that straddle bytes")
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
