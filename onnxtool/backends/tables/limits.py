"""The limits that a vendor states for an op, and whether a node keeps to them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from onnx import AttributeProto, helper

from onnxtool.core.problems import Cause
from onnxtool.graph import schemas
from onnxtool.graph.analysis.constants import constant_nodes
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import dtype_name, dtype_of, shape_of, shape_text

Breach = tuple[Cause, str]  # and what the node has instead

# The defaults that the standard gives only in words.
_DEFAULTS = {"strides": 1, "dilations": 1, "steps": 1, "pads": 0, "output_padding": 0}
_MAX_VALUES = 1 << 16  # of a stored input whose values are limited


class Limit(NamedTuple):
    """Tables store it, so its fields are a format."""

    text: str  # the vendor's words
    kind: Literal["rank", "batch", "static", "constant", "value", "unused"]
    names: tuple[str, ...] = ()  # of attributes, inputs or outputs, as the standard calls them
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()
    barred: bool = False  # the choices are those that do not work

    def allows(self, value: Any) -> bool:
        items = value if isinstance(value, list) else [value]
        items = [float(f"{item:g}") if isinstance(item, float) else item for item in items]  # 0.1 in float32
        if self.choices:
            texts = [f"{item:g}" if isinstance(item, float) else str(item).lower() for item in items]
            whole = "x".join(texts) in self.choices
            if self.barred:
                return not whole and set(texts).isdisjoint(self.choices)
            return whole or set(texts) <= set(self.choices)
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        return all(isinstance(item, int | float) and low <= item <= high for item in items)


class Tensor(NamedTuple):
    """An input or output of a node. `shape` is None if even the rank is unknown."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    constant: bool


@dataclass(frozen=True)
class NodeFacts:
    """What a predicate is told of a node. An omitted input or output is None."""

    op: str
    name: str
    opset: int | None
    attributes: dict[str, Any]  # with the standard's defaults
    inputs: list[Tensor | None]
    outputs: list[Tensor | None]


class Inspector:
    """Holds the nodes of one graph to limits. What cannot be known of a node counts as a breach."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def _constant(self) -> set[Node]:
        return constant_nodes(self._graph)

    def facts(self, node: Node) -> NodeFacts:
        inputs, outputs = (
            [self._tensor(v) if v else None for v in side] for side in (node.inputs, node.outputs)
        )
        return NodeFacts(node.op, node.name, node.opset, _attributes(node), inputs, outputs)

    def _tensor(self, value: Value) -> Tensor:
        type_ = self._graph.types.get(value)
        constant = value.initializer is not None or value.producer in self._constant
        return Tensor(value.name, dtype_name(dtype_of(type_)), shape_of(type_), constant)

    def breach(self, node: Node, limit: Limit) -> Breach | None:
        if limit.kind in ("value", "unused"):
            check = self._value if limit.kind == "value" else self._use
            return next(filter(None, (check(node, limit, name) for name in limit.names)), None)
        if limit.kind == "rank" and limit.low is not None and limit.high is not None:
            return self.breach(node, limit._replace(low=None)) or self.breach(node, limit._replace(high=None))
        batch = int(node.op in ("RNN", "GRU", "LSTM") and not _attributes(node).get("layout"))
        roles = {value: name for name, value in _operands(node)}
        for value in self._concerned(node, limit):
            # Messages name the role, not the tensor, so that the summary can group like nodes.
            role = f"its {'output' if value.producer is node else 'input'} {roles.get(value, '')}".strip()
            _, _, shape, constant = self._tensor(value)
            if limit.kind == "constant":
                if not constant:
                    return "constant", f"{role} is not constant"
            elif shape is None:
                return "shape", f"the rank of {role} is unknown"
            elif limit.kind == "rank" and not limit.allows(len(shape)):
                return "shape", f"{role} has rank {len(shape)}"
            elif limit.kind == "batch" and not limit.allows(list(shape[batch : batch + 1])):
                return "shape", f"the batch size of {role} is {shape_text(shape[batch : batch + 1])}"
            elif limit.kind == "static" and not all(isinstance(size, int) for size in shape):
                return "shape", f"{role} has a size that is not fixed"
        return None

    def _concerned(self, node: Node, limit: Limit) -> list[Value]:
        inputs, named = list(filter(None, node.inputs)), _operands(node)
        if limit.names:
            return [value for name, value in named if name in limit.names]
        if limit.kind == "constant":
            return inputs
        if limit.kind == "static" or (limit.kind == "rank" and limit.low is None and not limit.choices):
            return [*inputs, *node.writes]
        if limit.kind == "batch":
            return inputs[:1]
        # An exact or least rank is that of the data, not of a bias or of a constant that is broadcast.
        pair = inputs[:2] if named and named[0][0] == "A" else []
        return [v for v in pair if node.op == "MatMul" or not self._tensor(v).constant] or inputs[:1]

    def _use(self, node: Node, limit: Limit, name: str) -> Breach | None:
        if any(name == formal for formal, _ in _operands(node)):
            return "optional", f"it uses {name}"
        value, default = _attributes(node).get(name), _defaults(node).get(name, _DEFAULTS.get(name))
        is_given = any(attribute.name == name for attribute in node.proto.attribute)
        if (
            is_given
            and value != default
            and not (isinstance(value, list) and value == [default] * len(value))
        ):
            return "attribute", f"{name} is {value}"
        return None

    def _value(self, node: Node, limit: Limit, name: str) -> Breach | None:
        attributes, operands = _attributes(node), dict(_operands(node))
        value = attributes.get(name, _DEFAULTS.get(name))
        if operand := operands.get(name):
            stored = operand.constant
            if stored is None or math.prod(stored.dims) > _MAX_VALUES:
                return "constant", f"the values of its input {name} are not known"
            value = self._graph.array(operand).ravel().tolist()
        elif name == "kernel_shape" and value is None and (weights := operands.get("W") or operands.get("w")):
            value = list((self._tensor(weights).shape or ())[2:]) or None
        elif name == "pads" and str(attributes.get("auto_pad")).startswith("SAME"):
            value = None
        elif value is None and name.endswith("zero_point"):
            value = 0
        if value is None:
            return "attribute", f"the node does not state {name}"
        if name in ("axis", "axes"):
            shape = self._tensor(node.reads[0]).shape if node.reads else None
            axes = value if isinstance(value, list) else [value]
            fits = all(_axis_fits(limit, axis, len(shape or ())) for axis in axes)
        else:
            fits = limit.allows("linear" if value == "bilinear" else value)
        return None if fits else ("attribute", f"{name} is {str(value)[:80]}")


def _axis_fits(limit: Limit, axis: int, rank: int) -> bool:
    """The limit and the node may each count from the front or from the back."""
    from_back = any(str(n).startswith("-") for n in (*limit.choices, limit.low, limit.high))
    if not rank:
        return from_back == (axis < 0) and limit.allows(axis)
    front, back = axis % rank, axis % rank - rank
    if limit.choices:
        return (all if limit.barred else any)(map(limit.allows, (front, back)))
    return limit.allows(back if from_back else front)


def _operands(node: Node) -> list[tuple[str, Value]]:
    """The inputs and outputs that a node has, under the standard's names for them."""
    if (schema := schemas.schema_of(node)) is None:
        return []
    return [
        (formal.name, value)
        for formals, values in ((schema.inputs, node.inputs), (schema.outputs, node.outputs))
        for position, value in enumerate(values)
        if value and (formal := schemas.parameter(list(formals), position))
    ]


def _defaults(node: Node) -> dict[str, Any]:
    schema = schemas.schema_of(node)
    formals = schemas.attributes(schema) if schema else {}
    return {
        name: _plain(formal.default_value) for name, formal in formals.items() if formal.default_value.type
    }


def _attributes(node: Node) -> dict[str, Any]:
    """An attribute that the caller of a function sets is None."""
    return _defaults(node) | {a.name: None if a.ref_attr_name else _plain(a) for a in node.proto.attribute}


def _plain(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
