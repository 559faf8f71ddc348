"""The facts about a node on which a compiler's verdict can depend."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from onnx import AttributeProto, defs

from onnxtool.core.problems import Cause
from onnxtool.graph import schemas
from onnxtool.graph.analysis.constants import constant_nodes
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import dtype_name, shape_of, type_text

_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional
_INDICES = {"tensor(int32)", "tensor(int64)"}


class Trait(NamedTuple):
    """`text` completes "does not take this op with …". Tables store it, so its wording is a format."""

    cause: Cause
    text: str


def qualified(node: Node) -> str:
    return f"{node.domain}.{node.op}" if node.domain else node.op


def traits(graph: Graph) -> dict[Node, frozenset[Trait]]:
    """The traits of each node that has work to do. The call of a function leaves that to its body."""
    constant = constant_nodes(graph)
    working = (node for node in graph.nodes if node in graph.live and not node.function)
    return {node: frozenset(_traits(graph, node, constant)) for node in working}


def _traits(graph: Graph, node: Node, constant: set[Node]) -> Iterator[Trait]:
    schema = schemas.schema_of(node)
    if schema is None:
        return
    yield Trait("opset", f"its definition of opset {schema.since_version}")
    allowed = {rule.type_param_str: set(rule.allowed_type_strs) for rule in schema.type_constraints}
    for side, formals, values in (
        ("input", schema.inputs, node.inputs),
        ("output", schema.outputs, node.outputs),
    ):
        for position, value in enumerate(values):
            if value is None or (formal := schemas.parameter(list(formals), position)) is None:
                continue
            type_ = graph.types.get(value)
            if formal.option == _OPTIONAL:
                yield Trait("optional", f"the {side} {formal.name}")
            if (text := type_text(type_, shape=False)) != "?":
                yield Trait("dtype", text)
                yield Trait("dtype", f"{text} as the {side} {formal.name}")
            if text.startswith("uint"):
                yield Trait("dtype", "unsigned integers")
            if side == "output":
                continue
            if (shape := shape_of(type_)) is not None:
                which = f"an input {formal.name}" if position else "a first input"
                yield Trait("shape", f"{which} of rank {len(shape)}")
            is_index = allowed.get(formal.type_str, {formal.type_str}) <= _INDICES
            fixed = value.initializer is not None or value.producer in constant or node.scope.in_function
            if is_index and not fixed:
                yield Trait("constant", f"an input {formal.name} that is not constant")
    defaults = {name: formal.default_value for name, formal in schemas.attributes(schema).items()}
    settings = {name: value for name, value in defaults.items() if "=" in _setting(name, value)}
    for name, attribute in (settings | {a.name: a for a in node.proto.attribute}).items():
        if attribute.type and not attribute.ref_attr_name:
            yield Trait("attribute", _setting(name, attribute))


def _setting(name: str, attribute: AttributeProto) -> str:
    """A mode or a switch matters by its value; a size or an axis only by being there."""
    if attribute.type == AttributeProto.STRING and name != "equation":
        return f"{name}={attribute.s.decode(errors='replace')}"
    if attribute.type == AttributeProto.INT and name in ("to", "dtype"):
        return f"{name}={dtype_name(attribute.i)}"
    if attribute.type == AttributeProto.INT and "axis" not in name:
        return f"{name}={attribute.i}" if attribute.i in (0, 1) else f"{name} other than 0 or 1"
    return f"the attribute {name}"
