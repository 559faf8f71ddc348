"""Arithmetic and mathematical functions, in terms of commoner ones."""

import functools
import math

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import floats_only, polynomial, rules, widened
from onnxtool.rewrite.tensor import Call, Tensor

_NEAR_ZERO = 0.25  # below this a series is used, where the plain formula would cancel its digits


def _terms(x: Tensor, single: int, double: int) -> int:
    return double if x.dtype == np.float64 else single


def _near_zero(op: Builder, x: Tensor, series: Tensor, plain: Tensor) -> Tensor:
    return op.Where(op.Abs(x) < _NEAR_ZERO, series, plain)  # OpenVINO takes NaN for greater than anything


@rules.register("Log1p")
def log1p(node: Call, op: Builder) -> Tensor:
    """Log(1 + x), and a series near zero."""
    x = widened(op, node.inputs[0])
    s = x / (x + 2)
    series = s * polynomial(s * s, [2 / (2 * k + 1) for k in range(_terms(x, 5, 10))])
    return op.cast(_near_zero(op, x, series, op.Log(x + 1)), node.inputs[0].dtype)


@rules.register("Expm1")
def expm1(node: Call, op: Builder) -> Tensor:
    """Exp(x) − 1, and a series near zero."""
    x = widened(op, node.inputs[0])
    series = x * polynomial(x, [1 / math.factorial(k + 1) for k in range(_terms(x, 6, 12))])
    return op.cast(_near_zero(op, x, series, op.Exp(x) - 1), node.inputs[0].dtype)


@rules.register("Neg")
def negative_product(node: Call, op: Builder) -> Tensor:
    """Multiply by −1."""
    return node.inputs[0] * -1


@rules.register("Neg")
def negative_difference(node: Call, op: Builder) -> Tensor:
    """Subtract from zero."""
    return 0 - node.inputs[0]


@rules.register("Sub", since=7)
def add_negative(node: Call, op: Builder) -> Tensor:
    """Add the negative."""
    return node.inputs[0] + -node.inputs[1]


@rules.register("Add", since=7)
def subtract_negative(node: Call, op: Builder) -> Tensor:
    """Subtract the negative."""
    return node.inputs[0] - -node.inputs[1]


@rules.register("Div", since=7)
def times_reciprocal(node: Call, op: Builder) -> Tensor:
    """Multiply by the reciprocal."""
    floats_only(node)
    return node.inputs[0] * op.Reciprocal(node.inputs[1])


@rules.register("Reciprocal")
def one_over(node: Call, op: Builder) -> Tensor:
    """Divide 1 by it."""
    return 1 / node.inputs[0]


@rules.register("Reciprocal", "Sqrt")
def as_power(node: Call, op: Builder) -> Tensor:
    """Raise to a power."""
    return node.inputs[0] ** op.constant(0.5 if node.op == "Sqrt" else -1, node.inputs[0].dtype)


@rules.register("Pow")
def small_power(node: Call, op: Builder) -> Tensor:
    """Multiply out a small constant power."""
    x, exponent = node.inputs
    if exponent.value.size != 1 or (exponent.rank and exponent.rank > x.rank):
        node.decline("the exponent is not one number")
    power = float(exponent.value.item())
    if abs(power) == 0.5:
        result = op.Sqrt(x)
    elif power.is_integer() and 1 <= abs(power) <= 8:
        result = functools.reduce(op.Mul, [x] * int(abs(power)))
    else:
        node.decline(f"the exponent {power:g} is not a small whole number or a half")
    return result if power > 0 else 1 / result


@rules.register("Abs")
def larger_sign(node: Call, op: Builder) -> Tensor:
    """Max(x, −x)."""
    x = node.inputs[0]
    return x if x.dtype.kind == "u" else op.Max(x, -x)


@rules.register("Sum", "Mean")
def added_up(node: Call, op: Builder) -> Tensor:
    """Add the inputs two at a time."""
    total = functools.reduce(op.Add, node.inputs)
    return total if node.op == "Sum" else total * (1 / len(node.inputs))


@rules.register("Max", "Min")
def in_pairs(node: Call, op: Builder) -> Tensor:
    """Take the inputs two at a time."""
    if len(node.inputs) == 2:
        node.decline("it has two inputs")
    return functools.reduce(lambda a, b: op.node(node.op, a, b), node.inputs)


@rules.register("Max", "Min")
def by_comparing(node: Call, op: Builder) -> Tensor:
    """Compare, and choose with Where."""
    if node.inputs[0].is_float:
        node.warn("A NaN in the first input is not passed on.")
    return functools.reduce(lambda a, b: op.Where(a > b if node.op == "Max" else a < b, a, b), node.inputs)


@rules.register("Max", "Min")
def by_relu(node: Call, op: Builder) -> Tensor:
    """Max(a, b) is b + Relu(a − b), and Min(a, b) is a − Relu(a − b)."""
    floats_only(node)
    node.warn(
        "Infinities give NaN, and a value far smaller than the other loses digits.",
        lossy=node.inputs[0].dtype,
    )
    return functools.reduce(
        lambda a, b: b + op.Relu(a - b) if node.op == "Max" else a - op.Relu(a - b), node.inputs
    )


@rules.register("Sign")
def sign(node: Call, op: Builder) -> Tensor:
    """(x > 0) − (x < 0)."""
    x = node.inputs[0]
    return op.cast(x > 0, x.dtype) - op.cast(x < 0, x.dtype)


@rules.register("Ceil", "Floor")
def mirrored(node: Call, op: Builder) -> Tensor:
    """Round the negative the other way."""
    return -op.node("Floor" if node.op == "Ceil" else "Ceil", -node.inputs[0])


@rules.register("Round")
def round_to_even(node: Call, op: Builder) -> Tensor:
    """Floor, plus one above a half, or at a half where that makes it even."""
    x = node.inputs[0]
    low = op.Floor(x)
    rest, odd = x - low, op.Floor(low * 0.5) * 2 < low
    return low + op.cast((rest > 0.5) | (op.Equal(rest, 0.5) & odd), x.dtype)


@rules.register("Mod")
def floored_remainder(node: Call, op: Builder) -> Tensor:
    """The remainder of fmod, moved to the divisor's side of zero."""
    a, b = node.inputs
    if node["fmod"] or not a.is_float:
        node.decline("it is for floats with fmod=0")
    rest = op.Mod(a, b, fmod=1)
    return _toward_divisor(op, op.Where(op.IsInf(widened(op, b)) & ~op.IsInf(widened(op, a)), a, rest), b)


@rules.register("Mod")
def remainder(node: Call, op: Builder) -> Tensor:
    """a − b · (a / b), with the quotient cut to a whole number."""
    a, b = node.inputs
    quotient = a / b
    if a.is_float:
        node.warn("It loses digits as the quotient grows, and an infinite divisor gives NaN.", lossy=a.dtype)
        quotient = op.Sign(quotient) * op.Floor(op.Abs(quotient))
    rest = a - b * quotient
    return rest if node["fmod"] or a.dtype.kind == "u" else _toward_divisor(op, rest, b)


def _toward_divisor(op: Builder, rest: Tensor, b: Tensor) -> Tensor:
    return op.Where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)


@rules.register("Tan")
def tan(node: Call, op: Builder) -> Tensor:
    """Sin / Cos."""
    return op.Sin(node.inputs[0]) / op.Cos(node.inputs[0])


@rules.register("Cos")
def cos(node: Call, op: Builder) -> Tensor:
    """1 − 2 · Sin²(x / 2)."""
    half = op.Sin(node.inputs[0] * 0.5)
    return 1 - half * half * 2


@rules.register("Cosh")
def cosh(node: Call, op: Builder) -> Tensor:
    """(Exp(x) + Exp(−x)) / 2."""
    return (op.Exp(node.inputs[0]) + op.Exp(-node.inputs[0])) * 0.5


@rules.register("Sinh")
def sinh(node: Call, op: Builder) -> Tensor:
    """(Expm1(x) − Expm1(−x)) / 2."""
    return (op.Expm1(node.inputs[0]) - op.Expm1(-node.inputs[0])) * 0.5


@rules.register("Asinh", "Acosh", "Atanh")
def by_logarithm(node: Call, op: Builder) -> Tensor:
    """The formula with a logarithm."""
    x = node.inputs[0]
    if node.op == "Atanh":
        return (op.Log1p(x) - op.Log1p(-x)) * 0.5
    if node.op == "Acosh":
        return op.Log(x + op.Sqrt(x + 1) * op.Sqrt(x - 1))
    size = op.Abs(x)
    return op.Sign(x) * op.Log1p(size + size * (size / (op.Sqrt(size * size + 1) + 1)))


@rules.register("Asin", "Acos")
def by_atan(node: Call, op: Builder) -> Tensor:
    """The formula with Atan."""
    x = node.inputs[0]
    ratio = x / (op.Sqrt((1 - x) * (x + 1)) + 1) if node.op == "Asin" else op.Sqrt((1 - x) / (x + 1))
    return op.Atan(ratio) * 2


@rules.register("Erf")
def erf_by_tanh(node: Call, op: Builder) -> Tensor:
    """Approximate it by Tanh of a polynomial."""
    floats_only(node)
    node.warn("Erf is off by up to about 3e-7.", lossy=np.float32)
    x = op.Clip(widened(op, node.inputs[0]), -4, 4)  # beyond, Erf is ±1 in float32
    # A minimax fit up to 4. Its variable is scaled so that float16 can hold the coefficients too.
    fit = [
        1.12837971,
        0.102765481,
        -1.8438295e-4,
        -6.25720275e-4,
        8.97128728e-5,
        -5.98574063e-6,
        1.58963256e-7,
    ]
    inner = x * polynomial(x * x * (1 / 8), [term * 8**power for power, term in enumerate(fit)])
    return op.cast(op.Tanh(inner), node.inputs[0].dtype)


@rules.register("Erf")
def erf(node: Call, op: Builder) -> Tensor:
    """Approximate it with Exp and a polynomial (Abramowitz and Stegun, 7.1.26)."""
    floats_only(node)
    node.warn("Erf is off by up to about 5e-7.", lossy=np.float32)
    x = widened(op, node.inputs[0])
    t = 1 / (op.Abs(x) * 0.3275911 + 1)
    tail = t * polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    return op.cast(op.Sign(x) * (1 - tail * op.Exp(-(x * x))), node.inputs[0].dtype)


@rules.register("Sign")
def steep_sign(node: Call, op: Builder) -> Tensor:
    """x / (|x| + the smallest normal number)."""
    floats_only(node)
    x = node.inputs[0]
    node.warn("Infinities give NaN, and the very smallest numbers give less than 1.", lossy=x.dtype)
    return x / (op.Abs(x) + float(np.finfo(x.dtype).tiny))
