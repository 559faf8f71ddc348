"""The samples that a verb runs: the user's, those made up beside them, and what they leave untested."""

import numpy as np
import pytest
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.experiment.setup import Setup
from tests.support import parse

NEG = parse("g (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }")


def setup(model, inputs=None):
    return Setup(model, "onnxruntime", inputs=inputs)


def stored(model, **arrays):
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    return model


def test_a_list_holds_samples_unless_it_is_the_value_of_an_only_input(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((4, 2)))
    listed = [{"x": np.ones((1, 2))}, np.ones((3, 2)), tmp_path / "x.npy"]
    assert [len(sample["x"]) for sample in setup(NEG, listed).samples] == [1, 3, 4]
    for rows in ([[1, 2], [3, 4]], [np.ones(2), np.ones(2)]):
        assert [sample["x"].shape for sample in setup(NEG, rows).samples] == [(2, 2)]
    sequence = parse("g (seq(float[2]) s) => (int64 n) { n = SequenceLength(s) }")
    assert [len(sample["s"]) for sample in setup(sequence, [np.ones(2)] * 3).samples] == [3]
    with pytest.raises(ot.InputError, match=r"inputs\[1\]: x is"):
        setup(NEG, [{"x": np.ones((1, 2))}, {"x": np.ones(5)}]).samples  # noqa: B018


@pytest.mark.parametrize(
    ("dtype", "fits", "overflows"),
    [("float16", 65504, 70000), ("float", 3e38, 1e39), ("bfloat16", 3e38, 1e39), ("float8e4m3fn", 448, 1000)],
)
def test_a_number_past_the_range_of_its_type_is_refused(dtype, fits, overflows):
    model = parse(f"g ({dtype}[2] x) => ({dtype}[2] y) {{ y = Identity(x) }}", opset=19)
    assert np.isfinite(setup(model, np.array([fits, 0.1])).feeds["x"]).all()
    with pytest.raises(ot.InputError, match="do not fit"):
        setup(model, np.array([overflows, 1.0])).samples  # noqa: B018


def test_made_up_inputs_are_bounded_in_total():
    model = parse("g (float[16384,16384] a, float[16384,16384] b) => (y) { y = Add(a, b) }")
    with pytest.raises(ot.InputError, match="Cannot make up 536,870,912 numbers"):
        ot.compare(model, "onnxruntime")


def test_booleans_and_the_batch_vary_unless_they_are_given():
    model = parse("g (float[n,4] x, bool a, bool b) => (y) { c = Xor(a, b) m = Neg(x) y = Where(c, x, m) }")

    def seen(inputs):
        return sorted((len(s["x"]), int(s["a"]), int(s["b"])) for s in setup(model, inputs).samples)

    assert seen(None) == [(1, 0, 0), (1, 0, 1), (1, 1, 0), (1, 1, 1), (2, 1, 1)]
    assert seen({"x": np.eye(4), "a": True}) == [(4, 1, 0), (4, 1, 1)]


FOREST = """g (float[n, features] x) => (float[n, 1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1,
    nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[29,0,0], nodes_values=[0.0,0.0,0.0],
    nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0],
    target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0], target_weights=[1.0,2.0]>(x) }"""
STFT = "g (float[n, t, 1] x) => (y) <int64 hop={160}, int64 size={400}> { y = STFT(x, hop, , size) }"
DENSE = "g (float[n, f] x, float[n, g] z) => (y) { a = MatMul(x, w) b = MatMul(z, v) y = Add(a, b) }"
STATE = "g (float[?, 4] x, float[2, ?, 4] m) => (y) { s = Unsqueeze(x, zero) y = Concat<axis=0>(s, m) }"
WEIGHTS = {"w": np.eye(37, 5, dtype="f"), "v": np.eye(11, 5, dtype="f"), "zero": np.array([0])}


@pytest.mark.parametrize(
    ("text", "shapes"),
    [(FOREST, [(1, 30)]), (STFT, [(1, 512, 1)]), (DENSE, [(1, 37), (1, 11)]), (STATE, [(1, 4), (2, 1, 4)])],
    ids=["forest", "stft", "dense", "state"],
)
def test_sizes_are_found_at_which_the_model_runs(text, shapes):
    result = ot.compare(stored(parse(text, ai_onnx_ml=3), **WEIGHTS), "onnxruntime")
    assert result.ok and [x.shape for x in result.inputs.values()] == shapes


@pytest.mark.parametrize("name", ["state", "h0"])
def test_a_recurrent_state_has_the_size_of_the_batch(name):
    model = parse(f"g (float[?, 4] x, float[2, ?, 4] {name}) => (y) {{ y = Add(x, {name}) }}")
    assert [sample[name].shape for sample in setup(model).samples] == [(2, 1, 4), (2, 2, 4)]


def test_another_branch_gets_sizes_of_its_own():
    model = parse("""g (float[1,4] x, float[1,past] cache, bool use) => (y) {
        all = Concat<axis=1>(cache, x)
        y = If(use) <then_branch = t () => (a) { a = Sin(all) },
                     else_branch = e () => (b) { b = Add(all, x) }> }""")
    assert [(bool(s["use"]), s["cache"].shape) for s in setup(model).samples] == [
        (True, (1, 8)),
        (False, (1, 0)),
    ]


def threshold(floor):
    return parse(f"g (float[8] x) => (float[8] y) <float t={{{floor}}}> {{ s = Sub(x, t) y = Relu(s) }}")


@pytest.mark.parametrize("verb", [ot.compare, ot.fix])
def test_an_output_of_zeros_gets_other_inputs_or_no_tick(verb):
    assert verb(threshold(20), "onnxruntime").ok and setup(threshold(20)).samples[-1]["x"].max() > 20
    result = verb(threshold(1e6), "onnxruntime")
    assert not result.ok and "y is all zeros" in result.headline
    given = verb(threshold(20), "onnxruntime", inputs=np.ones(8))
    assert given.ok and "y is all zeros" in given.headline


@pytest.mark.parametrize("verb", [ot.compare, ot.fix])
def test_a_branch_that_no_input_reached_is_in_the_headline(verb):
    model = parse("""g (float[4] x, int64 n) => (float[4] y) <int64 late={5}> {
        y = Loop(n, , x) <body = b (int64 i, bool go, float[4] h) => (bool more, float[4] next) {
            more = Identity(go) after = Greater(i, late)
            next = If(after) <then_branch = t () => (float[4] p) { p = Sin(h) },
                              else_branch = e () => (float[4] q) { q = Cos(h) }> }> }""")
    assert "no input reached the then branch of If" in verb(model, "onnxruntime", inputs={"n": 3}).headline
    assert "reached" not in verb(model, "onnxruntime", inputs={"n": 9}).headline


@pytest.mark.parametrize(("right", "floor", "ok"), [(True, 20, True), (False, 20, False), (True, 1e6, False)])
def test_a_rewritten_node_must_have_seen_more_than_zeros(right, floor, ok):
    model = parse(f"""g (double[8] x) => (double[8] y) <double t={{{floor}}}>
        {{ s = Sub(x, t) r = Relu(s) a = Atan(r) y = Add(a, x) }}""")
    rules = ot.rules.copy()
    if not right:
        rules.register("Atan")(lambda node, op: op.Neg(node.inputs[0]))
    result = ot.fix(model, "onnxruntime", rules=rules)
    assert result.history and result.ok == ok
