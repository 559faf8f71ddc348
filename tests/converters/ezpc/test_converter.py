import json
import re

import numpy as np
import pytest

import onnxtool as ot
from onnxtool.cli.main import main
from onnxtool.converters.ezpc import Codec, EzpcBackend, Overflow, read_ast
from onnxtool.converters.ezpc.converter import EzpcConverter
from tests.converters.ezpc.helpers import (
    EZPC,
    assert_right,
    assert_same,
    chain,
    converted,
    feeds_for,
    light_models,
    model_of,
    on_onnxruntime,
)
from tests.support import parse

CNN = EZPC / "golden/cnn/model.onnx"
IMAGE = np.load(EZPC / "golden/cnn/input.npy")


@pytest.fixture(scope="module")
def cnn():
    return converted(CNN)


@pytest.fixture
def handlers(monkeypatch):
    monkeypatch.setattr(EzpcConverter, "handlers", EzpcConverter.handlers.copy())
    return ot.converters.get("ezpc").handlers


def test_the_program_has_its_parts_in_order(cnn):
    words = re.findall(r"input\(\w+|StartComputation|Conv2DWrapper|EndComputation|output", cnn.text)
    inputs = ["input(CLIENT", *["input(SERVER"] * 4]
    assert words == [*inputs, "StartComputation", "Conv2DWrapper", "EndComputation", "output"]
    assert [file.name for file in cnn.files] == ["model.ezpc", "ast.json", "names.json", "weights.txt"]
    assert cnn.files[0].read_text() == cnn.text == cnn.stage("ezpc")


def test_every_stage_prints(cnn):
    texts = {name: cnn.stage(name) for name in cnn.stages}
    assert "-> float32[1,4,6,6]" in texts["onnx"]
    assert texts["ast"].index("relu(") < texts["ast"].index("maxpool(")
    assert texts["optimized"].index("maxpool(") < texts["optimized"].index("relu(")
    assert "real[1,4,6,6] = relu(" in texts["typed"]
    assert "at scale 24" in texts["ir"]
    with pytest.raises(ot.InputError, match="Did you mean 'typed'"):
        cnn.stage("types")


def test_the_name_map_leads_back_to_onnx(cnn):
    buffers = json.loads(cnn.files[2].read_text())["buffers"]
    assert {buffer["name"] for buffer in buffers} == set(re.findall(r"\b[xwt]\d+(?=[,;)])", cnn.text))
    filters = next(buffer for buffer in buffers if buffer["tensor"] == "w1")
    assert (filters["shape"], filters["axes"], filters["node"]) == ([3, 3, 1, 4], [2, 3, None, 0], 0)


def test_odd_names_stay_in_comments():
    model = model_of("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.node[0].name = model.graph.node[0].input[0] = model.graph.input[0].name = "a*) new (*\n//é"
    code = re.sub(r"\(\* [\w.,:/ -]* \*\)", "", converted(model).text, flags=re.ASCII)
    assert not re.search(r"new|[*/é]", code)


def test_the_stored_files_of_version_1_open(cnn, tmp_path):
    assert read_ast(cnn.files[1]) == cnn.compilation.ast
    assert "maxpool(" in str(read_ast(EZPC / "version1"))
    assert Codec.load(EZPC / "version1").encode(IMAGE) == cnn.encode(IMAGE)
    for name, read in (("ast.json", read_ast), ("names.json", Codec.load)):
        with pytest.raises(ot.InputError, match="Cannot read"):
            read(tmp_path / name)
        content = json.loads((EZPC / "version1" / name).read_text())
        for text, words in ((json.dumps(content | {"format_version": 2}), "newer"), ("[1]", "is not the")):
            (tmp_path / name).write_text(text)
            with pytest.raises(ot.InputError, match=words):
                read(tmp_path)


def test_encode_rounds_toward_zero_and_decode_reads_residues():
    result = converted(
        model_of("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.float32([1, 2])), bitlength=40
    )
    assert result.encode([0.1, -0.1]) == "409\n-409\n"
    assert result.encode([0, 0], weights=True).split() == ["0", "0", str(1 << 12), str(2 << 12)]
    printed = f"Input x1:\r\nValue of t2:\r\n2048\r\n{2**40 - 4096}\r\n"
    assert result.decode(printed)["y"].tolist() == result.decode(printed.encode())["y"].tolist() == [0.5, -1]
    for text, words in (
        ("1\n", "holds 1 integer, but"),
        ("1 2 3", "3 integers"),
        (f"1\n{2**41}", "over 40 bits"),
    ):
        with pytest.raises(ot.InputError, match=words):
            result.decode(text)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, "No value"),
        ({"X": IMAGE}, "Did you mean 'x'"),
        (IMAGE[0], "1×1×12×12, not 1×12×12"),
        (IMAGE * np.nan, "NaN"),
        (IMAGE * 1e20, "overflows 64 bits"),
        ("input.npy", "must hold float32"),
    ],
)
def test_bad_inputs_are_refused(cnn, inputs, words):
    for use in (cnn.encode, cnn.run):
        with pytest.raises(ot.InputError, match=words):
            use(inputs)


@pytest.mark.parametrize(
    "options",
    [{"scale": 0}, {"scale": 32}, {"scale": 1.5}, {"bitlength": 32}, {"debug": "z"}, {"debug": ["c"]}],
)
def test_bad_options_are_refused_and_write_nothing(options, tmp_path):
    with pytest.raises(ot.InputError, match=f"`{next(iter(options))}`"):
        ot.convert(CNN, to="ezpc", out=tmp_path, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "bitlength", "fits", "overflows"),
    [
        ("Mul(x, x)", 41, 15.9, 16),
        ("Mul(x, x)", 64, 46_340, 46_341),
        ("Mul(x, x)", 64, 1, 65_536),  # wraps to exactly 0
        ("MatMul(x, w)", 64, 2**30 - 64, 2**30),
        ("MaxPool<kernel_shape = [2]>(x)", 41, 2**23 - 1, 2**23 + 1),  # only the difference overflows
        ("GlobalAveragePool(both)", 41, 2**23 - 1, 2**23 + 1),  # only the sum does
    ],
)
def test_overflow_is_seen_where_it_starts(call, bitlength, fits, overflows):
    text = f"g (float[1,1,2] x) => (float[1] y) {{ both = Gather<axis = 2>(x, i) y = {call} }}"
    result = converted(model_of(text, w=np.float32([1, -1]), i=[0, 0]), scale=16, bitlength=bitlength)
    assert np.isfinite(result.run([[[fits, -fits]]])["y"]).all()
    with pytest.raises(Overflow, match=rf"Overflow in y .* bits of {bitlength}") as caught:
        result.run([[[overflows, -overflows]]])
    assert caught.value.node == 1


def test_precision_by_scale(cnn):
    expected = on_onnxruntime(ot.load(CNN).to_onnx(), {"x": IMAGE})
    table = cnn.precision(IMAGE, expected, scales=[12, 16, 31]).set_index("scale")
    assert table["error"][:2].tolist() == pytest.approx([5.59e-3, 4.84e-4], rel=0.01)
    assert table["headroom"][12] - table["headroom"][16] == 8
    assert table["headroom"][31] < 0 and np.isnan(table["error"][31])


def test_debug_prints_an_inner_tensor_and_changes_nothing_else(cnn):
    result = converted(CNN, debug="r")
    outputs = result.run(IMAGE)
    exposed = ot.load(CNN).to_onnx()
    exposed.graph.output.add(name="r")
    wanted = on_onnxruntime(exposed, {"x": IMAGE})["r"]
    np.testing.assert_allclose(outputs.pop("r"), wanted, atol=5e-3, strict=True)
    assert_same(outputs, cnn.run(IMAGE))
    assert result.text.count("output(CLIENT") == 2


def test_sizes_are_asked_for_and_shape_arithmetic_is_folded():
    text = """g (float[n,2,3] x) => (float[n,6] y) {
        s = Shape<end = 1>(x) rest = Neg(one) shape = Concat<axis = 0>(s, rest) f = Reshape(x, shape)
        e = Exp(w) y = Mul(f, e)
    }"""
    model = model_of(text, one=[1], w=(6,))
    refused = ot.convert(model, to="ezpc")
    assert 'shapes={"n": 1}' in repr(refused)
    assert len(refused.findings) == 1 and ot.check(model, "ezpc").ok
    with pytest.raises(ot.InputError, match="no program"):
        refused.run({})
    result = converted(model, shapes={"n": 5})
    assert result.stage("onnx").count("folded: ") == 4
    x = np.ones((5, 2, 3), np.float32)
    np.testing.assert_allclose(result.run(x)["y"], on_onnxruntime(model, {"x": x})["y"], atol=1e-3)


def test_a_shared_weight_is_supplied_once():
    model = model_of("g (float[1,3] x) => (float[1,3] y) { a = MatMul(x, w) y = MatMul(a, w) }", w=(3, 3))
    assert assert_right(model).text.count("input(SERVER") == 1


def test_weights_that_the_scale_wipes_out_are_told_of():
    model = model_of("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", w=np.float32(1e-4))
    assert "fewer than 4 bits" in repr(converted(model))
    assert not converted(model, scale=20).notes


def test_every_problem_is_listed_at_once_and_check_agrees():
    text = """g (float[2] x) => (float[2] y) {
        a = Erf(x) b = Div(x, a) c = com.example.Odd(b) s = Shape(c) e = Abs(s) d = Reshape(c, e) y = Tanh(d)
        unused = Sin(x)
    }"""
    model = model_of(text)
    model.opset_import.add(domain="com.example", version=1)
    for result in (ot.convert(model, to="ezpc"), ot.check(model, "ezpc")):
        assert sorted(result.problems["op"]) == ["Div", "Erf", "Odd", "Tanh"]


def test_a_users_handler_serves_convert_check_and_compare(handlers):
    model = model_of("g (float[8] x) => (float[8] y) { y = LeakyRelu<alpha = 0.25>(x) }")
    assert not ot.check(model, "ezpc").ok
    handlers.register("LeakyRelu")(lambda b, x: b.relu(x))
    assert ot.check(model, "ezpc").findings[0].cause == "handler"  # it overlooks alpha
    handlers.register("LeakyRelu")(lambda b, x, alpha: b.maximum(x, b.mul(x, alpha)))
    assert_right(model)
    assert ot.check(model, "ezpc").ok and ot.compare(model, "ezpc").ok


def test_compare_shows_the_error_of_each_node():
    coarse, fine = (ot.compare(CNN, backend, inputs=IMAGE) for backend in ("ezpc", EzpcBackend(16)))
    assert coarse.ok and fine.ok
    assert coarse.errors["tensor"].tolist() == list("crpfy")
    assert (fine.errors["error"] > 0).all() and (coarse.errors["error"] > 4 * fine.errors["error"]).all()


def test_fix_rewrites_toward_its_ops():
    model = model_of("g (float[2,8] x) => (float[2,8] y) { h = HardSwish(x) y = Mean(h, x) }")
    fixed = ot.fix(model, "ezpc")
    assert fixed.ok
    feeds = feeds_for(model)
    np.testing.assert_allclose(
        converted(fixed.model).run(feeds)["y"], on_onnxruntime(model, feeds)["y"], atol=0.01
    )


def test_a_long_chain_needs_no_recursion():
    model = chain(1500)
    assert_right(model)


def test_a_light_model_converts_and_lrn_is_refused():
    assert "Softmax is left" in repr(converted(light_models()["shufflenet"]))
    assert set(ot.check(light_models()["bvlc_alexnet"], "ezpc").problems["op"]) == {"LRN"}


def test_the_command(tmp_path, capsys):
    words = ["convert", str(CNN), "--to", "ezpc", "-o", str(tmp_path), "--scale", "16", "--no-swap", "--json"]
    assert main(words) == 0
    assert json.loads(capsys.readouterr().out)["costs"]["comparisons"] == 1008
    assert (tmp_path / "model.ezpc").read_text() == converted(CNN, scale=16, swap=False).text


def test_a_local_function_is_refused_with_a_remedy_that_works():
    text = """g (float[2] x) => (float[2] y) { y = lab.Twice(x) }
        <domain: "lab", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }"""
    model = parse(text, lab=1)
    assert "`fix` can write out" in ot.check(model, "ezpc").problems.message[0]
    assert ot.fix(model, "ezpc").ok
