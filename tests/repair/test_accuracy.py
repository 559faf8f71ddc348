"""`fix` with an original."""

import re

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxtool as ot
from tests.converted import (
    anonymous,
    converted,
    convnet,
    images,
    normal,
    rms_norm,
    rows,
    spoilt,
    two_branches,
    with_weights,
)
from tests.flawed import Flawed
from tests.support import parse

NET, IMAGES = convnet(), images(16)


def snr(path, original, samples):
    import onnxruntime

    sessions = [onnxruntime.InferenceSession(model) for model in (path, original.SerializeToString())]
    actual, expected = (
        np.array([each.run(None, {each.get_inputs()[0].name: x["x"]})[0] for x in samples])
        for each in sessions
    )
    return 10 * np.log10((expected**2).sum() / (((actual - expected) ** 2).sum() + 1e-20))


def test_only_the_nodes_that_overflow_go_back_to_float32(tmp_path):
    original, samples = rms_norm(), rows(8)
    result = ot.fix(converted(original, "float16"), "onnxruntime", original=original, inputs=samples)
    assert result.ok and sorted(result.kept["op"]) == ["Add", "Pow", "ReduceMean", "Sqrt"]
    assert result.narrow == {"weights": 1, "macs": 1} and "2 samples held back" in " ".join(result.notes)
    assert result.steps["rule"].tolist() == ["float32"] and "<img" in result.history[0]._repr_html_()
    fixed = onnx.load(result.save(tmp_path / "fixed.onnx"))
    onnx.checker.check_model(fixed, full_check=True)
    actual, expected = (ReferenceEvaluator(model).run(None, samples[0])[0] for model in (fixed, original))
    assert abs(actual - expected).max() < abs(expected).max() / 100


@pytest.mark.parametrize("form", ["qdq", "operators"])
@pytest.mark.parametrize(("scale", "factor"), [("r2_scale", 1 / 16), ("r1_scale", 64), ("x_scale", 0.1)])
def test_a_range_is_mended_where_that_is_enough(form, scale, factor, tmp_path):
    scale = scale.replace("r", "c") if form == "operators" else scale  # named after the Conv, not its Relu
    model = anonymous(spoilt(converted(NET, form, IMAGES), scale, factor))[0]
    result = ot.fix(model, "onnxruntime", original=NET, inputs=IMAGES)
    assert result.ok and "with 1 range mended" in result.headline and result.narrow["macs"] == 1
    assert snr(result.save(tmp_path / "fixed.onnx"), NET, IMAGES) == pytest.approx(result.snr, abs=0.01)
    assert result.snr > 25 and len(result.model.nodes) == len(model.graph.node)


def test_a_weight_with_a_wrong_scale_goes_back_with_its_layer(tmp_path):
    model = spoilt(converted(NET, "qdq", IMAGES), "w3_scale", 3)
    result = ot.fix(model, "onnxruntime", original=NET, inputs=IMAGES)
    assert result.ok and result.kept["layer"].tolist() == ["c3_node"]
    assert result.narrow["weights"] == pytest.approx(
        1 - 584 / sum(np.prod(w.dims) for w in NET.graph.initializer)
    )
    assert snr(result.save(tmp_path / "fixed.onnx"), NET, IMAGES) > 25


@pytest.mark.parametrize("form", ["qdq", "operators", "dynamic"])
def test_a_strict_tolerance_brings_back_all_that_it_needs(form, tmp_path):
    result = ot.fix(
        converted(NET, form, IMAGES), "onnxruntime", original=NET, inputs=IMAGES[0], tolerance=1e-4
    )
    assert result.ok and result.narrow == {"weights": 0, "macs": 0}
    assert snr(result.save(tmp_path / "fixed.onnx"), NET, IMAGES) > 80  # with the Relus that were dropped


def test_samples_that_fail_when_held_back_join_the_search():
    original = two_branches()
    low, high = np.ones(4, np.float32), np.full(4, 20, np.float32)
    samples = [{"x": high, "z": low}, {"x": low, "z": high}]
    result = ot.fix(converted(original, "float16"), "onnxruntime", original=original, inputs=samples)
    assert result.ok and len(result.kept) == 4 and "failed at first" in " ".join(result.notes)


def test_held_back_samples_must_pass_by_themselves():
    """Beside the loud samples, the noise of the quiet ones would not show."""
    original = with_weights("g (float[64] x) => (float[64] y) { a = Abs(x) y = Add(a, x) }")
    loud, quiet = ([{"x": normal(64, seed=seed) * scale} for seed in range(4)] for scale in (100, 1))
    model = converted(original, "qdq", [{"x": normal(64) * 20}])
    for samples in (loud[:3] + quiet[:1], loud + quiet):
        result = ot.fix(model, "onnxruntime", original=original, inputs=samples)
        held = re.search(r"held back from the search: ([\d.]+) dB", " ".join(result.notes))
        assert result.ok and (not held or float(held[1]) >= 20)


@pytest.mark.parametrize("fails", [False, True])
def test_what_the_backend_gets_wrong_by_itself_is_rewritten_not_put_back(fails):
    model = converted(NET, "dynamic")
    result = ot.fix(model, Flawed("Relu", "Abs", fails=fails), original=NET, inputs=IMAGES[:4])
    assert result.ok and result.kept.empty and "Relu" not in result.model.ops["op"].tolist()


def test_an_output_too_large_for_its_own_type_cannot_be_mended():
    original = parse("g (float[4] x) => (float[4] y) { y = Exp(x) }")
    model = parse("g (float16[4] x) => (float16[4] y) { y = Exp(x) }")
    result = ot.fix(model, "onnxruntime", original=original, inputs=np.full(4, 20.0))
    assert not result.ok and not result.history and "Not even" in result.problems["message"][0]


def test_a_good_conversion_is_left_alone():
    result = ot.fix(converted(NET, "qdq", IMAGES), "onnxruntime", original=NET, inputs=IMAGES)
    assert result.ok and not result.history and result.kept.empty and "as it is" in result.headline


def test_what_a_table_refuses_is_rewritten_first_and_opsets_may_differ(tmp_path):
    original = with_weights(
        "g (float[2,16] x) => (float[2,16] hidden) { e = Exp(x) m = ReduceMax <axes = [1]> (e) d = Div(e, m)"
        "hidden = Neg(d) }",
        opset=13,
    )
    model = converted(onnx.version_converter.convert_version(original, 18), "float16")
    (tmp_path / "npu.txt").write_text("Exp\nReduceMax\nDiv\nMul\nSub\nCast\nConstant")
    backends = [ot.OpTable(tmp_path / "npu.txt"), "onnxruntime"]
    result = ot.fix(model, backends, original=original, inputs=normal(2, 16) * 12)
    assert result.ok and result.predicted and "Neg" not in result.model.ops["op"].tolist()
    assert sorted(result.kept["op"]) == ["Div", "Exp", "ReduceMax"]
