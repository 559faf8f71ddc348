"""Computes the nodes whose outputs do not depend on the client's data."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from onnxtool.converters.ezpc import infer
from onnxtool.converters.ezpc.builder import Secret, Tensor, integers
from onnxtool.graph import schemas
from onnxtool.graph.constants import RANDOM_OPS
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.text import attributes


def reads_shape_only(node: Node) -> bool:
    return not node.domain and node.op in ("Shape", "Size")


def can_fold(node: Node) -> bool:
    """Whether constant inputs would make the outputs constant."""
    random = node.op in RANDOM_OPS or node.op == "Dropout"
    return not (random or node.bodies) and schemas.schema_of(node) is not None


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
    return _evaluate(node, inputs)


def _evaluate(node: Node, inputs: Sequence[Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    feeds = {f"in{i}": x for i, x in enumerate(inputs) if x is not None}
    names = [f"out{i}" for i in range(len(node.outputs))]
    reads = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    alone = helper.make_node(node.op, reads, names, domain=node.domain)
    alone.attribute.extend(node.proto.attribute)
    graph = helper.make_graph([alone], "", [], list(map(helper.make_empty_tensor_value_info, names)))
    with warnings.catch_warnings(action="ignore"):
        results = ReferenceEvaluator(graph, opsets=node.scope.opsets).run(None, feeds)
    return [np.asarray(x) if isinstance(x, np.generic) else x for x in results]
