"""The converters that are one library call: to another opset, to text and to OpenVINO IR."""

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.converters import onnx_text
from tests.converters.hetu.standins import run
from tests.support import CASES, DATA, parse

WEIGHT = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32)
FEEDS = {"x": np.ones((2, 64), np.float32)}


def dense(opset=11):
    text = "g (float[2,64] x) => (float[1,2,64] y) { a = MatMul(x, w) y = Unsqueeze<axes=[0]>(a) }"
    model = parse(text, opset=opset, ir_version=6)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return model


@pytest.mark.parametrize("external", [False, True])
def test_another_opset_keeps_the_weights(tmp_path, external):
    path = ot.load(dense()).save(tmp_path / "m.onnx", external_data=external)
    result = ot.convert(path, to="onnx", opset=21, out=tmp_path / "new/m.onnx")
    onnx.checker.check_model(result.files[0], full_check=True)
    assert (result.model.header["opsets"], result.model.header["ir_version"]) == ({"": 21}, 10)
    np.testing.assert_array_equal(run(result.files[0], FEEDS), run(path, FEEDS))
    assert result.ops.op.tolist() == ["MatMul", "Unsqueeze"]


def test_ops_that_are_too_new_are_rewritten():
    model = parse(
        """g (float[n,64] x) => (float[n,8,8] y) <int64[3] shape = {-1, 8, 8}> {
            row = ReduceMax<keepdims = 0>(w, zero)
            a = LayerNormalization(x, row, row)
            b = Gelu(a)
            c = Mish(b)
            y = Reshape<allowzero = 1>(c, shape)
        }""",
        opset=20,
    )
    stored = {"w": WEIGHT, "zero": np.int64([0])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in stored.items())
    before, after = (ot.convert(model, to="onnx", opset=version) for version in (20, 13))
    onnx.checker.check_model(after.files[0], full_check=True)
    assert after.model.header["opsets"] == {"": 13}
    np.testing.assert_allclose(run(after.files[0], FEEDS), run(before.files[0], FEEDS), rtol=1e-4, atol=1e-5)


def test_a_node_that_cannot_move_is_found():
    model = parse(
        "g (float[2,2] x, int64[1] axes) => (float[1,2] y) { a = Relu(x) y = ReduceMax(a, axes) }", opset=18
    )
    result = ot.convert(model, to="onnx", opset=17)
    assert result.problems[["op", "cause"]].values.tolist() == [["ReduceMax", "opset"]]


def test_every_node_that_cannot_move_is_named():
    text = """g (float[2,2] x, int64[1] axes, string[1] s) => (float[1,2] y, string[1] t) {
        a = Mish(x) y = ReduceMax(a, axes) t = StringConcat(s, s)
    }"""
    problems = ot.convert(parse(text, opset=20), to="onnx", opset=17).problems
    assert problems.op.tolist() == ["ReduceMax", "StringConcat"]


def test_an_op_from_before_its_time_is_named():
    text = "g (float[2] x) => (float[2] y) { a = Relu(x) y = LayerNormalization(a, x) }"
    assert ot.convert(parse(text, opset=14), to="onnx", opset=17).ok
    (problem,) = ot.convert(parse(text, opset=14), to="onnx", opset=16).findings
    assert (problem.node, problem.cause) == (1, "opset")


@pytest.mark.parametrize("opset", [11, 13, 14])
def test_the_ops_of_a_usual_export_go_down(opset):
    model = parse(
        """g (float[n,64] x) => (float[1,n,64] y) {
            two = Constant<value = float {2}>()
            zero = Constant<value = int64[1] {0}>()
            row = ReduceMax<axes = [0], keepdims = 0>(w)
            a = MatMul(x, w)
            b = BatchNormalization<training_mode = 0>(a, row, row, row, row)
            c = Pow(b, two)
            d = Identity(c)
            shape = Shape<start = 0>(x)
            e = Reshape(d, shape)
            y = Unsqueeze(e, zero)
        }""",
        opset=17,
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    before, after = (ot.convert(model, to="onnx", opset=version) for version in (17, opset))
    onnx.checker.check_model(after.files[0], full_check=True)
    assert after.model.header["opsets"] == {"": opset}
    np.testing.assert_allclose(run(after.files[0], FEEDS), run(before.files[0], FEEDS), rtol=1e-5)


def test_nodes_that_use_what_is_new_do_not_go_down():
    text = """g (float[2] x, int64 n) => (int64[0] part, int64[1] whole, float[2] mixed, float[2] plain) {
        part = Shape<start = 1>(x)
        whole = Shape(x)
        mixed = Pow(x, n)
        plain = Pow(x, x)
    }"""
    problems = ot.convert(parse(text, opset=17), to="onnx", opset=11).problems
    assert problems.output.tolist() == ["mixed"]
    alone = parse("g (float[2] x, int64 n) => (float[2] y) { y = Pow(x, n) }", opset=17)
    assert not ot.convert(alone, to="onnx", opset=11).ok


@pytest.mark.parametrize("options", [{"to": "onnx", "opset": 21}, {"to": "openvino"}])
def test_a_cycle_is_named(options):
    assert "cycle" in ot.convert(CASES / "reader/cycle.onnx", **options).problems.cause.tolist()


def test_local_functions_move_too():
    result = ot.convert(CASES / "ov_local_function.onnx", to="onnx", opset=21)
    onnx.checker.check_model(result.files[0], full_check=True)
    assert "inlined" in result.notes[0]


def test_text_reads_back():
    model = onnx.parser.parse_model(ot.convert(dense(), to="onnx-text").files[0].read_text())
    np.testing.assert_allclose(onnx.numpy_helper.to_array(model.graph.initializer[0]), WEIGHT, rtol=0)


def test_text_refuses_weights_past_its_limit(monkeypatch):
    monkeypatch.setattr(onnx_text, "MAX_WEIGHTS", 1000)
    assert ot.convert(dense(), to="onnx-text").problems.cause.tolist() == ["weights"]


def test_ir_keeps_32_bits_unless_asked():
    exact = ot.convert(dense(), to="openvino")
    assert [file.suffix for file in exact.files] == [".xml", ".bin"]
    np.testing.assert_array_equal(exact.model.weight("w"), WEIGHT)
    assert "float16" in ot.convert(dense(), to="openvino", compress_to_fp16=True).model.weights.dtype.tolist()


@pytest.mark.parametrize("target", ["openvino", "openvino-python"])
def test_every_node_that_openvino_cannot_read_is_named(target):
    model = parse(
        """g (float[1,1,3,3] x) => (float[1,1] y) <int64[8] p = {0,0,1,1,0,0,1,1}, float[1,1,1,1] w = {2}> {
            wrapped = Pad<mode="wrap">(x, p)
            healthy = Conv(wrapped, w)
            first = Det(healthy)
            y = my.Foo(first)
        }""",
        opset=19,
        my=1,
    )
    problems = ot.convert(model, to=target).problems
    assert problems[["output", "cause"]].values.tolist() == [
        ["wrapped", "attribute"],
        ["first", "op"],
        ["y", "op"],
    ]


def test_every_layer_that_openvino_lacks_is_named():
    model = parse(
        "g (float[2] x) => (float[2] y) { a = Tanh(x) b = Relu(a) c = Erf(b) d = Softmax(c) y = Tanh(d) }"
    )
    path = ot.convert(model, to="openvino").files[0]
    text = path.read_text().replace('type="Tanh"', 'type="Novel"')
    path.write_text(text.replace('type="Erf" version="opset1"', 'type="Erf" version="opset99"'))
    for target in ("openvino", "openvino-python"):
        problems = ot.convert(path, to=target).problems
        assert problems[["op", "cause"]].values.tolist() == [["Novel", "op"], ["Erf", "op"], ["Novel", "op"]]


@pytest.mark.parametrize("name", ["bert", "t5_encoder"])
def test_a_pytorch_export_goes_down_to_opset_13(name):
    result = ot.convert(
        DATA / "field" / f"{name}.onnx", to="onnx", opset=13, inputs=DATA / "field" / f"{name}.npz"
    )
    assert result.ok and result.model.header["opsets"][""] == 13
