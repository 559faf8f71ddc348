"""Comparisons, truth values and bits."""

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import rules
from onnxtool.rewrite.tensor import Call, Tensor


@rules.register("Where")
def where_of_truths(node: Call, op: Builder) -> Tensor:
    """And, Or and Not."""
    condition, a, b = node.inputs
    if a.dtype != bool:
        node.decline("it chooses between numbers")
    return (condition & a) | (~condition & b)


@rules.register("Where")
def where_by_mask(node: Call, op: Builder) -> Tensor:
    """Multiply each side by a mask of ones and zeros, and add."""
    return blend(node, op, *node.inputs)


def blend(node: Call, op: Builder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    def part(x: Tensor, mask: Tensor) -> Tensor:
        if not (x.is_constant and x.is_float) or np.isfinite(x.value).all():
            return x * mask
        if not np.isinf(x.value).all():
            node.decline("a side holds a NaN or some infinities, which a mask cannot remove")
        return (1 / (1 - mask) - 1) * np.sign(x.value)  # since infinity times zero is NaN

    if a.is_float and not (a.is_constant and b.is_constant):
        node.warn("An infinity or NaN on the side that is not chosen gives NaN.")
    mask = op.cast(condition, a.dtype)
    return part(a, mask) + part(b, 1 - mask)


@rules.register("Greater", "Less", "GreaterOrEqual", "LessOrEqual", since=7)
def swapped(node: Call, op: Builder) -> Tensor:
    """The opposite comparison, with the sides swapped."""
    other = node.op.replace("Greater", "Less") if "Greater" in node.op else node.op.replace("Less", "Greater")
    return op.node(other, *reversed(node.inputs))


@rules.register("Equal", since=7)
def neither_larger(node: Call, op: Builder) -> Tensor:
    """Neither side is the larger."""
    a, b = node.inputs
    if a.dtype == bool:
        return ~op.Xor(a, b)
    if a.is_float:
        node.warn("NaN counts as equal to everything.")
    return ~((a < b) | (b < a))


@rules.register("Xor", since=7)
def either_not_both(node: Call, op: Builder) -> Tensor:
    """Either, but not both."""
    a, b = node.inputs
    return (a | b) & ~(a & b)


@rules.register("And", "Or", since=7)
def de_morgan(node: Call, op: Builder) -> Tensor:
    """De Morgan's law."""
    a, b = node.inputs
    return ~(~a | ~b) if node.op == "And" else ~(~a & ~b)


@rules.register("And", "Or", "Xor", "Not")
def by_arithmetic(node: Call, op: Builder) -> Tensor:
    """Compute with ones and zeros."""
    a, b = (op.cast(x, np.float32) for x in (node.inputs[0], node.inputs[-1]))
    return op.cast(
        1 - a if node.op == "Not" else op.node({"And": "Mul", "Or": "Add", "Xor": "Sub"}[node.op], a, b), bool
    )


@rules.register("IsNaN")
def unequal_to_itself(node: Call, op: Builder) -> Tensor:
    """Only NaN is not equal to itself."""
    return ~op.Equal(node.inputs[0], node.inputs[0])


@rules.register("IsInf")
def equal_to_infinity(node: Call, op: Builder) -> Tensor:
    """Compare with infinity."""
    x = node.inputs[0]
    if node["detect_positive"] and node["detect_negative"]:
        return op.Equal(op.Abs(x), np.inf)
    if node["detect_positive"] or node["detect_negative"]:
        return op.Equal(x, np.inf if node["detect_positive"] else -np.inf)
    return x < x


@rules.register("BitCast")
def same_bits(node: Call, op: Builder) -> Tensor:
    """A Cast keeps the bits between integers of one width."""
    x, dtype = node.inputs[0], node.outputs[0].dtype
    if x.dtype != dtype and (x.dtype.kind not in "iub" or dtype.kind not in "iu"):
        node.decline("only the bits of integers can be kept by a Cast")
    return op.cast(x, dtype)


@rules.register("BitwiseNot")
def complement(node: Call, op: Builder) -> Tensor:
    """Subtract from the number with all bits set."""
    x = node.inputs[0]
    return op.constant(~np.zeros((), x.dtype)) - x


@rules.register("BitShift")
def shift_by_arithmetic(node: Call, op: Builder) -> Tensor:
    """Multiply or divide by a power of two."""
    x, amount = node.inputs
    if x.dtype.kind != "u" or (amount.value >= 8 * x.dtype.itemsize).any():
        node.decline("it holds only for unsigned numbers that are not shifted out whole")
    factor = np.ones((), x.dtype) << amount.value
    return x * factor if node["direction"] == "LEFT" else x / factor
