"""How each kind of node is written. A handler takes the node and its function, and returns an expression.

They run in the worker process. An op without one here goes to `typed_call`, or else to `node_factory`.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any, Protocol

import numpy as np

from onnxtool.converters.job import Unsupported
from onnxtool.converters.openvino_python import calls
from onnxtool.converters.openvino_python.spelling import Code, call, literal, shortened, snake
from onnxtool.core.registry import Registry

INLINE_ELEMENTS = 16

_NUMPY_TYPES = {"boolean", "f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"}
_DESCRIPTION_FIELDS = (
    *("input_index", "body_parameter_index", "body_value_index", "output_index", "iteration"),
    *("start", "stride", "part_size", "end", "axis"),
)

handlers = Registry("openvino-python")


class Function(Protocol):
    """The function of the script that is being written, as a handler sees it."""

    script: Any

    def inputs(self, node: Any) -> list[Code]: ...
    def store(self, array: np.ndarray[Any, Any]) -> Code: ...
    def state(self, node: Any) -> Code: ...
    def body(self, model: Any, word: str) -> Code: ...


def typed_call(node: Any, function: Function) -> Code:
    typed = function.script.typed(node)
    assert typed
    return typed.source(function.inputs(node))


def node_factory(node: Any, function: Function) -> Code:
    return call(
        "create", calls.version(node), node.get_type_name(), function.inputs(node), node.get_attributes()
    )


@handlers.register("Parameter")
def parameter(node: Any, function: Function) -> Code:
    shape = node.get_partial_shape()
    sizes = list(shape.to_shape()) if shape.is_static else shape
    return call("opset1.parameter", sizes, node.get_element_type())


@handlers.register("Result")
def result(node: Any, function: Function) -> Code:
    return call("opset13.result", *function.inputs(node))


@handlers.register("Constant")
def constant(node: Any, function: Function) -> Code:
    kind, shape = node.get_element_type(), list(node.get_output_shape(0))
    if kind.is_dynamic():
        raise Unsupported("A constant without an element type cannot be made from Python.", "dtype")
    if kind.to_string() == "string":
        texts = np.array(node.get_value_strings(), object).reshape(shape).tolist()
        return call(
            "op.Constant", call("np.array", texts, Code("str")) if all(shape) else _empty(shape, "str")
        )
    if math.prod(shape) <= INLINE_ELEMENTS:
        source = call("opset13.constant", _values(node, shape) if all(shape) else _empty(shape, "int"), kind)
        # Not every bit pattern survives as a number: those go to the weights file after all.
        with contextlib.suppress(RuntimeError, TypeError):
            if content(eval(source, function.script.namespace)) == content(node):
                return source
    if kind.to_string() in _NUMPY_TYPES:
        return call("opset13.constant", function.store(node.data))
    return call("packed", function.store(_bytes(node)), kind, shape)


def _empty(shape: list[int], dtype: str) -> Code:
    return call("np.zeros", shape, Code(dtype))


def _values(node: Any, shape: list[int]) -> Any:
    kind = node.get_element_type()
    if kind.to_string() in _NUMPY_TYPES:
        values = node.data.reshape(shape).tolist()
    else:
        values = node.get_data(dtype=np.float32 if kind.is_real() else np.int32).reshape(shape).tolist()
    return values if kind.to_string() == "f64" else shortened(values)


def _bytes(node: Any) -> np.ndarray[Any, Any]:
    return node.data.reshape(-1).view(np.uint8)


def content(node: Any) -> tuple[Any, ...]:
    """A constant's type, shape and data, for comparing."""
    kind, shape = node.get_element_type().to_string(), list(node.get_output_shape(0))
    if not all(shape):
        return kind, shape
    return kind, shape, node.get_value_strings() if kind == "string" else _bytes(node).data


@handlers.register("ReadValue", since=6)
def read_value(node: Any, function: Function) -> Code:
    return call("op.read_value", *function.inputs(node), function.state(node))


@handlers.register("Assign", since=6)
def assign(node: Any, function: Function) -> Code:
    return call("assign", *function.inputs(node), function.state(node))


@handlers.register("If")
def if_else(node: Any, function: Function) -> Code:
    branches = []
    for number, word in enumerate(("then", "else")):
        body = function.body(node.get_function(number), word)
        ties = (node.get_input_descriptions(number), node.get_output_descriptions(number))
        branches.append(Code(f"({body}, {', '.join(literal(_ties(listed)) for listed in ties)})"))
    return _spread("if_else", function.inputs(node), *branches)


@handlers.register("Loop", "TensorIterator")
def iterate(node: Any, function: Function) -> Code:
    kind = node.get_type_name()
    return _spread(
        "iterate",
        call(f"op.{snake(kind)}"),
        function.inputs(node),
        function.body(node.get_function(), "body"),
        _ties(node.get_input_descriptions()),
        _ties(node.get_output_descriptions()),
        *([Code(f"ports={literal(node.get_special_body_ports())}")] if kind == "Loop" else []),
    )


def _ties(descriptions: list[Any]) -> Code:
    made = [
        call(
            f"op.util.{type(tie).__name__}",
            **{f: getattr(tie, f) for f in _DESCRIPTION_FIELDS if hasattr(tie, f)},
        )
        for tie in descriptions
    ]
    return Code(f"[{_lines(made)}]" if made else "[]")


def _spread(name: str, *args: Any) -> Code:
    return Code(f"{name}({_lines(args)})")


def _lines(items: Any) -> str:
    return "".join(f"\n{literal(item)},".replace("\n", "\n    ") for item in items) + "\n"
