"""Carries values of types that numpy lacks to and from a driver, which has only numpy.

Our form of a value is onnx's: an array (with an `ml_dtypes` type for bfloat16, float8 and the 4-bit
types, and `str` objects for text), a list for a sequence, a dict for a map, None for an empty optional.
A driver gets, and gives, such an array as a tuple: its ONNX type, its shape and its packed bytes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper


def pack(values: Mapping[str, Any]) -> dict[str, Any]:
    packed = {}
    for name, item in values.items():
        packed[name] = np.asarray(item) if isinstance(item, np.generic) else item
        if isinstance(item, np.ndarray | np.generic) and item.dtype.type.__module__ != "numpy":
            tensor = numpy_helper.from_array(packed[name])
            packed[name] = tensor.data_type, item.shape, tensor.raw_data
    return packed


def unpack(values: Mapping[str, Any]) -> dict[str, Any]:
    unpacked = dict(values)
    for name, item in values.items():
        if isinstance(item, tuple):
            dtype, shape, data = item
            unpacked[name] = numpy_helper.to_array(TensorProto(data_type=dtype, dims=shape, raw_data=data))
    return unpacked
