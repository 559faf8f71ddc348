"""What a handler builds the AST with.

A handler is called as `handler(builder, *inputs, **attributes)` and returns its output, or a list of them.
An input is a `Secret`, a NumPy array if it is known beforehand, or None if it was left out. Since
attributes arrive by name, one that a handler does not know stops it instead of being overlooked.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxtool.converters.ezpc.frontend import infer
from onnxtool.converters.ezpc.frontend.passes import MOVES
from onnxtool.converters.ezpc.seedot import Array, Kind, Let, Shape, Type, Weight
from onnxtool.converters.job import Unsupported
from onnxtool.core.registry import Registry
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

HANDLERS = Registry("ezpc")
_SPREAD = 16  # between the largest and the smallest reciprocal that share a scale


@dataclass(frozen=True)
class Secret:
    """A tensor that is only known when the program runs."""

    variable: str
    dtype: np.dtype[Any]
    shape: Shape
    finish: tuple[str, int, int, int] | None = None  # see `Port`

    @property
    def ndim(self) -> int:
        return len(self.shape)


Tensor = Secret | Array


def kind_of(dtype: np.dtype[Any]) -> Kind:
    if dtype.name in ("float16", "float32", "float64"):
        return "real"
    if dtype.kind in "iub":
        return "int"
    raise Unsupported(f"EzPC has no form for {'string' if dtype.kind == 'O' else dtype.name}.", "dtype")


def known(x: Any, what: str) -> Array:
    """An input or attribute that must not depend on the client's data."""
    if isinstance(x, Secret):
        raise Unsupported(f"Its {what} must be constant, but depends on an input.", "constant")
    return np.asarray(x)


def integers(x: Any, what: str) -> list[int]:
    return [int(number) for number in known(x, what).ravel()]


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Unsupported(f"A tensor of rank {rank} has no axis {axis}.")
    return axis % rank


class Builder:
    """Operations with NumPy's meaning. Constants are rearranged at once, and become weights when used."""

    node: Node  # the one being translated

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.origin: int | None = None  # the id of the node that new lets belong to
        self.lets: list[Let] = []
        self.weights: dict[str, Weight] = {}
        self._types: dict[str, Type] = {}
        self._stored: dict[Any, Secret] = {}
        self._unsigned: set[str] = set()

    def input(self, dtype: np.dtype[Any], shape: Shape) -> Tensor:
        kind = kind_of(dtype)
        if 0 in shape:
            return np.zeros(shape, dtype)
        return self._add(Let(self._name(), "input", (), {"kind": kind, "shape": shape}), dtype)

    def secret(self, x: Tensor) -> Secret:
        """A constant as a weight, which the server supplies. Those that share their memory are one."""
        if isinstance(x, Secret):
            return x
        x = np.asarray(x)
        key = (x.__array_interface__["data"][0], x.shape, x.strides, x.dtype)
        if key not in self._stored:
            kind = kind_of(x.dtype)
            distinct = x[tuple(slice(None) if stride else slice(1) for stride in x.strides)]
            peak = max(float(distinct.max()), -float(distinct.min()))
            if not math.isfinite(peak):
                raise Unsupported("A constant holds NaN or infinity, which fixed point lacks.", "constant")
            let = Let(self._name(), "weight", (), {"kind": kind, "shape": x.shape}, self.origin)
            self._stored[key] = self._add(let, x.dtype)
            self.weights[let.name] = Weight(x, peak)
        return self._stored[key]

    def let(self, op: str, *operands: Tensor, **attributes: Any) -> Secret:
        """Append one operation of the AST."""
        args = [self.secret(operand) for operand in operands]
        names = tuple(arg.variable for arg in args)
        result = self._add(Let(self._name(), op, names, attributes, self.origin), args[0].dtype)
        keeps_sign = op in MOVES or op in ("maxpool", "avgpool", "concat", "truncate")
        if op == "relu" or (keeps_sign and self._unsigned.issuperset(names)):
            self._unsigned.add(result.variable)
        return result

    def _name(self) -> str:
        return f"v{len(self.lets)}"

    def _add(self, let: Let, dtype: np.dtype[Any]) -> Secret:
        type_ = self._types[let.name] = infer.type_of(let, [self._types[name] for name in let.args])
        self.lets.append(let)
        if type_.kind != kind_of(dtype):
            dtype = np.dtype(np.int64 if type_.kind == "int" else np.float32)
        return Secret(let.name, dtype, type_.shape)

    def never_negative(self, x: Tensor) -> bool:
        return isinstance(x, Secret) and x.variable in self._unsigned

    def _elementwise(self, op: str, a: Any, b: Any, **attributes: Any) -> Tensor:
        like = next((x for x in (a, b) if isinstance(x, Secret)), None)
        if like is None:
            return np.asarray({"add": np.add, "sub": np.subtract, "mul": np.multiply}[op](a, b))
        plain = np.float32 if kind_of(like.dtype) == "real" else np.int64
        a, b = (x if isinstance(x, Secret | np.ndarray) else np.asarray(x, plain) for x in (a, b))
        if 0 in (shape := infer.broadcast(a.shape, b.shape)):
            return np.zeros(shape, like.dtype)
        return replace(self.let(op, a, b, **attributes), dtype=like.dtype)

    def add(self, a: Tensor | float, b: Tensor | float) -> Tensor:
        return self._elementwise("add", a, b)

    def sub(self, a: Tensor | float, b: Tensor | float) -> Tensor:
        return self._elementwise("sub", a, b)

    def mul(self, a: Tensor | float, b: Tensor | float) -> Tensor:
        return self._elementwise("mul", a, b)

    def div(self, x: Tensor, divisor: Array | float) -> Tensor:
        """Multiply by the reciprocal, which gets more bits than the scale if it is small.

        One product has one scale, so divisors of very different sizes get a product each.
        """
        if not np.all(divisor := known(divisor, "divisor")):
            raise Unsupported("It divides by zero.", "constant")
        rest, total = np.asarray(1 / divisor.astype(np.float64)), None
        while total is None or rest.any():
            later = np.abs(rest) < np.abs(rest).max(initial=0).clip(max=1) / _SPREAD
            part = self._elementwise("mul", x, np.where(later, 0, rest), precise=True)
            rest, total = np.where(later, rest, 0), part if total is None else self.add(total, part)
        return total

    def relu(self, x: Tensor) -> Tensor:
        return self.let("relu", x) if isinstance(x, Secret) else np.asarray(np.maximum(x, 0))

    def maximum(self, a: Tensor, b: Tensor | float) -> Tensor:
        if not isinstance(b, Secret) and np.size(b) == 1 and np.ndim(b) <= a.ndim and not np.any(b):
            return self.relu(a)
        return self.add(self.relu(self.sub(a, b)), b)

    def minimum(self, a: Tensor, b: Tensor | float) -> Tensor:
        return self.sub(b, self.relu(self.sub(b, a)))

    def sum(self, x: Tensor, axes: Iterable[int]) -> Tensor:
        """The axes stay, with size 1."""
        axes = tuple(axis for axis in axes if x.shape[axis] != 1)
        if not isinstance(x, Secret):
            return x.sum(axes, keepdims=True)
        return self.let("sum", x, axes=axes) if axes else x

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if not (isinstance(a, Secret) or isinstance(b, Secret)):
            return np.asarray(a @ b)
        if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
            raise Unsupported(f"Shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied.", "shape")
        rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
        shape = (*infer.broadcast(a.shape[:-2], b.shape[:-2]), *rows, *columns)
        if 0 in shape:
            return np.zeros(shape, a.dtype)
        a = a if rows else self.reshape(a, (1, *a.shape))
        b = b if columns else self.reshape(b, (*b.shape, 1))
        if b.ndim == 2 and not isinstance(b, Secret):
            product: Tensor = self.let("matmul", self.reshape(a, (math.prod(a.shape[:-1]), b.shape[0])), b)
        elif b.ndim == a.ndim == 2 and not isinstance(a, Secret):
            product = self.let("matmul", a, b)
        else:
            # SCI's MatMul2D is only right if one side is a weight; products of single cells always are.
            left = self.reshape(a, (*a.shape, 1))
            right = self.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
            cells = self.mul(left, right)
            product = self.sum(cells, [cells.ndim - 2])
        return self.reshape(product, shape)

    def truncate(self, x: Tensor) -> Tensor:
        """Bring a product back to the scale now, and not when something needs that."""
        return self.let("truncate", x) if isinstance(x, Secret) else x

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if not isinstance(x, Secret):
            return x.reshape(shape)
        if (shape := tuple(map(int, shape))) == x.shape:
            return x
        return replace(self.let("reshape", x, shape=shape), finish=x.finish)

    def transpose(self, x: Tensor, perm: Iterable[int]) -> Tensor:
        perm = tuple(perm)
        if not isinstance(x, Secret):
            return x.transpose(perm)
        return x if perm == tuple(range(x.ndim)) else self.let("transpose", x, perm=perm)

    def take(self, x: Tensor, indices: Mapping[int, Any]) -> Tensor:
        """Choose cells along some axes. The index -1 gives a zero."""
        chosen = {axis: np.asarray(cells, np.int64).ravel() for axis, cells in indices.items()}
        chosen = {
            axis: cells
            for axis, cells in chosen.items()
            if len(cells) != x.shape[axis] or (cells != np.arange(len(cells))).any()
        }
        shape = [len(chosen[axis]) if axis in chosen else size for axis, size in enumerate(x.shape)]
        infer.check_size(shape)
        if 0 in shape:
            return np.zeros(shape, x.dtype)
        if not isinstance(x, Secret):
            for axis, cells in chosen.items():
                x = np.insert(x, x.shape[axis], 0, axis).take(cells, axis)
            return x
        listed = tuple(tuple(chosen[axis].tolist()) if axis in chosen else None for axis in range(x.ndim))
        return self.let("take", x, indices=listed) if chosen else x

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if not any(isinstance(part, Secret) for part in parts):
            return np.concatenate(parts, axis)  # type: ignore[arg-type]
        parts = [part for part in parts if 0 not in part.shape]
        return self.let("concat", *parts, axis=axis) if len(parts) > 1 else parts[0]
