"""Attention masks whose "minus infinity" is too large for float16."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxtool.core.errors import ModelError
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import is_float
from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.patterns import Found, Types, closure
from onnxtool.rewrite.rules.attention import MASKED
from onnxtool.rewrite.tensor import Call

_USERS = ("Softmax", "Attention", "MultiHeadAttention")
_CARRIERS = """Add Mul Where Max Min Clip Cast Identity Expand Tile Slice Gather Concat Reshape Transpose
    Squeeze Unsqueeze Trilu ConstantOfShape""".split()  # noqa: SIM905


def huge_masks(graph: Graph, types: Types, nodes: Collection[Node]) -> Found:
    """The nodes that put a huge number into a mask which passes `nodes`, and ends only in Softmax."""

    def before(node: Node) -> list[Node]:
        return [v.producer for v in node.reads if v.producer and v.producer.op in _CARRIERS]

    def after(node: Node) -> list[Node]:
        readers = [reader for v in node.writes for reader in v.consumers if reader.op != "Shape"]
        return readers if node.op in _CARRIERS else []

    found, ends = {}, set(graph.outputs)
    for source in closure((node for node in nodes if node.op in (*_CARRIERS, *_USERS)), before):
        if _has_huge_constant(graph, source):
            way = closure([source], after)
            if all(n.op in _USERS or (n.op in _CARRIERS and ends.isdisjoint(n.writes)) for n in way):
                found[source] = way
    return found


def _has_huge_constant(graph: Graph, node: Node) -> bool:
    stored = [*(v.constant for v in node.reads), *(a.t for a in node.proto.attribute if a.HasField("t"))]
    floats = (x for x in stored if isinstance(x, TensorProto) and is_float(x.data_type))
    with contextlib.suppress(ModelError):  # its file is missing
        return any((graph.weights.array(x) < MASKED).any() for x in floats)
    return False


def milder_mask(node: Call, op: Builder) -> Any:
    """Mask with −10,000, which float16 can hold and add up."""
    node.warn("A query whose keys are all masked gets other weights, and scores must stay far below 10,000.")

    def raised(array: Any) -> Any:
        return np.maximum(array, np.asarray(MASKED, array.dtype))

    if node.op == "ConstantOfShape":
        return op.again(node, value=raised(node["value"]))
    huge = [x and x.is_constant and x.is_float and (x.value < MASKED).any() for x in node.inputs]
    return op.again(
        node, *(op.constant(raised(x.value)) if h else x for x, h in zip(node.inputs, huge, strict=True))
    )
