"""The experiments of one check: each distinct model is given to the backend once."""

import hashlib
from dataclasses import dataclass, field

from onnx import ModelProto, TensorProto, TypeProto, helper

from onnxtool.backends.base import Backend
from onnxtool.core.process import Outcome
from onnxtool.experiment.failure import fingerprint
from onnxtool.graph.graph import Graph
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.types import dtype_of, is_tensor

SMALL_TIMEOUT = 60.0  # a few nodes that take this long are hanging


@dataclass
class Trials:
    backend: Backend
    timeout: float | None
    memory: int | None = None
    _seen: dict[bytes, Outcome] = field(default_factory=dict)

    def attempt(self, graph: Graph, *, small: bool = False) -> Outcome:
        key = hashlib.sha256(graph.proto.SerializeToString()).digest()
        if key not in self._seen:
            timeout = min(self.timeout or SMALL_TIMEOUT, SMALL_TIMEOUT) if small else self.timeout
            self._seen[key] = self.backend.attempt(graph, timeout=timeout, memory=self.memory)
        return self._seen[key]

    def fingerprint(self, outcome: Outcome, graph: Graph) -> str:
        return fingerprint(self.backend, outcome, graph)

    def toy(self, model: ModelProto) -> Outcome:
        """Try a made-up model, to learn what the backend minds."""
        return self.attempt(OnnxGraph.of(model), small=True)

    def passes_through(self, type_: TypeProto | None) -> bool:
        """Whether the backend takes a sequence, map or optional as a model's input and output at all."""
        if is_tensor(type_) and dtype_of(type_):
            return True
        # An Identity is dropped unseen, and OpenVINO then takes a sequence of fixed shapes for a tensor.
        op = "SequenceErase" if type_ and is_tensor(type_.sequence_type.elem_type) else "Identity"
        return self.toy(toy_model(op, ir_version=8, opsets={"": 16}, type_=type_)).ok


def toy_model(
    op: str = "Relu",
    *,
    ir_version: int = 7,
    opsets: dict[str, int] | None = None,
    type_: TypeProto | None = None,
) -> ModelProto:
    """Two nodes of one op in a row: `x`, then `y`, then `z`."""
    type_ = type_ or helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    nodes = [helper.make_node(op, ["x"], ["y"], "first"), helper.make_node(op, ["y"], ["z"], "second")]
    graph = helper.make_graph(
        nodes, "toy", [helper.make_value_info("x", type_)], [helper.make_value_info("z", type_)]
    )
    imports = [helper.make_opsetid(*item) for item in ({"": 13} | (opsets or {})).items()]
    return helper.make_model(graph, ir_version=ir_version, opset_imports=imports)
