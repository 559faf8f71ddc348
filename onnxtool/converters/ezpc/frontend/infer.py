"""Type and shape inference. `ezpc` checks ranks but not sizes, so this is the program's only size check."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnxtool.converters.ezpc.seedot import Ast, Kind, Let, Shape, Type
from onnxtool.converters.job import Unsupported
from onnxtool.graph.types import shape_text

MAX_RANK = 5
MAX_ELEMENTS = 2**31 - 1  # EzPC's sizes are 32-bit


def infer(ast: Ast) -> dict[str, Type]:
    """The type of every variable."""
    types: dict[str, Type] = {}
    freed: set[str] = set()

    def use(name: str) -> Type:
        _need(name in types and name not in freed, f"{name} is used where it does not exist.")
        return types[name]

    for let in ast.lets:
        operands = list(map(use, let.args))
        if let.op == "free":
            freed.update(let.args)
        else:
            types[let.name] = type_of(let, operands)
    for port in ast.outputs:
        if port.variable:
            _need(use(port.variable).shape == port.shape, f"The output {port.name} has changed its shape.")
    return types


def type_of(let: Let, operands: Sequence[Type]) -> Type:
    """The type of one let. Raises `Unsupported` if its operands do not fit it."""
    if len({operand.kind for operand in operands}) > 1:
        raise Unsupported("It mixes integers with floating-point numbers.", "dtype")
    result = _RULES[let.op](*operands, **let.attributes)
    rank = sum(size > 1 for size in result.shape)
    _need(rank <= MAX_RANK, f"It needs {rank} axes longer than 1, and EzPC's arrays have {MAX_RANK}.")
    check_size(result.shape)
    return result


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise Unsupported(f"A tensor of {shape_text(tuple(shape))} passes EzPC's 2^31 elements.", "memory")


def broadcast(a: Shape, b: Shape) -> Shape:
    pairs = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise Unsupported(f"The shapes {shape_text(a)} and {shape_text(b)} do not broadcast.", "shape")
    return tuple(n if m == 1 else m for m, n in pairs)


def _need(holds: bool, message: str) -> None:
    if not holds:
        raise Unsupported(message, "shape")


def _given(*, kind: Kind, shape: Shape) -> Type:
    return Type(kind, shape)


def _same(x: Type) -> Type:
    return x


def _elementwise(a: Type, b: Type, *, precise: bool = False) -> Type:
    return Type(a.kind, broadcast(a.shape, b.shape))


def _matmul(a: Type, b: Type) -> Type:
    fits = len(a.shape) == len(b.shape) == 2 and a.shape[1] == b.shape[0]
    _need(fits, f"A matrix of {shape_text(a.shape)} cannot be multiplied by one of {shape_text(b.shape)}.")
    return Type(a.kind, (a.shape[0], b.shape[1]))


def _pool(x: Type, *, kernel: Shape, strides: Shape, pads: Shape) -> Type:
    """Images are NCHW here, and `pads` are top, bottom, left and right."""
    _need(len(x.shape) == 4, f"An image has four axes, unlike {shape_text(x.shape)}.")
    room = [x.shape[2 + i] + pads[2 * i] + pads[2 * i + 1] - kernel[i] for i in range(2)]
    _need(min(room) >= 0, f"A window of {shape_text(kernel)} does not fit in {shape_text(x.shape)}.")
    return Type(x.kind, (*x.shape[:2], room[0] // strides[0] + 1, room[1] // strides[1] + 1))


def _conv(x: Type, w: Type, *, strides: Shape, pads: Shape, group: int) -> Type:
    batch, channels, *image = _pool(x, kernel=w.shape[2:], strides=strides, pads=pads).shape
    _need(
        channels == w.shape[1] * group and w.shape[0] % group == 0,
        f"A filter of {shape_text(w.shape)} with group={group} does not fit {channels} channels.",
    )
    return Type(x.kind, (batch, w.shape[0], *image))


def _reshape(x: Type, *, shape: Shape) -> Type:
    fits = math.prod(shape) == math.prod(x.shape) and min(shape, default=1) > 0
    _need(fits, f"{shape_text(x.shape)} cannot be reshaped to {shape_text(shape)}.")
    return Type(x.kind, shape)


def _transpose(x: Type, *, perm: Shape) -> Type:
    _need(sorted(perm) == list(range(len(x.shape))), f"{list(perm)} is no order of {len(x.shape)} axes.")
    return Type(x.kind, tuple(x.shape[axis] for axis in perm))


def _take(x: Type, *, indices: tuple[Shape | None, ...]) -> Type:
    """Along each axis: the cells to copy, where -1 stands for a zero, or None for all."""
    shape = []
    for size, chosen in zip(x.shape, indices, strict=True):
        _need(
            chosen is None or -1 <= min(chosen) <= max(chosen) < size, f"An index lies outside 0..{size - 1}."
        )
        shape.append(size if chosen is None else len(chosen))
    return Type(x.kind, tuple(shape))


def _concat(*parts: Type, axis: int) -> Type:
    others = {(len(part.shape), *part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}
    _need(len(others) == 1, f"Its inputs differ in more than axis {axis}.")
    kind, shape = parts[0]
    return Type(kind, (*shape[:axis], sum(part.shape[axis] for part in parts), *shape[axis + 1 :]))


def _sum(x: Type, *, axes: Shape) -> Type:
    return Type(x.kind, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)))


def _argmax(x: Type) -> Type:
    _need(len(x.shape) == 2, f"argmax takes a matrix, not {shape_text(x.shape)}.")
    return Type("int", x.shape[:1])


def _cast(x: Type, *, kind: Kind) -> Type:
    """To integers it rounds down."""
    return Type(kind, x.shape)


_RULES: dict[str, Callable[..., Type]] = {
    "input": _given,
    "weight": _given,
    "add": _elementwise,
    "sub": _elementwise,
    "mul": _elementwise,
    "matmul": _matmul,
    "conv": _conv,
    "maxpool": _pool,  # padding counts as zeros, in both pools
    "avgpool": _pool,
    "relu": _same,
    "truncate": _same,
    "reshape": _reshape,
    "transpose": _transpose,
    "take": _take,
    "concat": _concat,
    "sum": _sum,
    "argmax": _argmax,
    "cast": _cast,
}
