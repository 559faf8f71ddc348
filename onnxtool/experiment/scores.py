"""What an output means: whether it holds scores or joins unlike parts, and the user's own test of it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onnxtool.core.errors import InputError
from onnxtool.graph.index import Node, Value

Metric = Callable[[dict[str, Any], dict[str, Any]], Any]

_SCORES = "(?i)logit|score|prob|class"
_NO_SCORES = "(?i)embed|hidden|feat|pool|state|box|wav|audio"
_KEEPS_PARTS = {"Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten"}
_KEEPS_PARTS |= {"Gather", "Slice"}


def passes(metric: Metric, actual: Mapping[str, Any], expected: Mapping[str, Any]) -> bool:
    """The verdict of the user's own test."""
    verdict = metric({name: actual.get(name) for name in expected}, dict(expected))
    if not isinstance(verdict, bool | np.bool_):
        raise InputError(
            f"`metric` must return True or False, not {type(verdict).__name__}. "
            "Compare your figure with a limit, as in `error < 0.01`."
        )
    return bool(verdict)


def class_axis(value: Value, expected: Any) -> int | None:
    """The axis along which an output scores classes; None if it does not look like scores."""
    if not isinstance(expected, np.ndarray) or expected.dtype.kind != "f":
        return None
    maker, axis = _source(value).producer, -1
    if maker and maker.op in ("Softmax", "LogSoftmax"):
        axis = next((a.i for a in maker.proto.attribute if a.name == "axis"), -1) if expected.ndim > 2 else -1
        axis = axis if _source(value) is value else -1
    elif not re.search(_SCORES, value.name) and (
        re.search(_NO_SCORES, value.name) or not (expected.ndim == 2 or _is_head(maker))
    ):
        return None
    return axis if expected.size and expected.ndim and expected.shape[axis] > 1 else None


def _is_head(node: Node | None) -> bool:
    """Whether it widens each token to a vocabulary, as a language model's last layer does."""
    if node and node.op == "Add":  # its bias
        node = next((value.producer for value in node.reads if value.constant is None), None)
    weight = node.reads[-1].constant if node and node.op == "MatMul" else None
    return weight is not None and len(weight.dims) == 2 and weight.dims[1] > weight.dims[0]


def top_choices(value: Value, actual: Any, expected: Any) -> tuple[int, int]:
    """In how many rows the two sides choose another class, and the number of rows; (0, 0) if not scores."""
    if (axis := class_axis(value, expected)) is None or np.shape(actual) != expected.shape:
        return 0, 0
    differs = np.argmax(actual, axis) != np.argmax(expected, axis)
    return int(differs.sum()), differs.size


def is_joined(value: Value) -> bool:
    """Whether an output is put together from parts, such as boxes and scores."""
    node = _source(value).producer
    return node is not None and node.op == "Concat"


def _source(value: Value) -> Value:
    """The value that this one is a copy or a selection of."""
    while (node := value.producer) and node.op in _KEEPS_PARTS and node.inputs[0]:
        value = node.inputs[0]
    return value
