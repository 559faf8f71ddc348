"""Handlers of the ops that compute."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from onnxtool.converters.ezpc.frontend.builder import (
    HANDLERS,
    Builder,
    Secret,
    Tensor,
    axis_of,
    kind_of,
    known,
)
from onnxtool.converters.job import Unsupported

# What may follow a Softmax that the client applies: they keep the order of its elements.
_KEEP_ORDER = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}


def real(x: Tensor) -> Tensor:
    if kind_of(x.dtype) != "real":
        raise Unsupported(f"It is only compiled for floating-point tensors, not {x.dtype}.", "dtype")
    return x


def wide(x: Tensor) -> Tensor:
    if kind_of(x.dtype) == "int" and x.dtype != np.int64:
        message = f"Arithmetic in {x.dtype} wraps around, and EzPC's would not. Cast to int64 or float first."
        raise Unsupported(message, "dtype")
    return x


@HANDLERS.register("Add", since=7)
@HANDLERS.register("Sum")
def add(b: Builder, first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(b.add, others, wide(first))


@HANDLERS.register("Sub", since=7)
def sub(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return b.sub(wide(x), y)


@HANDLERS.register("Neg")
def neg(b: Builder, x: Tensor) -> Tensor:
    return b.sub(0, wide(x))


@HANDLERS.register("Mul", since=7)
def mul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return b.mul(wide(x), y)


@HANDLERS.register("Div", since=7)
def div(b: Builder, x: Tensor, y: Any) -> Tensor:
    return b.div(real(x), y)


@HANDLERS.register("Pow", since=7)
def power(b: Builder, x: Tensor, exponent: Any) -> Tensor:
    exponent = known(exponent, "exponent")
    if exponent.size != 1 or not (number := exponent.item()) >= 1 or number % 1:
        raise Unsupported("Its exponent must be one whole number, 1 or more.", "constant")
    result = x = b.reshape(wide(x), (1,) * (exponent.ndim - x.ndim) + x.shape)
    for bit in f"{int(number):b}"[1:]:  # by squaring, since each product is a round of messages
        result = b.mul(result, result)
        result = b.mul(result, x) if bit == "1" else result
    return result


@HANDLERS.register("MatMul")
def matmul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return b.matmul(wide(x), y)


@HANDLERS.register("Gemm")
def gemm(
    b: Builder,
    x: Tensor,
    y: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    if transA and x.ndim > 1:
        x = b.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
    if transB:
        y = b.transpose(y, (1, 0))
    if alpha != 1:  # into the side that is constant, where it costs nothing
        x, y = (b.mul(real(x), alpha), y) if isinstance(y, Secret) else (x, b.mul(real(y), alpha))
    product = b.matmul(wide(x), y)
    if bias is None or beta == 0:
        return product
    return b.add(product, bias if beta == 1 else b.mul(real(bias), beta))


@HANDLERS.register("BatchNormalization", since=7)
def batch_normalization(
    b: Builder,
    x: Tensor,
    *statistics: Any,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or len(b.node.writes) > 1:
        raise Unsupported("It is in training mode. Export the model for inference.")
    gain, bias, mean, variance = (known(s, "every statistic").astype(np.float64) for s in statistics)
    with np.errstate(all="ignore"):  # what is not finite is refused as a weight
        factor = gain / np.sqrt(variance + epsilon)
        offset = bias - factor * mean
    shape = factor.shape + (1,) * (x.ndim - 1 - factor.ndim)
    dtype = np.promote_types(x.dtype, np.float32)
    return b.add(b.mul(x, factor.astype(dtype).reshape(shape)), offset.astype(dtype).reshape(shape))


@HANDLERS.register("Relu")
def relu(b: Builder, x: Tensor) -> Tensor:
    return b.relu(x)


@HANDLERS.register("Abs")
def absolute(b: Builder, x: Tensor) -> Tensor:
    x = b.truncate(wide(x))  # or else only the Relu would, and the difference could be negative
    positive = b.relu(x)
    return b.sub(b.add(positive, positive), x)


@HANDLERS.register("Max")
def maximum(b: Builder, *inputs: Tensor) -> Tensor:
    return functools.reduce(b.maximum, sorted(inputs, key=lambda x: not isinstance(x, Secret)))


@HANDLERS.register("Min")
def minimum(b: Builder, *inputs: Tensor) -> Tensor:
    return functools.reduce(b.minimum, inputs)


@HANDLERS.register("Clip")
def clip(b: Builder, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    for bound, sign, limit in ((min, -1, b.maximum), (max, 1, b.minimum)):
        if isinstance(bound, Secret):
            x = limit(x, b.reshape(bound, ()))
        # Exporters spell "no bound" as the type's largest number, which nothing in the ring reaches.
        elif bound is not None and not sign * (number := np.asarray(bound).item()) >= 2**63 - 1:
            x = limit(x, np.asarray(number, x.dtype))
    return x


@HANDLERS.register("HardSigmoid")
def hard_sigmoid(b: Builder, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return b.minimum(b.relu(b.add(b.mul(x, alpha), beta)), 1)


@HANDLERS.register("HardSwish")
def hard_swish(b: Builder, x: Tensor) -> Tensor:
    return b.mul(x, hard_sigmoid(b, x, alpha=1 / 6))


@HANDLERS.register("Cast", since=6)
def cast(b: Builder, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    return _converted(b, x, helper.tensor_dtype_to_np_dtype(to))


@HANDLERS.register("CastLike")
def cast_like(b: Builder, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    return _converted(b, x, like.dtype)


def _converted(b: Builder, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    if not isinstance(x, Secret):
        return x.astype(dtype)
    kinds = kind_of(x.dtype), kind_of(dtype)
    if kinds == ("int", "real"):
        x = b.let("cast", x, kind="real")
    elif kinds == ("real", "int") and dtype.kind != "b":
        above, below = (b.let("cast", b.relu(side), kind="int") for side in (x, b.sub(0, x)))
        x = b.let("sub", above, below)  # ONNX rounds toward zero, and the library down
    elif kinds != ("real", "real") and not np.can_cast(x.dtype, dtype):
        raise Unsupported(f"A cast from {x.dtype} to {dtype} drops bits, which EzPC would keep.", "dtype")
    return replace(x, dtype=dtype)


@HANDLERS.register("Softmax", "LogSoftmax")
def final_softmax(b: Builder, x: Tensor, *, axis: int | None = None) -> Tensor:
    waiting = list(b.node.writes)
    while waiting:
        for reader in waiting.pop().consumers:
            if reader in b.graph.live and (reader.domain or reader.op not in (*_KEEP_ORDER, "Shape")):
                raise Unsupported(
                    f"EzPC has no {b.node.op}. Only a final one can be left to the client, "
                    f"and a {reader.op} follows this one.",
                    "op",
                )
            waiting += reader.writes if reader.op in _KEEP_ORDER else []
    flattens = (b.node.opset or 0) < 13
    axis = axis_of((1 if flattens else -1) if axis is None else axis, x.ndim)
    end = x.ndim if flattens else axis + 1
    sizes = math.prod(x.shape[:axis]), math.prod(x.shape[axis:end]), math.prod(x.shape[end:])
    return replace(b.secret(real(x)), finish=(b.node.op, *sizes))
