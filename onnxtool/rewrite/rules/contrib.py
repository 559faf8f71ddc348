"""Ops of ONNX Runtime and of other toolkits, as standard ones."""

from typing import Any

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import MICROSOFT, moved, rules, settings_of, widened
from onnxtool.rewrite.tensor import Call, Tensor


@rules.register("QuantizeLinear", "DequantizeLinear", "Trilu", "GatherND", "Range", domain=MICROSOFT)
def standard_twin(node: Call, op: Builder) -> Tensor:
    """The standard op of the same name."""
    if node.op == "Range" and not node.input(2):
        return op.Range(*node.inputs[:2], 1)
    return op.node(node.op, *node.inputs, **settings_of(node))


@rules.register("GridSample", domain=MICROSOFT)
def contrib_grid_sample(node: Call, op: Builder) -> Tensor:
    """The standard GridSample."""
    return op.GridSample(
        *node.inputs, **settings_of(node) | {"mode": node.get("mode", "linear").removeprefix("bi")}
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
    y = op.node(node.op.removeprefix("Fused"), *node.inputs[:3], **settings_of(node, *own))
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
