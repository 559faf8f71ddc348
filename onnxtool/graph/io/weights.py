"""Fetches the data of the tensors that were left on disk."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, SparseTensorProto, TensorProto, numpy_helper

from onnxtool.core.errors import ModelError
from onnxtool.graph import walk
from onnxtool.graph.io import wire
from onnxtool.graph.io.source import BytesSource, Source
from onnxtool.graph.types import tensor_bytes

ZEROS = "#zeros"  # the location of a stand-in for a weight that is missing
STASHED = "#stash"  # how the name of a temporary file of added weights begins
_LOCATION = re.compile(rb"\n\x08location\x12([\x80-\xff]?[\x00-\x7f])")  # the key, and its value's length


def location(tensor: TensorProto) -> str | None:
    """The file that holds a tensor's data; None if the tensor holds it itself."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    return next((entry.value for entry in tensor.external_data if entry.key == "location"), "")


def is_small_and_external(tensor: TensorProto) -> bool:
    """Whether it could be a shape or an axis, and lies in a file beside the model's all the same."""
    return location(tensor) not in (None, ZEROS, wire.IN_SOURCE) and tensor_bytes(tensor) <= wire.LARGE


def zeros(name: str, dims: Iterable[int], dtype: int) -> TensorProto:
    """A stand-in that takes no room until it is written."""
    tensor = TensorProto(name=name, dims=dims, data_type=dtype, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=ZEROS)
    return tensor


class Weights:
    """Resolves tensors that point into `source`, or to external data beside it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._files: dict[str, Source] = {wire.IN_SOURCE: source}
        self.read_with: set[Path] = set()

    def file(self, name: str) -> Source:
        if name not in self._files:
            self._files[name] = self.source.sibling(name)
        return self._files[name]

    def with_file(self, name: str, file: Source) -> Weights:
        twin = copy.copy(self)
        twin._files = self._files | {name: file}
        return twin

    def span(self, tensor: TensorProto) -> tuple[Source, int, int]:
        """The source, offset and length of a tensor that lies outside the structure."""
        info = {entry.key: entry.value for entry in tensor.external_data}
        file = self.file(info.get("location", ""))
        numbers = [info.get("offset") or "0", info.get("length") or str(tensor_bytes(tensor))]
        if not all(number.isdecimal() and len(number) < 20 for number in numbers):
            raise ModelError(f"The weight {tensor.name} has no valid place in {file.name}. Export it again.")
        offset, length = map(int, numbers)
        if offset + length > file.size:
            raise ModelError(f"The weights file {file.name} ends early. Download or export it again.")
        return file, offset, length

    def tensor(self, tensor: TensorProto) -> TensorProto:
        """The tensor with its data."""
        where = location(tensor)
        if where is None:
            return tensor
        whole = TensorProto()
        if where == wire.IN_SOURCE:
            try:
                whole.ParseFromString(self._bytes(tensor))
            except DecodeError as error:
                raise ModelError(f"The weight {tensor.name} is damaged. Get the file again.") from error
            if whole.name != tensor.name:
                whole.name = tensor.name
            if whole.dims != tensor.dims:
                whole.dims[:] = tensor.dims
        else:
            whole.CopyFrom(tensor)
            whole.ClearField("external_data")
            whole.data_location = TensorProto.DEFAULT
            whole.raw_data = bytes(tensor_bytes(tensor)) if where == ZEROS else self._bytes(tensor)
        return whole

    def serialized(self, tensor: TensorProto) -> bytes:
        """The message of the tensor with its data; copied straight from the source where it is unchanged."""
        if location(tensor) == wire.IN_SOURCE:
            data = self._bytes(tensor)
            dims = TensorProto(dims=tensor.dims, data_type=tensor.data_type).SerializeToString()
            if data.startswith(dims):  # a field that is given twice takes its last value
                name = TensorProto(name=tensor.name).SerializeToString()
                return data if name in data[: len(dims) + len(name)] else data + name
        return self.tensor(tensor).SerializeToString()

    def _bytes(self, tensor: TensorProto) -> bytes:
        file, offset, length = self.span(tensor)
        return file.read(offset, length)

    def array(self, tensor: TensorProto | SparseTensorProto) -> np.ndarray[Any, Any]:
        name = tensor.values.name if isinstance(tensor, SparseTensorProto) else tensor.name
        try:
            if isinstance(tensor, TensorProto):
                return numpy_helper.to_array(self.tensor(tensor))
            values, indices = self.array(tensor.values), self.array(tensor.indices)
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
            dense.flat[flat] = values
            return dense
        except (ValueError, TypeError, KeyError, IndexError, MemoryError) as error:
            raise ModelError(
                f"The weight {name} cannot be read ({error}). Export the model again."
            ) from error

    def filled(self, model: ModelProto) -> ModelProto:
        """A copy of `model` that holds all its data."""
        whole = walk.copy(model)
        for tensor in walk.tensors(whole):
            if location(tensor) is not None:
                tensor.CopyFrom(self.tensor(tensor))
        return whole

    def stamps(self, model: ModelProto, with_source: bool) -> list[object]:
        """The stamp of each file that `model` points into; None for one that cannot be read."""
        names = {location(tensor) for tensor in walk.tensors(model)} | {
            wire.IN_SOURCE if with_source else None
        }
        stamps: list[object] = []
        for name in sorted(filter(None, names - {ZEROS})):
            try:
                stamps.append(self.file(name).stamp)
            except ModelError:
                stamps.append(None)
        return stamps

    def pin(self, model: ModelProto) -> None:
        """Open each file that `model` points into, so that any later change to it is noticed."""
        # Searching the bytes is many times faster than visiting every node's attributes.
        data, names = model.SerializeToString(), set()
        for entry in _LOCATION.finditer(data):
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(entry[1]))
            names.add(data[entry.end() : entry.end() + length].decode(errors="replace"))
        for name in names:
            with contextlib.suppress(ModelError, OSError):  # a row of `problems` tells
                self.file(name)

    def owned(self) -> list[Path]:
        """The user's files that were read for this model, whether or not it still uses them."""
        return [*self.source.owned(), *self.read_with]


def set_aside(model: ModelProto, name: str = "model") -> tuple[ModelProto, Source]:
    """Split a model in memory into a copy of its structure and a source that holds its large tensors."""
    light = walk.copy(model)
    data = bytearray()
    for tensor in walk.tensors(light):
        if location(tensor) is None and not tensor.string_data and _large(tensor):
            start = len(data)
            data += tensor.SerializeToString()
            for field in wire.PAYLOAD:
                tensor.ClearField(field)
            tensor.MergeFrom(wire.pointer(start, len(data) - start))
    return walk.copy(light), BytesSource(data, name)  # only a fresh copy frees what was cleared


def _large(tensor: TensorProto) -> bool:
    return tensor_bytes(tensor) > wire.LARGE and tensor.ByteSize() > wire.LARGE  # a damaged shape lies
