"""Cuts any set of nodes out of a graph, as a model of its own."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
)

from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope, Value
from onnxtool.graph.types import is_tensor, type_of, with_plain_sizes


@dataclass(frozen=True)
class Piece:
    """A cut-out model, and what its inputs, outputs and nodes were in the graph that it came from."""

    graph: Graph
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    origins: dict[str, Node]  # by the name of the first output in the piece


def cut(
    graph: Graph,
    nodes: Iterable[Node],
    *,
    outputs: Sequence[Value] | None = None,
    types: Mapping[Value, TypeProto] | None = None,
    constants: Mapping[Value, TensorProto] | None = None,
    unsure: Container[Value] = (),
    rename: bool = True,
) -> Piece:
    """Keep `nodes`, and make an input of whatever else they read, unless it is stored or in `constants`.

    A node in a body stays there if the body's owner is kept, and moves to the main graph if not; so to
    keep an If or a Loop whole, pass its `inner()` nodes too. Unless `outputs` are given, they are the
    values that the rest of the model needs, so that a dead node stays dead. The type of an `unsure` value
    is stated for an input, and left to the backend for an output. Without `rename`, the values of
    bodies keep their names even where those clash.
    """
    types = graph.types if types is None else types
    return _Cutter(graph, set(nodes), types, constants or {}, unsure, rename).run(outputs)


def ancestors(values: Iterable[Value], stop: Iterable[Value] = ()) -> set[Node]:
    """The nodes, with their bodies, that compute `values` without passing through `stop`."""
    found: set[Node] = set()
    seen = set(stop)
    stack = list(values)
    while stack:
        value = stack.pop()
        if value not in seen and value.producer and value.producer not in found:
            found.update((value.producer, *value.producer.inner()))
            stack += value.producer.reads
    return found


class _Cutter:
    def __init__(
        self,
        graph: Graph,
        kept: set[Node],
        types: Mapping[Value, TypeProto],
        constants: Mapping[Value, TensorProto],
        unsure: Container[Value],
        rename: bool,
    ) -> None:
        self.unsure, self.rename = unsure, rename
        self.graph, self.kept, self.types, self.constants = graph, kept, types, constants
        self.model = ModelProto(ir_version=graph.proto.ir_version, opset_import=graph.proto.opset_import)
        self.model.producer_name = "onnxtool"
        self.main = self.model.graph
        self.names: dict[Value, str] = {}
        self.taken: set[str] = set()
        self.defined: set[Value] = set()
        self.inputs: dict[str, Value] = {}
        self.origins: dict[str, Node] = {}
        self.bodies: dict[Scope, GraphProto] = {}
        self.members: dict[Scope, list[Node]] = {}
        for node in sorted(kept, key=_position):
            self.members.setdefault(self._home(node.scope), []).append(node)

    def _home(self, scope: Scope) -> Scope:
        """The nearest scope around `scope` that the piece still has."""
        return next((s for s in scope.chain() if s.owner in self.kept), self.graph.main)

    def run(self, outputs: Sequence[Value] | None) -> Piece:
        self.main.name = self.graph.proto.graph.name or "piece"
        self._fill(self.graph.main, self.main)
        if outputs is None:
            ends = {value for scope in self._open_scopes() for value in scope.outputs}
            written = (v for node in self.members.get(self.graph.main, []) for v in node.writes)
            outputs = [v for v in written if v in ends or self._needed_outside(v)]
        chosen = {self._use(value): value for value in outputs}
        self.main.output.extend(self._info(value) for value in chosen.values())
        if not chosen:
            self._add_idle_output()
        kept_infos = [info for info in self.main.value_info if info.name not in chosen]
        self.main.ClearField("value_info")
        self.main.value_info.extend(kept_infos)
        self._add_functions()
        return Piece(self.graph.derive(self.model), self.inputs, chosen, self.origins)

    def _open_scopes(self) -> set[Scope]:
        scopes = {scope for node in self.kept for scope in node.scope.chain()}
        return {
            s for s in scopes if s.owner is None or (s.owner not in self.kept and s.owner in self.graph.live)
        }

    def _needed_outside(self, value: Value) -> bool:
        # What a kept body reads stays alive anyway, and OpenVINO refuses an If that reads an output.
        if any(
            node in self.kept and self._home(node.scope) is not self.graph.main for node in value.consumers
        ):
            return False
        return any(node not in self.kept and node in self.graph.live for node in value.consumers)

    def _name(self, value: Value) -> str:
        if value not in self.names:
            name = value.name
            # Bodies may reuse a name, and their values can meet in one graph here.
            clashes = name in self.taken or name in self.graph.main.values
            if self.rename and clashes and value.scope is not self.graph.main:
                name = f"{name}__{value.id}"
            self.names[value] = name
            self.taken.add(name)
        return self.names[value]

    def _info(self, value: Value) -> ValueInfoProto:
        """What a kept node declares stays as it is, since a wrong declaration can be the fault."""
        if value.producer in self.kept and value.declared is not None:
            type_: TypeProto | None = value.declared
        else:
            type_ = None if value.producer in self.kept and value in self.unsure else self.types.get(value)
            if type_ is not None and type_ != value.declared:
                type_ = with_plain_sizes(type_)
        return ValueInfoProto(name=self._name(value), type=type_)

    def _use(self, value: Value) -> str:
        """The name of a value that is read; the main graph supplies it if nothing kept does."""
        name = self._name(value)
        if value in self.defined or value.producer in self.kept:
            return name
        self.defined.add(value)
        tensor = value.constant if value.constant is not None else self.constants.get(value)
        if tensor is None:
            self.inputs[name] = value
            self.main.input.append(self._info(value))
            return name
        old = self.model.ir_version < 4  # each initializer must be an input too, which a body cannot add
        home = self.main if old else self.bodies.get(self._home(value.scope), self.main)
        if isinstance(tensor, SparseTensorProto):
            home.sparse_initializer.append(tensor)
            home.sparse_initializer[-1].values.name = name
        else:
            home.initializer.append(tensor)
            home.initializer[-1].name = name
        if old or (value.is_input and value.scope is self.graph.main):
            type_ = value.declared if value.is_input and value.declared is not None else type_of(tensor)
            self.main.input.add(name=name, type=type_)
        return name

    def _fill(self, scope: Scope, out: GraphProto) -> None:
        for node in self.members.get(scope, []):
            item = out.node.add()
            item.CopyFrom(node.proto)
            if node.scope is not scope and node.name:
                item.name = f"{node.name}__{node.id}"
            item.input[:] = [self._use(value) if value else "" for value in node.inputs]
            item.output[:] = [self._name(value) if value else "" for value in node.outputs]
            self.defined.update(node.writes)
            out.value_info.extend(self._info(value) for value in node.writes if value.declared is not None)
            for body, (_, inner) in zip(node.bodies, walk.bodies(item), strict=True):
                self._fill_body(body, inner)
                if node.op == "Scan" and not node.domain and (node.opset or 0) >= 9:
                    self._carry_in(item, body, inner)
            self.origins[next(filter(None, item.output), "")] = node

    def _fill_body(self, body: Scope, out: GraphProto) -> None:
        assert isinstance(body.proto, GraphProto)
        out.Clear()
        out.name = body.proto.name
        self.bodies[body] = out
        self.defined.update(body.inputs)
        out.input.extend(ValueInfoProto(name=self._name(v), type=v.declared) for v in body.inputs)
        self._fill(body, out)
        for index, (value, stated) in enumerate(zip(body.outputs, body.proto.output, strict=True)):
            name = self._use(value)
            if value.scope is body and value.producer not in self.kept and not value.is_input:
                # A body may not hand out a value of the graph around it.
                out.node.add(op_type="Identity", input=[name], output=[f"{name}__{value.id}_{index}"])
                name = out.node[-1].output[0]
            out.output.append(stated)
            out.output[-1].name = name

    def _carry_in(self, scan: NodeProto, body: Scope, out: GraphProto) -> None:
        """What was cut from a Scan's body comes in as a state: OpenVINO lets it read nothing from outside."""
        scanned = next((a.i for a in scan.attribute if a.name == "num_scan_inputs"), 0)
        place = max(len(scan.input) - scanned, 0)
        for name, value in self.inputs.items():
            type_ = self.types.get(value)
            if body not in value.scope.chain() or not is_tensor(type_):
                continue
            state, after, last = (f"{name}__{step}{body.owner and body.owner.id}" for step in "sal")
            for node in walk.nodes(out):
                node.input[:] = [state if read == name else read for read in node.input]
            out.node.add(op_type="Identity", input=[state], output=[after])
            out.input.insert(place, ValueInfoProto(name=state, type=type_))
            out.output.insert(place, ValueInfoProto(name=after, type=type_))
            scan.input.insert(place, name)
            scan.output.insert(place, last)

    def _add_idle_output(self) -> None:
        """Backends refuse a model without outputs, which would say nothing about its nodes."""
        self.main.input.append(helper.make_tensor_value_info("onnxtool_idle", TensorProto.FLOAT, [1]))
        self.main.output.append(helper.make_tensor_value_info("onnxtool_idle_out", TensorProto.FLOAT, [1]))
        self.main.node.add(op_type="Relu", input=["onnxtool_idle"], output=["onnxtool_idle_out"])
        if "" not in self.graph.opsets:
            self.model.opset_import.add(domain="", version=13)

    def _add_functions(self) -> None:
        called: set[Scope] = set()
        stack = list(self.kept)
        while stack:
            function = stack.pop().function
            if function and function not in called:
                called.add(function)
                stack += [inner for node in function.nodes for inner in (node, *node.inner())]
        if called:
            self.model.functions.extend(s.proto for s in self.graph.index.scopes if s in called)  # type: ignore[misc]


def _position(node: Node) -> list[int]:
    """Sorts a body's nodes where their owner stands."""
    owners = [scope.owner.id for scope in node.scope.chain() if scope.owner]
    return [*reversed(owners), node.id]
