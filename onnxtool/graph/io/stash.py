"""Adds weights to a graph without holding them in memory."""

from __future__ import annotations

import uuid
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from onnxtool.core import files
from onnxtool.graph.graph import Graph
from onnxtool.graph.io import wire
from onnxtool.graph.io.source import FileSource, Folder
from onnxtool.graph.io.weights import STASHED


class Stash:
    """`put` the new weights first, then ask for the `graph` of a proto that points to them."""

    def __init__(self, base: Graph) -> None:
        self._base, self._name = base, f"{STASHED}{uuid.uuid4().hex}"
        self._folder: Folder | None = None

    def put(self, array: np.ndarray[Any, Any], name: str = "") -> TensorProto:
        tensor = numpy_helper.from_array(array, name)
        if len(data := tensor.raw_data) <= wire.LARGE:
            return tensor
        self._folder = self._folder or Folder()
        with files.temporary_room(), (self._folder.path / "weights").open("ab") as file:
            stub = wire.pointer(file.tell(), len(data), self._name)
            file.write(data)
        stub.MergeFrom(TensorProto(name=name, dims=tensor.dims, data_type=tensor.data_type))
        return stub

    def graph(self, proto: ModelProto) -> Graph:
        graph = self._base.derive(proto)
        if self._folder:
            file = FileSource(self._folder.path / "weights")
            file.temporary, graph.weights = self._folder, graph.weights.with_file(self._name, file)
        return graph
