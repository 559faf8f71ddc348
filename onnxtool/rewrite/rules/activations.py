"""Activations. Those that the standard defines by a body are tried that way first."""

import math
from typing import Any

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import along, count_to, floats_only, polynomial, rules, widened
from onnxtool.rewrite.tensor import Call, Tensor

_GELU_SLOPE = math.sqrt(8 / math.pi)


@rules.register("Relu")
def relu_as_max(node: Call, op: Builder) -> Tensor:
    """Max(x, 0)."""
    return op.Max(node.inputs[0], 0)


@rules.register("Relu")
def relu_as_clip(node: Call, op: Builder) -> Tensor:
    """Clip at zero."""
    return op.Clip(node.inputs[0], 0)


def _bounds(node: Call, op: Builder) -> list[Any]:
    bounds = [node.input(name) for name in ("min", "max")]
    return [bound and op.cast(bound, node.inputs[0].dtype) for bound in bounds]


@rules.register("Clip")
def clip_as_min_max(node: Call, op: Builder) -> Tensor:
    """Max with the lower bound, then Min with the upper one."""
    x, (low, high) = node.inputs[0], _bounds(node, op)
    x = op.Max(x, low) if low else x
    return op.Min(x, high) if high else x


@rules.register("LeakyRelu", "PRelu")
def two_relus(node: Call, op: Builder) -> Tensor:
    """Relu(x) − slope · Relu(−x)."""
    x = node.inputs[0]
    return op.Relu(x) - op.Relu(-x) * (node["alpha"] if node.op == "LeakyRelu" else node.inputs[1])


@rules.register("Abs")
def both_halves(node: Call, op: Builder) -> Tensor:
    """Relu(x) + Relu(−x)."""
    floats_only(node)
    return op.Relu(node.inputs[0]) + op.Relu(-node.inputs[0])


@rules.register("Elu", "Selu", "Celu")
def exponential_half(node: Call, op: Builder) -> Tensor:
    """Relu(x), plus the exponential of the negative half."""
    x, alpha = node.inputs[0], node["alpha"]
    y = op.Relu(x) + (op.Exp(op.Relu(-x) * (-1 / alpha if node.op == "Celu" else -1)) - 1) * alpha
    return y * node["gamma"] if node.op == "Selu" else y


@rules.register("HardSigmoid")
def hard_sigmoid(node: Call, op: Builder) -> Tensor:
    """A line, clipped to the range from 0 to 1."""
    return op.Clip(node.inputs[0] * node["alpha"] + node["beta"], 0, 1)


@rules.register("Sigmoid")
def sigmoid_by_exp(node: Call, op: Builder) -> Tensor:
    """1 / (1 + Exp(−x))."""
    return 1 / (op.Exp(-node.inputs[0]) + 1)


@rules.register("Sigmoid")
def sigmoid_by_tanh(node: Call, op: Builder) -> Tensor:
    """(1 + Tanh(x / 2)) / 2."""
    node.warn("Results near zero lose their relative precision.", lossy=node.inputs[0].dtype)
    return op.Tanh(node.inputs[0] * 0.5) * 0.5 + 0.5


@rules.register("Tanh")
def tanh_by_sigmoid(node: Call, op: Builder) -> Tensor:
    """2 · Sigmoid(2x) − 1."""
    node.warn("Results near zero lose their relative precision.", lossy=node.inputs[0].dtype)
    return op.Sigmoid(node.inputs[0] * 2) * 2 - 1


@rules.register("Softplus")
def softplus(node: Call, op: Builder) -> Tensor:
    """Relu(x) + Log(1 + Exp(−|x|)), which cannot overflow."""
    x = node.inputs[0]
    return op.Relu(x) + op.Log(op.Exp(-op.Abs(x)) + 1)


@rules.register("Softmax", "LogSoftmax", "Hardmax")
def on_last_axis(node: Call, op: Builder) -> Tensor:
    """Bring the axis to the end, and back afterwards."""
    x, axis = node.inputs[0], node["axis"]
    if axis in (-1, x.rank - 1):
        node.decline("it works on the last axis already")
    if node.opset < 13:  # it then spans all the axes from `axis` on
        return op.Reshape(op.node(node.op, op.Flatten(x, axis=axis % x.rank), axis=1), op.Shape(x))
    order = list(range(x.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return op.Transpose(op.node(node.op, op.Transpose(x, perm=order), axis=x.rank - 1), perm=order)


@rules.register("Hardmax", since=13)
def hardmax(node: Call, op: Builder) -> Tensor:
    """Mark the place that ArgMax names."""
    x, axis = node.inputs[0], node["axis"]
    places = along(op, count_to(op, op.size(x, axis)), axis, x.rank)
    return op.cast(op.Equal(op.ArgMax(x, axis=axis), places), x.dtype)


@rules.register("Gelu")
def gelu_by_tanh(node: Call, op: Builder) -> Tensor:
    """Use the approximation with Tanh."""
    if node["approximate"] == "tanh":
        node.decline("it is that approximation already")
    node.warn("Gelu is off by up to 5e-4.", lossy=np.float16)
    return op.Gelu(node.inputs[0], approximate="tanh")


@rules.register("Gelu")
def gelu_by_sigmoid(node: Call, op: Builder) -> Tensor:
    """Write the approximation with Tanh as x · Sigmoid(…), which a device may compute more closely."""
    x = node.inputs[0]
    if node["approximate"] != "tanh":
        node.warn("Gelu is off by up to 5e-4.", lossy=np.float16)
    near = op.Clip(x, -10, 10)  # beyond, the gate is shut or open, and the cube could overflow float16
    return x * op.Sigmoid(near * polynomial(near * near, [_GELU_SLOPE, _GELU_SLOPE * 0.044715]))


@rules.register("Mish")
def mish_by_sigmoid(node: Call, op: Builder) -> Tensor:
    """x · (1 − s²) / (1 + s²), where s is Sigmoid(−x)."""
    x = node.inputs[0]
    gate = op.Sigmoid(x)
    rest = gate * -1 + 1
    return x * gate * (rest + 1) / (rest * rest + 1)  # 1 − s² as a product, which keeps its digits


@rules.register("GeGLU")
def gate_by_exp(node: Call, op: Builder) -> Tensor:
    """Write (1 + Tanh(u)) / 2 as 1 / (1 + Exp(−2u)), which keeps its digits for a negative gate."""
    if node["approximate"] != "tanh":
        node.decline("it is not the approximation with Tanh")
    a, b = (widened(op, x) for x in node.inputs)
    exponent = a * (a * a * 0.044715 + 1) * -_GELU_SLOPE
    return op.cast(a / (op.Exp(exponent) + 1) * b, node.inputs[0].dtype)
