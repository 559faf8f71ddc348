"""`compare` with an original."""

import json

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.cli.main import main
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
from tests.flawed import Flawed, Half

NET, IMAGES = convnet(), images(24)


def run(model, inputs):
    import onnxruntime

    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def top(result):
    return result.model.graph.nodes[result.sensitivity["node"][0]]


@pytest.mark.parametrize("form", ["qdq", "operators", "dynamic", "float16", "optimised"])
def test_a_good_conversion_passes_and_its_tensors_are_matched_without_names(form):
    model, names = anonymous(converted(NET, form, IMAGES))
    result = ot.compare(model, "onnxruntime", original=NET, inputs=IMAGES[:6])
    assert result.ok and "keeps the accuracy of convnet" in result.headline
    errors = result.errors
    assert {"r1", "p", "r2", "logits"} <= set(errors["original"]) and errors["snr"].min() > 25
    actual, expected = result.values("r2")
    assert expected.min() == 0 and abs(np.maximum(actual, 0) - expected).max() < expected.max() / 20
    assert result.values(names["logits"]).expected.shape == (1, 10)


def test_the_figures_are_those_of_the_backend_called_directly():
    model = converted(NET, "qdq", images(1, scale=0.2))
    actual, expected = (np.concatenate([run(each, x) for x in IMAGES]) for each in (model, NET))
    result = ot.compare(model, "onnxruntime", original=NET, inputs=IMAGES)
    assert not result.ok and set(result.problems["cause"]) == {"precision"}
    assert result.snr == pytest.approx(
        10 * np.log10((expected**2).sum() / ((actual - expected) ** 2).sum()), abs=0.01
    )
    assert result.agreement == pytest.approx((actual.argmax(1) == expected.argmax(1)).mean())
    assert result.sensitivity["cause"][0] == "clipping"
    assert ot.compare(model, "onnxruntime", inputs=IMAGES[:2]).ok  # against itself


@pytest.mark.parametrize("form", ["qdq", "operators"])
@pytest.mark.parametrize(
    ("scale", "factor", "cause"), [("sum_scale", 1 / 16, "clipping"), ("c3_scale", 400, "underflow")]
)
def test_a_spoilt_scale_ranks_first(form, scale, factor, cause):
    model, names = anonymous(spoilt(converted(NET, form, IMAGES), scale, factor))
    result = ot.compare(model, "onnxruntime", original=NET, inputs=IMAGES[:4])
    assert names[scale] in top(result).proto.input and result.sensitivity["cause"][0] == cause
    assert top(result).id in result.problems["node"].tolist()
    assert result.node_effects.idxmax() == top(result).id


def test_a_spoilt_scale_of_a_weight():
    result = ot.compare(spoilt(converted(NET, "qdq", IMAGES), "w2_scale", 0.3), "onnxruntime", original=NET)
    assert "w2_scale" in top(result).proto.input and result.sensitivity["layer"][0] == "c2_node"
    assert result.sensitivity["cause"][0] == "clipping" and "tell little" in result.headline


def test_packed_weights():
    result = ot.compare(
        converted(rms_norm(1), "weights"), "onnxruntime", original=rms_norm(1), inputs=rows(2)
    )
    assert result.sensitivity["op"].tolist() == ["MatMulNBits"] * 2 and 10 < result.snr < 30
    assert set(result.sensitivity["reason"]) == {"it rounds to 4 bits"}


def test_float16_is_judged_as_its_hardware_would_run_it():
    original = rms_norm()
    model = converted(original, "float16")
    assert np.allclose(run(model, rows(1)[0]), run(original, rows(1)[0]), atol=0.05)
    result = ot.compare(model, "onnxruntime", original=original, inputs=rows(2))
    assert "as float16 hardware would run it" in result.headline
    assert sorted(result.problems["op"]) == ["Add", "Pow", "ReduceMean", "Sqrt"]
    assert set(result.sensitivity["cause"][:4]) == {"overflow"} and result.sensitivity["snr"][4] > 50


def test_underflow():
    original = with_weights(
        "g (float[8] x) => (float[8] y) { t = Mul(x, small) y = Mul(t, large) }", small=1e-7, large=6e4
    )
    result = ot.compare(converted(original, "float16"), "onnxruntime", original=original, inputs=normal(8))
    assert not result.ok and result.sensitivity["cause"][0] == "underflow"


def test_a_node_that_overflows_on_one_sample_only_is_found():
    original = two_branches()
    low, high = np.ones(4, np.float32), np.full(4, 20, np.float32)
    samples = [{"x": high, "z": low}] * 5 + [{"x": low, "z": high}]
    result = ot.compare(converted(original, "float16"), "onnxruntime", original=original, inputs=samples)
    assert sorted(result.problems["name"]) == ["a_node", "b_node", "c_node", "d_node"]


def test_a_range_that_clips_on_another_sample_than_the_worst_is_called_so():
    original = with_weights("g (float[64] x, float[64] z) => (float[64] y) { y = Add(x, z) }")
    usual = {"x": normal(64), "z": normal(64, seed=1)}
    model = converted(original, "qdq", [usual])
    samples = [usual | {"x": usual["x"] * 9}, usual | {"z": usual["z"] * 3}]
    table = ot.compare(model, "onnxruntime", original=original, inputs=samples).sensitivity
    assert table.set_index("name")["cause"][["x_QuantizeLinear", "z_QuantizeLinear"]].eq("clipping").all()


def test_a_language_models_head_has_top_choices_whatever_its_name():
    original = with_weights("g (float[1,5,8] x) => (float[1,5,30] y) { y = MatMul(x, w) }", w=normal(8, 30))
    assert ot.compare(converted(original, "dynamic"), "onnxruntime", original=original).agreement is not None


def test_scores_that_share_a_range_with_boxes():
    original = with_weights(
        "g (float[1,4,50] b, float[1,2,50] s) => (float[1,6,50] y) {"
        "boxes = Mul(b, side) scores = Sigmoid(s) y = Concat <axis = 1> (boxes, scores) }",
        side=640,
    )
    inputs = {"b": abs(normal(1, 4, 50)) / 3, "s": normal(1, 2, 50)}
    result = ot.compare(converted(original, "qdq", [inputs]), "onnxruntime", original=original, inputs=inputs)
    assert not result.ok and result.problems["name"].tolist() == ["y_QuantizeLinear"]


def test_a_fault_of_the_backend_is_not_put_on_the_conversion():
    model = converted(NET, "dynamic")
    result = ot.compare(model, Flawed("Relu", "Abs"), original=NET, inputs=IMAGES[:2])
    assert set(zip(result.problems["op"], result.problems["cause"], strict=True)) == {
        ("Relu", "wrong-result")
    }


def test_the_users_test_replaces_the_default():
    model = converted(NET, "qdq", IMAGES)

    def passes(**options):
        return ot.compare(model, "onnxruntime", original=NET, inputs=IMAGES[:3], **options).ok

    assert passes() and passes(tolerance=0.2) and not passes(tolerance=1e-4)
    assert passes(metric=lambda a, e: a["logits"].shape == e["logits"].shape)
    assert not passes(metric=lambda a, e: bool((a["logits"] == e["logits"]).all()))


def test_ir_is_judged_by_its_outputs():
    ir = ot.convert(converted(NET, "qdq", images(1, scale=0.2)), to="openvino").model
    result = ot.compare(ir, "openvino", original=NET, inputs=IMAGES[:4])
    assert not result.ok and result.snr < 20 and result.sensitivity.empty and result.errors.empty


def test_swapped_models_and_another_checkpoint_are_suspected():
    def notes(model, original):
        return " ".join(ot.compare(model, "onnxruntime", original=original, inputs=IMAGES[:2]).notes)

    model, other = converted(NET, "qdq", IMAGES), convnet()
    for weight in other.graph.initializer:
        weight.raw_data = normal(*weight.dims, seed=9).tobytes()
    assert "swapped" in notes(NET, model) and "another checkpoint" in notes(model, other)
    assert "checkpoint" not in notes(spoilt(model, "w2_scale", 0.3), NET)


def test_a_sample_on_which_the_original_gives_only_nan_is_named():
    with pytest.raises(ot.ModelError, match=r"On inputs\[1\] the original gives only NaN"):
        samples = [*rows(1), {"x": np.full((2, 16), np.nan)}]
        ot.compare(converted(rms_norm(), "float16"), "onnxruntime", original=rms_norm(), inputs=samples)


@pytest.mark.parametrize("inputs", ["float[4] x, float[4] z", "float[1,3,9,9] x"])
def test_another_model_is_no_original(inputs):
    other = with_weights(f"g ({inputs}) => (float[] y) {{ y = Relu(x) }}")
    with pytest.raises(ot.InputError, match="converted from"):
        ot.compare(NET, "onnxruntime", original=other)


def test_a_backend_that_narrows_by_itself_gets_a_ranking_too():
    result = ot.compare(rms_norm(), Half(), inputs=rows(2))
    assert {"Pow", "ReduceMean"} <= set(result.problems["op"]) and set(result.problems["cause"]) == {
        "precision"
    }
    assert sorted(result.sensitivity["name"][:4]) == ["mean_node", "padded_node", "size_node", "squares_node"]
    assert ot.compare(rms_norm(), "onnxruntime").sensitivity.empty


def test_the_command_takes_a_folder_of_samples(tmp_path, capsys):
    onnx.save(NET, tmp_path / "net.onnx")
    onnx.save(spoilt(converted(NET, "qdq", IMAGES), "r2_scale", 0.05), tmp_path / "int8.onnx")
    for index, sample in enumerate(IMAGES[:3]):
        np.savez(tmp_path / f"{index}.npz", **sample)
    words = [
        f"{tmp_path}/int8.onnx",
        "-b",
        "onnxruntime",
        "--original",
        f"{tmp_path}/net.onnx",
        "--inputs",
        str(tmp_path),
    ]
    assert main(["compare", *words, "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["sensitivity"][0]["name"] == "r2_QuantizeLinear" and "3 samples" in report["notes"][0]
    assert main(["fix", *words, "-o", f"{tmp_path}/net.onnx"]) == 2
    assert main(["fix", *words, "-o", f"{tmp_path}/mended.onnx"]) == 0
    assert onnx.load(tmp_path / "net.onnx") == NET
