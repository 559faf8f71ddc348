"""Runs a library that onnx-mlir built, through its C interface. For the worker only: it can abort."""

from __future__ import annotations

import contextlib
import ctypes
import json
import math
import os
import sys
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

_ENTRY = "run_main_graph"
_NUMBERS = {
    "f4": 1,
    "u1": 2,
    "i1": 3,
    "u2": 4,
    "i2": 5,
    "i4": 6,
    "i8": 7,
    "?": 9,
    "f2": 10,
    "f8": 11,
    "u4": 12,
    "u8": 13,
}
_TYPES: dict[Any, int] = {np.dtype(code): number for code, number in _NUMBERS.items()}  # as ONNX numbers them
_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    _ENTRY: (c_void_p, [c_void_p]),
    "omInputSignature": (c_char_p, [c_char_p]),
    "omOutputSignature": (c_char_p, [c_char_p]),
    "omTensorCreate": (c_void_p, [c_void_p, POINTER(c_int64), c_int64, c_int]),
    "omTensorGetAllocatedPtr": (c_void_p, [c_void_p]),
    "omTensorGetDataPtr": (c_void_p, [c_void_p]),
    "omTensorGetDataType": (c_int, [c_void_p]),
    "omTensorGetRank": (c_int64, [c_void_p]),
    "omTensorGetShape": (POINTER(c_int64), [c_void_p]),
    "omTensorSetOwning": (None, [c_void_p, c_int64]),
    "omTensorListCreate": (c_void_p, [POINTER(c_void_p), c_int64]),
    "omTensorListDestroy": (None, [c_void_p]),
    "omTensorListGetOmtByIndex": (c_void_p, [c_void_p, c_int64]),
}


class Library:
    def __init__(self, path: str) -> None:
        self.folder = Path(path).absolute().parent
        with _constants_in(self.folder):
            self.functions: Any = ctypes.CDLL(path, use_errno=True)
        if sys.platform != "win32":  # or a library that is rebuilt at this path would never be read
            weakref.finalize(self, ctypes.CDLL(None).dlclose, c_void_p(self.functions._handle))
        for name, (result, arguments) in _FUNCTIONS.items():
            function = getattr(self.functions, name)
            function.restype, function.argtypes = result, arguments


@contextlib.contextmanager
def _constants_in(folder: Path) -> Iterator[None]:
    """A library looks for its `.constants.bin` in the working folder, not beside itself.

    It does so when it is loaded or when it first runs, depending on the compiler's version.
    """
    before = os.environ.get("OM_CONSTANT_PATH")
    if any(folder.glob("*.constants.bin")):
        os.environ["OM_CONSTANT_PATH"] = str(folder)
    try:
        yield
    finally:
        if before is None:
            os.environ.pop("OM_CONSTANT_PATH", None)
        else:
            os.environ["OM_CONSTANT_PATH"] = before


def load(path: str) -> Library:
    return Library(path)


def run(loaded: Library, inputs: dict[str, Any]) -> dict[str, Any]:
    library = loaded.functions
    wanted, results = (
        [item["name"] for item in json.loads(signature(_ENTRY.encode()))]
        for signature in (library.omInputSignature, library.omOutputSignature)
    )
    if missing := [name for name in wanted if name not in inputs]:
        raise ValueError(f"The library needs the input {missing[0]!r}. It takes: {', '.join(wanted)}.")
    if any(
        isinstance(inputs[name], tuple) or np.asarray(inputs[name]).dtype not in _TYPES for name in wanted
    ):
        raise TypeError("onnxtool passes only numeric tensors of numpy's own types to a library of onnx-mlir")
    arrays = [np.asarray(inputs[name], order="C") for name in wanted]  # the tensors only borrow their data
    tensors = (c_void_p * len(arrays))(*(_tensor(library, array) for array in arrays))
    given = library.omTensorListCreate(tensors, len(arrays))
    with _constants_in(loaded.folder):
        made = getattr(library, _ENTRY)(given)
    try:
        if not made:
            ctypes.CDLL(None).fflush(None)  # its reason waits in C's buffer
            raise RuntimeError(f"the library refused its inputs (errno {ctypes.get_errno()})")
        outputs = [library.omTensorListGetOmtByIndex(made, i) for i in range(len(results))]
        # A view, such as a Reshape's result, claims to own the buffer that it shares. One owner may free it.
        owned = {array.ctypes.data for array in arrays}
        for tensor in outputs:
            if (buffer := library.omTensorGetAllocatedPtr(tensor)) in owned:
                library.omTensorSetOwning(tensor, 0)
            owned.add(buffer)
        return {name: _array(library, tensor) for name, tensor in zip(results, outputs, strict=True)}
    finally:
        for tensor_list in filter(None, (made, given)):
            library.omTensorListDestroy(tensor_list)


def _tensor(library: Any, array: np.ndarray[Any, Any]) -> int:
    shape = (c_int64 * array.ndim)(*array.shape)
    dtype = _TYPES[array.dtype]
    return library.omTensorCreate(array.ctypes.data, shape, array.ndim, dtype)


def _array(library: Any, tensor: int) -> np.ndarray[Any, Any]:
    shape = library.omTensorGetShape(tensor)[: library.omTensorGetRank(tensor)]
    dtype = {number: dtype for dtype, number in _TYPES.items()}[library.omTensorGetDataType(tensor)]
    data = ctypes.string_at(library.omTensorGetDataPtr(tensor), math.prod(shape) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()
