"""Ops that only change a shape, repeat data or pass it on."""

import functools
import itertools
from typing import Any

import numpy as np

from onnxtool.graph.types import is_tensor
from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import along, count_to, cut, filled, rules
from onnxtool.rewrite.tensor import Call, Tensor

_MAX_COPIES = 64


@rules.register("Identity", "Dropout")
def bypass(node: Call, op: Builder) -> list[Tensor]:
    """Remove the node, which passes its input on."""
    x, training = node.inputs[0], node.input("training_mode")
    if training and training.value.any() and (not node.input("ratio") or node.input("ratio").value.any()):
        node.decline("it is in training mode")
    masks = [y and filled(op, x, 1, y.dtype) for y in node.outputs[1:]]
    return [x, *masks]


@rules.register("Identity")
def reshape_to_itself(node: Call, op: Builder) -> Tensor:
    """Reshape to the same shape."""
    return op.Reshape(node.inputs[0], op.Shape(node.inputs[0]))


@rules.register("OptionalGetElement", "OptionalHasElement")
def plain_tensor(node: Call, op: Builder) -> Tensor:
    """A plain tensor is always there, and an omitted input never is."""
    x = node.input(0)
    if x and not is_tensor(x.type):
        node.decline("the value really is optional")
    return x if node.op == "OptionalGetElement" else op.constant(x is not None)


@rules.register("Squeeze")
def name_the_axes(node: Call, op: Builder) -> Tensor:
    """Give Squeeze its axes, so that the rank of its result is known."""
    x = node.inputs[0]
    if node.input("axes"):
        node.decline("it has axes")
    if not all(isinstance(size, int) for size in x.shape):
        node.warn("An axis whose size is known only at run time now stays, even when that size is 1.")
    axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return op.Squeeze(x, axes) if axes else x


def _reshaped(op: Builder, x: Tensor, sizes: list[Tensor]) -> Tensor:
    """Reshape, with -1 for a size that is the only open one, so that the shape can be a constant."""
    known = [int(size.value) for size in sizes if size.is_constant]
    if len(known) == len(sizes) - 1 and all(known):
        return op.Reshape(x, [int(size.value) if size.is_constant else -1 for size in sizes])
    return op.Reshape(x, op.vector(*sizes), allowzero=1 if 0 in known else None)


@rules.register("Reshape", since=14)
def without_allowzero(node: Call, op: Builder) -> Tensor:
    """The same Reshape without `allowzero`, which matters only for an empty tensor."""
    shape = node.inputs[1]
    if not node["allowzero"]:
        node.decline("it has no `allowzero`")
    if not shape.is_constant:
        node.warn("A computed size of 0 now stands for the input's size, so empty tensors may fail.")
    elif not shape.value.all():
        node.decline("it makes an empty tensor")
    return op.again(node, allowzero=None)


@rules.register("Squeeze", "Unsqueeze", "Flatten")
def as_reshape(node: Call, op: Builder) -> Tensor:
    """Reshape."""
    x = node.inputs[0]
    sizes = [op.size(x, axis) for axis in range(x.rank)]
    if node.op == "Flatten":
        parts = sizes[: node["axis"]], sizes[node["axis"] :]
        return _reshaped(
            op, x, [functools.reduce(op.Mul, part) if part else op.constant(1) for part in parts]
        )
    axes = (node.input("axes") or node.decline("it has no axes")).value.ravel()
    if node.op == "Squeeze":
        return _reshaped(op, x, [size for axis, size in enumerate(sizes) if axis not in axes % x.rank])
    for axis in sorted(axes % (x.rank + len(axes))):
        sizes.insert(axis, op.constant(1))
    return _reshaped(op, x, sizes)


@rules.register("Unsqueeze")
def computed_shape(node: Call, op: Builder) -> Tensor:
    """Reshape to a computed shape, whose rank is plain to see."""
    x, axes = node.inputs[0], node.input("axes")
    if axes.is_constant:
        node.decline("its axes are constants")
    rank = x.rank + axes.length(0)
    matches = op.Equal(op.Unsqueeze(op.Mod(axes, rank), [1]), np.arange(rank))
    old = 1 - op.ReduceSum(op.cast(matches, np.int64), [0], keepdims=0)
    # An old axis takes the next of the input's sizes, and a new one takes the 1 in front of them.
    return op.Reshape(x, op.Gather(op.vector(1, op.Shape(x)), op.CumSum(old, 0) * old))


@rules.register("Reshape")
def constant_shape(node: Call, op: Builder) -> Tensor:
    """Spell out the shape as a constant."""
    y = node.outputs[0]
    sizes = [size if isinstance(size, int) else -1 for size in y.shape]
    if sizes.count(-1) > 1 or 0 in sizes:
        node.decline("the shape is open or empty")
    return op.Reshape(node.inputs[0], sizes)


@rules.register("Shape", since=15)
def slice_of_shape(node: Call, op: Builder) -> Tensor:
    """Take the whole shape, and slice it."""
    if not node.attributes:
        node.decline("it takes the whole shape already")
    return cut(op, op.Shape(node.inputs[0]), 0, node["start"], node.get("end", 2**31 - 1))


@rules.register("Size")
def product_of_shape(node: Call, op: Builder) -> Tensor:
    """The product of the shape."""
    return op.ReduceProd(op.Shape(node.inputs[0]), keepdims=0)


@rules.register("Split")
def as_slices(node: Call, op: Builder) -> list[Tensor]:
    """A Slice for each part."""
    x, axis, parts = node.inputs[0], node["axis"], len(node.outputs)
    if given := node.input("split"):
        sizes = [op.Gather(given, part) for part in range(parts)]
    else:
        sizes = [(op.size(x, axis) + (parts - 1)) / parts] * parts
    ends = list(itertools.accumulate(sizes, initial=op.constant(0)))
    return [cut(op, x, axis, start, end) for start, end in itertools.pairwise(ends)]


@rules.register("Tile", since=6)
def as_concat(node: Call, op: Builder) -> Tensor:
    """Join copies."""
    x, repeats = node.inputs
    if not all(0 < times <= _MAX_COPIES for times in repeats.value):
        node.decline(f"it makes no copy, or more than {_MAX_COPIES}")
    for axis, times in enumerate(repeats.value):
        x = op.Concat(*[x] * times, axis=axis)
    return x


@rules.register("Tile", since=6)
def as_expand(node: Call, op: Builder) -> Tensor:
    """Expand a new axis before each one, and merge the two."""
    x, repeats = node.inputs
    counts = [item for axis in range(x.rank) for item in (op.Gather(repeats, axis), 1)]
    spread = op.Expand(op.Unsqueeze(x, list(range(0, 2 * x.rank, 2))), op.vector(*counts))
    return op.Reshape(spread, op.Shape(x) * repeats)


@rules.register("Expand")
def times_ones(node: Call, op: Builder) -> Tensor:
    """Multiply by ones of that shape."""
    x, shape = node.inputs
    ones = op.ConstantOfShape(shape, value=np.ones(1, x.dtype))
    return x & ones if x.dtype == bool else x * ones


@rules.register("ConstantOfShape")
def expanded_scalar(node: Call, op: Builder) -> Tensor:
    """Expand the one value."""
    return op.Expand(op.constant(node.get("value", np.zeros(1, np.float32)).reshape(())), node.inputs[0])


def _diagonals(op: Builder, x: Tensor) -> Tensor:
    """For each place in the last two axes, how far above the main diagonal it lies."""
    return count_to(op, op.size(x, -1)) - op.Unsqueeze(count_to(op, op.size(x, -2)), [1])


@rules.register("Trilu")
def triangle(node: Call, op: Builder) -> Tensor:
    """Mask the other triangle."""
    x, k = node.inputs[0], node.input(1) or op.constant(0)
    outside = _diagonals(op, x) < k if node["upper"] else _diagonals(op, x) > k
    return op.Where(outside, op.constant(0, x.dtype), x)


@rules.register("EyeLike")
def eye(node: Call, op: Builder) -> Tensor:
    """Compare the numbers of rows and columns."""
    return op.cast(op.Equal(_diagonals(op, node.inputs[0]), node["k"]), node.outputs[0].dtype)


@rules.register("OneHot")
def one_hot(node: Call, op: Builder) -> Any:
    """Compare the indices with a range."""
    indices, depth, values = node.inputs
    depth = op.Reshape(op.cast(depth, np.int64), [])
    axis, rank = node["axis"], indices.rank + 1
    indices = op.Unsqueeze(op.cast(indices, np.int64), [axis % rank])
    places = along(op, count_to(op, depth), axis, rank)
    hit = (
        op.Equal(indices, places) | op.Equal(indices + depth, places)
        if node.opset >= 11
        else op.Equal(indices, places)
    )
    return op.Where(hit, op.Gather(values, 1), op.Gather(values, 0))
