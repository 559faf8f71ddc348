"""The measure: parts, measured rounding, NaN, and what reaches an output."""

import numpy as np
import pytest
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.experiment import trace
from onnxtool.experiment.closeness import difference
from tests.flawed import Flawed, Noisy
from tests.support import CASES, parse

REPORTED = CASES.parent / "reported"
RANDOM = np.random.default_rng(0)


def blamed(result):
    return {problem.output: problem.cause for problem in result.findings}


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


@pytest.mark.parametrize("layout", [lambda x: x, np.transpose, np.ravel, lambda x: x[:1]])
def test_scores_beside_boxes_have_their_own_scale(layout):
    expected = np.hstack([RANDOM.uniform(300, 640, (20, 4)), RANDOM.uniform(0.2, 1, (20, 2))]).astype("e")
    actual = np.hstack([expected[:, :4], expected[:, 4:] / 2])
    assert difference(layout(actual), layout(expected)).ok
    assert difference(layout(actual), layout(expected), parts=True).error > 0.1


def test_one_score_beside_one_box():
    expected = np.float16([[600, 320, 410, 90, 0.9]])
    assert difference(expected * np.float16([1, 1, 1, 1, 0.5]), expected, parts=True).error > 0.1


def test_a_number_near_zero_among_its_like_is_no_part():
    expected = RANDOM.normal(0, 3, (1, 1000)).astype("e")
    assert difference(expected + np.float16(0.01), expected, parts=True).ok


def test_wrong_scores_beside_right_boxes():
    assert blamed(ot.compare(REPORTED / "ov_scores_beside_boxes_half.onnx", "openvino")) == {
        "small": "wrong-result"
    }


def test_a_node_that_is_wrong_only_in_the_small_part():
    model = with_weights(
        "g (float[16, 2] x) => (float[16, 2] y) { a = Mul(x, sizes)\n y = Neg(a) }",
        sizes=np.float32([1e5, 1]),
    )
    assert blamed(ot.compare(model, Noisy("Neg", 0.25))) == {"y": "wrong-result"}


def test_a_nearly_dead_channel_is_no_alarm():
    model = with_weights(
        "g (float[16, 2] x) => (float[16, 2] y) { a = Neg(x)\n b = Sub(a, level)\n y = Relu(b) }",
        level=np.float32([0, 1e4]),
    )
    x = np.tile(np.float32([-1e4, -1e4 - 1]), (16, 1))
    assert ot.compare(model, Noisy("Neg", 0.002), inputs={"x": x}).ok


def quantized(bias):
    return with_weights(
        """g (float[200, 16] x) => (float[200, 10] logits) {
            t = Tanh(x)  q = QuantizeLinear(t, s, z)  d = DequantizeLinear(q, s, z)
            m = MatMul(d, w)  n = Neg(m)  logits = Add(n, b)
        }""",
        w=RANDOM.normal(size=(16, 10)).astype("f"),
        b=RANDOM.uniform(-bias, bias, 10).astype("f"),
        s=np.float32(1 / 127),
        z=np.int8(0),
    )


def test_a_faulty_fusion_behind_a_quantizer():
    result = ot.compare(quantized(0.3), Flawed("Add", "Sub", after="Neg"))
    actual, expected = result.values("logits")
    assert 0.03 < np.abs(actual - expected).max() / np.abs(expected).max() < 0.15
    assert blamed(result) == {"n": "combination", "logits": "combination"}
    assert f"{(actual.argmax(1) != expected.argmax(1)).sum()} of 200 top-1 choices differ" in result.headline


def test_flipped_roundings_behind_a_quantizer_are_no_finding():
    for verb in (ot.compare, ot.fix):
        assert verb(quantized(0.3), Noisy("Tanh", 5e-5)).ok
    assert ot.compare(quantized(0.3), Noisy("Tanh", 5e-5)).errors["error"].iloc[-1] > 1e-4


def test_a_slightly_wrong_node_behind_a_quantizer():
    assert blamed(ot.compare(quantized(0.3), Noisy("Neg", 0.008))) == {"n": "wrong-result"}


def test_an_old_quantized_model_is_judged_by_its_outputs_alone(monkeypatch):
    monkeypatch.setattr(trace, "_walk", None)
    result = ot.compare(quantized(0.3), "onnxruntime")
    assert (result.ok, result.reference) == (True, "onnx's evaluator")


def test_a_wrong_value_that_is_discarded_is_no_finding():
    model = parse("""g (float[9] x) => (float[9] y) <float two = {2}> {
        unused = Sin(x)
        never = Greater(x, two)
        picked = Where(never, unused, x)
        y = Sin(picked)
    }""")
    assert blamed(ot.compare(model, Flawed("Sin", "Cos"))) == {"y": "wrong-result"}


def test_an_overflow_that_the_reference_shares():
    case = REPORTED / "ort_half_overflow_to_nan"
    for verb in (ot.compare, ot.fix):
        result = verb(case.with_suffix(".onnx"), "onnxruntime", inputs=case.with_suffix(".npz"))
        assert blamed(result) == {"wide": "overflow"} and not result.ok
        assert "overflows float16" in result.findings[0].message and "alike" in result.findings[0].message


def test_an_infinity_that_is_stored_or_discarded_is_no_finding():
    model = with_weights(
        """g (float[3] x) => (float[3] y, float[3] z) <float zero = {0}> {
            y = Add(x, mask)
            logs = Log(x)
            positive = Greater(x, zero)
            z = Where(positive, logs, x)
        }""",
        mask=np.float32([0, 0, -np.inf]),
    )
    assert ot.compare(model, "onnxruntime", inputs={"x": [0, -1, 2]}).ok


def test_a_stretch_is_bounded_even_if_large_tensors_come_late(monkeypatch):
    sizes, run = [], trace.Excerpts.exposed
    monkeypatch.setattr(trace, "_STRETCH_BYTES", 40_000)
    monkeypatch.setattr(
        trace.Excerpts, "exposed", lambda s, nodes, *rest: sizes.append(nodes) or run(s, nodes, *rest)
    )
    steps = "".join(f"b{i + 1} = Neg(b{i}) " for i in range(20))
    body = f"a = Neg(x) b0 = Expand(a, n) {steps}"
    text = f"g (float[1] x) => (float[2000] b20) <int64[1] n = {{2000}}> {{ {body} }}"
    assert len(ot.compare(parse(text), "onnxruntime").errors) == 22
    assert max(map(len, sizes)) <= 6
