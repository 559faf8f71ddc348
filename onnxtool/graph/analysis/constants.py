"""What is known before a model runs: which values, and the small ones themselves, such as shapes and axes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, TypeProto, helper, numpy_helper

from onnxtool.core import worker
from onnxtool.core.errors import ModelError
from onnxtool.graph import schemas
from onnxtool.graph.analysis.evaluate import RANDOM_OPS, can_evaluate, evaluate
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value, opsets_of
from onnxtool.graph.types import dtype_of, static_shape

MAX_ELEMENTS = 1024


def is_random(graph: Graph, node: Node) -> bool:
    def training(dropout: Node) -> bool:
        mode = dropout.inputs[2] if len(dropout.inputs) > 2 else None
        with contextlib.suppress(ModelError):  # it is computed, or its file is missing
            return mode is not None and bool(graph.array(mode).any())
        return True

    return any(n.op in RANDOM_OPS or (n.op == "Dropout" and training(n)) for n in node.within())


def known_before_running(graph: Graph, sized: Callable[[Value], bool] | None = None) -> set[Value]:
    """The stored values, and those that follow from them and from the shapes of the values that are `sized`.

    By default those are the values whose shapes are static.
    """
    sized = sized or (lambda value: static_shape(graph.types.get(value)) is not None)
    known = {value for value in graph.index.values if value.initializer is not None}
    for top in graph.order:
        for node in (top, *top.inner()):
            measures = node.op in ("Shape", "ShapeOf", "Size") and node.reads and sized(node.reads[0])
            if measures or (known.issuperset(node.reads) and not is_random(graph, node)):
                known.update(node.writes)
    return known


def constant_nodes(graph: Graph) -> set[Node]:
    """The nodes whose outputs follow from stored tensors and static shapes alone."""
    return {value.producer for value in known_before_running(graph) if value.producer}


def computed_constants(graph: Graph, types: Mapping[Value, TypeProto]) -> dict[Value, TensorProto]:
    """The small tensors that nodes compute from stored ones and static shapes alone."""

    def small(value: Value) -> bool:
        shape = static_shape(types.get(value))
        return shape is not None and math.prod(shape) <= MAX_ELEMENTS

    plan = ModelProto(opset_import=graph.proto.opset_import)
    known: set[Value] = set()

    def offer(node: Node) -> None:
        reads = node.reads
        if (
            node.op in ("Shape", "Size")
            and reads
            and (shape := static_shape(types.get(reads[0]))) is not None
        ):
            plan.graph.input.append(helper.make_tensor_value_info(f"like{node.id}", TensorProto.BOOL, shape))
            names = [f"like{node.id}"]
        elif all(v in known or (isinstance(v.constant, TensorProto) and small(v)) for v in reads):
            for value in set(reads) - known:
                plan.graph.initializer.append(value.constant)  # type: ignore[arg-type]
                plan.graph.initializer[-1].name = str(value.id)
                known.add(value)
            names = [str(value.id) if value else "" for value in node.inputs]
        else:
            return
        outputs = [str(value.id) if value else "" for value in node.outputs]
        plan.graph.node.add(op_type=node.op, input=names, output=outputs, attribute=node.proto.attribute)
        known.update(node.writes)

    for top in graph.order:
        for node in (top, *top.inner()):
            plain = not (node.domain or node.bodies or node.is_constant)
            if (
                plain
                and can_evaluate(node.proto)
                and schemas.schema_of(node)
                and all(map(small, node.writes))
            ):
                offer(node)
    if not plan.graph.node:
        return {}
    try:
        outcome = worker.call(_evaluate, graph.weights.filled(plan), timeout=60, lane="shapes")
    except ModelError:  # a weight is missing, which is reported elsewhere
        return {}
    found = {graph.index.values[int(t.name)]: t for t in outcome.value.initializer} if outcome.ok else {}
    return {value: tensor for value, tensor in found.items() if tensor.data_type == dtype_of(types[value])}


def _evaluate(plan: ModelProto) -> GraphProto:
    arrays: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in plan.graph.initializer}
    for info in plan.graph.input:
        arrays[info.name] = np.broadcast_to(False, static_shape(info.type) or ())
    found = GraphProto()
    for node in plan.graph.node:
        with contextlib.suppress(Exception):  # what the evaluator cannot compute is simply not known
            results = evaluate(node, [arrays[name] if name else None for name in node.input], opsets_of(plan))
            for name, result in zip(filter(None, node.output), results, strict=True):
                found.initializer.append(numpy_helper.from_array(np.asarray(result), name))
                arrays[name] = result
    return found
