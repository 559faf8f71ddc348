"""Tree ensembles. All trees take each step down together, so the nodes grow only with the depth."""

from typing import Any

import numpy as np

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import cut, rules
from onnxtool.rewrite.rules.ml import scores
from onnxtool.rewrite.rules.ml.forest import ABOVE, BELOW, EQUAL, MISSING, Forest, by_ids, by_positions
from onnxtool.rewrite.rules.ml.scores import ML, numbers
from onnxtool.rewrite.tensor import Array, Call, Tensor

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def _samples(node: Call, op: Builder, forest: Forest) -> Tensor:
    return scores.rows(op, node.inputs[0], _precision(node, forest))


def _precision(node: Call, forest: Forest) -> Any:
    return np.float64 if np.float64 in (node.inputs[0].dtype, forest.thresholds.dtype) else np.float32


def _descend(op: Builder, x: Tensor, forest: Forest) -> Tensor:
    """The leaf that each sample reaches in each tree."""
    ways, features = forest.ways.T.astype(np.int32), forest.features.astype(np.int32)
    thresholds = forest.thresholds.astype(x.dtype)
    # Most ensembles have one mode and no missing values, and so need one of these tests.
    beside = {EQUAL: ABOVE, BELOW: EQUAL, MISSING: ABOVE}
    cases = [case for case, other in beside.items() if (ways[case] != ways[other]).any()] or [EQUAL]
    at: Any = None

    def of_nodes(table: Array) -> Any:
        return op.Gather(table, at) if at else op.constant(table[forest.roots])

    for _ in range(max(len(forest.levels) - 1, 1)):
        values = (op.GatherElements if at else op.Gather)(x, of_nodes(features), axis=1)
        limits, after = of_nodes(thresholds), of_nodes(ways[ABOVE])
        for case in cases:
            holds = (
                op.IsNaN(values)
                if case == MISSING
                else values < limits
                if case == BELOW
                else values <= limits
            )
            after = op.Where(holds, of_nodes(ways[case]), after)
        at = after
    return at


def _sums(op: Builder, at: Tensor, forest: Forest, count: int, dtype: Any) -> Tensor:
    trees, leaves = forest.ends
    target, weight = np.zeros(forest.leaves, int), np.zeros(forest.leaves, dtype)
    target[forest.voters], weight[forest.voters] = forest.targets, forest.weights
    serves = np.zeros((len(forest.roots), count), dtype)
    serves[trees, target[leaves]] = 1
    one_vote = len(np.unique(forest.voters)) == len(forest.voters)
    if count > 1 and one_vote and (serves.sum(axis=1) == 1).all() and np.isfinite(weight).all():
        return op.Gather(weight, at) @ serves  # as in boosting, where a full table would be mostly zeros
    table = np.zeros((forest.leaves, count), dtype)
    np.add.at(table, (forest.voters, forest.targets), forest.weights)
    return op.ReduceSum(op.Gather(table, at), [1], keepdims=0)


def _has_votes(op: Builder, at: Tensor, forest: Forest, count: int) -> Tensor:
    return op.ReduceMax(op.Gather(forest.voted(count).astype(np.float32), at), [1], keepdims=0) > 0


def _aggregated(node: Call, op: Builder, forest: Forest, how: str) -> Tensor:
    x, count = _samples(node, op, forest), node["n_targets"]
    at = _descend(op, x, forest)
    if how in ("SUM", "AVERAGE"):
        total = _sums(op, at, forest, count, x.dtype)
        return total if how == "SUM" else total / len(forest.roots)
    choose, idle = (np.minimum, forest.weights.max()) if how == "MIN" else (np.maximum, forest.weights.min())
    table = np.full((forest.leaves, count), idle, x.dtype)
    choose.at(table, (forest.voters, forest.targets), forest.weights)
    y = op.node(f"Reduce{how.title()}", op.Gather(table, at), [1], keepdims=0)
    return y if forest.always_voted(count).all() else op.Where(_has_votes(op, at, forest, count), y, 0)


def _demand_votes(node: Call, forest: Forest, base: Array) -> None:
    if base[~forest.always_voted(max(len(base), forest.targets.max() + 1))[: len(base)]].any():
        node.decline("a score with a base value can go without votes, and runtimes disagree on it then")


@rules.register("TreeEnsembleRegressor", domain=ML)
def tree_regressor(node: Call, op: Builder) -> Tensor:
    """Walk all trees at once with Gather, a level at a time, and combine their leaves."""
    forest, base = by_ids(node, "target"), numbers(node, "base_values")
    y = _aggregated(node, op, forest, node["aggregate_function"])
    if base.any():
        _demand_votes(node, forest, base)
        y += base
    # The standard says float32, but skl2onnx declares float64 where the input is so.
    return scores.regressed(
        node, op, op.cast(y, node.outputs[0].dtype), node["post_transform"], node["n_targets"]
    )


@rules.register("TreeEnsemble", domain=ML)
def tree_ensemble(node: Call, op: Builder) -> Tensor:
    """Walk all trees at once with Gather, a level at a time, and combine their leaves."""
    if node["post_transform"] in (1, 2) and node["n_targets"] > 1:
        node.warn("The post transform is the standard's. ONNX Runtime can swap SOFTMAX and LOGISTIC.")
    y = _aggregated(node, op, by_positions(node), _AGGREGATES[node["aggregate_function"]])
    y = scores.regressed(node, op, y, _TRANSFORMS[node["post_transform"]], node["n_targets"])
    return op.cast(y, node.inputs[0].dtype)


@rules.register("TreeEnsembleClassifier", domain=ML)
def tree_classifier(node: Call, op: Builder) -> list[Tensor]:
    """Walk all trees at once with Gather, a level at a time, and add up their votes."""
    labels, forest, base = scores.class_labels(node), by_ids(node, "class"), numbers(node, "base_values")
    x, count = _samples(node, op, forest), len(labels)
    if count < 2 or base.size not in (0, count if count > 2 else 1, count):
        node.decline("it has only one class, or base values for only some classes")
    at = _descend(op, x, forest)
    if count == 2:
        label, y = _binary(node, op, forest, _sums(op, at, forest, 1 + forest.targets.max(), x.dtype), labels)
        return [label, op.cast(y, node.outputs[1].dtype)]
    y = ranked = _sums(op, at, forest, count, x.dtype)
    if base.size:
        y = ranked = y + base
    elif (forest.weights <= 0).any() and not forest.always_voted(count).all():
        ranked = op.Where(_has_votes(op, at, forest, count), y, np.finfo(np.float32).min)  # these cannot win
    y = scores.transformed(node, op, op.cast(y, node.outputs[1].dtype), node["post_transform"])
    return [scores.best(op, ranked, labels), y]


def _binary(node: Call, op: Builder, forest: Forest, sums: Tensor, labels: Array) -> tuple[Tensor, Tensor]:
    """Most exporters vote only for class 0, and mean by that the score of class 1."""
    base, voted = numbers(node, "base_values"), set(forest.targets.tolist())
    if not forest.always_voted(2)[max(voted)]:
        node.decline("its two scores mean different things from leaf to leaf")
    _demand_votes(node, forest, base)
    is_share = len(voted) == 1 and bool((forest.weights >= 0).all())
    if 1 not in voted:
        score = sums + base[0] if base.size else sums
        y = op.Concat(score, score * 0, axis=1) if base.size == 2 else None
    elif base.size == 2:
        if 0 not in voted:
            node.decline("it has two base values, and votes only for the second class")
        score = cut(op, sums, 1, 0, 1) + base[1]
        y = op.Concat(-score, score, axis=1)
    else:
        score, y = cut(op, sums, 1, 1, 2), sums + np.append(base, 0) if base.size else sums
    label = scores.either(op, score > (0.5 if is_share else 0), labels if len(voted) == 1 else [0, 1])
    if y is None:
        return label, scores.both_classes(node, op, score, is_share=is_share)
    return label, scores.transformed(node, op, y, node["post_transform"])
