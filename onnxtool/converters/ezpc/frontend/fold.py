"""Computes the nodes whose outputs do not depend on the client's data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxtool.converters.ezpc.frontend import infer
from onnxtool.converters.ezpc.frontend.builder import Secret, Tensor, integers
from onnxtool.graph import schemas
from onnxtool.graph.analysis.evaluate import can_evaluate, evaluate
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.text import attributes


def reads_shape_only(node: Node) -> bool:
    return not node.domain and node.op in ("Shape", "Size")


def can_fold(node: Node) -> bool:
    """Whether constant inputs would make the outputs constant."""
    return can_evaluate(node.proto) and not node.bodies and schemas.schema_of(node) is not None


def fold(graph: Graph, node: Node, inputs: Sequence[Tensor | None]) -> list[Any] | None:
    """The node's outputs; None if they have to be computed in secret."""
    given = [x for x in inputs if x is not None]
    if reads_shape_only(node):
        shape, settings = given[0].shape, attributes(node)
        sizes = math.prod(shape) if node.op == "Size" else shape[settings.get("start") : settings.get("end")]
        return [np.array(sizes, np.int64)]
    if any(isinstance(x, Secret) for x in given) or not can_fold(node):
        return None
    if node.op == "ConstantOfShape":
        infer.check_size(size := integers(given[0], "shape"))
        stated = attributes(node).get("value")
        value = np.float32(0) if stated is None else graph.weights.array(stated).reshape(())
        return [np.broadcast_to(value, size)]  # takes no memory
    results = iter(evaluate(node.proto, inputs, node.scope.opsets))
    return [next(results) if value else None for value in node.outputs]
