"""Why an IR layer is refused: found by varying one thing at a time, and else from OpenVINO's words."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from onnx import TensorProto, TypeProto, helper

from onnxtool.backends.base import Backend
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.cause import Reason
from onnxtool.experiment.failure import abnormal, short_reason
from onnxtool.graph.openvino.ir_edit import reader_lacks
from onnxtool.graph.openvino.ir_xml import Layer, Port
from onnxtool.graph.types import dtype_name, dtype_of, shape_of, type_text

_MAX_OPSET = 100

Types = Mapping[Port, TypeProto]


def is_unknown(layer: Layer, outcome: Outcome) -> bool:
    """Whether the reader lacks this layer's own op, and not one in its body."""
    return bool(reader_lacks(outcome.message)) and layer.type in ["", *outcome.message.split()]


def explain(
    backend: Backend, layer: Layer, outcome: Outcome, types: Types, retry: Callable[[Types], Outcome]
) -> Reason:
    """`retry` tries the layer alone, with other types for its inputs."""
    op = layer.type or "A layer without a type"
    if outcome.status != "error":
        return abnormal(outcome, op)
    if None in layer.sources:
        return "invalid", f"No edge leads to input {layer.sources.index(None)} of {op}."
    if is_unknown(layer, outcome):
        if home := _home(layer, lambda: retry(types)):
            return "opset", f"This OpenVINO has no {op} in {layer.version}, but has one in {home}."
        return "op", f"{op} ({layer.version}) is not implemented. It needs an extension or a newer OpenVINO."
    reason = short_reason(backend, outcome)
    if plain := backend.in_plain_words(outcome, op):
        return backend.stated_cause(outcome), plain
    fed = {port: types[port] for port in layer.sources if port and port.layer.type != "Const"}
    if not retry(types).ok:
        for dtype in (TensorProto.FLOAT, TensorProto.INT32):
            others = sorted(
                {dtype_name(dtype_of(type_)) for type_ in fed.values() if dtype_of(type_) != dtype}
            )
            retyped = {port: helper.make_tensor_type_proto(dtype, shape_of(t)) for port, t in fed.items()}
            if others and retry({**types, **retyped}).ok:
                return "dtype", f"{op} does not take {' and '.join(others)} here; {dtype_name(dtype)} works."
        for size in (1, 4):
            fixed = {port: _fixed(type_, size) for port, type_ in fed.items()}
            if fixed != fed and retry({**types, **fixed}).ok:
                return "shape", f"{op} needs fixed sizes, and gets {', '.join(map(type_text, fed.values()))}."
    cause = backend.stated_cause(outcome)
    for name, value in layer.data.items():
        if cause == "attribute" and re.search(rf"(?<![\w-]){re.escape(value)}(?![\w-])", reason):
            return cause, f"{op} has no {name} {value!r}."
    return cause, f"{op} is refused: {reason}."


def _fixed(type_: TypeProto, size: int) -> TypeProto:
    shape = shape_of(type_)
    sizes = None if shape is None else [dim if isinstance(dim, int) else size for dim in shape]
    return helper.make_tensor_type_proto(dtype_of(type_), sizes)


def _home(layer: Layer, retry: Callable[[], Outcome]) -> str | None:
    """The first opset that has the layer's op."""
    stated = dict(layer.element.attrib)
    try:
        for number in range(1, _MAX_OPSET):
            layer.element.set("version", f"opset{number}")
            if not (lacking := reader_lacks(retry().message)):
                return f"opset{number}"
            if lacking == "opset":
                break
        return None
    finally:
        layer.element.attrib = stated
