"""Reductions, global pools and running totals."""

import functools
import math
from typing import Any

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import count_to, cut, filled, flipped, floats_only, moved, rules, widened
from onnxtool.rewrite.tensor import Call, Tensor

REDUCTIONS = [f"Reduce{name}" for name in "Sum Mean Max Min Prod L1 L2 LogSum LogSumExp SumSquare".split()]  # noqa: SIM905
_MAX_UNROLLED = 16


def _axes(node: Call) -> list[int]:
    rank, given = node.inputs[0].rank, node.input("axes")
    axes = [int(axis) % rank for axis in given.value] if given else []
    return axes or ([] if node["noop_with_empty_axes"] else list(range(rank)))


def _reduced(node: Call, op: Builder, name: str, x: Tensor) -> Tensor:
    """Another reduction over the same axes."""
    return op.node(
        name,
        x,
        node.input("axes"),
        keepdims=node["keepdims"],
        noop_with_empty_axes=node["noop_with_empty_axes"],
    )


@rules.register(*REDUCTIONS)
def known_rank(node: Call, op: Builder) -> Tensor:
    """Keep the reduced axes and drop them with a Reshape, whose rank is plain to see."""
    x, axes = node.inputs[0], node.input("axes")
    if node["keepdims"] or not axes or axes.is_constant or not axes.length(0):
        node.decline("its rank is known already")
    # Sorting the axes that stay to the front needs no result of a size known only at run time.
    places = np.arange(x.rank)
    gone = op.ReduceMax(
        op.cast(op.Equal(op.Unsqueeze(op.Mod(axes, x.rank), [1]), places), np.int64), [0], keepdims=0
    )
    staying = op.TopK(
        op.cast(gone * x.rank + places, np.float32), [x.rank - axes.length(0)], largest=0, outputs=2
    )[1]
    return op.Reshape(op.again(node, keepdims=1), op.Gather(op.Shape(x), staying))


@rules.register("ReduceMean", "ReduceSum")
def mean_and_sum(node: Call, op: Builder) -> Tensor:
    """A mean is a sum over the number of terms."""
    floats_only(node)
    x = widened(op, node.inputs[0])  # a sum, or even the count, soon overflows in float16
    terms = op.cast(
        functools.reduce(op.Mul, [op.size(x, axis) for axis in _axes(node)], op.constant(1)), x.dtype
    )
    if node.op == "ReduceMean":
        return op.cast(_reduced(node, op, "ReduceSum", x) / terms, node.inputs[0].dtype)
    return op.cast(_reduced(node, op, "ReduceMean", x) * terms, node.inputs[0].dtype)


@rules.register("ReduceMin", "ReduceMax")
def extreme_of_negative(node: Call, op: Builder) -> Tensor:
    """The opposite extreme of the negative."""
    floats_only(node)
    return -_reduced(node, op, "ReduceMax" if node.op == "ReduceMin" else "ReduceMin", -node.inputs[0])


@rules.register("ArgMin", "ArgMax")
def place_of_negative(node: Call, op: Builder) -> Tensor:
    """The opposite extreme of the negative."""
    floats_only(node)
    settings = {name: node[name] for name in node.attributes}
    return op.node("ArgMax" if node.op == "ArgMin" else "ArgMin", -node.inputs[0], **settings)


@rules.register("ArgMin", "ArgMax")
def last_place(node: Call, op: Builder) -> Tensor:
    """Search the reversed axis, in place of select_last_index."""
    if not node["select_last_index"]:
        node.decline("it takes the first place already")
    x, axis = node.inputs[0], node["axis"]
    return op.size(x, axis) - 1 - op.again(node, flipped(op, x, axis), select_last_index=None)


_SQUASHING = ("Sigmoid", "Tanh")
# A rising function may just as well come after these.
_PASSING = ("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Gather", "ReduceMax")


@rules.register(f"TopK|ArgMax|ArgMin({'|'.join(_SQUASHING + _PASSING)})")
def choose_before_squashing(node: Call, op: Builder) -> Any:
    """Choose among the scores before Sigmoid or Tanh, which rounds the best ones to the same number."""
    way = [node]
    while way[-1].op not in _SQUASHING:
        way.append(way[-1].source(*_SQUASHING, *_PASSING))
        if way[-1].outputs[0].name != way[-2].inputs[0].name:
            node.decline("its scores come from no Sigmoid or Tanh")
    node.warn("Scores that were rounded to the same number are now told apart.")
    *passed, squashing = way
    results = squashing.inputs
    for call in reversed(passed):
        results = op.emit(call.changed([results[0], *call.inputs[1:]]))
    return [op.node(squashing.op, results[0]), results[1]] if node.op == "TopK" else results


@rules.register("ReduceSum")
def sum_by_product(node: Call, op: Builder) -> Tensor:
    """Multiply by a column of ones."""
    floats_only(node)
    x, axes = node.inputs[0], _axes(node)
    rank = x.rank
    for axis in axes:
        ones = np.ones((node.inputs[0].length(axis), 1))
        x = moved(op, moved(op, x, axis, -1, rank) @ ones, -1, axis, rank)
    return x if node["keepdims"] or not axes else op.Squeeze(x, axes)


@rules.register("ReduceMax")
def max_by_pool(node: Call, op: Builder) -> Tensor:
    """MaxPool over the whole of each axis."""
    x, axes = node.inputs[0], _axes(node)
    sizes = [x.length(axis) for axis in range(x.rank)]
    for axis in axes:
        image = op.Reshape(x, [1, math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])])
        x = op.MaxPool(image, kernel_shape=[sizes[axis], 1])
        sizes[axis] = 1
    return op.Reshape(x, [size for axis, size in enumerate(sizes) if node["keepdims"] or axis not in axes])


@rules.register("ReduceProd", "ReduceMax", "ReduceMin")
def term_by_term(node: Call, op: Builder) -> Tensor:
    """Combine the slices of a short axis one by one."""
    x, axes = node.inputs[0], _axes(node)
    combine = functools.partial(op.node, {"ReduceProd": "Mul"}.get(node.op, node.op.removeprefix("Reduce")))
    for axis in axes:
        if not 0 < (length := node.inputs[0].length(axis)) <= _MAX_UNROLLED:
            node.decline(f"axis {axis} is empty or longer than {_MAX_UNROLLED}")
        x = functools.reduce(combine, [cut(op, x, axis, i, i + 1) for i in range(length)])
    return x if node["keepdims"] or not axes else op.Squeeze(x, axes)


@rules.register("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_as_reduction(node: Call, op: Builder) -> Tensor:
    """Reduce over the spatial axes."""
    x = node.inputs[0]
    axes = list(range(2, x.rank))
    if node.op == "GlobalLpPool":
        p = op.constant(node["p"], x.dtype)
        return op.ReduceSum(op.Abs(x) ** p, axes) ** (1 / p)
    return op.node("ReduceMax" if node.op == "GlobalMaxPool" else "ReduceMean", x, axes)


@rules.register("GlobalAveragePool", "GlobalMaxPool")
def global_as_window(node: Call, op: Builder) -> Tensor:
    """Pool with a window as large as the input."""
    x = node.inputs[0]
    return op.node(
        node.op.removeprefix("Global"), x, kernel_shape=[x.length(axis) for axis in range(2, x.rank)]
    )


@rules.register("LpPool")
def lp_by_average(node: Call, op: Builder) -> Tensor:
    """The root of the window's sum of powers, from AveragePool."""
    if node["ceil_mode"]:
        node.decline("with ceil_mode the last window has fewer terms")
    x = node.inputs[0]
    p = op.constant(node["p"], x.dtype)
    settings = {name: node[name] for name in node.attributes if name != "p"}
    mean = op.AveragePool(op.Abs(x) ** p, count_include_pad=1, **settings)
    return (mean * math.prod(node["kernel_shape"])) ** (1 / p)


@rules.register("CumSum", "CumProd")
def by_doubling(node: Call, op: Builder) -> Tensor:
    """Combine with a copy shifted by 1, then 2, 4 and so on."""
    x, axis = node.inputs[0], op.Reshape(node.inputs[1], [1])
    neutral, combine = (0, op.Add) if node.op == "CumSum" else (1, op.Mul)
    axes = [int(axis.value[0]) % x.rank] if axis.is_constant else range(x.rank)
    longest = max(map(x.length, axes))
    if axis.is_constant:
        spare = filled(op, x, neutral)

        def shifted(y: Tensor, by: int) -> Tensor:
            return op.Concat(
                cut(op, spare, axes[0], 0, by), cut(op, y, axes[0], 0, longest - by), axis=axes[0]
            )

        def reverse(y: Tensor) -> Tensor:
            return flipped(op, y, axes[0])

    else:
        # Work on the flat tensor, where the axis is a stride that can be computed at run time.
        sizes = [x.length(i) for i in axes]
        axis = op.Mod(op.cast(axis, np.int64), x.rank)
        length = op.Gather(op.constant(sizes), axis)
        stride = op.Gather(op.constant([math.prod(sizes[i + 1 :]) for i in axes]), axis)
        index = op.Reshape(count_to(op, math.prod(sizes)), sizes)
        place = op.Mod(index / stride, length)

        def shifted(y: Tensor, by: int) -> Tensor:
            source = op.Gather(op.Reshape(y, [-1]), op.Max(index - stride * by, 0))
            return op.Where(place < by, op.constant(neutral, x.dtype), source)

        def reverse(y: Tensor) -> Tensor:
            return op.Gather(op.Reshape(y, [-1]), index + (length - 1 - place * 2) * stride)

    y = reverse(x) if node["reverse"] else x
    y = shifted(y, 1) if node["exclusive"] and longest else y
    for power in range(max(longest - 1, 0).bit_length()):
        y = combine(y, shifted(y, 1 << power))
    return reverse(y) if node["reverse"] else y
