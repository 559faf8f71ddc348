"""Plausible types for the values that inference cannot reach, such as those behind a custom op."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper, shape_inference

from onnxtool.core import worker
from onnxtool.graph import schemas
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope, Value
from onnxtool.graph.io.weights import location
from onnxtool.graph.text import attributes
from onnxtool.graph.types import DTYPES, dtype_of, is_tensor, shape_of, static_shape

_COMMON = [TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL, TensorProto.UINT8, TensorProto.STRING]
_FIXED_RANKS = {"Gemm": 2, "LSTM": 3, "GRU": 3, "RNN": 3, "DepthToSpace": 4, "SpaceToDepth": 4, "RoiAlign": 4}


@dataclass(frozen=True)
class Guessed:
    """A type for every value, and the values whose element type or rank is a guess."""

    types: dict[Value, TypeProto]
    dtypes: set[Value]
    ranks: set[Value]


def _complete(type_: TypeProto | None) -> bool:
    if type_ is None or not type_.WhichOneof("value"):
        return False
    return not is_tensor(type_) or (dtype_of(type_) in DTYPES.values() and shape_of(type_) is not None)


def guess_types(graph: Graph) -> Guessed:
    known = graph.types
    unknown = [v for v in graph.index.values if not _complete(known.get(v)) and not v.scope.in_function]
    if not unknown:
        return Guessed(known, set(), set())
    listed = GraphProto(value_info=[helper.make_value_info(str(v.id), t) for v, t in known.items()])
    outcome = worker.call(_guess, graph, listed, lane="shapes")
    if not outcome.ok:
        return Guessed(known, set(unknown), set(unknown))
    values = graph.index.values
    types = known | {values[int(info.name)]: info.type for info in outcome.value[0].value_info}
    ranks = {value for value in unknown if shape_of(known.get(value)) is None}
    return Guessed(types, {values[i] for i in outcome.value[1]}, ranks)


def _guess(graph: Graph, listed: GraphProto) -> tuple[GraphProto, list[int]]:
    guesser = _Guesser({graph.index.values[int(info.name)]: info.type for info in listed.value_info})
    guesser.visit(graph.main)
    infos = [helper.make_value_info(str(value.id), guesser.types[value]) for value in guesser.filled]
    return GraphProto(value_info=infos), [value.id for value in guesser.unsure]


def type_variable(node: Node, position: int, *, output: bool = False) -> str | None:
    """The schema's name, such as `T`, for the type of one of a node's inputs or outputs."""
    schema = schemas.schema_of(node)
    formal = schema and schemas.parameter(schema.outputs if output else schema.inputs, position)
    return formal.type_str if formal and formal.is_homogeneous else None


def bound_to(node: Node, variable: str | None) -> list[Value]:
    """The inputs whose type a type variable stands for."""
    return [v for i, v in enumerate(node.inputs) if v and variable and type_variable(node, i) == variable]


class _Guesser:
    """One pass in order: infer each node from what was guessed before it, and guess what that leaves."""

    def __init__(self, types: Mapping[Value, TypeProto]) -> None:
        self.types = dict(types)
        self.filled: list[Value] = []
        self.unsure: set[Value] = set()

    def visit(self, scope: Scope) -> None:
        # A body's last inputs are its owner's last inputs: the loop-carried and scanned values.
        outer = scope.owner.inputs[::-1] if scope.owner else []
        for index, value in enumerate(scope.inputs[::-1]):
            beside = [other for node in value.consumers for other in node.reads if other is not value]
            self._settle(value, None, [*filter(None, outer[index : index + 1]), *beside], sure=False)
        for node in scope.nodes:
            for body in node.bodies:
                self.visit(body)
            if all(_complete(self.types.get(value)) for value in node.writes):
                continue
            inferred = self._infer(node)
            for position, output in enumerate(node.outputs):
                like = node.bodies[0].outputs[::-1][len(node.outputs) - 1 - position :] if node.bodies else []
                same = bound_to(node, type_variable(node, position, output=True))
                if output:
                    sure = not (same and self.unsure.issuperset(same)) and not node.bodies
                    self._settle(output, inferred.get(output.name), [*like[:1], *node.reads], sure=sure)

    def _infer(self, node: Node) -> dict[str, TypeProto]:
        schema = schemas.schema_of(node)
        if schema and not node.bodies:
            stored = {value.name: value.constant for value in node.reads}
            data = {n: t for n, t in stored.items() if isinstance(t, TensorProto) and location(t) is None}
            types = {value.name: self.types.get(value, TypeProto()) for value in node.reads}
            proto = NodeProto()
            proto.CopyFrom(node.proto)
            proto.domain = node.domain
            with contextlib.suppress(Exception):
                return shape_inference.infer_node_outputs(schema, proto, types, data)
        return {}

    def _settle(self, value: Value, inferred: TypeProto | None, like: list[Value], *, sure: bool) -> None:
        known = self.types.get(value)
        if _complete(known):
            return
        self.filled.append(value)
        if inferred is not None and _complete(inferred) and not is_tensor(inferred):
            self.types[value] = inferred
            return
        sources = [self.types.get(source) for source in like]
        dtype = dtype_of(known) if dtype_of(known) in DTYPES.values() else 0
        if not dtype:
            dtype = dtype_of(inferred) or self._dtype(value, sources)
            if not (sure and dtype_of(inferred)):
                self.unsure.add(value)
        shape = next((s for s in (shape_of(known), shape_of(inferred)) if s is not None), None)
        if shape is None:
            ranks = [len(s) for s in map(shape_of, sources) if s is not None]
            shape = (None,) * (self._target_rank(value) or self._rank(value) or next(iter(ranks), 2))
        self.types[value] = helper.make_tensor_type_proto(dtype, shape)

    def _dtype(self, value: Value, sources: list[TypeProto | None]) -> int:
        choices = [*filter(None, map(dtype_of, sources[:1])), *_COMMON]
        for node in value.consumers:
            variable = type_variable(node, node.inputs.index(value))
            for other in bound_to(node, variable):
                if other is not value and (dtype := dtype_of(self.types.get(other))):
                    return dtype
            allowed = schemas.allowed_dtypes(node, node.inputs.index(value))
            choices = [dtype for dtype in choices if dtype in allowed] or choices
        return choices[0]

    def _target_rank(self, value: Value) -> int | None:
        """The length of the shape that the producer is told to give."""
        node = value.producer
        if node and node.op in ("Reshape", "Expand", "ConstantOfShape") and node.reads:
            return next(iter(static_shape(self.types.get(node.reads[-1])) or ()), None)
        return None

    def _rank(self, value: Value) -> int | None:
        """The rank that a consumer demands."""
        for node in value.consumers:
            if node.inputs[0] is not value:
                continue
            settings = attributes(node)
            if isinstance(settings.get("perm"), list):
                return len(settings["perm"])
            if isinstance(settings.get("kernel_shape"), list):
                return len(settings["kernel_shape"]) + 2
            if node.op in ("Conv", "ConvTranspose") and len(node.reads) > 1:
                return len(shape_of(self.types.get(node.reads[1])) or ())
            if node.op in _FIXED_RANKS:
                return _FIXED_RANKS[node.op]
        return None
