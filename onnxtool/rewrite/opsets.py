"""Says one node in another opset.

Most versions of an op only add types or move an attribute to an input, which the schemas tell. The few
that change the meaning have an adapter here.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import defs

from onnxtool.graph import schemas
from onnxtool.rewrite import evaluate
from onnxtool.rewrite.tensor import Call, Declined

_AS_INPUT = {"value": "constant_value", "k": "K"}
_AS_ATTRIBUTE = {new: old for old, new in _AS_INPUT.items()}


def restate(call: Call, opset: int) -> Call:
    """The node as `opset` spells it. Declines if that opset has no one node for it."""
    old, new = call.schema, schemas.schema(call.op, call.domain, opset)
    if old is None or (new and new.since_version == old.since_version):
        return call
    if new is None or new.deprecated:
        raise Declined(f"opset {opset} has no {call.op}")
    up = opset > call.opset
    for since, adapt in _ADAPTERS.get(call.op, {}).items():
        if min(opset, call.opset) < since <= max(opset, call.opset):
            call = adapt(call, up)
    moved = _move_operands(call, old, new, opset)
    try:
        evaluate.output_types(moved)
    except Declined:
        evaluate.output_types(call)  # if the node never was valid, that is the better reason
        raise
    return moved


def _move_operands(call: Call, old: defs.OpSchema, new: defs.OpSchema, opset: int) -> Call:
    formal = schemas.attributes(new)
    slots = [parameter.name for parameter in new.inputs]
    inputs = call.inputs + [None] * (len(slots) - len(call.inputs))
    changes: dict[str, object] = {}
    for name in call.attributes:
        value = call[name]
        if name in formal:
            if isinstance(value, str) and _mentions(old, name, value) and not _mentions(new, name, value):
                raise Declined(f"{call.op} has no {name}={value} at opset {opset}")
            continue
        changes[name] = None
        if (slot := _AS_INPUT.get(name, name)) in slots:
            like_data = new.inputs[slots.index(slot)].type_str == new.inputs[0].type_str
            inputs[slots.index(slot)] = call.builder.constant(
                [value] if name == "k" else value, inputs[0].dtype if like_data else None
            )
        elif not _is_idle(call, name):
            raise Declined(f"{call.op} has no attribute {name} at opset {opset}")
    for position in range(min(new.max_input, len(inputs)), len(inputs)):
        if (x := inputs[position]) is not None:
            name = _AS_ATTRIBUTE.get(old.inputs[position].name, old.inputs[position].name)
            if name not in formal or not x.is_constant:
                raise Declined(f"{call.op} has no input {name} at opset {opset}")
            changes[name] = x.value if x.value.size else None
    if any(call.outputs[new.max_output :]):
        raise Declined(f"{call.op} has fewer outputs at opset {opset}")
    inputs = inputs[: new.max_input]
    while inputs and inputs[-1] is None:
        inputs.pop()
    return replace(call, opset=opset).changed(inputs, **changes)


def _mentions(schema: defs.OpSchema, attribute: str, value: str) -> bool:
    """The values that a string attribute may take are listed only in prose."""
    formal = schemas.attributes(schema).get(attribute)
    prose = f"{formal.description if formal else ''} {schema.doc}"
    return bool(re.search(rf"\b{re.escape(value)}\b", prose))


def _is_idle(call: Call, name: str) -> bool:
    """Whether leaving an attribute out changes nothing."""
    if name == "dilations":
        return set(call[name]) <= {1}
    if name == "noop_with_empty_axes" and (axes := call.input("axes")):
        return not call[name] or axes.length(0) > 0
    return name in ("consumed_inputs", "is_test") or call[name] == call.changed(**{name: None})[name]


def _last_axis_only(call: Call, up: bool) -> Call:
    """Before opset 13 these ops work on all axes from `axis` on, so the two agree only on the last."""
    axis = call["axis"]
    if axis != -1 and axis != call.inputs[0].rank - 1:
        raise Declined(f"{call.op} means something else by axis={axis} from opset 13 on")
    return call.changed(axis=axis)


def _resize_11(call: Call, up: bool) -> Call:
    if not up:
        nearest = call["mode"] == "nearest"
        plain = call["coordinate_transformation_mode"] == "asymmetric" and call["mode"] != "cubic"
        if not plain or call.input(3) or (nearest and call["nearest_mode"] != "floor"):
            raise Declined("Resize has only scales and asymmetric coordinates before opset 11")
        return call.changed(
            [call.inputs[0], call.inputs[2]], coordinate_transformation_mode=None, nearest_mode=None
        )
    x, scales = call.inputs
    if call["mode"] == "nearest" and (not scales.is_constant or (scales.value < 1).any()):
        call.warn("Runtimes disagree on how Resize-10 rounds when it shrinks; this rounds down.")
    roi = call.builder.constant([], np.float32)
    return call.changed([x, roi, scales], coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _resize_13(call: Call, up: bool) -> Call:
    if up:
        unused = call.input(3) is not None
        return call.changed([*call.inputs[:2], None, call.inputs[3]]) if unused else call
    if len(call.inputs) == 2:  # already in the form of opset 10
        return call
    nothing = call.builder.constant([], np.float32)
    return call.changed([call.inputs[0], call.input(1) or nothing, call.input(2) or nothing, call.input(3)])


def _roi_align(call: Call, up: bool) -> Call:
    if not up and call["coordinate_transformation_mode"] != "output_half_pixel":
        raise Declined("RoiAlign has no half_pixel coordinates before opset 16")
    return call.changed(coordinate_transformation_mode="output_half_pixel" if up else None)


def _grid_sample(call: Call, up: bool) -> Call:
    if not up and call.inputs[0].rank != 4:
        raise Declined("GridSample takes only images before opset 20")
    mode = call["mode"].removeprefix("bi")
    return call.changed(mode=mode if up or mode == "nearest" else f"bi{mode}")


def _split(call: Call, up: bool) -> Call:
    parts = len(call.outputs)
    if call.input("split"):
        return call
    if up:
        return call.changed(num_outputs=parts)
    length = call.inputs[0].length(call["axis"])
    most = -(-length // parts)
    sizes = np.clip(length - most * np.arange(parts), 0, most)
    return call.changed([call.inputs[0], call.builder.constant(sizes)], num_outputs=None)


def _dft(call: Call, up: bool) -> Call:
    if up:
        return call.changed(axis=call["axis"])
    return call if call.input(2) else call.changed([call.inputs[0], call.input(1), call.builder.constant(-2)])


def _mod(call: Call, up: bool) -> Call:
    if not up and not call["fmod"] and call.inputs[0].is_float:
        raise Declined("Mod needs fmod=1 for floats before opset 28")
    return call


def _hamming(call: Call, up: bool) -> Call:
    return call.changed(alpha=25 / 46, beta=21 / 46) if up else _redefined(call, up)


def _mean_variance(call: Call, up: bool) -> Call:
    return call.changed(axes=call["axes"])  # onnx's checker fails on the older version without them


def _redefined(call: Call, up: bool) -> Call:
    raise Declined(f"{call.op} is defined differently there")


_ADAPTERS: dict[str, dict[int, Callable[[Call, bool], Call]]] = {
    "Softmax": {13: _last_axis_only},
    "LogSoftmax": {13: _last_axis_only},
    "Hardmax": {13: _last_axis_only},
    "Resize": {11: _resize_11, 13: _resize_13},
    "RoiAlign": {16: _roi_align},
    "GridSample": {20: _grid_sample},
    "Split": {18: _split},
    "DFT": {20: _dft},
    "Mod": {28: _mod},
    "HammingWindow": {29: _hamming},
    "MeanVarianceNormalization": {29: _mean_variance},
    "GroupNormalization": {21: _redefined},
    "Scan": {9: _redefined},
    "Upsample": {7: _redefined},
}
