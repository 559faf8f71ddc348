"""A `Graph` in the format of OpenVINO IR, and the ways to open one."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from onnx import TensorProto, TypeProto

from onnxtool.core import cleanup, files
from onnxtool.core.errors import InputError, ModelError
from onnxtool.graph import walk
from onnxtool.graph.analysis import shapes
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.io.source import BytesSource, FileSource, Folder, Source
from onnxtool.graph.io.weights import Weights
from onnxtool.graph.openvino import ir_cut, ir_edit, ir_graph, ir_ports, ir_xml
from onnxtool.graph.openvino.ir_file import IrFiles, IrWeights
from onnxtool.graph.types import tensor_bytes

_SMALL = 128  # bytes; smaller constants are read at once, so that axes and shapes show as numbers


class OpenVinoGraph(Graph):
    """Its proto mirrors the XML, which stays the truth: of edits, only other input sizes are written."""

    format = "openvino"
    suffix = ".xml"

    def _infer_types(self) -> dict[Value, TypeProto]:
        return shapes.declared_types(self.index)

    @property
    def dialect(self) -> str:
        return "OpenVINO IR"

    def op_name(self, node: Node) -> str:
        return node.op  # the domain is only the op's version

    def input_role(self, node: Node, position: int) -> str:
        return ir_ports.input_role(node.op, position)

    def cut(self, nodes: Iterable[Node], outputs: Sequence[Value] | None = None) -> Graph:
        return _from_folder(ir_cut.cut(self, nodes, outputs=outputs), self.name).protect(self.files)

    def with_weights(self, data: Mapping[Value, bytes]) -> Graph:
        """A copy in which these constants hold other bytes."""
        return _from_folder(ir_cut.with_weights(self, data), self.name).protect(self.files)

    def with_xml(self, xml: bytes) -> OpenVinoGraph:
        """Another net over the same .bin, which is not copied."""
        weights = ir_edit.weights_path(self)
        pair = IrFiles(BytesSource(xml, "model.xml"), weights=FileSource(weights) if weights else None)
        proto = ir_graph.to_proto(ir_xml.parse(pair), pair.weights_name)
        return OpenVinoGraph(proto, IrWeights(pair), self.name, verbatim=True).protect(self.files)

    def write(self, path: Path, *, external_data: bool | None = None) -> None:
        if path.suffix != self.suffix:
            raise InputError(f"{self.name} is OpenVINO IR, so it is saved as an .xml file. Give such a name.")
        with self.on_disk() as xml:
            shutil.copyfile(xml, path)
            if xml.with_suffix(".bin").exists():
                shutil.copyfile(xml.with_suffix(".bin"), path.with_suffix(".bin"))

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[Path]:
        if self.verbatim and files.is_utf8(path := self.weights.source.local()):
            yield path
            return
        with cleanup.scratch() as folder:
            with files.temporary_room():
                path = ir_edit.write(self, folder)
            yield path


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
    return _from_folder(folder, model.get_friendly_name() or "model")


def _from_folder(folder: Folder, name: str) -> Graph:
    """The `model.xml` in a temporary folder, which then lasts as long as the graph."""
    return _graph(IrFiles(FileSource(folder.path / "model.xml"), folder), name)


def _graph(pair: IrFiles, name: str) -> Graph:
    proto = ir_graph.to_proto(ir_xml.parse(pair), pair.weights_name)
    weights = IrWeights(pair)
    with contextlib.suppress(ModelError):  # a missing .bin is a row of `problems`
        if not pair.remote and weights.file(pair.weights_name):
            for tensor in walk.tensors(proto):
                _take_in(tensor, weights)
    graph = OpenVinoGraph(proto, weights, name, verbatim=True)
    _ = graph.index  # the limit on nodes applies now, not at some later use
    return graph


def _take_in(tensor: TensorProto, weights: Weights) -> None:
    plain = tensor.data_type > 0 and tensor.data_type != TensorProto.STRING
    if plain and 0 <= (size := tensor_bytes(tensor)) <= _SMALL and weights.span(tensor)[2] >= size:
        tensor.CopyFrom(weights.tensor(tensor))
