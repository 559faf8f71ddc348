"""The optimizers of the training domain, whose updates are plain arithmetic."""

from collections.abc import Callable
from typing import Any

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import rules
from onnxtool.rewrite.tensor import Call, Tensor

TRAINING = "ai.onnx.preview.training"


def _updated(node: Call, op: Builder, kinds: int, update: Callable[..., tuple[Tensor, ...]]) -> list[Tensor]:
    """After the rate and the step come all the tensors, then all the gradients, then each kind of state."""
    rate, step, *rest = node.inputs
    count = len(rest) // kinds
    rows = []
    for x, gradient, *states in (rest[position::count] for position in range(count)):
        decayed = gradient + x * node["norm_coefficient"]
        rows.append(update(op.cast(rate, x.dtype), op.cast(step, x.dtype), x, decayed, *states))
    return [tensor for column in zip(*rows, strict=True) for tensor in column]


@rules.register("Momentum", domain=TRAINING)
def momentum(node: Call, op: Builder) -> list[Tensor]:
    """Write the update out."""

    def update(rate: Tensor, step: Tensor, x: Tensor, gradient: Tensor, velocity: Tensor) -> Any:
        share = 1 + op.cast(step > 0, x.dtype) * (node["beta"] - 1)
        velocity = velocity * node["alpha"] + gradient * share
        return x - rate * (
            gradient + velocity * node["alpha"] if node["mode"] == "nesterov" else velocity
        ), velocity

    return _updated(node, op, 3, update)


@rules.register("Adagrad", domain=TRAINING)
def adagrad(node: Call, op: Builder) -> list[Tensor]:
    """Write the update out."""

    def update(rate: Tensor, step: Tensor, x: Tensor, gradient: Tensor, squares: Tensor) -> Any:
        squares += gradient * gradient
        return x - rate / (1 + step * node["decay_factor"]) * gradient / (
            op.Sqrt(squares) + node["epsilon"]
        ), squares

    return _updated(node, op, 3, update)


@rules.register("Adam", domain=TRAINING)
def adam(node: Call, op: Builder) -> list[Tensor]:
    """Write the update out."""
    alpha, beta = node["alpha"], node["beta"]

    def update(rate: Tensor, step: Tensor, x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> Any:
        mean = mean * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        unbiased = (
            rate * op.Sqrt(1 - op.constant(beta, x.dtype) ** step) / (1 - op.constant(alpha, x.dtype) ** step)
        )
        moved = x - op.Where(step > 0, unbiased, rate) * mean / (op.Sqrt(squares) + node["epsilon"])
        return moved * (1 - node["norm_coefficient_post"]), mean, squares

    return _updated(node, op, 4, update)
