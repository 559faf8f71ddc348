"""Linear models and support vector machines."""

import itertools

import numpy as np
from onnx import TensorProto, helper

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import rules
from onnxtool.rewrite.rules.ml import scores
from onnxtool.rewrite.rules.ml.scores import ML, numbers
from onnxtool.rewrite.tensor import Array, Call, Tensor

_MAX_SPREAD = 16  # of gamma·|v|², up to which the cancellation in |x|² − 2x·v + |v|² costs about 1e-6
_MAX_SWEEPS = 100  # with the next, libsvm's rule for when probabilities have settled
_SETTLED = 0.005


def _affine(node: Call, op: Builder, count: int, offsets: Array) -> Tensor:
    y = scores.rows(op, node.inputs[0]) @ numbers(node, "coefficients").reshape(count, -1).T
    return y + offsets if offsets.size else y


@rules.register("LinearRegressor", domain=ML)
def linear_regressor(node: Call, op: Builder) -> Tensor:
    """MatMul and Add."""
    y = _affine(node, op, node["targets"], numbers(node, "intercepts"))
    return scores.regressed(node, op, y, node["post_transform"], node["targets"])


@rules.register("LinearClassifier", domain=ML)
def linear_classifier(node: Call, op: Builder) -> list[Tensor]:
    """MatMul and Add, and the label of the highest score."""
    labels, intercepts = scores.class_labels(node), numbers(node, "intercepts")
    count = len(intercepts) or len(labels)
    y = _affine(node, op, count, intercepts)
    if count > 1:
        return [scores.best(op, y, labels), scores.transformed(node, op, y, node["post_transform"])]
    if len(labels) != 2:
        node.decline("it has one score, and not two classes")
    return [scores.either(op, y > 0, labels), scores.both_classes(node, op, y, is_share=True)]


def _kernel(node: Call, op: Builder, count: int) -> Tensor:
    """The kernel of each sample with each of the `count` support vectors."""
    x, vectors = scores.rows(op, node.inputs[0]), numbers(node, "support_vectors").reshape(count, -1)
    kind, (gamma, offset, degree) = node["kernel_type"], node["kernel_params"] or (0, 0, 0)
    if kind == "RBF":
        return op.Exp(_squared_distances(op, x, vectors, gamma) * -gamma)
    if kind == "LINEAR":
        return x @ vectors.T
    y = x @ vectors.T * gamma + offset
    return op.Tanh(y) if kind == "SIGMOID" else y ** op.constant(degree, np.float32)


def _squared_distances(op: Builder, x: Tensor, vectors: Array, gamma: float) -> Tensor:
    centre = vectors.mean(axis=0)
    lengths = np.square(vectors - centre).sum(axis=1)
    if gamma * lengths.max() > _MAX_SPREAD:  # this takes memory for samples × vectors × features
        gaps = op.Unsqueeze(x, [1]) - vectors
        return op.ReduceSum(gaps * gaps, [2], keepdims=0)
    x -= centre
    return op.ReduceSum(x * x, [1]) + x @ (-2 * (vectors - centre).T) + lengths


@rules.register("SVMRegressor", domain=ML)
def svm_regressor(node: Call, op: Builder) -> Tensor:
    """Weigh the kernels of the support vectors with a MatMul."""
    if node["post_transform"] != "NONE":
        node.decline("it has a post transform, on which runtimes disagree")
    rho = numbers(node, "rho")[:1]
    if count := node["n_supports"]:
        y = _kernel(node, op, count) @ numbers(node, "coefficients")[:count, None] + rho
    else:
        y = _affine(node, op, 1, rho)
    return op.cast(y > 0, np.float32) * 2 - 1 if node["one_class"] else y


@rules.register("SVMClassifier", domain=ML)
def svm_classifier(node: Call, op: Builder) -> list[Tensor]:
    """Decide between each pair of classes with a MatMul of the kernels, and count the votes."""
    labels, sizes = scores.class_labels(node), node.get("vectors_per_class", [])
    transform, count = node["post_transform"], len(labels)
    if count < 2:
        node.decline("it has only one class")
    if not sum(sizes):
        y = _affine(node, op, count, numbers(node, "rho")[:1])
        label = scores.best(op, y, labels)
        if count == 2 and not node["prob_a"]:  # a high enough score of either class counts for the second
            top = op.ReduceMax(y, [1], keepdims=0)
            label = op.Where(top >= 0.5 if min(node["coefficients"]) >= 0 else top > 0, labels[1], label)
        return [label, scores.transformed(node, op, y, transform)]

    firsts, seconds = np.array(list(itertools.combinations(range(count), 2))).T
    owners = np.repeat(np.arange(count), sizes)[:, None]
    # A vector has a coefficient against each class but its own.
    against = numbers(node, "coefficients").reshape(-1, sum(sizes)).T
    weights = against[:, seconds - 1] * (owners == firsts) + against[:, firsts] * (owners == seconds)
    margins = _kernel(node, op, sum(sizes)) @ weights + numbers(node, "rho")[: len(firsts)]
    first, second = np.eye(count, dtype=np.float32)[[firsts, seconds]]
    label = scores.best(op, op.cast(margins > 0, np.float32) @ (first - second) + second.sum(axis=0), labels)
    if node["prob_a"]:
        wins = op.Sigmoid(margins * -numbers(node, "prob_a") - numbers(node, "prob_b"))
        margins = _coupled(op, op.Clip(wins, 1e-7, 1 - 1e-7), first, second)
    elif count == 2:
        return [label, scores.both_classes(node, op, margins, is_share=transform != "NONE")]
    return [label, scores.transformed(node, op, margins, transform)]


def _coupled(op: Builder, wins: Tensor, first: Array, second: Array) -> Tensor:
    """Each class's probability from those of the pairs, by the second method of Wu, Lin and Weng (2004).

    Runtimes stop it early, so only the same sweeps give the same numbers: an exact solution would not.
    """
    count, wins = first.shape[1], op.Unsqueeze(wins, [2])
    misfits = (1 - wins) * first - wins * second
    form = op.Transpose(misfits, perm=[0, 2, 1]) @ misfits
    diagonal = op.ReduceSum(misfits * misfits, [1])
    start = op.Expand(op.constant(1 / count), op.Shape(diagonal))

    def slopes(shares: Tensor) -> Tensor:
        pulls = shares @ form
        return op.ReduceSum(shares * pulls, [2]) - pulls

    def sweep(_turn: Tensor, _going: Tensor, before: Tensor) -> list[Tensor]:
        shares = before
        for only in np.eye(count):
            shares += slopes(shares) / diagonal * only
            shares /= op.ReduceSum(shares, [2])
        off = op.ReduceMax(op.Abs(slopes(before)), [2])
        limit = _SETTLED / count
        return [op.ReduceMax(off, keepdims=0) >= limit, op.Where(off >= limit, shares, before)]

    types = [(TensorProto.INT64, []), (TensorProto.BOOL, []), (TensorProto.FLOAT, [None, 1, count])]
    body = op.body(sweep, *itertools.starmap(helper.make_tensor_type_proto, types))
    return op.Reshape(op.Loop(_MAX_SWEEPS, True, start, body=body), [-1, count])
