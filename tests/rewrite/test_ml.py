"""The rules for ai.onnx.ml give what ONNX Runtime's kernels give."""
# ruff: noqa: E501 (a row of a table reads best on one line)

from functools import partial

import numpy as np
import pytest
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.rewrite.tensor import Declined
from tests.rewrite.nodes import agrees, normal, one_node
from tests.support import parse

ml = partial(one_node, domain="ai.onnx.ml", version=3)
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
X = normal(60, 4)
WHOLE = np.round(X * 1.5)  # so that features often equal thresholds
HOLED = np.where(normal(60, 4, seed=1) > 1, np.nan, WHOLE)


def floats(*shape, seed=0):
    return normal(*shape, seed=seed).ravel().tolist()


def forest(prefix, votes, *, trees=5, depth=4, modes=MODES, low=-1.0, high=1.0):
    """Uneven random trees. `votes(tree, rng)` gives the targets of a leaf."""
    rng, nodes, cast = np.random.default_rng(0), [], []

    def grow(tree, left, ids):
        own = next(ids)
        nodes.append(row := [tree, own, "LEAF", 0, 0.0, 0, 0, 0])
        if left and (left == depth or rng.random() < 0.8):
            test = str(rng.choice(modes)), int(rng.integers(4)), float(rng.integers(-1, 2))
            row[2:] = *test, int(rng.integers(2)), grow(tree, left - 1, ids), grow(tree, left - 1, ids)
        else:
            cast.extend((tree, own, int(target), rng.uniform(low, high)) for target in votes(tree, rng))
        return own

    for tree in range(trees):
        grow(tree, 0 if tree == 1 else depth, iter(range(2 << depth)))
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    columns = [f"nodes_{name}" for name in names.split()]
    columns += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(columns, map(list, [*zip(*nodes, strict=True), *zip(*cast, strict=True)]), strict=True))


def every(*targets):
    return lambda tree, rng: targets


def by_tree(tree, rng):
    return [tree % 3]


def by_leaf(tree, rng):
    return [rng.integers(3)]


@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES])
def test_each_mode_sends_equal_and_missing_features_the_same_way(modes):
    trees = forest("target", every(0), modes=modes)
    agrees("tree_regressor", *ml("TreeEnsembleRegressor", [HOLED], n_targets=1, base_values=[2.0], **trees))


@pytest.mark.parametrize("votes", [every(0, 1, 2), by_tree, by_leaf])
@pytest.mark.parametrize("how", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_aggregates(how, votes):
    settings = {"n_targets": 3, "aggregate_function": how, "base_values": [1.0, 2.0, 3.0]}
    if votes is by_leaf:  # some targets get no vote
        del settings["base_values"]
    agrees("tree_regressor", *ml("TreeEnsembleRegressor", [HOLED], **settings, **forest("target", votes)))


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_post_transforms(transform, targets):
    trees = forest("target", by_leaf if targets > 1 else every(0), trees=20, low=0.01, high=0.04)
    settings = {"post_transform": transform}
    agrees("tree_regressor", *ml("TreeEnsembleRegressor", [WHOLE], n_targets=targets, **settings, **trees))
    settings |= {"coefficients": (normal(targets, 4).ravel() / 20).tolist(), "intercepts": [0.5] * targets}
    agrees("linear_regressor", *ml("LinearRegressor", [X], targets=targets, **settings))


@pytest.mark.parametrize("x", [WHOLE.astype(np.int64), WHOLE + np.float64(1e-12), WHOLE[:1]])
@pytest.mark.parametrize(("votes", "base"), [(by_leaf, None), (by_tree, [0.1, 0.2, 0.3])])
def test_trees_of_many_classes(votes, base, x):
    settings = {"classlabels_int64s": [7, 3, 5], "base_values": base, "post_transform": "SOFTMAX_ZERO"}
    trees = forest("class", votes, trees=3, high=0.2)
    agrees("tree_classifier", *ml("TreeEnsembleClassifier", [x], outputs=2, **settings, **trees))


@pytest.mark.parametrize(
    ("voted", "base"),
    [([0], None), ([0], [0.1]), ([0], [0.1, 0.0]), ([1], None), ([0, 1], [0.1]), ([0, 1], [0.1, -0.2])],
)
@pytest.mark.parametrize(
    ("low", "transform"), [(0, "NONE"), (0, "LOGISTIC"), (-0.2, "LOGISTIC"), (-0.2, "SOFTMAX")]
)
def test_trees_of_two_classes(low, transform, voted, base):
    settings = {"classlabels_int64s": [7, 3], "base_values": base, "post_transform": transform}
    trees = forest("class", every(*voted), depth=2, low=low, high=0.2)
    agrees("tree_classifier", *ml("TreeEnsembleClassifier", [WHOLE], outputs=2, **settings, **trees))


@pytest.mark.parametrize(
    ("how", "transform", "dtype"), [(0, 0, "f4"), (1, 0, "f8"), (2, 0, "f4"), (3, 3, "f4")]
)
def test_the_newer_encoding_with_sets(how, transform, dtype):
    def tensor(items, dtype=dtype):
        return numpy_helper.from_array(np.array(items, dtype))

    case = ml(
        "TreeEnsemble",
        [HOLED.astype(dtype)],
        version=5,
        n_targets=2,
        aggregate_function=how,
        post_transform=transform,
        tree_roots=[0, 3],
        nodes_modes=tensor([6, 1, 6, 3], np.uint8),
        nodes_featureids=[0, 1, 2, 3],
        nodes_splits=tensor([0, 1, 0, 0]),
        nodes_missing_value_tracks_true=[1, 0, 0, 1],
        nodes_truenodeids=[1, 0, 2, 4],
        nodes_trueleafs=[0, 1, 1, 1],
        nodes_falsenodeids=[2, 1, 3, 5],
        nodes_falseleafs=[0, 1, 1, 1],
        membership_values=tensor([3, -2, 0, 2, np.nan, 1, np.nan]),
        leaf_targetids=[0, 1, 0, 1, 1, 0],
        leaf_weights=tensor(floats(6)),
    )
    agrees("tree_ensemble", *case)


def test_more_trees_take_no_more_nodes():
    cases = (
        ml("TreeEnsembleRegressor", [HOLED], n_targets=1, **forest("target", every(0), trees=trees))
        for trees in (5, 200)
    )
    assert len({len(agrees("tree_regressor", *case).nodes) for case in cases}) == 1


@pytest.mark.parametrize(("count", "labels"), [(1, [7, 3]), (2, [7, 3]), (3, [7, 3, 5])])
@pytest.mark.parametrize("transform", TRANSFORMS[:3])
def test_linear_classifiers(transform, count, labels):
    settings = {"coefficients": floats(count, 4), "intercepts": floats(count), "post_transform": transform}
    agrees("linear_classifier", *ml("LinearClassifier", [X], outputs=2, classlabels_ints=labels, **settings))


@pytest.mark.parametrize(
    ("kernel", "gamma", "supports", "one_class"),
    [
        ("LINEAR", 0, 0, 0),
        ("LINEAR", 0, 4, 1),
        ("POLY", 0.3, 4, 0),
        ("SIGMOID", 0.3, 4, 0),
        ("RBF", 0.3, 4, 0),
        ("RBF", 4e3, 4, 0),
    ],
)
def test_svm_regressors(kernel, gamma, supports, one_class):
    settings = {"kernel_type": kernel, "kernel_params": [float(gamma), 0.5, 3.0], "one_class": one_class}
    vectors = {"n_supports": supports, "support_vectors": (X[:4] + 0.004).ravel().tolist()}
    agrees(
        "svm_regressor", *ml("SVMRegressor", [X], coefficients=floats(4), rho=[0.2], **vectors, **settings)
    )


def svm(sizes, transform="NONE", *, shares=False):
    count, pairs = len(sizes), len(sizes) * (len(sizes) - 1) // 2
    settings = {"coefficients": floats(count, 4), "rho": floats(pairs), "post_transform": transform}
    if sum(sizes):
        settings |= {"vectors_per_class": sizes, "support_vectors": floats(sum(sizes), 4)}
        settings |= {"coefficients": floats(count - 1, sum(sizes)), "rho": [0.01] * pairs}
    if shares:
        settings |= {"prob_a": [-3.0] * pairs, "prob_b": floats(pairs, seed=1)}
    settings |= {
        "kernel_type": "RBF",
        "kernel_params": [0.2, 0.0, 3.0],
        "classlabels_ints": [7, 3, 5, 1][:count],
    }
    return ml("SVMClassifier", [X], outputs=2, **settings)


@pytest.mark.parametrize("sizes", [[0, 0], [0, 0, 0], [3, 2], [2, 3, 1, 2]])
@pytest.mark.parametrize(("transform", "shares"), [("NONE", False), ("LOGISTIC", False), ("NONE", True)])
def test_svm_classifiers(sizes, transform, shares):
    agrees("svm_classifier", *svm(sizes, transform, shares=shares))


INTS = WHOLE.astype(np.int64)
ZEROED = np.concatenate([X, X[:1] * 0])
FEATURES = [
    *(("normalizer", "Normalizer", [x], {"norm": n}) for n in ("MAX", "L1", "L2") for x in (ZEROED, INTS[0])),
    ("imputer", "Imputer", [HOLED], {"replaced_value_float": np.nan, "imputed_value_floats": floats(4)}),
    ("imputer", "Imputer", [INTS], {"replaced_value_int64": -1, "imputed_value_int64s": [9]}),
    ("side_by_side", "FeatureVectorizer", [INTS] * 3, {"inputdimensions": [4, 2, 6], "fed": 3}),
    ("compare_with_categories", "OneHotEncoder", [X * 2], {"cats_int64s": [2, 0, -1]}),
    ("look_up", "LabelEncoder", [INTS], {"keys_int64s": [2, 0], "values_floats": [0.5, 4.0], "default_float": 9.0}),
    ("look_up", "LabelEncoder", [HOLED], {"keys_floats": [1.0, np.nan], "values_int64s": [5, 6]}),
    ("look_up", "LabelEncoder", [HOLED], {"keys_floats": [1.0, np.nan], "values_int64s": [5, 6], "version": 4}),
]  # fmt: skip


@pytest.mark.parametrize(("rule", "op", "inputs", "settings"), FEATURES, ids=[row[0] for row in FEATURES])
def test_features(rule, op, inputs, settings):
    agrees(rule, *ml(op, inputs, **settings))


@pytest.mark.parametrize(
    ("votes", "base", "reason"),
    [
        (lambda tree, rng: [rng.integers(2)], None, "from leaf to leaf"),
        (every(0), [0.1, 0.2], "without votes"),
    ],
)
def test_trees_with_no_settled_meaning_are_declined(votes, base, reason):
    settings = {"classlabels_int64s": [0, 1], "base_values": base} | forest("class", votes, trees=1)
    case = ml("TreeEnsembleClassifier", [WHOLE], outputs=2, **settings)
    with pytest.raises(Declined, match=reason):
        agrees("tree_classifier", *case)


def test_trees_and_probabilities_work_on_openvino():
    trees = ml(
        "TreeEnsembleClassifier", [HOLED], outputs=2, classlabels_int64s=[7, 3, 5], **forest("class", by_tree)
    )
    for model, feeds, _ in (trees, svm([2, 3, 1], shares=True)):
        result = ot.fix(model, "openvino", inputs=feeds)
        assert result.ok and len(result.history) == 1, result


@pytest.mark.parametrize(
    ("output", "node", "said"),
    [
        ("seq(map(int64, float)) y", "y = ai.onnx.ml.ZipMap <classlabels_int64s = [0, 1]> (x)", '"zipmap": False'),
        ("string[1] y, float[1,2] z", 'y, z = ai.onnx.ml.LinearClassifier <classlabels_strings = ["a", "b"], coefficients = [1.0, 2.0], intercepts = [0.0]> (x)', "whole numbers as labels"),
        ("string[1,2] y", 'y = ai.onnx.ml.LabelEncoder <keys_floats = [1.0], values_strings = ["a"]> (x)', "outside the model"),
    ],
)  # fmt: skip
def test_what_cannot_be_rewritten_comes_with_its_remedy(output, node, said):
    result = ot.fix(parse(f"g (float[1,2] x) => ({output}) {{ {node} }}", ai_onnx_ml=3), "openvino")
    assert not result.ok and said in result.notes[-1] and "tried" not in result.notes[-1]
