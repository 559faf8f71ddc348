"""Opens OpenVINO IR, and hands its two files to a backend."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxtool.core import cleanup, files, worker
from onnxtool.core.errors import InputError, ModelError
from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.io.source import FileSource, Folder, MissingFile, Source
from onnxtool.graph.io.weights import Weights, location
from onnxtool.graph.openvino import ir_graph, ir_xml
from onnxtool.graph.types import tensor_bytes

_SMALL = 128  # bytes; smaller constants are read at once, so that axes and shapes show as numbers
_START = re.compile(rb"(?s)(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*(<\?xml(?!.*<html)|<!--(?!.*<html)|<net\b)")
_ODD_TYPES = {number: name for name, number in ir_xml.ONLY_IN_IR.items()}


def is_ir(source: Source) -> bool:
    return bool(_START.match(source.read(0, 1024).replace(b"\0", b"")))


def from_source(source: Source) -> Graph:
    return _graph(IrFiles(source), source.title)


def from_model(model: Any) -> Graph:
    """A snapshot of an `openvino.Model`, which lives in this process and so must be saved by it."""
    import openvino

    folder = Folder()
    path = folder.path / "model.xml"
    try:
        openvino.save_model(model, path, compress_to_fp16=False)
    except RuntimeError as error:
        said = str(error).strip().rpartition("\n")[2]
        raise ModelError(f"OpenVINO cannot save this model as IR ({said}). Open its file instead.") from None
    return from_folder(folder, model.get_friendly_name() or "model")


def from_folder(folder: Folder, name: str) -> Graph:
    """The `model.xml` in a temporary folder, which then lasts as long as the graph."""
    return _graph(IrFiles(FileSource(folder.path / "model.xml"), folder), name)


def _graph(pair: IrFiles, name: str) -> Graph:
    proto = ir_graph.to_proto(ir_xml.parse(pair), pair.weights_name)
    weights = IrWeights(pair)
    with contextlib.suppress(ModelError):  # a missing .bin is a row of `problems`
        if not pair.remote and weights.file(pair.weights_name):
            for tensor in walk.tensors(proto):
                _take_in(tensor, weights)
    graph = Graph(proto, weights, name, verbatim=True, format="openvino")
    _ = graph.index  # the limit on nodes applies now, not at some later use
    return graph


def _take_in(tensor: TensorProto, weights: Weights) -> None:
    plain = tensor.data_type > 0 and tensor.data_type != TensorProto.STRING
    if plain and 0 <= (size := tensor_bytes(tensor)) <= _SMALL and weights.span(tensor)[2] >= size:
        tensor.CopyFrom(weights.tensor(tensor))


class IrFiles(Source):
    """The .xml of a model. Its local copy has the .bin beside it, under the name that OpenVINO expects."""

    def __init__(self, xml: Source, folder: Folder | None = None, weights: Source | None = None) -> None:
        self._xml = xml
        self._folder = folder  # held, so that temporary files last as long as the model
        self._weights = weights
        self._copy: Path | None = None
        self.name, self.size, self.remote, self.traffic = xml.name, xml.size, xml.remote, xml.traffic
        self.weights_name = PurePosixPath(xml.name).stem + ".bin"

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
        try:
            path.with_suffix(".bin").symlink_to(weights)
        except OSError:  # Windows grants links only to some users
            shutil.copyfile(weights, path.with_suffix(".bin"))
    return path


def save(graph: Graph, path: Path) -> Path:
    """Copy a model's .xml to `path`, and its .bin beside it."""
    if path.suffix != ".xml":
        raise InputError(f"{graph.name} is OpenVINO IR, so it is saved as an .xml file. Give such a name.")
    with files.staged(path.parent, protect=graph.files) as stage:
        copy(graph, stage / path.name)
    return path


def copy(graph: Graph, path: Path) -> None:
    """`save`, in place."""
    xml = graph.weights.source.local()
    shutil.copyfile(xml, path)
    if xml.with_suffix(".bin").exists():
        shutil.copyfile(xml.with_suffix(".bin"), path.with_suffix(".bin"))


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

    def owned(self, model: Any) -> list[Path]:
        paths = self.source.owned()
        return [*paths, *(path.with_name(self.source.weights_name) for path in paths)]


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
