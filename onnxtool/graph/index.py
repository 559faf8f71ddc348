"""Nodes, values and scopes, linked to each other. A node's identity is its position."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    helper,
)

from onnxtool.core.problems import Cause, Evidence, Problem, Stage
from onnxtool.graph import walk
from onnxtool.graph.io import wire
from onnxtool.graph.source_lines import source_line


@dataclass(eq=False, slots=True, repr=False)
class Scope:
    """The main graph, the body of a node, or a local function."""

    path: str
    proto: GraphProto | FunctionProto
    opsets: dict[str, int]
    owner: Node | None = None
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)

    def chain(self) -> Iterator[Scope]:
        """This scope, then those around it."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.owner.scope if scope.owner else None

    @property
    def in_function(self) -> bool:
        return any(isinstance(scope.proto, FunctionProto) for scope in self.chain())

    def __repr__(self) -> str:
        return f"<Scope {self.path!r}>"


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """A tensor, or another thing that flows between nodes."""

    id: int
    name: str
    scope: Scope
    producer: Node | None = None
    consumers: list[Node] = field(default_factory=list)
    initializer: TensorProto | SparseTensorProto | None = None
    declared: TypeProto | None = None
    is_input: bool = False

    @property
    def constant(self) -> TensorProto | SparseTensorProto | None:
        """The stored tensor, from an initializer or a Constant node. Its data may still be on disk."""
        if self.producer is None:
            return self.initializer
        return _constant(self.producer.proto) if self.producer.is_constant else None

    @property
    def is_missing(self) -> bool:
        return self.producer is None and self.initializer is None and not self.is_input

    def __repr__(self) -> str:
        return f"<Value {self.name!r}>"


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """A node. An omitted optional input or output is None."""

    id: int
    name: str
    op: str
    domain: str
    scope: Scope
    proto: NodeProto
    inputs: list[Value | None] = field(default_factory=list)
    outputs: list[Value | None] = field(default_factory=list)
    bodies: tuple[Scope, ...] = ()
    captures: tuple[Value, ...] = ()  # what its bodies read from outside
    function: Scope | None = None  # the local function that it calls

    @property
    def opset(self) -> int | None:
        return self.scope.opsets.get(self.domain)

    @property
    def output(self) -> str | None:
        """The name of its first output."""
        return next((value.name for value in self.outputs if value), None)

    @property
    def label(self) -> str:
        return self.name or self.output or f"#{self.id}"

    @property
    def is_constant(self) -> bool:
        return self.op == "Constant" and not self.domain

    @property
    def reads(self) -> list[Value]:
        return [*filter(None, self.inputs), *self.captures]

    @property
    def writes(self) -> list[Value]:
        return list(filter(None, self.outputs))

    @property
    def outermost(self) -> Node:
        """The node of the main graph, or of a function, in whose body it lies; else itself."""
        return self.scope.owner.outermost if self.scope.owner else self

    def inner(self) -> Iterator[Node]:
        """The nodes in its bodies, at any depth."""
        for body in self.bodies:
            for node in body.nodes:
                yield node
                yield from node.inner()

    def within(self) -> list[Node]:
        """The node and all that it runs: its bodies and the functions that they call."""
        found, seen = [self], {self}
        for outer in found:
            scopes = filter(None, (*outer.bodies, outer.function))
            fresh = [inner for scope in scopes for inner in scope.nodes if inner not in seen]
            found += fresh
            seen.update(fresh)
        return found

    def problem(
        self, stage: Stage, cause: Cause, message: str, detail: str = "", evidence: Evidence = "measured"
    ) -> Problem:
        line = source_line(self.proto)
        return Problem(
            node=self.id,
            name=self.name,
            op=self.op,
            output=self.output,
            stage=stage,
            cause=cause,
            message=message,
            detail=detail,
            evidence=evidence,
            source=line.source,
            module=line.module,
        )

    def __repr__(self) -> str:
        return f"<Node {self.id} {self.op} {self.name!r}>"


_LITERALS = {"float": TensorProto.FLOAT, "int": TensorProto.INT64, "string": TensorProto.STRING}


def _constant(node: NodeProto) -> TensorProto | SparseTensorProto | None:
    for attribute in node.attribute:
        kind = attribute.name.removeprefix("value_")
        if attribute.HasField("t"):
            return attribute.t
        if attribute.HasField("sparse_tensor"):
            return attribute.sparse_tensor
        if attribute.ref_attr_name:
            return None
        if kind in _LITERALS:
            return helper.make_tensor("", _LITERALS[kind], [], [getattr(attribute, kind[0])])
        if kind[:-1] in _LITERALS:
            items = list(getattr(attribute, kind))
            return helper.make_tensor("", _LITERALS[kind[:-1]], [len(items)], items)
    return None


def standard(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {standard(entry.domain): entry.version for entry in proto.opset_import}


class Index:
    """Numbers the main graph's nodes first, so that their ids are their positions in it."""

    def __init__(self, model: ModelProto) -> None:
        self.nodes: list[Node] = []
        self.values: list[Value] = []
        self.rivals: list[tuple[Node, Value]] = []  # nodes that write a name which already has a value
        opsets = opsets_of(model)
        self.scopes = [Scope("", model.graph, opsets)]
        self._functions = {}
        for function in model.functions:
            path = ".".join(filter(None, (function.domain, function.name, function.overload))) or "function"
            self.scopes.append(Scope(path, function, opsets | opsets_of(function)))
            self._functions[standard(function.domain), function.name, function.overload] = self.scopes[-1]
        for scope in self.scopes:  # grows as bodies are found
            self._define(scope)
            self._link(scope)
        for scope in reversed(self.scopes):
            if scope.owner:
                read = [*(value for node in scope.nodes for value in node.reads), *scope.outputs]
                outer = [value for value in read if value.scope is not scope]
                scope.owner.captures = tuple(dict.fromkeys([*scope.owner.captures, *outer]))

    def _new(self, name: str, scope: Scope, **facts: Any) -> Value:
        value = Value(len(self.values), name, scope, **facts)
        self.values.append(value)
        scope.values.setdefault(name, value)
        return value

    def _define(self, scope: Scope) -> None:
        proto = scope.proto
        if len(self.nodes) + len(proto.node) > wire.MAX_NODES:
            raise wire.too_many_nodes()
        if sum(1 for _ in scope.chain()) > wire.MAX_NESTING + 1:
            raise wire.too_deep()
        scope.inputs = [self._new(name, scope, is_input=True) for name in _names(proto.input)]
        if isinstance(proto, GraphProto):
            stored: list[tuple[str, Any]] = [(tensor.name, tensor) for tensor in proto.initializer]
            for name, tensor in stored + [(s.values.name, s) for s in proto.sparse_initializer]:
                (scope.values.get(name) or self._new(name, scope)).initializer = tensor
        for item in proto.node:
            node = Node(len(self.nodes), item.name, item.op_type, standard(item.domain), scope, item)
            self.nodes.append(node)
            scope.nodes.append(node)
            for name in item.output:
                if name in scope.values and name:
                    self.rivals.append((node, scope.values[name]))
                node.outputs.append(self._new(name, scope, producer=node) if name else None)
            if self._functions:
                node.function = self._functions.get((node.domain, node.op, item.overload))
            for attribute, body in walk.bodies(item):
                path = f"{scope.path}/" * bool(scope.path) + f"{node.label}/{attribute}"
                self.scopes.append(Scope(path, body, scope.opsets, node))
                node.bodies += (self.scopes[-1],)

    def _link(self, scope: Scope) -> None:
        def find(name: str) -> Value:
            for outer in scope.chain():
                if name in outer.values:
                    return outer.values[name]
            return self._new(name, outer)

        local = scope.values
        for node in scope.nodes:
            node.inputs = [(local.get(name) or find(name)) if name else None for name in node.proto.input]
            for value in node.inputs:
                if value and not (value.consumers and value.consumers[-1] is node):
                    value.consumers.append(node)
        proto = scope.proto
        scope.outputs = [find(name) for name in _names(proto.output)]
        ends = [*proto.output, *proto.input] if isinstance(proto, GraphProto) else []
        for info in (*proto.value_info, *ends):
            if info.name in local and info.type.WhichOneof("value"):
                local[info.name].declared = info.type


def _names(items: Any) -> list[str]:
    return [item if isinstance(item, str) else item.name for item in items]


def shadowing(index: Index) -> Iterator[tuple[Value, Value]]:
    """Each value that a node in a body writes under the name of one around that body, with that one."""
    for scope in index.scopes:
        around = list(scope.chain())[1:]
        for value in scope.values.values() if around else ():
            outer = next((s.values[value.name] for s in around if value.name in s.values), None)
            if value.producer and outer and not outer.is_missing:
                yield value, outer


def in_order(scope: Scope) -> list[Node]:
    """A scope's nodes with each after those it reads, otherwise as stored. Cycles are cut where entered."""
    needs = {
        node: {v.producer for v in node.reads if v.producer and v.scope is scope} for node in scope.nodes
    }
    if all(before.id < node.id for node, producers in needs.items() for before in producers):
        return list(scope.nodes)
    readers: dict[Node, list[Node]] = {node: [] for node in scope.nodes}
    for node, producers in needs.items():
        for before in producers:
            readers[before].append(node)
    ready = [(node.id, node) for node in scope.nodes if not needs[node]]
    waiting = scope.nodes[::-1]
    ordered: dict[Node, None] = {}
    while len(ordered) < len(scope.nodes):
        if ready:
            node = heapq.heappop(ready)[1]
        else:
            while waiting[-1] in ordered:
                waiting.pop()
            node, seen = waiting[-1], set()
            while node not in seen:  # walk back until the path closes, to start on the cycle itself
                seen.add(node)
                node = min(needs[node], key=lambda before: before.id)
        ordered[node] = None
        for reader in readers[node]:
            needs[reader].discard(node)
            if not needs[reader] and reader not in ordered:
                heapq.heappush(ready, (reader.id, reader))
    return list(ordered)
