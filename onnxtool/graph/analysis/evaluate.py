"""Computes one node from the values of its inputs, with onnx's evaluator."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def can_evaluate(node: NodeProto) -> bool:
    """False for what is random, and for the ops whose corners the evaluator gets wrong."""
    op, names = node.op_type, {attribute.name for attribute in node.attribute}
    misjudged = op in ("BatchNormalization", "ConvTranspose", "LRN") or op.endswith("Pool")
    old_broadcast = {"axis", "broadcast"} <= names  # not numpy's
    return not (op in RANDOM_OPS or op == "Dropout" or misjudged or old_broadcast)


def evaluate(node: NodeProto, inputs: Sequence[Any], opsets: Mapping[str, int]) -> list[Any]:
    """A value for each output that `node` names. `inputs` go by position, with None for an omitted one."""
    from onnx.reference import ReferenceEvaluator

    feeds = {f"in{position}": x for position, x in enumerate(inputs) if x is not None}
    reads = [f"in{position}" if x is not None else "" for position, x in enumerate(inputs)]
    writes = [f"out{position}" if name else "" for position, name in enumerate(node.output)]
    while reads and not reads[-1]:
        reads.pop()
    alone = NodeProto(
        op_type=node.op_type, domain=node.domain, input=reads, output=writes, attribute=node.attribute
    )
    shape = None
    if node.op_type in ("Softmax", "LogSoftmax", "Hardmax") and opsets[""] < 13:
        # They flatten their input first, which the evaluator leaves out.
        shape, axis = np.shape(inputs[0]), next((a.i for a in node.attribute if a.name == "axis"), 1)
        feeds["in0"] = np.reshape(inputs[0], (*shape[:axis], -1))
        alone = helper.make_node(node.op_type, reads, writes, axis=axis % len(shape))
    ends = [helper.make_empty_tensor_value_info(name) for name in writes if name]
    with warnings.catch_warnings(action="ignore"):
        results = ReferenceEvaluator(helper.make_graph([alone], "", [], ends), opsets=dict(opsets)).run(
            None, feeds
        )
    arrays = [np.asarray(x) if isinstance(x, np.generic) else x for x in results]
    return arrays if shape is None else [np.reshape(arrays[0], shape)]
