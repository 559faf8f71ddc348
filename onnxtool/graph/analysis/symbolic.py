"""Symbolic shape inference, corrected where the library states a size that it cannot know. Worker only.

A wrong size is worse than none: a piece that is cut out with it fails, and a healthy node gets the blame.
"""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnx import ModelProto
from onnx_shape_inference import ShapeInferenceContext, infer_symbolic_shapes, registry

Dims = list[Any]
_TO_THE_END = 2**31 - 1
# The shape of each output that it speaks of, None if unknown; or None to keep the library's answer.
Correction = Callable[[ShapeInferenceContext, ir.Node, Dims], list[Dims | None] | None]


for library in ("onnx_ir", "onnx_shape_inference"):
    logging.getLogger(library).setLevel(logging.ERROR)  # their warnings would land in a backend's log


def infer(model: ModelProto) -> ModelProto:
    # It refuses some valid models and raises on a conflict; what it found before that still holds.
    with contextlib.suppress(Exception):
        converted = ir.from_proto(model)
        with contextlib.suppress(Exception):
            infer_symbolic_shapes(converted, warn_on_missing=False)
        return ir.to_proto(converted)
    return model


def _corrects(domain: str, *ops: str) -> Callable[[Correction], None]:
    def replace(op: str, version: int, correction: Correction) -> None:
        usual = registry.get(domain, op, version)

        @registry.register(domain, op, since_version=version)
        def corrected(context: ShapeInferenceContext, node: ir.Node) -> None:
            data = node.inputs[0] if node.inputs else None
            shapes = correction(context, node, list(data.shape)) if data and data.shape is not None else None
            if data and shapes is not None:
                for output, dims in zip(node.outputs, shapes, strict=False):
                    context.set_shape_and_dtype(output, None if dims is None else ir.Shape(dims), data.dtype)
            elif usual:
                usual(context, node)

    def register(correction: Correction) -> None:
        registry.collect()
        for op in ops:
            for version in registry.version_boundaries(domain, op):
                replace(op, version, correction)

    return register


def _computed(node: ir.Node) -> ir.Value | None:
    """The second input, if it is given and is no constant."""
    second = node.inputs[1] if node.inputs[1:] else None
    return second if second is not None and ir.convenience.get_const_tensor(second) is None else None


def _numbers(context: ShapeInferenceContext, value: ir.Value) -> list[Any] | None:
    stored = ir.convenience.get_const_tensor(value)
    return context.get_symbolic_value(value) if stored is None else stored.numpy().ravel().tolist()


def _with(dims: Dims, axis: int, size: Any) -> Dims | None:
    if not -len(dims) <= axis < len(dims):
        return None
    return [size if place == axis % len(dims) else dim for place, dim in enumerate(dims)]


@_corrects("", "Split")
def _split(context: ShapeInferenceContext, node: ir.Node, dims: Dims) -> list[Dims | None] | None:
    if (lengths := _computed(node)) is None:
        return None
    sizes = context.get_symbolic_value(lengths) or [context.new_symbolic_dim() for _ in node.outputs]
    return [_with(dims, node.attributes.get_int("axis", 0), size) for size in sizes]


@_corrects("", "Squeeze")
def _squeeze(context: ShapeInferenceContext, node: ir.Node, dims: Dims) -> list[Dims | None] | None:
    if (computed := _computed(node)) is not None:
        axes = context.get_symbolic_value(computed)
        if not axes or not all(isinstance(axis, int) for axis in axes):
            return [None]
        return [[dim for place, dim in enumerate(dims) if not {place, place - len(dims)} & {*axes}]]
    says_which = any(node.inputs[1:]) or "axes" in node.attributes
    return None if says_which or all(isinstance(dim, int) for dim in dims) else [None]  # any may be 1


@_corrects("", "Slice")
def _slice(context: ShapeInferenceContext, node: ir.Node, dims: Dims) -> list[Dims | None] | None:
    """The library takes the first 512 of an open length for 512, though there may be fewer."""
    given: list[Any] = [value and _numbers(context, value) for value in (*node.inputs[1:], None, None)[:4]]
    stated = [numbers for value, numbers in zip(node.inputs[1:], given, strict=False) if value]
    if not stated or not all(numbers and all(isinstance(n, int) for n in numbers) for numbers in stated):
        return None
    starts, ends = stated[:2]
    axes, steps = given[2] or range(len(starts)), given[3] or [1] * len(starts)
    sizes, guessed = list(dims), False
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        if isinstance(dims[axis], int):
            sizes[axis] = len(range(dims[axis])[start:end:step])
        elif (start, step) != (0, 1) or end < _TO_THE_END:
            sizes[axis] = context.new_symbolic_dim()
            guessed |= (
                0 <= start < end - 1 and end < _TO_THE_END
            )  # a single element is an index, and is there
    return [sizes] if guessed else None


@_corrects("", "Unique")
def _unique(context: ShapeInferenceContext, node: ir.Node, dims: Dims) -> list[Dims | None] | None:
    axis = node.attributes.get_int("axis")
    return None if axis is None else [_with(dims, axis, context.new_symbolic_dim())]


@_corrects("", "Resize")
def _resize(context: ShapeInferenceContext, node: ir.Node, dims: Dims) -> list[Dims | None] | None:
    if node.attributes.get_string("keep_aspect_ratio_policy", "stretch") == "stretch":
        return None
    return [[context.new_symbolic_dim() for _ in dims]]


@_corrects("", "CausalConvWithState")
def _causal_conv(_context: ShapeInferenceContext, _node: ir.Node, dims: Dims) -> list[Dims | None]:
    return [dims, None]  # the library leaves dilation out of the state's length


@_corrects("com.microsoft", "QLinearGlobalAveragePool", "QLinearAveragePool")
def _pool(context: ShapeInferenceContext, node: ir.Node, dims: Dims) -> list[Dims | None]:
    kept = (0, len(dims) - 1 if node.attributes.get_int("channels_last") else 1)
    size = (lambda: 1) if "Global" in node.op_type else context.new_symbolic_dim
    return [[dim if place in kept else size() for place, dim in enumerate(dims)]]


@_corrects("com.microsoft", "QLinearReduceMean")
def _mean(_context: ShapeInferenceContext, _node: ir.Node, _dims: Dims) -> list[Dims | None]:
    return [None]


@_corrects("com.microsoft", "QGemm")
def _gemm(_context: ShapeInferenceContext, node: ir.Node, dims: Dims) -> list[Dims | None] | None:
    """With a scale for it, the result is quantized as the first input is."""
    if not any(node.inputs[7:]):
        return None
    other = node.inputs[3] and node.inputs[3].shape
    if not other or len(other) != 2 or len(dims) != 2:
        return [None]
    return [[dims[bool(node.attributes.get_int("transA"))], other[not node.attributes.get_int("transB")]]]
