"""Opens OpenVINO IR, and hands its two files to a backend."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import re
import shutil
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxtool.core import cleanup, worker
from onnxtool.core.errors import ModelError
from onnxtool.graph.io.source import FileSource, Folder, MissingFile, Source
from onnxtool.graph.io.weights import Weights, location
from onnxtool.graph.openvino import ir_xml
from onnxtool.graph.types import tensor_bytes

_START = re.compile(rb"(?s)(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*(<\?xml(?!.*<html)|<!--(?!.*<html)|<net\b)")
_ODD_TYPES = {number: name for name, number in ir_xml.ONLY_IN_IR.items()}


def is_ir(source: Source) -> bool:
    return bool(_START.match(source.read(0, 1024).replace(b"\0", b"")))


class IrFiles(Source):
    """The .xml of a model. Its local copy has the .bin beside it, under the name that OpenVINO expects."""

    def __init__(self, xml: Source, folder: Folder | None = None, weights: Source | None = None) -> None:
        self._xml = xml
        self._folder = folder  # held, so that temporary files last as long as the model
        self._weights = weights
        self._copy: Path | None = None
        self.name, self.size, self.remote, self.traffic = xml.name, xml.size, xml.remote, xml.traffic
        self.weights_name = PurePosixPath(xml.name).stem + ".bin"

    @cached_property
    def stamp(self) -> object:
        return self._xml.stamp, self._weights and self._weights.stamp

    def read(self, offset: int, length: int) -> bytes:
        return self._xml.read(offset, length)

    def sibling(self, location: str) -> Source:
        return self._weights or self._xml.sibling(location)

    def owned(self) -> list[Path]:
        return self._xml.owned()

    def weights_path(self) -> Path | None:
        try:
            return self.sibling(self.weights_name).local()
        except MissingFile:
            return None

    def local(self) -> Path:
        xml, weights = self._xml.local(), self.weights_path()
        if xml.suffix == ".xml" and weights in (None, xml.with_suffix(".bin")):
            return xml
        if self._copy is None or not self._copy.exists():
            self._copy = lay_out(cleanup.new_folder(self), xml.read_bytes(), weights)
        return self._copy

    def __reduce__(self) -> tuple[Any, ...]:
        weights = self.weights_path()
        return IrFiles, (FileSource(self.local()), None, weights and FileSource(weights))


def lay_out(folder: Path, xml: bytes, weights: Path | None) -> Path:
    """Write `xml` into a temporary folder, with a link to its weights."""
    path = folder / "model.xml"
    path.write_bytes(xml)
    if weights:
        _link(path.with_suffix(".bin"), weights)
    return path


def _link(path: Path, weights: Path) -> None:
    """Windows grants symbolic links only to some users, and a hard link cannot leave its drive."""
    with contextlib.suppress(OSError):
        path.symlink_to(weights)
    # Windows could not remove a hard link to a file that is read-only.
    if not path.exists() and os.access(weights, os.W_OK):
        with contextlib.suppress(OSError):
            path.hardlink_to(weights.resolve())
    if not path.exists():
        facts = weights.stat()
        copy = _TemporaryCopy(weights, facts.st_size, facts.st_mtime_ns)
        try:
            path.hardlink_to(copy.path)
        except OSError:  # FAT has no links at all
            shutil.copyfile(weights, path)


@functools.lru_cache(maxsize=2)
class _TemporaryCopy:
    """One copy serves all the trials of a search, for as long as the file's `stamp` stays the same."""

    def __init__(self, weights: Path, *stamp: int) -> None:
        self.path = shutil.copyfile(weights, cleanup.new_folder(self) / "weights.bin")


class IrWeights(Weights):
    """Also reads what a .bin stores in a way of its own: strings, and types that ONNX lacks."""

    source: IrFiles

    def tensor(self, tensor: TensorProto) -> TensorProto:
        if location(tensor) is None:
            return tensor
        data, count = self._bytes(tensor), math.prod(tensor.dims)
        if name := _ODD_TYPES.get(tensor.data_type):
            failure = f"OpenVINO cannot unpack the {name} weight {tensor.name}"
            array = worker.value(_unpack, data, name, list(tensor.dims), failure=failure, error=ModelError)
            return numpy_helper.from_array(array, tensor.name)
        whole = TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        if tensor.data_type == TensorProto.STRING:  # a count, where each one starts, then their bytes
            starts = np.frombuffer(data, "<i4", count + 1, 4) + 4 * (count + 2)
            whole.string_data.extend(data[start:end] for start, end in itertools.pairwise(starts))
        else:
            whole.raw_data = data[: tensor_bytes(tensor)]
        return whole


def _unpack(data: bytes, element_type: str, shape: list[int]) -> np.ndarray[Any, Any]:
    import openvino
    from openvino import opset13

    packed = openvino.Tensor(getattr(openvino.Type, element_type), shape)
    packed.data.view(np.uint8)[:] = np.frombuffer(data, np.uint8, packed.byte_size)
    wide = openvino.Tensor(openvino.Type.f32, shape)
    convert = opset13.convert(openvino.op.Constant(packed), "f32")
    if not convert.evaluate([wide], [packed]):
        raise RuntimeError("it has no conversion for that type")
    return wide.data.astype(np.float32 if element_type == "nf4" else np.uint8)
