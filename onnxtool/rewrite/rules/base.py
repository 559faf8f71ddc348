"""The registry of rules, and what several families need."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxtool.core.registry import Registry
from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.tensor import Call, Tensor

rules = Registry("fix rules", several=True)
MICROSOFT = "com.microsoft"


def settings_of(node: Call, *without: str) -> dict[str, Any]:
    return {name: node[name] for name in node.attributes if name not in without}


def widened(op: Builder, x: Tensor) -> Tensor:
    """A float in at least 32 bits: a formula of many steps would pile up the rounding of a narrow one."""
    return op.cast(x, np.float32) if x.is_float and x.dtype.itemsize < 4 else x


def floats_only(node: Call) -> None:
    if not node.inputs[0].is_float:
        node.decline("it holds only for floating-point numbers")


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Any:
    """c0 + c1·x + c2·x² + …"""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


def cut(op: Builder, x: Tensor, axis: Any, start: Any, end: Any, step: int = 1) -> Tensor:
    steps = [op.vector(step)] if step != 1 else []
    return op.Slice(x, op.vector(start), op.vector(end), op.vector(axis), *steps)


def flipped(op: Builder, x: Tensor, axis: Any) -> Tensor:
    return cut(op, x, axis, -1, -(2**31), -1)


def moved(op: Builder, x: Tensor, source: int, target: int, rank: int | None = None) -> Tensor:
    """One axis taken to another place."""
    order = list(range(x.rank if rank is None else rank))
    order.insert(target % len(order), order.pop(source))
    return x if order == sorted(order) else op.Transpose(x, perm=order)


def along(op: Builder, x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor."""
    after = rank - 1 - axis % rank
    return op.Reshape(x, [-1] + [1] * after) if after else x


def count_to(op: Builder, stop: Any, start: Any = 0) -> Tensor:
    ends = [end if isinstance(end, Tensor) else op.constant(end) for end in (start, stop)]
    return op.Range(*ends, 1)


def filled(op: Builder, like: Tensor, value: float, dtype: Any = None) -> Tensor:
    return op.Expand(op.constant(value, dtype or like.dtype), op.Shape(like))
