"""Matrix products, determinants and inverses."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import along, count_to, moved, rules, widened
from onnxtool.rewrite.tensor import Call, Tensor

MAX_SIDE = 5  # the nodes of a cofactor expansion double with each row


@rules.register("Gemm")
def gemm_as_matmul(node: Call, op: Builder) -> Tensor:
    """MatMul and Add."""
    a, b, c = (node.input(i) for i in range(3))
    if node["transA"] and a.rank > 1:
        a = moved(op, a, -2, -1)
    y = a @ (op.Transpose(b, perm=[1, 0]) if node["transB"] else b)
    y = y if node["alpha"] == 1 else y * node["alpha"]
    if c is None or node["beta"] == 0:
        return y
    return y + (c if node["beta"] == 1 else c * node["beta"])


@rules.register("MatMul")
def matmul_as_einsum(node: Call, op: Builder) -> Tensor:
    """Einsum."""
    a, b = node.inputs
    if min(a.rank, b.rank) < 2 or (a.rank != b.rank and min(a.rank, b.rank) > 2):
        node.decline("its inputs are vectors, or have batches of different ranks")
    left, right = ("..." * (x.rank > 2) for x in (a, b))
    return op.Einsum(a, b, equation=f"{left}ij,{right}jk->{left or right}ik")


@rules.register("MatMul")
def matmul_as_gemm(node: Call, op: Builder) -> Tensor:
    """Gemm on the flattened rows."""
    a, b = node.inputs
    if b.rank != 2:
        node.decline("its second input is not a matrix")
    if a.rank == 2:
        return op.Gemm(a, b, 0)
    rows = op.Gemm(op.Reshape(a, op.vector(-1, op.size(b, 0))), b, 0)
    return op.Reshape(rows, op.vector(*(op.size(a, axis) for axis in range(a.rank - 1)), op.size(b, 1)))


def _subscripts(node: Call) -> tuple[list[str], str]:
    """The letters of each input and of the output, with digits for the axes that an ellipsis stands for."""
    given, arrow, output = node["equation"].replace(" ", "").partition("->")
    terms = given.split(",")
    hidden = [
        x.rank - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, node.inputs, strict=True)
    ]
    digits = "9876543210"[10 - max(hidden) :]
    if not arrow:
        output = "..." + "".join(sorted(c for c in re.findall(r"\w", given) if given.count(c) == 1))
    terms = [term.replace("...", digits[len(digits) - n :]) for term, n in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", digits)


@rules.register("Einsum")
def einsum_as_matmul(node: Call, op: Builder) -> Tensor:
    """Transposes and a MatMul for each pair of inputs."""
    terms, output = _subscripts(node)

    def arranged(x: Tensor, has: str, wants: str) -> Tensor:
        if summed := [axis for axis, letter in enumerate(has) if letter not in wants]:
            x, has = op.ReduceSum(x, summed, keepdims=0), "".join(c for c in has if c in wants)
        return x if has == wants else op.Transpose(x, perm=[has.index(letter) for letter in wants])

    def matrices(x: Tensor, batch: str, *sides: str) -> tuple[Tensor, list[list[Tensor]]]:
        sizes = iter([op.size(x, axis) for axis in range(len(batch + "".join(sides)))])
        lead, *parts = [[next(sizes) for _ in letters] for letters in (batch, *sides)]
        merged = (functools.reduce(op.Mul, part) if part else 1 for part in parts)
        plain = all(len(side) == 1 for side in sides)
        return x if plain else op.Reshape(x, op.vector(*lead, *merged)), parts

    def diagonal(x: Tensor, term: str) -> tuple[Tensor, str]:
        """The entries at which the axes of one letter agree."""
        for axis in reversed(range(len(term))):
            if (first := term.index(term[axis])) < axis:
                places = [along(op, count_to(op, op.size(x, axis)), at, len(term)) for at in (first, axis)]
                x = op.ReduceSum(op.Where(op.Equal(*places), x, op.constant(0, x.dtype)), [axis], keepdims=0)
                term = term[:axis] + term[axis + 1 :]
        return x, term

    (x, has), *others = map(diagonal, node.inputs, terms)
    for position, (y, other) in enumerate(others, 2):
        later = output + "".join(terms[position:])
        batch = "".join(c for c in has if c in other and c in later)
        inner = "".join(c for c in has if c in other and c not in later)
        rows = "".join(c for c in has if c not in other and c in later)
        columns = "".join(c for c in other if c not in has and c in later)
        a, (row_sizes, _) = matrices(arranged(x, has, batch + rows + inner), batch, rows, inner)
        b, (_, column_sizes) = matrices(arranged(y, other, batch + inner + columns), batch, inner, columns)
        x, has = a @ b, batch + rows + columns
        if (len(rows), len(columns)) != (1, 1):
            x = op.Reshape(x, op.vector(*[0] * len(batch), *row_sizes, *column_sizes))
    return arranged(x, has, output)


def _minors(node: Call, op: Builder) -> tuple[tuple[int, ...], Callable[..., Any]]:
    """The numbers of the rows, and a function from some rows and columns to their determinant."""
    x = widened(op, node.inputs[0])
    if not 0 < (side := x.length(-1)) <= MAX_SIDE:
        node.decline(f"the matrices are empty or larger than {MAX_SIDE}×{MAX_SIDE}")
    if side > 3:
        node.warn("There is no pivoting, so a nearly singular matrix loses digits.", lossy=x.dtype)
    lines = [op.Gather(x, row, axis=x.rank - 2) for row in range(side)]

    @functools.cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Any:
        if len(rows) == 1:
            return op.Gather(lines[rows[0]], columns[0], axis=x.rank - 2)
        total = None
        for place, column in enumerate(columns):
            term = minor(rows[:1], (column,)) * minor(rows[1:], columns[:place] + columns[place + 1 :])
            total = term if total is None else total - term if place % 2 else total + term
        return total

    return tuple(range(side)), minor


@rules.register("Det")
def determinant(node: Call, op: Builder) -> Tensor:
    """Expand the determinant by cofactors."""
    every, minor = _minors(node, op)
    return op.cast(minor(every, every), node.inputs[0].dtype)


@rules.register("Inverse", domain="com.microsoft")
def inverse(node: Call, op: Builder) -> Tensor:
    """The cofactors over the determinant."""
    x = node.inputs[0]
    every, minor = _minors(node, op)
    if len(every) == 1:
        return 1 / x
    whole = minor(every, every)
    cells = [
        op.Unsqueeze(minor(every[:j] + every[j + 1 :], every[:i] + every[i + 1 :]) / whole, [x.rank - 2])
        for i in every
        for j in every
    ]
    signs = [math.pow(-1, i + j) for i in every for j in every]
    return op.cast(op.Reshape(op.Concat(*cells, axis=-1) * signs, op.Shape(x)), x.dtype)
