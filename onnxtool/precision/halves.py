"""Sixteen-bit floats: a model converted to them, and one made to round as such hardware does."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from onnxtool.graph import schemas, walk
from onnxtool.graph.analysis.constants import known_before_running
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope, Value
from onnxtool.graph.io.stash import Stash
from onnxtool.graph.types import DTYPES, dtype_name, dtype_of, is_tensor, type_of
from onnxtool.rewrite.names import Names

FLOAT = TensorProto.FLOAT
HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
# These round nothing, or state their own types.
_AS_THEY_ARE = {
    "Cast",
    "CastLike",
    "BitCast",
    "Gather",
    "Shape",
    "Size",
    "QuantizeLinear",
    "DequantizeLinear",
}


def dtype_in(graph: Graph, value: Value) -> int:
    stored = value.constant
    return dtype_of(graph.types.get(value) if stored is None else type_of(stored))


def half_types(graph: Graph) -> set[int]:
    """The sixteen-bit types that a model is given, stores or casts to."""
    casts = (a.i for node in graph.nodes if node.op == "Cast" for a in node.proto.attribute if a.name == "to")
    stored = (tensor.data_type for tensor in walk.tensors(graph.proto))
    return {*(dtype_of(value.declared) for value in graph.inputs), *casts, *stored} & set(HALVES)


def cast(source: str, target: str, dtype: int) -> NodeProto:
    return helper.make_node("Cast", [source], [target], to=dtype)


def rounding(graph: Graph, node: Node) -> list[NodeProto]:
    """A node that computes in float32 between casts, which no runtime may skip.

    Hardware also adds up in float32 inside a kernel, and rounds each result. A CPU's runtime does the
    first, but hands the unrounded result to the next node, so it never overflows.
    """
    proto = NodeProto()
    proto.CopyFrom(node.proto)
    for scope, (_, body) in zip(node.bodies, walk.bodies(proto), strict=True):
        _replace_nodes(body, [made for inner in scope.nodes for made in rounding(graph, inner)])
    narrow = {value: dtype for value in node.reads if (dtype := dtype_in(graph, value)) in HALVES}
    plain = all(
        value not in graph.types or is_tensor(graph.types[value]) for value in (*node.reads, *node.writes)
    )
    if not narrow or not plain or node.bodies or node.function or node.op in _AS_THEY_ARE:
        return [proto]
    wide = {value.name: f"{value.name}/float32_{node.id}" for value in narrow}
    proto.input[:] = [wide.get(name, name) for name in proto.input]
    made = [*(cast(name, widened, FLOAT) for name, widened in wide.items()), proto]
    for position, value in enumerate(node.outputs):
        if value and (dtype := dtype_in(graph, value) or next(iter(narrow.values()))) in HALVES:
            proto.output[position] = f"{value.name}/unrounded"
            made.append(cast(proto.output[position], value.name, dtype))
    return made


def as_hardware(graph: Graph) -> Graph:
    """The model with every node `rounding`. Its tensors keep their names."""
    if not half_types(graph):
        return graph
    strict = graph.edit()
    _replace_nodes(strict.proto.graph, [made for node in graph.order for made in rounding(graph, node)])
    return strict


def _replace_nodes(body: Any, nodes: Iterable[NodeProto]) -> None:
    holder = GraphProto(node=nodes)  # they may belong to the list that is about to go
    del body.node[:]
    body.node.extend(holder.node)


def halved(graph: Graph, precision: str) -> Graph:
    """Every float32 node that the standard allows it for, in "float16" or "bfloat16".

    The inputs and outputs keep their types. Arithmetic on sizes stays too, since a test at one size
    would not show where it runs out of digits.
    """
    return _Halver(graph, DTYPES[precision]).run()


class _Halver:
    def __init__(self, graph: Graph, dtype: int) -> None:
        self.graph, self.dtype, self.stash = graph, dtype, Stash(graph)
        self.names = Names(value.name for value in graph.index.values)
        sized, stored = (known_before_running(graph, lambda _, s=s: s) for s in (True, False))  # type: ignore[misc]
        self.slots: dict[Node, set[int]] = {}  # the inputs that each node takes narrow
        self.made: set[Value] = set()  # what the nodes give narrow
        for node in graph.nodes:
            if not node.scope.in_function and not any(v in sized and v not in stored for v in node.writes):
                self._choose(node)
        read = [(node, slot, v) for node in graph.nodes for slot, v in enumerate(node.inputs) if v]
        self.wide = {value for node, slot, value in read if slot not in self.slots.get(node, ())}
        self.wide |= {value for scope in graph.index.scopes for value in scope.outputs}
        narrow = [value for node, slot, value in read if slot in self.slots.get(node, ())]
        self.narrow = {value: self._name(value) for value in dict.fromkeys([*narrow, *self.made])}

    def _choose(self, node: Node) -> None:
        schema = schemas.schema_of(node)
        dtypes = {value: dtype_in(self.graph, value) for value in (*node.reads, *node.writes)}
        if not schema or node.domain or node.bodies or not all(dtypes.values()) or "uantize" in node.op:
            return
        formal = {slot: schemas.parameter(schema.inputs, slot) for slot in range(len(node.inputs))}
        slots = {
            slot
            for slot, value in enumerate(node.inputs)
            if value
            and dtypes[value] == FLOAT
            and self.dtype in schemas.allowed_dtypes(node, slot)
            and getattr(formal[slot], "name", "") != "roi"  # runtimes take it only as float32
        }
        kinds = {getattr(formal[slot], "type_str", "") for slot in slots}
        self.slots[node] = slots
        for position, value in enumerate(node.outputs):
            kind = getattr(schemas.parameter(schema.outputs, position), "type_str", None)
            if value and dtypes[value] == FLOAT and (kind in kinds or (node.op == "Cast" and slots)):
                self.made.add(value)

    def _name(self, value: Value) -> str:
        """A tensor keeps its name if it is needed in one type only."""
        replaced = value in self.made or (value.constant is not None and not value.is_input)
        if replaced and value not in self.wide:
            return value.name
        return self.names.new(f"{value.name}_{dtype_name(self.dtype)}")

    def run(self) -> Graph:
        model = walk.copy(self.graph.proto)
        model.ir_version = max(model.ir_version, 4)
        self._convert(self.graph.main, model.graph)
        return self.stash.graph(model)

    def _convert(self, scope: Scope, body: GraphProto) -> None:
        own = [value for value in scope.values.values() if value in self.narrow]
        stored = [value for value in own if isinstance(value.constant, TensorProto)]
        changed = {value.name for value in own if self.narrow[value] == value.name}
        kept = [tensor for tensor in body.initializer if tensor.name not in changed]
        holder = GraphProto(initializer=[*kept, *map(self._weight, stored)])
        del body.initializer[:]
        body.initializer.extend(holder.initializer)
        for info in body.value_info:
            if info.name in changed:
                info.type.tensor_type.elem_type = self.dtype
        given = (value for value in own if not value.producer and not isinstance(value.constant, TensorProto))
        nodes = [cast(value.name, self.narrow[value], self.dtype) for value in given]
        for node, proto in zip(scope.nodes, body.node, strict=True):
            for inner, (_, its_body) in zip(node.bodies, walk.bodies(proto), strict=True):
                self._convert(inner, its_body)
            if not node.is_constant:
                nodes += self._nodes(node, proto)
            elif node.output not in changed:
                nodes.append(proto)
        _replace_nodes(body, nodes)

    def _nodes(self, node: Node, proto: NodeProto) -> list[NodeProto]:
        nodes = [proto]
        for slot, value in enumerate(node.inputs):
            if value and slot in self.slots.get(node, ()):
                proto.input[slot] = self.narrow[value]
        for position, value in enumerate(node.outputs):
            if value in self.made:
                proto.output[position] = self.narrow[value]
                if value in self.wide:
                    nodes.append(cast(self.narrow[value], value.name, FLOAT))
                if node.op == "Cast":
                    next(a for a in proto.attribute if a.name == "to").i = self.dtype
            elif value in self.narrow:
                nodes.append(cast(value.name, self.narrow[value], self.dtype))
        return nodes

    def _weight(self, value: Value) -> TensorProto:
        """A mask's -3e38 becomes the lowest finite number: an infinity times zero would be NaN."""
        array, narrow = self.graph.array(value), helper.tensor_dtype_to_np_dtype(self.dtype)
        top = float(ml_dtypes.finfo(narrow).max)
        clipped = np.where(np.isfinite(array), array.clip(-top, top), array)
        return self.stash.put(clipped.astype(narrow), self.narrow[value])
