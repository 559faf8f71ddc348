"""The small values that are known before a model runs, such as computed shapes and axes."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, TypeProto, helper, numpy_helper

from onnxtool.core import worker
from onnxtool.core.errors import ModelError
from onnxtool.graph import schemas, walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value, opsets_of
from onnxtool.graph.types import dtype_of, static_shape

MAX_ELEMENTS = 1024
RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def misjudged(op: str, opset: int | None) -> bool:
    """Whether onnx's evaluator gets corners of this op wrong, so that it must not fold it."""
    if op in ("Softmax", "LogSoftmax", "Hardmax"):
        return (opset or 0) < 13
    return op in ("BatchNormalization", "ConvTranspose", "LRN") or op.endswith("Pool")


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
            plain = not (node.domain or node.bodies or node.is_constant or node.op in RANDOM_OPS)
            if (
                plain
                and not misjudged(node.op, node.opset)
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
    from onnx.reference import ReferenceEvaluator

    opsets = opsets_of(plan)
    arrays: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in plan.graph.initializer}
    for info in plan.graph.input:
        arrays[info.name] = np.broadcast_to(False, static_shape(info.type) or ())
    found = GraphProto()
    for node in walk.nodes(plan.graph):
        try:
            with warnings.catch_warnings(action="ignore"):
                feeds = {name: arrays[name] for name in node.input if name}
                outputs = [name for name in node.output if name]
                graph = helper.make_graph(
                    [node], "", [], list(map(helper.make_empty_tensor_value_info, outputs))
                )
                results = ReferenceEvaluator(graph, opsets=opsets).run(None, feeds)
            for name, result in zip(outputs, results, strict=True):
                found.initializer.append(numpy_helper.from_array(np.asarray(result), name))
                arrays[name] = result
        except Exception:
            continue  # what the evaluator cannot compute is simply not known
    return found
