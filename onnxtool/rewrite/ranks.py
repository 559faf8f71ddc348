"""Does the work of nodes on tensors of more than four axes with four at most.

Such a tensor's data passes from node to node under a lower rank, and each node views it with the axes
that it treats alike merged. The tensor itself is built only if something still reads it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from onnx import TypeProto

from onnxtool.graph.types import Dim, shape_of
from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.tensor import Call, Declined, Tensor

MAX_RANK = 4
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity")
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")
_ELEMENTWISE = """Add Sub Mul Div Pow Mod Max Min Sum Where Equal Less Greater LessOrEqual GreaterOrEqual And
    Or Xor Not Cast Neg Abs Sign Sqrt Reciprocal Exp Log Erf Sin Cos Tanh Sigmoid Relu LeakyRelu Gelu
    HardSigmoid HardSwish Softplus Floor Ceil Round IsNaN IsInf""".split()  # noqa: SIM905


def is_high(type_: TypeProto | None) -> bool:
    return len(shape_of(type_) or ()) > MAX_RANK


def fewer_axes(node: Call, op: Builder) -> Any:
    """Merge the axes that move together, so that no tensor has more than four."""
    results = _lowered(node, op)
    if results is None:
        results = op.emit(node)
        op.forms |= {y.name: x for y, x in zip(node.outputs, results, strict=True) if y and x.is_constant}
        return results
    for y, result in zip(node.outputs, results, strict=False):
        if y and y.rank > MAX_RANK:
            op.forms[y.name] = result
    return [
        y and _view(op, result, [[size] for size in y.shape])
        for y, result in zip(node.outputs, results, strict=False)
    ]


def _lowered(node: Call, op: Builder) -> list[Tensor] | None:
    """The data of each output, in any shape of a low rank. None for a node that has to stay."""
    x, name = node.inputs[0], node.op
    if node.domain:
        return None
    if name in _RESHAPES:
        return [op.forms.get(x.name, x)]
    if name == "Transpose":
        return [_transposed(op, x, node["perm"] or range(x.rank)[::-1])]
    if name in _ELEMENTWISE:
        shapes = _broadcast([each.shape for each in node.inputs], MAX_RANK)
        return [op.again(node, *(_view(op, *pair) for pair in zip(node.inputs, shapes, strict=True)))]
    if name == "Expand":
        own, full = _broadcast([x.shape, node.outputs[0].shape], MAX_RANK)
        times = [1 if a == b else _size(b) for a, b in zip(own, full, strict=True)]
        if times.count(-1):
            raise Declined("it repeats its input a number of times that is open")
        return [op.Expand(_view(op, x, own), times)]
    if name == "MatMul" and min(each.rank for each in node.inputs) > 1:
        batches = _broadcast([each.shape[:-2] for each in node.inputs], MAX_RANK - 2)
        pairs = zip(node.inputs, batches, strict=True)
        return [op.MatMul(*(_view(op, m, [*batch, m.shape[-2:-1], m.shape[-1:]]) for m, batch in pairs))]
    per_tensor = (
        name.endswith(("QuantizeLinear", "DequantizeLinear"))
        and node.inputs[1:]
        and node.inputs[1].shape in ((), (1,))
    )
    if per_tensor or name == "Clip" or (name == "LayerNormalization" and node["axis"] in (-1, x.rank - 1)):
        rows = _view(op, x, [x.shape[:-1], x.shape[-1:]])
        return op.emit(node.changed([rows, *node.inputs[1:]], axis=None))
    if name == "GatherND" and not node["batch_dims"] and x.rank <= MAX_RANK:
        indices = node.inputs[1]
        return [op.again(node, x, _view(op, indices, [indices.shape[:-1], indices.shape[-1:]]))]
    return _along_axes(node, op)


def _along_axes(node: Call, op: Builder) -> list[Tensor] | None:
    """The ops that see a tensor as what lies before an axis, on it, and after it."""
    x, name = node.inputs[0], node.op

    def around(data: Tensor, axis: int, shape: Sequence[Dim]) -> Tensor:
        axis %= len(shape)
        return _view(op, data, [shape[:axis], [shape[axis]], shape[axis + 1 :]])

    if name == "Concat":
        return [op.Concat(*(around(each, node["axis"], each.shape) for each in node.inputs), axis=1)]
    if name in ("Gather", "Split") or (name in ("Softmax", "LogSoftmax") and node.opset >= 13):
        rest = [_view(op, node.inputs[1], [node.inputs[1].shape])] if name == "Gather" else node.inputs[1:]
        return op.emit(node.changed([around(x, node["axis"], x.shape), *rest], axis=1))
    if (name == "Slice" or name in _REDUCTIONS) and (axes := node.input("axes")) and axes.length(0):
        shape = list(x.shape)
        for position, axis in enumerate(axes.value):
            x = around(x, axis, shape)
            if name == "Slice":
                given = map(node.input, ("starts", "ends", "steps"))
                start, end, step = (each and [each.value[position]] for each in given)
                x = op.Slice(x, start, end, [1], step)
            else:
                x = op.node(name, x, [1])
            shape[axis] = node.outputs[0].shape[axis] if name == "Slice" else 1
        return [x]
    return None


def _size(sizes: Sequence[Any]) -> int:
    return math.prod(sizes) if all(isinstance(size, int) for size in sizes) else -1


def _view(op: Builder, x: Tensor, groups: Sequence[Sequence[Dim]]) -> Tensor:
    """The data of `x`, with an axis for each group of sizes."""
    x, shape = op.forms.get(x.name, x), list(map(_size, groups))
    if shape.count(-1) > 1 or 0 in shape:
        raise Declined("a tensor is empty, or has several open sizes. Fix them with `shapes`")
    if x.dims is not None and [_size([size]) for size in x.dims] == shape:
        return x
    return op.constant(x.value.reshape(shape)) if x.is_constant else op.Reshape(x, shape)


def _broadcast(shapes: Sequence[Sequence[Dim]], limit: int) -> list[list[list[Dim]]]:
    """Each shape in groups of neighbouring axes, along which the same tensors are repeated."""
    rank = max(map(len, shapes))
    axes = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    sized = [sizes for sizes in axes if set(sizes) != {1}]
    runs = [list(run) for _, run in itertools.groupby(sized, lambda sizes: [size == 1 for size in sizes])]
    if len(runs) > limit:
        raise Declined("too many of its axes are broadcast in turn")
    return [[[sizes[i] for sizes in run] for run in runs] for i in range(len(shapes))]


def _transposed(op: Builder, x: Tensor, perm: Sequence[int]) -> Tensor:
    shape = x.shape
    now = [axis for axis in range(x.rank) if shape[axis] != 1]
    runs: list[list[int]] = []  # of axes that stay neighbours, in their new order
    for axis in filter(now.__contains__, perm):
        if runs and now.index(axis) == now.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    order, x = sorted(runs), op.forms.get(x.name, x)

    def view(*groups: list[list[int]]) -> Tensor:
        return _view(op, x, [[shape[axis] for run in group for axis in run] for group in groups])

    if 1 < len(runs) <= MAX_RANK:
        return op.Transpose(view(*([run] for run in order)), perm=list(map(order.index, runs)))
    for done, run in enumerate(runs):  # each is brought in front of those that are still out of place
        if (at := order.index(run)) > done:
            x = op.Transpose(view(order[:done], order[done:at], [run], order[at + 1 :]), perm=[0, 2, 1, 3])
            order.insert(done, order.pop(at))
    return x
