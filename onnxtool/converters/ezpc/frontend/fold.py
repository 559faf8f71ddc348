"""Computes the nodes whose outputs do not depend on the client's data."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from onnxtool.converters.ezpc.frontend import infer
from onnxtool.converters.ezpc.frontend.builder import Secret, Tensor, integers
from onnxtool.graph import schemas
from onnxtool.graph.analysis.constants import RANDOM_OPS, misjudged
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.text import attributes

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


def reads_shape_only(node: Node) -> bool:
    return not node.domain and node.op in ("Shape", "Size")


def can_fold(node: Node) -> bool:
    """Whether constant inputs would make the outputs constant."""
    random = node.op in RANDOM_OPS or node.op == "Dropout"
    wrong = misjudged(node.op, node.opset) and node.op not in _SOFTMAXES  # `fold` sets those right
    if random or wrong or node.bodies or schemas.schema_of(node) is None:
        return False
    return not {"axis", "broadcast"} <= {a.name for a in node.proto.attribute}  # not NumPy's broadcasting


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
    if node.op in _SOFTMAXES and (node.opset or 0) < 13:  # they flatten first, which the evaluator leaves out
        x, axis = np.asarray(given[0]), attributes(node).get("axis", 1)
        return [_evaluate(node, [x.reshape(*x.shape[:axis], -1)], axis=axis % x.ndim)[0].reshape(x.shape)]
    return _evaluate(node, inputs)


def _evaluate(node: Node, inputs: Sequence[Any], **settings: Any) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    feeds = {f"in{i}": x for i, x in enumerate(inputs) if x is not None}
    names = [f"out{i}" for i in range(len(node.outputs))]
    reads = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    alone = helper.make_node(node.op, reads, names, domain=node.domain, **settings)
    alone.attribute.extend(a for a in node.proto.attribute if a.name not in settings)
    graph = helper.make_graph([alone], "", [], list(map(helper.make_empty_tensor_value_info, names)))
    with warnings.catch_warnings(action="ignore"):
        results = ReferenceEvaluator(graph, opsets=node.scope.opsets).run(None, feeds)
    return [np.asarray(x) if isinstance(x, np.generic) else x for x in results]
