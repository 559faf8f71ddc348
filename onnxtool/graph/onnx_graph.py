"""A `Graph` in the ONNX format."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from onnx import ModelProto, TypeProto

from onnxtool.core import cleanup, files
from onnxtool.graph import schemas, walk
from onnxtool.graph.analysis import shapes
from onnxtool.graph.cut import cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.io import wire
from onnxtool.graph.io.source import BytesSource, FileSource
from onnxtool.graph.io.weights import Weights, is_small_and_external, location
from onnxtool.graph.io.write import write


class OnnxGraph(Graph):
    format = "onnx"
    suffix = ".onnx"

    @classmethod
    def of(cls, proto: ModelProto) -> OnnxGraph:
        """A small model that we made ourselves, with its weights inside."""
        return cls(proto, Weights(BytesSource(b"")), proto.graph.name)

    def _infer_types(self) -> dict[Value, TypeProto]:
        return shapes.infer(self.proto, self.index, self.weights)

    @property
    def dialect(self) -> str:
        return f"opset {self.opsets['']}" if self.opsets.get("") else ""

    def op_name(self, node: Node) -> str:
        return f"{node.domain}.{node.op}" if node.domain else node.op

    def input_role(self, node: Node, position: int) -> str:
        schema = schemas.schema_of(node)
        formal = schemas.parameter(list(schema.inputs), position) if schema else None
        return formal.name if formal and formal.option != formal.option.Variadic else ""

    def cut(self, nodes: Iterable[Node], outputs: Sequence[Value] | None = None) -> Graph:
        return cut(self, nodes, outputs=outputs).graph

    def write(self, path: Path, *, external_data: bool | None = None) -> None:
        write(self, path, external_data=external_data)

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[Path]:
        if self.verbatim and _opens_in_place(self):
            yield self.weights.source.local()
            return
        with cleanup.scratch() as folder:
            with files.temporary_room():
                self.write(folder / "model.onnx")
            yield folder / "model.onnx"


class AsStored(OnnxGraph):
    """Its copies and pieces leave small tensors in external data, as the file does. That can be the fault."""

    def write(self, path: Path, *, external_data: bool | None = None) -> None:
        if any(map(is_small_and_external, walk.tensors(self.proto))):
            external_data = True
        write(self, path, external_data=external_data, embed=False)


def as_stored(graph: Graph) -> Graph:
    """`graph`, such that a backend gets its pieces stored in the way that it gets the whole."""
    if (
        graph.verbatim
        and any(map(is_small_and_external, walk.tensors(graph.proto)))
        and _opens_in_place(graph)
    ):
        return AsStored(graph.proto, graph.weights, graph.name, verbatim=True)
    return graph


def _opens_in_place(graph: Graph) -> bool:
    """Backends choose a reader by the suffix, and refuse external data behind a link."""
    source = graph.weights.source
    if not files.is_utf8(source.local()):
        return False
    if source.local().suffix != ".onnx":
        return False
    for name in {location(tensor) for tensor in walk.tensors(graph.proto)} - {None, wire.IN_SOURCE}:
        data = graph.weights.file(name or "")
        if not isinstance(source, FileSource) or not isinstance(data, FileSource):
            return False
        if (
            data.local().resolve() != source.path.parent.resolve() / (name or "")
            or data.path.stat().st_nlink > 1
        ):
            return False
    return True
