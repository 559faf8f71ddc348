"""Runs a library that onnx-mlir built, through its C interface. For the worker only: it can abort."""

from __future__ import annotations

import ctypes
import json
import math
import sys
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from onnxtool.backends.base import Feeds
from onnxtool.core.errors import InputError

_ENTRY = "run_main_graph"
_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    _ENTRY: (c_void_p, [c_void_p]),
    "omInputSignature": (c_char_p, [c_char_p]),
    "omOutputSignature": (c_char_p, [c_char_p]),
    "omTensorCreate": (c_void_p, [c_void_p, POINTER(c_int64), c_int64, c_int]),
    "omTensorGetDataPtr": (c_void_p, [c_void_p]),
    "omTensorGetDataType": (c_int, [c_void_p]),
    "omTensorGetRank": (c_int64, [c_void_p]),
    "omTensorGetShape": (POINTER(c_int64), [c_void_p]),
    "omTensorListCreate": (c_void_p, [POINTER(c_void_p), c_int64]),
    "omTensorListDestroy": (None, [c_void_p]),
    "omTensorListGetOmtByIndex": (c_void_p, [c_void_p, c_int64]),
}


def run(path: Path, inputs: Feeds) -> dict[str, Any]:
    library = ctypes.CDLL(str(path), use_errno=True)
    try:
        for name, (result, arguments) in _FUNCTIONS.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
        return _call(library, inputs)
    finally:
        if sys.platform != "win32":  # or a library that is rebuilt at this path would never be read
            ctypes.CDLL(None).dlclose(c_void_p(library._handle))


def _call(library: Any, inputs: Feeds) -> dict[str, Any]:
    wanted, results = (
        [item["name"] for item in json.loads(signature(_ENTRY.encode()))]
        for signature in (library.omInputSignature, library.omOutputSignature)
    )
    if missing := [name for name in wanted if name not in inputs]:
        raise InputError(f"The library needs the input {missing[0]!r}. It takes: {', '.join(wanted)}.")
    arrays = [np.asarray(inputs[name], order="C") for name in wanted]  # the tensors only borrow their data
    if any(array.dtype.kind in "OSU" for array in arrays):
        raise TypeError("onnxtool passes only numeric tensors to a library of onnx-mlir")
    tensors = (c_void_p * len(arrays))(*(_tensor(library, array) for array in arrays))
    given = library.omTensorListCreate(tensors, len(arrays))
    made = getattr(library, _ENTRY)(given)
    try:
        if not made:
            ctypes.CDLL(None).fflush(None)  # its reason waits in C's buffer
            raise RuntimeError(f"the library refused its inputs (errno {ctypes.get_errno()})")
        return {n: _array(library, library.omTensorListGetOmtByIndex(made, i)) for i, n in enumerate(results)}
    finally:
        for tensor_list in filter(None, (made, given)):
            library.omTensorListDestroy(tensor_list)


def _tensor(library: Any, array: np.ndarray[Any, Any]) -> int:
    shape = (c_int64 * array.ndim)(*array.shape)
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    return library.omTensorCreate(array.ctypes.data, shape, array.ndim, dtype)


def _array(library: Any, tensor: int) -> np.ndarray[Any, Any]:
    shape = library.omTensorGetShape(tensor)[: library.omTensorGetRank(tensor)]
    dtype = helper.tensor_dtype_to_np_dtype(library.omTensorGetDataType(tensor))
    data = ctypes.string_at(library.omTensorGetDataPtr(tensor), math.prod(shape) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()
