"""The ops that prepare features."""

import math
from typing import Any

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import cut, rules
from onnxtool.rewrite.rules.ml.scores import ML, rows
from onnxtool.rewrite.tensor import Array, Call, Tensor

_LISTS = {"int64": np.int64, "float": np.float32}


@rules.register("Binarizer", domain=ML)
def binarizer(node: Call, op: Builder) -> Tensor:
    """Compare with the threshold."""
    x = node.inputs[0]
    return op.cast(x > (node["threshold"] if x.is_float else math.floor(node["threshold"])), x.dtype)


@rules.register("Scaler", domain=ML)
def scaler(node: Call, op: Builder) -> Any:
    """Subtract the offset and multiply by the scale."""
    return (op.cast(node.inputs[0], np.float32) - node.get("offset", 0)) * node.get("scale", 1)


@rules.register("ArrayFeatureExtractor", domain=ML)
def features(node: Call, op: Builder) -> Tensor:
    """Gather along the last axis."""
    x, indices = node.inputs
    return op.Gather(op.Unsqueeze(x, [0]) if x.rank == 1 else x, op.Reshape(indices, [-1]), axis=-1)


@rules.register("Normalizer", domain=ML)
def normalizer(node: Call, op: Builder) -> Tensor:
    """Divide each row by its norm, where that is not zero."""
    x = op.cast(node.inputs[0], np.float32)
    norm = op.node({"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[node["norm"]], x, [-1])
    return x / op.Where(op.Equal(norm, 0), 1, norm)


@rules.register("Imputer", domain=ML)
def imputer(node: Call, op: Builder) -> Tensor:
    """Put the imputed values in with Where."""
    x = node.inputs[0]
    kind = "float" if x.is_float else "int64"
    missing = node[f"replaced_value_{kind}"]
    return op.Where(
        op.IsNaN(x) if math.isnan(missing) else op.Equal(x, missing), node[f"imputed_value_{kind}s"], x
    )


@rules.register("FeatureVectorizer", domain=ML)
def side_by_side(node: Call, op: Builder) -> Tensor:
    """Cut or pad each input to its width, and join them."""
    parts = []
    for x, width in zip(node.inputs, node["inputdimensions"], strict=True):
        part = rows(op, x) if x.rank <= 2 else op.Flatten(rows(op, x))
        if part.shape[1] != width:
            part = cut(op, op.Pad(part, [0, 0, 0, width]), 1, 0, width)
        parts.append(part)
    return op.Concat(*parts, axis=1)


@rules.register("OneHotEncoder", domain=ML)
def compare_with_categories(node: Call, op: Builder) -> Tensor:
    """Compare with each category."""
    if not node["cats_int64s"]:
        node.decline("its categories are text")
    if not node["zeros"]:
        node.warn("An unknown category now gives zeros instead of an error.")
    x = op.Unsqueeze(op.cast(node.inputs[0], np.int64), [-1])
    return op.cast(op.Equal(x, node["cats_int64s"]), np.float32)


def _listed(node: Call, side: str) -> Array:
    found = [np.array(items, dtype) for kind, dtype in _LISTS.items() if (items := node[f"{side}_{kind}s"])]
    items = found[0] if found else node[f"{side}_tensor"]
    if items is None or items.dtype.kind not in "if":
        node.decline(f"its {side} are text")
    return items


@rules.register("LabelEncoder", domain=ML, since=2)
def look_up(node: Call, op: Builder) -> Tensor:
    """Find the key that is equal, and Gather its value."""
    keys, values = _listed(node, "keys"), _listed(node, "values")
    if len(np.unique(keys)) < len(keys):
        node.decline("it repeats a key, and runtimes disagree on which one counts")
    if (default := node["default_tensor"]) is None:
        default = node["default_float" if values.dtype.kind == "f" else "default_int64"]
    x = op.Unsqueeze(node.inputs[0], [-1])
    found = op.Equal(x, keys)
    if np.isnan(keys).any() and node.opset < 4:
        node.warn("Its NaN key matches nothing, as in ONNX Runtime.")
    elif np.isnan(keys).any():
        found |= op.IsNaN(x) & np.isnan(keys)
    places = op.cast(found, np.int32) * np.arange(1, len(keys) + 1)
    return op.Gather(
        np.append(np.array(default, values.dtype), values), op.ReduceMax(places, [-1], keepdims=0)
    )
