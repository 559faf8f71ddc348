"""Hetu's ops as ONNX nodes. Hetu has no rank 0: what ONNX would make a scalar has the shape (1,)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxtool.converters.builder import Builder
from onnxtool.converters.job import Unsupported
from onnxtool.core.registry import Registry
from onnxtool.rewrite.tensor import Tensor

# The attributes worth showing. A node has many more, which belong to Hetu's runtime.
SETTINGS = (
    *("const_attr", "matmul_attr_trans_A", "matmul_attr_trans_B"),
    *("padding", "stride", "kernel_H", "kernel_W"),
    *("eps", "paddings", "mode", "constant_values", "begin_pos", "output_shape", "axis", "perm", "axes"),
    *("keepdims", "num_classes", "keep_prob", "indices", "splits", "target_shape", "add_axes"),
)
_END = np.iinfo(np.int64).max
_ALIKE = {
    "AbsOp": "Abs",
    "AddOp": "Add",
    "DivOp": "Div",
    "ExpOp": "Exp",
    "MinusOp": "Sub",
    "MulOp": "Mul",
    "OppositeOp": "Neg",
    "ReluOp": "Relu",
    "SigmoidOp": "Sigmoid",
    "SqrtOp": "Sqrt",
    "SumOp": "Sum",
    "TanhOp": "Tanh",
}

handlers = Registry("hetu")


def array(held: Any) -> np.ndarray[Any, Any]:
    return np.asarray(held.asnumpy() if hasattr(held, "asnumpy") else held)


def _pair(value: Any) -> list[int]:
    return [int(size) for size in np.broadcast_to(value, 2)]


def _ran(shape: Any) -> tuple[int, ...]:
    assert shape is not None  # an executor that has not run is refused before any handler
    return shape


def _with_axes(b: Builder, op: str, x: Tensor, axes: list[int], **attributes: Any) -> Tensor:
    """One of the ops whose `axes` moved from an attribute to an input."""
    if b.opset >= (18 if op == "ReduceMean" else 13):
        return b.op(op, x, axes, **attributes)
    return b.op(op, x, axes=axes, **attributes)


def _flat(b: Builder, x: Tensor) -> Tensor:
    return x if x.rank == 1 else b.op("Reshape", x, [-1])


@handlers.register(*_ALIKE)
def elementwise(b: Builder, node: Any, *inputs: Tensor) -> Tensor:
    return b.op(_ALIKE[node.op_type], *inputs)


@handlers.register("DropoutOp", "DataH2DOp", "DataD2HOp", "StopGradientOp")
def identity(b: Builder, node: Any, x: Tensor) -> Tensor:
    """None of these does anything at inference."""
    return x


@handlers.register("AddByConstOp", "MulByConstOp")
def by_constant(b: Builder, node: Any, x: Tensor) -> Tensor:
    return b.op(node.op_type[:3], x, b.constant(node.const_attr, x.dtype))


@handlers.register("DivConstOp", "MinusByConstOp")
def constant_first(b: Builder, node: Any, x: Tensor) -> Tensor:
    return b.op("Div" if node.op_type == "DivConstOp" else "Sub", b.constant(node.const_attr, x.dtype), x)


@handlers.register("ReciprocalSqrtOp")
def reciprocal_sqrt(b: Builder, node: Any, x: Tensor) -> Tensor:
    return b.op("Reciprocal", b.op("Sqrt", x))


@handlers.register("LogOp")
def log(b: Builder, node: Any, x: Tensor) -> Tensor:
    eps = getattr(node, "eps", None)  # Hetu takes the logarithm of no less than this
    return b.op("Log", b.op("Max", x, float(eps)) if eps else x)


@handlers.register("LeakyReluOp")
def leaky_relu(b: Builder, node: Any, x: Tensor) -> Tensor:
    return b.op("LeakyRelu", x, alpha=float(node.const_attr))


@handlers.register("GeluOp")
def gelu_by_erf(b: Builder, node: Any, x: Tensor) -> Tensor:
    gate = b.op("Add", b.op("Erf", b.op("Div", x, math.sqrt(2))), 1.0)
    return b.op("Mul", b.op("Mul", x, gate), 0.5)


@handlers.register("GeluOp", since=20)
def gelu(b: Builder, node: Any, x: Tensor) -> Tensor:
    return b.op("Gelu", x)


@handlers.register("SoftmaxOp", "LogSoftmaxOp")
def softmax(b: Builder, node: Any, x: Tensor) -> Tensor:
    return b.op(node.op_type.removesuffix("Op"), x, axis=-1)


@handlers.register("WhereOp", "WhereConstOp")
def where(b: Builder, node: Any, condition: Tensor, x: Tensor, y: Tensor | None = None) -> Tensor:
    """WhereConstOp calls itself WhereOp, and has a constant in place of the third input."""
    return b.op("Where", b.cast(condition, np.bool_), x, y or b.constant(node.const_attr, x.dtype))


@handlers.register("MatMulOp", "BatchMatMulOp")
def matmul(b: Builder, node: Any, left: Tensor, right: Tensor) -> Tensor:
    def turned(x: Tensor, wanted: bool) -> Tensor:
        return b.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]) if wanted else x

    return b.op("MatMul", turned(left, node.matmul_attr_trans_A), turned(right, node.matmul_attr_trans_B))


@handlers.register("LinearOp")
def linear(b: Builder, node: Any, *inputs: Tensor) -> Tensor:
    return b.op("Gemm", *inputs, transA=int(node.matmul_attr_trans_A), transB=int(node.matmul_attr_trans_B))


@handlers.register("Conv2dOp", "Conv2dAddBiasOp")
def conv(b: Builder, node: Any, *inputs: Tensor) -> Tensor:
    return b.op("Conv", *inputs, pads=_pair(node.padding) * 2, strides=_pair(node.stride))


def _window(node: Any) -> dict[str, list[int]]:
    return {"kernel_shape": [int(node.kernel_H), int(node.kernel_W)], "strides": _pair(node.stride)}


@handlers.register("Max_Pool2dOp")
def max_pool(b: Builder, node: Any, x: Tensor) -> Tensor:
    pads, window = _pair(node.padding), _window(node)
    if np.less(pads, window["kernel_shape"]).all():
        return b.op("MaxPool", x, pads=pads * 2, **window)
    return b.op("MaxPool", b.op("Pad", x, [0, 0, *pads] * 2, -np.inf), **window)


@handlers.register("Avg_Pool2dOp")
def average_pool(b: Builder, node: Any, x: Tensor) -> Tensor:
    pads, window = _pair(node.padding), _window(node)
    if np.less(pads, window["kernel_shape"]).all():  # runtimes refuse a window that holds only padding
        return b.op("AveragePool", x, pads=pads * 2, count_include_pad=1, **window)
    return b.op("AveragePool", b.op("Pad", x, [0, 0, *pads] * 2), **window)


@handlers.register("Batch_NormalizationOp")
def batch_norm(b: Builder, node: Any, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    if node.running_mean is None or node.running_var is None:
        raise Unsupported("It has no running statistics yet. Run the executor once, or load them.", "weights")
    mean, variance = (
        b.constant(array(held).ravel(), x.dtype) for held in (node.running_mean, node.running_var)
    )
    # Hetu's momentum weighs the new batch, ONNX's the old value.
    settings = {"epsilon": float(node.eps), "momentum": 1.0 - float(node.momentum)}
    return b.op("BatchNormalization", x, _flat(b, scale), _flat(b, bias), mean, variance, **settings)


@handlers.register("Instance_Normalization2dOp")
def instance_norm(b: Builder, node: Any, x: Tensor) -> Tensor:
    ones = np.ones(_ran(x.shape)[1], x.dtype)
    return b.op("InstanceNormalization", x, ones, 0 * ones, epsilon=float(node.eps))


@handlers.register("Layer_NormalizationOp")
def layer_norm_by_parts(b: Builder, node: Any, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    centred = b.op("Sub", x, b.op("ReduceMean", x, axes=[-1]))
    variance = b.op("ReduceMean", b.op("Mul", centred, centred), axes=[-1])
    normal = b.op("Div", centred, b.op("Sqrt", b.op("Add", variance, float(node.eps))))
    return b.op("Add", b.op("Mul", normal, _flat(b, scale)), _flat(b, bias))


@handlers.register("Layer_NormalizationOp", since=17)
def layer_norm(b: Builder, node: Any, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return b.op("LayerNormalization", x, _flat(b, scale), _flat(b, bias), axis=-1, epsilon=float(node.eps))


@handlers.register("ReduceSumOp", "ReduceMeanOp")
def reduce(b: Builder, node: Any, x: Tensor) -> Tensor:
    """Hetu has a `keepdims` for each axis."""
    op, axes = node.op_type.removesuffix("Op"), [int(axis) % x.rank for axis in node.axes]
    dropped = sorted(axis for axis, keep in zip(axes, node.keepdims, strict=True) if not keep)
    if len(dropped) == x.rank:
        dropped.pop()
    if not axes:
        return x
    if len(dropped) in (0, len(axes)):
        return _with_axes(b, op, x, axes, keepdims=int(not dropped))
    return _with_axes(b, "Squeeze", _with_axes(b, op, x, axes, keepdims=1), dropped)


@handlers.register("OneHotOp")
def one_hot(b: Builder, node: Any, indices: Tensor) -> Tensor:
    return b.op("OneHot", b.cast(indices, np.int64), np.int64(node.num_classes), np.array([0, 1], np.float32))


@handlers.register("EmbeddingLookUp")
def embedding(b: Builder, node: Any, table: Tensor, indices: Tensor) -> Tensor:
    return b.op("Gather", table, indices if indices.dtype == np.int32 else b.cast(indices, np.int64))


@handlers.register("ConcatOp", "ConcatenateOp")
def concat(b: Builder, node: Any, *inputs: Tensor) -> Tensor:
    return b.op("Concat", *inputs, axis=int(node.axis))


@handlers.register("TransposeOp")
def transpose(b: Builder, node: Any, x: Tensor) -> Tensor:
    order = reversed(range(x.rank)) if node.perm is None else node.perm
    return b.op("Transpose", x, perm=[int(axis) % x.rank for axis in order])


@handlers.register("PadOp")
def pad(b: Builder, node: Any, x: Tensor) -> Tensor:
    pairs = [[0, 0]] * (x.rank - len(node.paddings)) + [_pair(pair) for pair in node.paddings]
    pads, mode = [pair[side] for side in (0, 1) for pair in pairs], node.mode.lower()
    if mode == "constant":
        return b.op("Pad", x, pads, b.constant(node.constant_values, x.dtype))
    sizes = _ran(x.shape)
    once = all(
        max(pair) < size for pair, size in zip(pairs, sizes, strict=True)
    )  # runtimes reflect no further
    if mode == "edge" or (mode == "reflect" and once):
        return b.op("Pad", x, pads, mode=mode)
    padded = [axis for axis, pair in enumerate(pairs) if any(pair)]
    if mode not in ("reflect", "symmetric", "wrap") or any(map(x.varies, padded)):
        raise Unsupported(f"ONNX cannot pad these axes in the mode {node.mode}.")
    for axis in padded:
        x = b.op("Gather", x, np.pad(np.arange(sizes[axis], dtype=np.int64), pairs[axis], mode), axis=axis)
    return x


@handlers.register("Array_ReshapeOp")
def reshape(b: Builder, node: Any, x: Tensor) -> Tensor:
    given = [int(size) for size in node.output_shape]
    varying = [axis for axis in range(x.rank) if x.varies(axis)]
    if not varying or not b.batch_size:
        return b.op("Reshape", x, given)
    # Hetu models often spell the batch size out. The size in which the batch lands must be left open.
    before, after = _ran(x.shape), list(_ran(b.shape))
    landings = {axis: _landing(math.prod(before[:axis]), given, after, b.batch_size) for axis in varying}
    if len(set(landings.values())) > 1:
        return _reshape_by_shape(b, x, landings)
    axis = landings[varying[0]]
    if -1 in given and after[axis] % b.batch_size:
        return b.op("Reshape", x, given)
    after[axis] = -1
    return b.op("Reshape", x, after)


def _landing(lead: int, given: list[int], after: list[int], batch_size: int) -> int:
    """The axis of a reshape's result that takes in the one whose earlier axes hold `lead` elements."""
    starts = [axis for axis in range(len(after)) if math.prod(after[:axis]) <= lead]
    if batch_size == 1:  # which fits any of them: trust the open one, else take the first
        exact = [axis for axis in starts if math.prod(after[:axis]) == lead] or starts[-1:]
        starts = [axis for axis in exact if given[axis] == -1 and after[axis] == 1] or exact[:1]
    return starts[-1]


def _reshape_by_shape(b: Builder, x: Tensor, landings: dict[int, int]) -> Tensor:
    """Reshape has one open size. Where the batch lands in several, each is scaled as its source is."""
    before, after, shape = _ran(x.shape), _ran(b.shape), b.op("Shape", x)
    sizes = [b.constant([size], np.int64) for size in after]
    for source, axis in landings.items():
        sizes[axis] = b.op("Div", b.op("Mul", sizes[axis], b.op("Gather", shape, [source])), [before[source]])
    made = b.op("Reshape", x, b.op("Concat", *sizes, axis=0))
    made.dims = tuple(None if axis in landings.values() else size for axis, size in enumerate(after))
    return made


@handlers.register("SliceOp")
def slice_(b: Builder, node: Any, x: Tensor) -> Tensor:
    sizes = getattr(node, "ori_output_shape", node.output_shape)  # `output_shape` loses its -1 in a run
    spans = {
        axis: (int(start), _END if size == -1 else int(start + size))
        for axis, (start, size) in enumerate(zip(node.begin_pos, sizes, strict=True))
        if start or size not in (-1, _ran(x.shape)[axis])  # a whole axis stays whole in any batch
    }
    return b.op("Slice", x, *zip(*spans.values(), strict=True), list(spans)) if spans else x


@handlers.register("SplitOp")
def split(b: Builder, node: Any, x: Tensor) -> Tensor:
    """One piece along each of `axes`. The last piece takes the remainder."""
    sizes, dims = _ran(x.shape), list(x.dims or ())
    for axis, index, pieces in zip(node.axes, node.indices, node.splits, strict=True):
        last = index == pieces - 1
        span: tuple[Any, Any]
        if x.varies(axis):
            part = b.op("Div", b.op("Gather", b.op("Shape", x), [axis]), [pieces])
            span = b.op("Mul", part, [index]), [_END] if last else b.op("Mul", part, [index + 1])
            dims[axis] = None
        else:
            size = sizes[axis] // pieces
            span = [index * size], [_END if last else (index + 1) * size]
            dims[axis] = _ran(b.shape)[axis]
        x = b.op("Slice", x, *span, [axis])
        x.dims = tuple(dims)
    return x


@handlers.register("BroadcastToOp")
def broadcast_to(b: Builder, node: Any, x: Tensor, like: Tensor) -> Tensor:
    varies = any(map(like.varies, range(like.rank)))
    made = b.op("Expand", x, b.op("Shape", like) if varies else list(_ran(like.shape)))
    made.dims = like.dims
    return made


@handlers.register("BroadcastShapeOp")
def broadcast_shape(b: Builder, node: Any, x: Tensor) -> Tensor:
    target = list(_ran(b.shape))
    if node.add_axes and x.rank + len(node.add_axes) == len(target):
        x = _with_axes(b, "Unsqueeze", x, sorted(int(axis) % len(target) for axis in node.add_axes))
    for axis in range(-x.rank, 0):
        if x.varies(axis):
            target[axis] = 1  # which leaves it as it is
    return b.op("Expand", x, target)
