"""A model's structure, with the way to its weights."""

from __future__ import annotations

import abc
import hashlib
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from onnx import ModelProto, TypeProto

from onnxtool.core import collector
from onnxtool.core.errors import InputError, ModelError
from onnxtool.core.files import PathLike
from onnxtool.graph import walk
from onnxtool.graph.index import Index, Node, Scope, Value, in_order, opsets_of
from onnxtool.graph.io import wire
from onnxtool.graph.io.sidecars import ModelOutput
from onnxtool.graph.io.weights import STASHED, Weights, location

Format = Literal["onnx", "openvino"]


class Graph(abc.ABC):
    """A ModelProto without its large tensors. Treat it as frozen; `edit` gives a copy to change.

    It is cheap to make and to send to the worker, since the index is built on first use.
    `verbatim` says that the source's bytes are this very model. A subclass holds all that depends on the
    format: `OnnxGraph` or `OpenVinoGraph`.
    """

    format: ClassVar[Format]
    suffix: ClassVar[str]  # of its main file

    def __init__(self, proto: ModelProto, weights: Weights, name: str, *, verbatim: bool = False) -> None:
        self.proto = proto
        self.weights = weights
        self.name = name
        self.verbatim = verbatim

    def derive(self, proto: ModelProto) -> Self:
        """The graph of another proto, which may still point to these weights."""
        return type(self)(proto, self.weights, self.name)

    def edit(self) -> Self:
        """A copy whose `proto` may be changed, until anything else is asked of it."""
        return self.derive(walk.copy(self.proto))

    def __getstate__(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in ("proto", "weights", "name", "verbatim")}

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

    @property
    def files(self) -> list[Path]:
        """The user's files that were read for this graph. Pass them as `protect` when writing."""
        return self.weights.owned()

    @property
    def has_sidecar(self) -> bool:
        """Whether some weights lie in a file beside the model's."""
        places = filter(None, map(location, walk.tensors(self.proto)))
        return any(not place.startswith((wire.IN_SOURCE, STASHED)) for place in places)

    def protect(self, paths: Iterable[Path]) -> Self:
        """Count these among the `files`, also of every graph that shares these weights."""
        self.weights.read_with.update(path.absolute() for path in paths)
        return self

    def array(self, value: Value) -> np.ndarray[Any, Any]:
        """The data of an initializer or a Constant."""
        if (tensor := value.constant) is None:
            raise ModelError(f"{value.name} is computed, not stored, so it has no data in the file.")
        return self.weights.array(tensor)

    @cached_property
    def key(self) -> bytes:
        """Equal for graphs that a backend cannot tell apart, however often they were opened."""
        digest = hashlib.sha256(self.proto.SerializeToString())
        whole_file = self.verbatim or self.format != "onnx"
        digest.update(repr((type(self), self.verbatim, self.weights.stamps(self.proto, whole_file))).encode())
        return digest.digest()

    @cached_property
    def types(self) -> dict[Value, TypeProto]:
        """The type of each value whose type is known, with symbolic shapes. Inferred on first use."""
        return self._infer_types()

    @abc.abstractmethod
    def _infer_types(self) -> dict[Value, TypeProto]: ...

    @property
    @abc.abstractmethod
    def dialect(self) -> str:
        """A few words on the format and its version, such as "opset 17"."""

    @abc.abstractmethod
    def op_name(self, node: Node) -> str:
        """The op, with its domain if that is part of its name."""

    @abc.abstractmethod
    def input_role(self, node: Node, position: int) -> str:
        """What the op calls this input; empty if it has no name of its own."""

    @abc.abstractmethod
    def cut(self, nodes: Iterable[Node], outputs: Sequence[Value] | None = None) -> Graph:
        """These nodes as a model. Unless `outputs` are given, they are what the rest needs."""

    @abc.abstractmethod
    def write(self, path: Path, *, external_data: bool | None = None) -> None:
        """Write the model and its weights in place. For a file of the user's, go through `save`."""

    @abc.abstractmethod
    def on_disk(self) -> AbstractContextManager[Path]:
        """A file that a backend can open: the user's own where that will do, else a temporary one."""

    def save(self, path: PathLike, *, external_data: bool | None = None) -> Path:
        """Write atomically, in the form that the suffix names."""
        path = Path(path).expanduser().absolute()
        with self.output(path, external_data=external_data).staged() as stage:
            self.write(stage / path.name, external_data=external_data)
        return path

    def output(self, path: PathLike, *, external_data: bool | None = None) -> ModelOutput:
        """Where `save` would write. Raises if it would refuse, so ask before any long work."""
        path = Path(path).expanduser().absolute()
        if (self.suffix == ".xml") != (path.suffix.lower() == ".xml"):
            raise InputError(
                "`save` keeps the format: IR goes to an .xml file, ONNX to any other. Use `convert`."
            )
        output = ModelOutput(path.parent, named=path.name, maker="save", protect=self.files)
        if self.suffix == ".xml":
            output.check([f"{path.stem}.bin"])
        else:
            output.check([f"{path.name}.data"] if external_data else [])
        return output
