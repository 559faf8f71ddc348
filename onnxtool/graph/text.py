"""A model as readable text: its header, then `outputs = Op(inputs) {attributes}`."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from onnx import AttributeProto, FunctionProto, SparseTensorProto, TensorProto, helper

from onnxtool.core.display import printable
from onnxtool.core.errors import ModelError
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope, Value
from onnxtool.graph.io.weights import location
from onnxtool.graph.types import type_of, type_text

_SHOWN_ITEMS = 8
_SHOWN_LIST_ITEMS = 32


def header(graph: Graph) -> dict[str, Any]:
    proto = graph.proto
    return {
        "format": graph.format,
        "ir_version": proto.ir_version,
        "opsets": graph.opsets,
        "producer_name": proto.producer_name,
        "producer_version": proto.producer_version,
        "domain": proto.domain,
        "model_version": proto.model_version,
        "doc_string": proto.doc_string,
        "graph_name": proto.graph.name,
        "metadata": {entry.key: entry.value for entry in proto.metadata_props},
    }


def listing(graph: Graph) -> str:
    facts = header(graph)
    facts["opsets"] = ", ".join(f"{domain or 'ai.onnx'} {number}" for domain, number in graph.opsets.items())
    metadata = [f"metadata {key}: {value}" for key, value in facts.pop("metadata").items()]
    lines = [*(f"{key}: {value}" for key, value in facts.items() if value), *metadata]
    for scope in graph.index.scopes:
        if scope.owner is None:
            title = f"function {scope.path}" if isinstance(scope.proto, FunctionProto) else "graph"
            lines += ["", *_scope(graph, scope, title, "")]
    return "\n".join(map(printable, lines))


def _scope(graph: Graph, scope: Scope, title: str, indent: str) -> Iterator[str]:
    def typed(values: Iterable[Value]) -> str:
        return ", ".join(v.name + (f": {type_text(v.declared)}" if v.declared else "") for v in values)

    fed = (value for value in scope.inputs if value.initializer is None)
    yield f"{indent}{title} ({typed(fed)}) -> ({typed(scope.outputs)}):"
    for value in scope.values.values():
        if value.initializer is not None:
            yield f"{indent}  {value.name}: {tensor_text(graph, value.initializer)}"
    for node in scope.nodes:
        yield f"{indent}  {node_text(graph, node)}"
        for body in node.bodies:
            yield from _scope(graph, body, body.path.rpartition("/")[2], indent + "    ")


def node_text(graph: Graph, node: Node) -> str:
    def names(values: list[Value | None]) -> str:
        return ", ".join(value.name if value else "_" for value in values)

    settings = ", ".join(f"{name}={text}" for name, text in attribute_texts(graph, node).items())
    line = f"{names(node.outputs)} = {graph.op_name(node)}({names(node.inputs)})"
    return line + (f" {{{settings}}}" if settings else "") + (f"  # {node.name}" if node.name else "")


def tensor_text(graph: Graph, tensor: TensorProto | SparseTensorProto) -> str:
    """A tensor's type, and its numbers if they are few."""
    text = type_text(type_of(tensor))
    if isinstance(tensor, SparseTensorProto):
        return f"sparse {text}"
    if math.prod(tensor.dims) > _SHOWN_ITEMS or location(tensor) is not None:
        return text
    try:
        items = graph.weights.array(tensor).ravel().tolist()
    except ModelError:
        return text
    return f"{text} {_plain_text(items if tensor.dims else items[0])}"


def attributes(node: Node) -> dict[str, Any]:
    """A node's attributes as Python values. Tensors, graphs and types stay protobuf messages."""
    return {attribute.name: _value(attribute) for attribute in node.proto.attribute}


def _value(attribute: AttributeProto) -> Any:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="backslashreplace")
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode(errors="backslashreplace") for item in attribute.strings]
    return helper.get_attribute_value(attribute)


def attribute_texts(graph: Graph, node: Node) -> dict[str, str]:
    """A node's attributes, each as a short text."""

    def text(value: Any) -> str:
        if isinstance(value, list):
            more = f", … {len(value):,} in all" if len(value) > _SHOWN_LIST_ITEMS else ""
            return f"[{', '.join(map(text, value[:_SHOWN_LIST_ITEMS]))}{more}]"
        if isinstance(value, TensorProto | SparseTensorProto):
            return tensor_text(graph, value)
        if hasattr(value, "node"):
            return f"graph of {len(value.node)} node{'s' * (len(value.node) != 1)}"
        return type_text(value) if hasattr(value, "tensor_type") else _plain_text(value)

    return {name: text(value) for name, value in attributes(node).items()}


def _plain_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_plain_text, value))}]"
    return f"{value:.7g}" if isinstance(value, float) else repr(value)
