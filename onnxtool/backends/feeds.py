"""Carries values into and out of the runtimes, also those of types that numpy does not have.

Our form of a value is onnx's: an array (with an `ml_dtypes` type for bfloat16, float8 and the 4-bit
types, and `str` objects for text), a list for a sequence, a dict for a map, None for an empty optional.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_FOREIGN_IN_ONNXRUNTIME = re.compile(r"tensor\((bfloat16|float[468]e|u?int[24]\))")
_FOREIGN_IN_OPENVINO = {
    "bf16": TensorProto.BFLOAT16,
    "f8e4m3": TensorProto.FLOAT8E4M3FN,
    "f8e5m2": TensorProto.FLOAT8E5M2,
    "f8e8m0": TensorProto.FLOAT8E8M0,
    "f4e2m1": TensorProto.FLOAT4E2M1,
    "i4": TensorProto.INT4,
    "u4": TensorProto.UINT4,
    "u2": TensorProto.UINT2,
}


def is_foreign(item: Any) -> bool:
    """Whether this is an array of a type that numpy itself lacks."""
    return isinstance(item, np.ndarray) and item.dtype.type.__module__ != "numpy"


def packed(array: np.ndarray[Any, Any]) -> bytes:
    """An array's bytes as runtimes hold them: types of under 8 bits share a byte."""
    return numpy_helper.from_array(array).raw_data


def unpacked(data: bytes, dtype: int, shape: Any) -> np.ndarray[Any, Any]:
    return numpy_helper.to_array(TensorProto(raw_data=data, data_type=dtype, dims=list(shape)))


def run_onnxruntime(session: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Run an `InferenceSession`, and return its outputs by name."""
    given = {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in inputs.items()}
    feeds = {name: _ort_value(x) if is_foreign(x) else x for name, x in given.items()}
    outputs = session.get_outputs()
    foreign = [output.name for output in outputs if _FOREIGN_IN_ONNXRUNTIME.match(output.type)]
    plain = [output.name for output in outputs if output.name not in foreign]
    results = dict(zip(plain, session.run(plain, feeds), strict=True)) if plain else {}
    if foreign:  # only this second call returns them, and only the first one takes text and sequences
        values = session.run_with_ort_values(foreign, {name: _ort_value(x) for name, x in given.items()})
        for name, value in zip(foreign, values, strict=True):
            data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
            results[name] = unpacked(data, value.element_type(), value.shape())
    return {output.name: results[output.name] for output in outputs}


def _ort_value(array: np.ndarray[Any, Any]) -> Any:
    from onnxruntime import OrtValue

    dtype, data = helper.np_dtype_to_tensor_dtype(array.dtype), packed(array)
    value = OrtValue.ortvalue_from_shape_and_type(list(array.shape), dtype)
    ctypes.memmove(value.data_ptr(), data, min(len(data), value.tensor_size_in_bytes()))
    return value


def run_openvino(compiled: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Run a `CompiledModel`, and return its outputs by name."""
    # An input can lose its name to an Identity or Dropout behind it; then its position tells.
    unclaimed = [name for name in inputs if not any(name in port.names for port in compiled.inputs)]
    feeds = {}
    for index, port in enumerate(compiled.inputs):
        name = next((name for name in inputs if name in port.names), None) or unclaimed.pop(0)
        feeds[index] = _for_openvino(inputs[name], port)
    request = compiled.create_infer_request()
    arrays = request.infer(feeds)
    results: dict[str, Any] = {}
    for index, port in enumerate(compiled.outputs):
        array = arrays[index]
        if dtype := _FOREIGN_IN_OPENVINO.get(port.element_type.get_type_name()):
            array = unpacked(array.tobytes(), dtype, request.get_output_tensor(index).shape)
        elif array.dtype.kind == "U":
            array = array.astype(object)
        # An output can lose its name too, but its Result node is still called after it.
        for name in port.names:
            results.setdefault(name, array)
        name, suffix, _ = port.node.friendly_name.rpartition("/sink_port_")
        if suffix:
            results.setdefault(name, array)
    return results


def _for_openvino(item: Any, port: Any) -> Any:
    import openvino

    if is_foreign(item):
        tensor = openvino.Tensor(port.element_type, list(item.shape))
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(packed(item), np.uint8)
        return tensor
    array = np.asarray(item)
    return array.astype(str) if array.dtype == object else array
