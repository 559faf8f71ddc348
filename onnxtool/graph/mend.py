"""Repairs of a model's structure. Each returns a new graph and leaves the weights where they are."""

from collections.abc import Callable
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, ValueInfoProto

from onnxtool.core import worker
from onnxtool.core.errors import ModelError
from onnxtool.graph import schemas, walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Index, in_order, shadowing, standard
from onnxtool.graph.io.weights import ZEROS, is_small_and_external, location, zeros
from onnxtool.graph.types import with_plain_sizes


def _edited(graph: Graph, edit: Callable[[ModelProto], None]) -> Graph:
    edited = graph.edit()
    edit(edited.proto)
    return edited


def sorted_nodes(graph: Graph) -> Graph:
    """Every scope in topological order."""

    def edit(model: ModelProto) -> None:
        for scope in reversed(Index(model).scopes):  # inner first: reordering copies a node's bodies
            ordered = in_order(scope)
            if ordered != scope.nodes:
                copies = GraphProto(node=[node.proto for node in ordered])
                del scope.proto.node[:]
                scope.proto.node.extend(copies.node)

    return _edited(graph, edit)


def unique_names(graph: Graph) -> Graph:
    """Repeated node names get a number, as do a body's tensors that are named like one around it.

    Of repeated inputs and initializers, the last one stays.
    """

    def edit(model: ModelProto) -> None:
        if graph.index.scopes[1:]:
            _rename_shadowing(Index(model))
        for body in walk.graphs(model):
            taken = {node.name for node in body.node}
            seen: dict[str, int] = {}
            for node in body.node:
                name = node.name
                if name and name in seen:
                    while node.name in taken:
                        seen[name] += 1
                        node.name = f"{name}_{seen[name]}"
                    taken.add(node.name)
                seen.setdefault(name, 0)
            lists: list[Any] = [body.input, body.initializer] if isinstance(body, GraphProto) else []
            for items in lists:
                last = {item.name: index for index, item in enumerate(items)}
                for index in reversed(range(len(items))):
                    if last[items[index].name] != index:
                        del items[index]

    return _edited(graph, edit)


def _rename_shadowing(index: Index) -> None:
    for value, _ in list(shadowing(index)):
        assert value.producer and isinstance(value.scope.proto, GraphProto)
        old, new = value.name, f"{value.name}__{value.id}"
        value.producer.proto.output[value.producer.outputs.index(value)] = new
        # Up to the node that writes it, the name still means the outer tensor.
        later = value.scope.nodes[value.scope.nodes.index(value.producer) + 1 :]
        for node in {inner for top in later for inner in (top, *top.inner())}.intersection(value.consumers):
            node.proto.input[:] = [new if name == old else name for name in node.proto.input]
        for info in (*value.scope.proto.output, *value.scope.proto.value_info):
            if info.name == old:
                info.name = new


def plain_size_names(graph: Graph) -> Graph:
    """The names of sizes without the signs that a compiler may split them at."""

    def edit(model: ModelProto) -> None:
        for body in walk.graphs(model):
            ends = [*body.input, *body.output] if isinstance(body, GraphProto) else []
            for info in (*ends, *body.value_info):
                if (plain := with_plain_sizes(info.type)) != info.type:
                    info.type.CopyFrom(plain)

    return _edited(graph, edit)


def embedded(graph: Graph) -> Graph:
    """Small tensors moved from external data into the model."""

    def edit(model: ModelProto) -> None:
        for tensor in filter(is_small_and_external, walk.tensors(model)):
            tensor.CopyFrom(graph.weights.tensor(tensor))

    return _edited(graph, edit)


def untangled(graph: Graph) -> Graph:
    """Well-formed, but not equivalent: cycles are cut, second writers renamed, and missing opsets added.

    What a cut leaves without a source becomes an input, so the rest of the model can be examined.
    """

    def edit(model: ModelProto) -> None:
        index = Index(model)
        for node, value in index.rivals:
            names = list(node.proto.output)
            node.proto.output[len(names) - 1 - names[::-1].index(value.name)] = f"{value.name}__{node.id}"
        for node in index.nodes:
            for position, read in enumerate(node.inputs):
                if read and read.producer and read.scope is node.scope and read.producer.id >= node.id:
                    node.proto.input[position] = f"{read.name}__cut"
        for domain in {node.domain for node in index.nodes if node.opset is None}:
            model.opset_import.add(domain=domain, version=1 if domain else onnx.defs.onnx_opset_version())
        index = Index(model)
        loose = (value for value in index.scopes[0].values.values() if value.is_missing)
        model.graph.input.extend(ValueInfoProto(name=value.name, type=value.declared) for value in loose)

    return _edited(sorted_nodes(graph), edit)


def zero_filled(graph: Graph) -> Graph:
    """Zeros stand in for each weight whose file cannot be read."""

    def edit(model: ModelProto) -> None:
        for tensor in walk.tensors(model):
            if location(tensor) not in (None, ZEROS):
                try:
                    graph.weights.span(tensor)
                except ModelError:
                    tensor.CopyFrom(zeros(tensor.name, tensor.dims, tensor.data_type))

    return _edited(graph, edit)


def inlined(graph: Graph) -> Graph:
    """Each call of a local function replaced by its body."""
    failure = "The model's local functions cannot be inlined"
    return graph.derive(worker.value(_inline, graph.proto, failure=failure, error=ModelError, lane="shapes"))


def _inline(model: ModelProto) -> ModelProto:
    import onnx.inliner

    # The inliner passes over a function that imports another opset than the model, though the standard
    # allows that wherever its ops are the same in both.
    index = Index(model)
    opsets = index.scopes[0].opsets
    differing = {
        ([*node.scope.chain()][-1], node.domain)
        for node in index.nodes
        if schemas.schema_of(node) != schemas.schema(node.op, node.domain, opsets.get(node.domain))
    }
    for function in index.scopes[1 : 1 + len(model.functions)]:
        for entry in function.proto.opset_import:  # type: ignore[union-attr]
            if (function, domain := standard(entry.domain)) not in differing:
                entry.version = opsets.get(domain, entry.version)
    # It also forgets the defaults of attributes. Callers go first, since only then is it known which
    # attributes the calls inside them pass on.
    while True:
        calls = [node for node in Index(model).nodes if node.function]
        for call in calls:
            given = {attribute.name for attribute in call.proto.attribute}
            defaults = call.function.proto.attribute_proto  # type: ignore[union-attr]
            call.proto.attribute.extend(default for default in defaults if default.name not in given)
        nested = {(call.proto.domain, call.op) for call in calls if call.scope.in_function}
        outer = [(f.domain, f.name) for f in model.functions if (f.domain, f.name) not in nested]
        fewer = onnx.inliner.inline_selected_functions(model, outer) if nested and outer else model
        if len(fewer.functions) == len(model.functions):
            return onnx.inliner.inline_local_functions(model)
        model = fewer
