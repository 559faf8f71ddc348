"""Precision, several samples and the user's own test."""

import subprocess
import sys

import numpy as np
import pytest
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.backends.base import Backend
from onnxtool.core import worker
from onnxtool.experiment.memory import SHARED
from tests.flawed import Flawed, Narrow, Noisy
from tests.support import CASES, parse

TOUCHY = CASES.parent / "reported" / "ov_default_precision.onnx"
SINE = parse("g (float[4] x) => (float[4] y) { a = Sin(x)\n y = Neg(a) }")


def blamed(result):
    return {problem.output: problem.cause for problem in result.findings}


def layer(tail="y = Tanh(m)", size=1.0):
    model = parse(f"g (float[8, 32] x) => (float[8, 32] y) {{ m = MatMul(x, w)\n {tail} }}")
    weight = np.random.default_rng(0).normal(0, size / 6, (32, 32)).astype("f")
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model


def test_a_narrow_format_is_named_with_the_setting_that_helps():
    backend = Narrow("bfloat16", exact=True)
    result = ot.compare(TOUCHY, backend)
    assert blamed(result) == {"a": "precision", "c": "precision"}
    assert (result.precision, result.flags) == ("bfloat16", ("--wide",))
    assert "in bfloat16" in result.headline and "--wide" in result.headline
    assert list(result.errors.query("verdict == 'precision'")["tensor"]) == ["a", "c"]
    assert ot.compare(TOUCHY, backend.with_flags(result.flags)).ok
    fixed = ot.fix(TOUCHY, backend)
    assert not fixed.ok and fixed.flags == ("--wide",) and not fixed.history and "tested" in fixed.headline


def test_without_an_exact_twin_no_setting_is_offered():
    for verb in (ot.compare, ot.fix):
        result = verb(TOUCHY, Narrow("bfloat16"))
        assert set(blamed(result).values()) == {"precision"} and result.flags == ()


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_rounding_within_the_format_is_no_finding(precision, exact):
    for verb in (ot.compare, ot.fix):
        result = verb(layer(), Narrow(precision, exact=exact))
        assert result.ok and f"in {precision}" in result.headline


def test_rounding_hides_no_wrong_node():
    small = layer("y = Sin(m)", size=0.15)  # so near 0 that Tanh is within bfloat16's tolerance of Sin
    assert ot.compare(small, Narrow("bfloat16", wrong={"Sin": "Tanh"})).ok
    assert blamed(ot.compare(small, Narrow("bfloat16", wrong={"Sin": "Tanh"}, exact=True))) == {
        "y": "wrong-result"
    }


def test_a_wrong_node_and_an_overflow_are_told_apart_without_a_twin():
    assert blamed(ot.compare(layer(), Narrow("float16", wrong={"Tanh": "Cos"}))) == {"y": "wrong-result"}
    result = ot.compare(layer("y = Neg(m)", size=100), Narrow("float16"), inputs={"x": np.full((8, 32), 999)})
    assert blamed(result) == {"m": "precision"}


def test_a_faulty_fusion_is_not_put_down_to_a_narrow_format():
    backend = Flawed("Neg", "Abs", after="Sin")
    backend.precision = "float16"
    assert set(blamed(ot.compare(SINE, backend)).values()) == {"combination"}


def _directly(path, device, inputs):
    import openvino

    return openvino.Core().compile_model(path, device)(inputs)[0]


@pytest.mark.parametrize("device", ["CPU", "AUTO"])
def test_the_verdict_on_openvino_is_true_of_a_plain_compile(device):
    result = ot.compare(TOUCHY, f"openvino:{device}")
    direct = worker.value(_directly, str(TOUCHY), device, result.inputs, failure="no run")
    actual, expected = result.values("y")
    np.testing.assert_allclose(actual, direct, atol=1e-6)
    assert result.ok == (np.abs(direct - expected).max() < 0.05 * np.abs(expected).max())
    assert result.ok or result.flags == ("INFERENCE_PRECISION_HINT=f32",)


def test_the_script_of_a_report_keeps_the_precision(tmp_path):
    if ot.compare(TOUCHY, "openvino").ok:
        pytest.skip("this processor has no narrow format")
    reduced = ot.reduce(TOUCHY, "openvino", out=tmp_path, random_weights=False)
    assert reduced.reproducers
    script = next(tmp_path.rglob("reproduce.py"))
    assert b"Not equal to tolerance" in subprocess.run([sys.executable, script], capture_output=True).stderr
    script.write_text(script.read_text().replace("config={}", "config={'INFERENCE_PRECISION_HINT': 'f32'}"))
    assert subprocess.run([sys.executable, script]).returncode == 0


def test_every_sample_is_judged():
    samples = [{"x": np.zeros(4)}, {"x": np.ones(4)}]
    backend = Flawed("Sin", "Atan")
    result = ot.compare(SINE, backend, inputs=samples)
    assert blamed(result) == {"a": "wrong-result"} and result.inputs["x"].all()
    assert ot.reduce(SINE, backend, inputs=samples).reproducers
    fixed = ot.fix(SINE, backend, inputs=samples)
    assert fixed.history or not fixed.ok


def test_the_metric_replaces_the_tolerance():
    def within(limit):
        return lambda actual, expected: np.abs(actual["y"] - expected["y"]).max() < limit

    for verb in (ot.compare, ot.reduce, ot.fix):
        assert verb(SINE, Noisy("Sin", 0.01), metric=within(0.1)).ok
        assert not verb(SINE, Noisy("Neg", 1e-5), metric=within(1e-6)).ok
    assert blamed(ot.compare(SINE, Noisy("Sin", 0.01), metric=within(0.001))) == {"a": "wrong-result"}
    assert ot.compare(layer(), Narrow("float16", exact=True), metric=within(1e-5)).flags == ("--wide",)
    with pytest.raises(ot.InputError, match="True or False"):
        ot.compare(SINE, "onnxruntime", metric=lambda actual, expected: 0.5)
    with pytest.raises(ot.InputError, match="is a function"):
        ot.compare(SINE, "onnxruntime", metric="top1")


def test_inner_tensors_are_fetched_only_when_asked_for(monkeypatch):
    outputs, run = [], Backend.run

    def counted(backend, graph, *rest):
        outputs.append(len(graph.outputs))
        return run(backend, graph, *rest)

    monkeypatch.setattr(Backend, "run", counted)
    SHARED.clear()
    result = ot.compare(SINE, "openvino", inputs={"x": [1, 2, 3, 4]})
    result._repr_html_()
    assert result.ok and outputs == [1, 1]
    np.testing.assert_allclose(result.values("a").actual, np.sin([1, 2, 3, 4]), atol=1e-6)
    assert list(result.errors["verdict"]) == ["ok", "ok"]
