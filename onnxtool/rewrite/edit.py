"""Puts what rules build in the place of nodes. The work is done in the worker, on the light proto."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, defs, helper

from onnxtool.core import worker
from onnxtool.core.errors import InputError, OnnxToolError
from onnxtool.graph import schemas, walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope, Value, standard
from onnxtool.graph.types import dtype_of, is_float
from onnxtool.rewrite import evaluate, opsets
from onnxtool.rewrite.builder import Builder, Frame, Rule
from onnxtool.rewrite.tensor import Call, Declined, Tensor

Fallbacks = Callable[[Call], Iterable[Rule]]


@dataclass(frozen=True)
class Edit:
    graph: Graph
    replaced: tuple[int, ...] = ()  # the ids of nodes in the graph before
    caveats: tuple[tuple[str, str | None], ...] = ()  # each with the dtype whose precision is left


@dataclass(frozen=True)
class Facts:
    """What is known of a graph's values, by their ids, so that it can travel to the worker."""

    types: Mapping[int, TypeProto]
    constants: Mapping[int, TensorProto]

    @classmethod
    def of(cls, types: Mapping[Value, TypeProto], constants: Mapping[Value, TensorProto]) -> Facts:
        return cls({v.id: type_ for v, type_ in types.items()}, {v.id: x for v, x in constants.items()})


class DeclinedNodes(Declined):
    """`reasons` has the id of each node that could not be rewritten, and why."""

    def __init__(self, message: str, reasons: Mapping[int, str]) -> None:
        super().__init__(message)
        self.reasons = reasons


def rewrite(graph: Graph, facts: Facts, nodes: Collection[Node], rule: Rule, fallbacks: Fallbacks) -> Edit:
    """Replace each of `nodes` by what `rule` builds for it."""
    return _in_worker(graph, facts, {node.id for node in nodes}, rule, graph.opsets.get("", 13), fallbacks)


def shift(graph: Graph, facts: Facts, opset: int, fallbacks: Fallbacks) -> Edit:
    """The model at another opset. Only the nodes that are spelt differently there are touched."""
    return _in_worker(graph, facts, None, lambda node, op: op.again(node), opset, fallbacks)


def _in_worker(graph: Graph, facts: Facts, ids: set[int] | None, *job: object) -> Edit:
    try:
        outcome = worker.call(_edit, graph.edit(), facts, ids, *job, lane="shapes")
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"Rules run in another process, and one cannot be sent there ({error}). "
            "Let it use only plain data and functions, not such things as open files or widgets."
        ) from error
    answer = outcome.value if outcome.ok else f"it failed: {outcome.message}"
    if isinstance(answer, str):
        raise Declined(answer)
    if isinstance(answer, dict):
        first, reason = next(iter(answer.items()))
        alone = len(ids or ()) == 1
        raise DeclinedNodes(reason if alone else f"{graph.nodes[first].label}: {reason}", answer)
    return Edit(graph.derive(answer[0]), *answer[1:])


def _edit(
    graph: Graph, facts: Facts, ids: set[int] | None, rule: Rule, opset: int, fallbacks: Fallbacks
) -> tuple[object, ...] | dict[int, str] | str:
    editor = _Editor(graph, facts, Builder(graph, opset, fallbacks))
    try:
        editor.run(rule, (lambda node: node.id in ids) if ids else editor.needs_restating)
        if editor.declined:
            return dict(sorted(editor.declined.items()))
    except (Declined, OnnxToolError) as reason:
        return str(reason)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = next((f for f in reversed(frames) if f.name == getattr(rule, "__name__", "")), frames[-1])
        return f"it raised {type(error).__name__} in {place.name}, line {place.lineno}: {error}"
    return graph.proto, tuple(sorted(editor.replaced)), tuple(dict.fromkeys(editor.builder.caveats))


class _Editor:
    """Edits the worker's own copy of the proto in place."""

    def __init__(self, graph: Graph, facts: Facts, builder: Builder) -> None:
        self.graph, self.facts, self.builder = graph, facts, builder
        self.replaced: list[int] = []
        self.declined: dict[int, str] = {}
        self._built_in: list[Value] = []  # the constants whose values the new nodes may rest on
        self._looked_at: list[Node] = []  # by the rule, for the node that it is at
        self._tensors: dict[Value, Tensor] = {}
        self._ends = {
            value for scope in graph.index.scopes for value in scope.outputs
        }  # their names must stay
        self._node_names = {node.name for node in graph.nodes}

    def run(self, rule: Rule, chosen: Callable[[Node], bool]) -> None:
        graph = self.graph
        idle = {value.name for value in graph.index.values if not value.consumers and value not in self._ends}
        domains = {node.domain for node in graph.nodes}
        had_calls = any(node.function for node in graph.nodes)
        # Inner scopes go first, since rebuilding a scope copies the bodies in it.
        for scope in reversed(graph.index.scopes):
            if not scope.in_function and (nodes := set(filter(chosen, scope.nodes))):
                self._rebuild(scope, nodes, rule)
        self._drop_folded_inputs()
        _prune(graph.proto.graph, idle)
        _update_header(graph.proto, self.builder.opsets, domains, had_calls)

    def _drop_folded_inputs(self) -> None:
        """Feeding an input would have no effect once its stored default has gone into a constant."""
        stack, seen, model = self._built_in, set(), self.graph.proto
        while stack:
            if (value := stack.pop()) not in seen:
                seen.add(value)
                stack += value.producer.reads if value.producer and value.id in self.facts.constants else []
        names = [v.name for v in self.graph.main.inputs if v in seen and v.initializer is not None]
        if names:
            _keep(model.graph.input, lambda info: info.name not in names)
            model.ir_version = max(model.ir_version, 4)  # before that, each initializer is an input too
            listed = ", ".join(names[:3]) + (", …" if names[3:] else "")
            caveat = f"The stored value of {listed} is now built in, and can no longer be fed as an input."
            self.builder.caveats.append((caveat, None))

    def needs_restating(self, node: Node) -> bool:
        if node.function:
            return True  # its body imports the old opset
        old, new = schemas.schema_of(node), schemas.schema(node.op, node.domain, self.builder.opsets[""])
        if node.domain or old is None or (new and new.since_version == old.since_version):
            return False
        call = self._call(node)
        try:
            restated = opsets.restate(call, self.builder.opsets[""])
        except Declined:
            with contextlib.suppress(Declined):
                return bool(evaluate.output_types(call))
            return False  # it is no more valid where it is, which is not for a new opset to mend
        return restated.proto() != call.proto()

    def _tensor(self, value: Value) -> Tensor:
        if value not in self._tensors:
            stored = value.constant if value.constant is not None else self.facts.constants.get(value.id)
            load = None if stored is None else lambda: self.graph.weights.array(stored)
            self._tensors[value] = Tensor(self.builder, value.name, self.facts.types.get(value.id), load)
        return self._tensors[value]

    def _call(self, node: Node) -> Call:
        function = node.function.proto if node.function else None
        assert function is None or isinstance(function, FunctionProto)
        outputs = [
            Tensor(self.builder, value.name, self.facts.types.get(value.id))
            if value and not self._is_spare(node, position, value)
            else None
            for position, value in enumerate(node.outputs)
        ]
        inputs = [value and self._tensor(value) for value in node.inputs]
        attributes = {attribute.name: attribute for attribute in node.proto.attribute}

        def sources() -> list[Call]:
            producers = [value.producer for value in node.inputs if value and value.producer]
            self._looked_at += producers
            return list(map(self._call, producers))

        opset = node.opset or 1
        return Call(node.op, node.domain, opset, inputs, outputs, self.builder, attributes, function, sources)

    def _is_spare(self, node: Node, position: int, value: Value) -> bool:
        """Whether an output is optional and unused, so that a rule need not give it."""
        schema = schemas.schema_of(node)
        formal = schema and schemas.parameter([*schema.outputs], position)
        optional = (
            formal.option == defs.OpSchema.FormalParameterOption.Optional if formal else not node.function
        )
        return bool(position) and optional and not value.consumers and value not in self._ends

    def _rebuild(self, scope: Scope, chosen: set[Node], rule: Rule) -> None:
        builder, proto = self.builder, scope.proto
        assert isinstance(proto, GraphProto)
        builder.frame = Frame()
        builder.outer = lambda name: self._tensor(
            next(s.values[name] for s in scope.chain() if name in s.values)
        )
        renames: dict[str, str] = {}
        for node in scope.nodes:
            if node not in chosen:
                builder.frame.nodes.append(node.proto)
                continue
            builder.prefix = f"{node.output or node.op}_"
            start, self._looked_at = len(builder.frame.nodes), [node]
            try:
                results = builder.apply(rule, self._call(node))
            except Declined as reason:
                self.declined[node.id] = str(reason)
                builder.frame.nodes[start:] = [node.proto]
                continue
            for value, result in zip(node.outputs, results, strict=True):
                if value and result:
                    self._bind(value, result, start, renames)
            self._label(node, builder.frame.nodes[start:])
            read = {
                name for new in walk.nodes(GraphProto(node=builder.frame.nodes[start:])) for name in new.input
            }
            # Sizes and axes steer a rule even where it passes them on.
            self._built_in += (
                v
                for seen in self._looked_at
                for v in seen.reads
                if v.name not in read or not is_float(dtype_of(self.facts.types.get(v.id)))
            )
            self.replaced.append(node.id)
        rebuilt = GraphProto(node=builder.frame.nodes)
        del proto.node[:]
        proto.node.extend(rebuilt.node)
        proto.initializer.extend(builder.frame.initializers.values())
        if builder.frame.initializers:  # before IR version 4, each would have to be an input too
            self.graph.proto.ir_version = max(self.graph.proto.ir_version, 4)
        _rename(proto, renames)

    def _bind(self, value: Value, result: Tensor, start: int, renames: dict[str, str]) -> None:
        """Make `result` the value that the old node's readers get."""
        builder = self.builder
        own = any(result.name in node.output for node in builder.frame.nodes[start:])
        earlier = value.scope.values.get(result.name)
        inner = earlier is not None and earlier.producer is not None and earlier not in self._ends
        if result.name not in renames and (own or (inner and value in self._ends)):
            renames[result.name] = value.name
        elif value in self._ends:
            renames[builder.copy(result).name] = value.name
        else:
            renames[value.name] = builder.stored(result)

    def _label(self, old: Node, made: list[NodeProto]) -> None:
        """New nodes stay in the old one's name scope, and its successor keeps its name."""
        heir = next((node for node in reversed(made) if node.op_type == old.op), None)
        for number, node in enumerate(made):
            node.metadata_props.extend(old.proto.metadata_props)
            if node is heir:
                node.name = old.name
            elif old.name:
                name = f"{old.name}_{node.op_type}_{number}"
                while name in self._node_names:
                    name += "_"
                self._node_names.add(name)
                node.name = name


def _rename(graph: GraphProto, renames: Mapping[str, str]) -> None:
    def final(name: str) -> str:
        while name in renames:
            name = renames[name]
        return name

    for node in walk.nodes(graph):
        for names in (node.input, node.output):
            if any(name in renames for name in names):
                names[:] = map(final, list(names))


def _keep(items: object, wanted: Callable[..., bool]) -> None:
    for position in reversed([i for i, item in enumerate(items) if not wanted(item)]):  # type: ignore[arg-type,var-annotated]
        del items[position]  # type: ignore[attr-defined]


def _prune(graph: GraphProto, idle: set[str]) -> set[str]:
    """Remove what the edit has left unused, but not what was `idle` before. Returns the names still read."""
    needed = {info.name for info in (*graph.input, *graph.output)}
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if any(name in needed or name in idle for name in node.output if name):
            needed.update(node.input, node.output, *(_prune(body, idle) for _, body in walk.bodies(node)))
        else:
            del graph.node[position]
    _keep(graph.initializer, lambda tensor: tensor.name in needed or tensor.name in idle)
    _keep(graph.value_info, lambda info: info.name in needed or info.name in idle)
    return needed


def _update_header(model: ModelProto, imports: Mapping[str, int], before: set[str], had_calls: bool) -> None:
    """Import what the nodes now need, and forget the functions and domains that they no longer do."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    reached: dict[tuple[str, str, str], None] = {}
    nodes = list(walk.nodes(model.graph))
    for node in nodes:  # grows as calls are found
        if (key := (node.domain, node.op_type, node.overload)) in functions and key not in reached:
            reached[key] = None
            nodes += walk.nodes(functions[key])
    old = {standard(entry.domain): entry.version for entry in model.opset_import}
    if had_calls or old.get("") != imports[""]:
        _keep(model.functions, lambda f: (f.domain, f.name, f.overload) in reached)
    now = {standard(node.domain) for node in nodes} | {""}
    kept = {
        domain: v
        for domain, v in imports.items()
        if domain in now or (domain in old and domain not in before)
    }
    if kept != old:
        del model.opset_import[:]
        model.opset_import.extend(helper.make_opsetid(*item) for item in kept.items())
    if imports[""] > old.get("", 0):
        least = helper.find_min_ir_version_for([helper.make_opsetid("", imports[""])], ignore_unknown=True)
        model.ir_version = max(model.ir_version, least)
