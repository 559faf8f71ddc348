"""What a node is made of, in a form that is equal for equal nodes however they are named or stored."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Hashable

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto, defs

from onnxtool.core import progress
from onnxtool.core.errors import ModelError
from onnxtool.graph import schemas, walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.io import wire
from onnxtool.graph.io.source import ChangedFile
from onnxtool.graph.types import tensor_bytes, type_of, type_text

Tensor = TensorProto | SparseTensorProto
Print = tuple[str, bytes]  # a tensor's type, and a hash of its data, which is empty if that was not read


class Content:
    """Reads each weight of a graph once. `unread` holds the reasons why some could not be."""

    def __init__(self, graph: Graph, *, weights: bool) -> None:
        self.graph = graph
        self.unread: dict[str, None] = {}
        self._weights = weights
        self._prints: dict[Value, Print | None] = {}

    def op(self, node: Node) -> str:
        return self.graph.op_name(node)

    def stored(self, value: Value | None) -> Print | None:
        """None for a value that is computed or fed."""
        if value is not None and value not in self._prints:
            self._prints[value] = None if (tensor := value.constant) is None else self._print(tensor)
        return self._prints[value] if value else None

    def _print(self, tensor: Tensor) -> Print:
        kind = type_text(type_of(tensor))
        if isinstance(tensor, TensorProto) and tensor_bytes(tensor) > wire.LARGE:
            if not self._weights:
                return kind, b""
            progress.report(f"Reading the weights of {self.graph.name}")
        try:
            array = self.graph.weights.array(tensor)
        except ChangedFile:
            raise  # the old weights are gone, so "no changes" could be false
        except ModelError as error:
            self.unread[str(error)] = None
            return kind, b""
        data = (
            repr(array.tolist()).encode() if array.dtype.kind in "OU" else np.ravel(array).view(np.uint8).data
        )
        return kind, hashlib.sha256(data).digest()

    def attributes(self, node: Node) -> dict[str, Hashable]:
        """The attributes that a node states. Bodies and a Constant's value are compared apart."""
        if node.is_constant and node.writes and self.stored(node.writes[0]):
            return {}
        found: dict[str, Hashable] = {}
        for attribute in node.proto.attribute:
            if tensors := list(walk.attribute_tensors(attribute)):
                found[attribute.name] = tuple(map(self._print, tensors))
            elif attribute.HasField("g") or attribute.graphs:
                found[attribute.name] = "graph"
            else:
                found[attribute.name] = _plain(attribute)
        return found

    def defaults(self, node: Node) -> dict[str, Hashable]:
        return _defaults(schema) if (schema := schemas.schema_of(node)) else {}

    def digest(self, node: Node) -> int:
        """Equal for nodes that do the same to their inputs."""
        settings = self.attributes(node).items() - self.defaults(node).items()
        weights = tuple(map(self.stored, node.inputs))
        inner = tuple(sorted(x.op for body in node.bodies for x in body.nodes))
        return hash((self.op(node), frozenset(settings), weights, inner))


def _plain(attribute: AttributeProto) -> str:
    fields = (getattr(attribute, name) for name in ("f", "i", "s", "floats", "ints", "strings", "tp"))
    return repr((attribute.ref_attr_name, *fields))


@functools.cache
def _defaults(schema: defs.OpSchema) -> dict[str, Hashable]:
    formal = schemas.attributes(schema).items()
    return {
        name: _plain(attribute.default_value) for name, attribute in formal if attribute.default_value.type
    }
