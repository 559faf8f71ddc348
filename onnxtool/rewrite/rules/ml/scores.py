"""What the classifiers and regressors share: their input, their post transforms and their labels."""

import math
from typing import Any

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.tensor import Array, Call, Tensor

ML = "ai.onnx.ml"
_WINITZKI = 0.147  # the constant of the inverse of erf that both ONNX Runtime and onnx's evaluator use


def rows(op: Builder, x: Tensor, dtype: Any = np.float32) -> Tensor:
    """The input with a row for each sample."""
    return op.cast(op.Unsqueeze(x, [0]) if x.rank == 1 else x, dtype)


def numbers(node: Call, name: str) -> Array:
    """A list of floats, which some ops also take as a tensor of doubles."""
    wide = node[f"{name}_as_tensor"]
    return np.array(node.get(name, []), np.float32) if wide is None else wide.ravel()


def class_labels(node: Call) -> Array:
    if node["classlabels_strings"]:
        node.decline("its labels are text")
    node.warn("Where two classes are level to within rounding, the label can be the other one.")
    return np.array(node["classlabels_ints"] or node["classlabels_int64s"] or [], np.int64)


def best(op: Builder, scores: Tensor, labels: Array) -> Tensor:
    """The label of each row's highest score, the first among equals."""
    return op.Gather(labels, op.ArgMax(scores, axis=1, keepdims=0))


def either(op: Builder, second: Tensor, labels: Any) -> Tensor:
    """One of two labels, by a column of truths."""
    return op.Gather(np.asarray(labels, np.int64), op.cast(op.Reshape(second, [-1]), np.int64))


def transformed(node: Call, op: Builder, scores: Tensor, transform: str) -> Tensor:
    if transform == "LOGISTIC":
        return op.Sigmoid(scores)
    if transform == "SOFTMAX":
        return op.Softmax(scores, axis=1)
    if transform == "SOFTMAX_ZERO":
        top = op.ReduceMax(scores, [1])
        powers = op.Where(op.Abs(scores) > 1e-7, op.Exp(scores - top), 0)
        return powers / op.ReduceSum(powers, [1])
    if transform == "PROBIT":
        centred = scores * 2 - 1
        log = op.Log((1 - centred) * (1 + centred))
        middle = log * 0.5 + 2 / (math.pi * _WINITZKI)
        return op.Sign(centred) * op.Sqrt(op.Abs(op.Sqrt(middle * middle - log / _WINITZKI) - middle) * 2)
    if transform != "NONE":
        node.decline(f"it has the unknown post transform {transform}")
    return scores


def regressed(node: Call, op: Builder, scores: Tensor, transform: str, targets: int) -> Tensor:
    """A lone target passes through no transform but PROBIT."""
    return transformed(node, op, scores, transform) if targets > 1 or transform == "PROBIT" else scores


def both_classes(node: Call, op: Builder, score: Tensor, *, is_share: bool) -> Tensor:
    """Two columns from the score of the second class, which is a share of 1 or else a signed margin."""
    if node["post_transform"] == "PROBIT":
        node.decline("PROBIT of one score leaves the other class undefined")
    if node["post_transform"] == "LOGISTIC":
        return op.Sigmoid(op.Concat(-score, score, axis=1))
    return op.Concat(1 - score if is_share else -score, score, axis=1)
