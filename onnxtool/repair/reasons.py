"""Says why a fault was not mended, and what its user can do."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import TensorProto, TypeProto

from onnxtool.core.registry import Registry
from onnxtool.graph import schemas
from onnxtool.graph.analysis.validation import node_fault
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import dtype_of

_ZIPMAP = (
    "it gives a list of dictionaries, which no other op can, and the types of outputs are kept. "
    'Export without it, as with `options={"zipmap": False}` in skl2onnx'
)
_MAP = "it reads a dictionary, which no standard op can. Export the model with tensors as its inputs"
_LABELS = (
    "its labels are text, which no op on numbers can give. "
    "Train with whole numbers as labels, and look their names up outside the model"
)
_INVALID = (
    "it breaks the standard, and the file does not say what was meant. Correct it where it was exported"
)
_TEXT = "it works on text, which no op on numbers can. Do this step outside the model, and export the rest"


def why_not(
    tried: Mapping[str, str], node: Node | None, types: Mapping[Value, TypeProto], rules: Registry
) -> str:
    """`tried` has the reason for each rewrite that failed."""
    said = "; ".join(f"`{name}` was tried, but {reason.rstrip('.')}" for name, reason in tried.items())
    if node is None:
        return said or "none of the general means applies"
    if node_fault(node) and (node.function or schemas.schema_of(node)):
        return _INVALID
    entries = rules.candidates(node.op, node.domain, node.opset)
    if not (obstacle := _obstacle(node, types)) and entries:
        return said or "none of its rules applies"
    domain = f', domain="{node.domain}"' * bool(node.domain)
    advice = f'this op has no rule yet. You can add one with `@ot.rules.register("{node.op}"{domain})`'
    # A built-in rule that met the obstacle has nothing to add to it.
    if obstacle and all(str(entry.handler.__module__).startswith("onnxtool.") for entry in entries):
        return obstacle
    return "; ".join(filter(None, [said, obstacle or advice]))


def _obstacle(node: Node, types: Mapping[Value, TypeProto]) -> str:
    """What no rewrite can get around, since it lies in the types that the node reads or gives."""
    if node.domain == "ai.onnx.ml" and node.op in ("ZipMap", "DictVectorizer", "CastMap"):
        return _ZIPMAP if node.op == "ZipMap" else _MAP
    if any(
        attribute.name == "classlabels_strings" and attribute.strings for attribute in node.proto.attribute
    ):
        return _LABELS
    ends = filter(None, (*node.inputs, *node.outputs))
    return _TEXT if any(dtype_of(types.get(value)) == TensorProto.STRING for value in ends) else ""
