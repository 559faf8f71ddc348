"""What the ONNX standard says about an op."""

import functools
from collections.abc import Sequence

from onnx import TensorProto, defs

from onnxtool.graph.index import Node


@functools.cache
def _history() -> dict[tuple[str, str], list[defs.OpSchema]]:
    found: dict[tuple[str, str], list[defs.OpSchema]] = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        found.setdefault((schema.name, schema.domain), []).append(schema)
    return found


def versions(op: str, domain: str = "") -> list[defs.OpSchema]:
    """Every version of an op, oldest first; none if the standard does not have it."""
    return _history().get((op, domain), [])


def schema(op: str, domain: str, opset: int | None) -> defs.OpSchema | None:
    """The version of an op that is in force at `opset`."""
    return next((s for s in reversed(versions(op, domain)) if s.since_version <= (opset or 0)), None)


def schema_of(node: Node) -> defs.OpSchema | None:
    return None if node.function else schema(node.op, node.domain, node.opset)


@functools.cache
def attributes(schema: defs.OpSchema) -> dict[str, defs.OpSchema.Attribute]:
    return schema.attributes  # a property that rebuilds the dict on every use


def op_names(domain: str = "") -> list[str]:
    return sorted(op for op, its_domain in _history() if its_domain == domain)


def parameter(
    formal: Sequence[defs.OpSchema.FormalParameter], position: int
) -> defs.OpSchema.FormalParameter | None:
    """The formal input or output at `position`; the last one may stand for many."""
    if position < len(formal):
        return formal[position]
    variadic = formal and formal[-1].option == defs.OpSchema.FormalParameterOption.Variadic
    return formal[-1] if variadic else None


def allowed_dtypes(node: Node, position: int) -> set[int]:
    """The element types that the standard allows for one of a node's inputs; none if it does not say."""
    own = schema_of(node)
    formal = own and parameter(own.inputs, position)
    names = {name.rpartition("(")[2].rstrip(")").upper() for name in formal.types} if formal else set()
    return {number for name, number in TensorProto.DataType.items() if name in names}
