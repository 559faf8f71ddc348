"""A model's structure, with the way to its weights."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from onnx import ModelProto, TypeProto

from onnxtool.core import collector
from onnxtool.core.errors import ModelError
from onnxtool.graph.analysis import shapes
from onnxtool.graph.index import Index, Node, Scope, Value, in_order, opsets_of
from onnxtool.graph.io.weights import Weights

Format = Literal["onnx", "openvino"]


class Graph:
    """A ModelProto without its large tensors. Treat it as frozen: edit a copy, then `derive`.

    It is cheap to make and to send to the worker, since the index is built on first use.
    `verbatim` says that the source's bytes are this very model, in the backend's own format.
    """

    def __init__(
        self,
        proto: ModelProto,
        weights: Weights,
        name: str,
        *,
        verbatim: bool = False,
        format: Format = "onnx",
    ) -> None:
        self.proto = proto
        self.weights = weights
        self.name = name
        self.verbatim = verbatim
        self.format = format

    def derive(self, proto: ModelProto) -> Graph:
        """The graph of an edited copy of `proto`, which may still point to these weights."""
        return Graph(proto, self.weights, self.name, format=self.format)

    def __getstate__(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in ("proto", "weights", "name", "verbatim", "format")}

    @cached_property
    def index(self) -> Index:
        with collector.paused():
            return Index(self.proto)

    @property
    def nodes(self) -> list[Node]:
        """Every node by id, those in bodies and functions too."""
        return self.index.nodes

    @property
    def main(self) -> Scope:
        return self.index.scopes[0]

    @property
    def opsets(self) -> dict[str, int]:
        return opsets_of(self.proto)

    @property
    def inputs(self) -> list[Value]:
        """What must be fed."""
        return [value for value in self.main.inputs if value.initializer is None]

    @property
    def outputs(self) -> list[Value]:
        return self.main.outputs

    @cached_property
    def order(self) -> list[Node]:
        """The main graph's nodes in an order in which they can run."""
        return in_order(self.main)

    @cached_property
    def live(self) -> set[Node]:
        """The nodes that an output depends on."""
        found: set[Node] = set()
        stack = list(self.outputs)
        while stack:
            node = stack.pop().producer
            if node and node not in found:
                found.add(node)
                stack += node.reads
                for scope in filter(None, (*node.bodies, node.function)):
                    stack += scope.outputs
        return found

    @cached_property
    def types(self) -> dict[Value, TypeProto]:
        """The type of each value whose type is known, with symbolic shapes. Inferred on first use."""
        if self.format != "onnx":
            return shapes.declared_types(self.index)
        return shapes.infer(self.proto, self.index, self.weights)

    @cached_property
    def files(self) -> list[Path]:
        """The user's files that this graph rests on. Pass them as `protect` when writing."""
        return self.weights.owned(self.proto)

    def array(self, value: Value) -> np.ndarray[Any, Any]:
        """The data of an initializer or a Constant."""
        if (tensor := value.constant) is None:
            raise ModelError(f"{value.name} is computed, not stored, so it has no data in the file.")
        return self.weights.array(tensor)
