import ast
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import openvino as ov
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openvino import Type, op
from openvino import opset13 as ops

import onnxtool as ot
from onnxtool.converters.openvino_python.converter import OpenVinoPython
from tests.converters.openvino_python import proof
from tests.support import node_suite, parse


def through_convert(model):
    """The rebuilt model and the result, after checking that both models save alike."""
    result = ot.convert(model, to="openvino-python")
    assert result.ok, result
    assert not [note for note in result.notes if "differs" in note]
    rebuilt = proof.build(result.files[0])
    assert proof.saved(rebuilt) == proof.saved(model)
    return rebuilt, result


def outputs(model, *calls):
    request = ov.Core().compile_model(model, "CPU").create_infer_request()
    return [[array.tolist() for array in request.infer(feeds).values()] for feeds in calls]


def test_a_sample_of_the_node_suite_is_rebuilt_the_same():
    suite = node_suite()
    with_bodies = [
        "test_if",
        "test_loop11",
        "test_scan9_sum",
        "test_lstm_with_initial_bias",
        "test_gru_defaults",
    ]
    counts = Counter()
    for name in [*with_bodies, *random.Random(0).sample(sorted(suite), 70)]:
        for same, made in proof.rebuild_onnx(suite[name].model.SerializeToString()):
            assert same, name
            counts += made
    assert counts["if_else"] and counts["iterate"]
    assert counts["typed_call"] / (counts["typed_call"] + counts["node_factory"]) >= 0.94


@pytest.mark.hub
def test_quantized_minilm_gives_the_same_bits(minilm_quantized):
    script = ot.convert(minilm_quantized, to="openvino-python").files[0]
    ids = np.arange(1000, 1008)[None]
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    assert outputs(proof.build(script), feeds) == outputs(ov.Core().read_model(minilm_quantized), feeds)


def test_the_script_stands_alone_and_spares_the_original(tmp_path):
    xml = ot.convert(
        ot.samples.path("classifier"), to="openvino", out=tmp_path / "m.xml", compress_to_fp16=True
    )
    result = ot.convert(xml.files[0], to="openvino-python", out=tmp_path / "m.py")
    assert "onnxtool" not in result.text
    expected = proof.saved(ov.Core().read_model(xml.files[0]))
    assert any("decompression" in line for line in expected[0])
    for file in xml.files:
        file.unlink()
    quiet = "import runpy, sys; sys.modules.update(onnxtool=None, openvino_telemetry=None); "
    code = quiet + f"runpy.run_path({str(result.files[0])!r}, run_name='__main__')"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "input 'image': f32[?,1,12,12]" in printed
    assert proof.saved(ov.Core().read_model(tmp_path / "m_rebuilt.xml")) == expected


def test_each_node_is_one_readable_statement():
    model = parse(
        """g (float[2,3] image) => (float[3,2] y) <int64[2] s = {3, 2}> {
            ["/block/act/Relu"] a = Relu(image)
            y = Reshape(a, s)
        }"""
    )
    result = ot.convert(model, to="openvino-python")
    assert [file.suffix for file in result.files] == [".py"]
    assert 'block_act_relu = named(opset1.relu(image), "/block/act/Relu", "a")  # f32[2,3]' in result.text
    assert "opset13.constant([3, 2], Type.i64)" in result.nodes.produced[1]
    build = next(item for item in ast.parse(result.text).body if getattr(item, "name", "") == "build")
    assert len(build.body) == 5 + 2  # the nodes, then the model and its return


def variables_of(model):
    build = next(
        f for f in ast.parse(through_convert(model)[1].text).body if getattr(f, "name", "") == "build"
    )
    names = [line.targets[0].id for line in build.body if isinstance(line, ast.Assign)]
    return [name for name in names if name not in ("weights", "model")]


def test_weights_stand_just_before_their_use():
    value = x = ops.parameter([1, 8], np.float32, name="x")
    for layer in "ab":
        stored = ops.constant(np.ones(8, np.float16), name=f"{layer}.half")
        bias = ops.convert(stored, np.float32, name=f"{layer}.bias")
        weight = ops.constant(np.ones((8, 8), np.float32), name=f"onnx::MatMul_{ord(layer)}")
        value = ops.add(bias, ops.matmul(value, weight, False, False, name=layer), name=f"{layer}.sum")
    layers = [f"{layer}{part}" for layer in "ab" for part in ("_weight", "", "_half", "_bias", "_sum")]
    assert variables_of(ov.Model([value], [x]))[:-1] == ["x", *layers]


def test_a_variable_has_the_number_of_its_own_node():
    value = x = ops.parameter([2], np.float32, name="x")
    for name in ("Relu_4711", "Relu_4712", "node_relu_7", "node_relu_1"):
        value = ops.relu(value, name=name)
    assert variables_of(ov.Model([value], [x]))[1:-1] == ["relu", "relu_2", "relu_7", "relu_1"]


@pytest.mark.parametrize("size", [0, 3, 40])
def test_constants_of_every_type_keep_their_bits(size):
    results = []
    for name in dir(Type):
        kind = getattr(Type, name)
        if isinstance(kind, Type) and name not in ("dynamic", "string"):
            tensor = ov.Tensor(kind, ov.Shape([size, 1]))
            data = tensor.data.reshape(-1).view(np.uint8)
            data[:] = np.random.default_rng(size).integers(0, 2 if name == "boolean" else 256, data.size)
            results.append(ops.result(op.Constant(tensor, shared_memory=False)))
    for array in (np.array([np.nan, -np.inf, -0.0, 1e300]), np.array([["a'\"\n", "é"]]), np.array(2**63 - 1)):
        results.append(ops.result(op.Constant(array)))
    assert proof.rebuild(ov.Model(results, [], "constants"))[0]


def test_state_lasts_across_calls():
    x = ops.parameter([4], np.float32, name="x")
    info = op.util.VariableInfo()
    info.variable_id, info.data_type, info.data_shape = "sum/so far", Type.f32, ov.PartialShape([2])
    state = op.util.Variable(info)
    old = op.read_value(ops.constant([1, 2], np.float32), state)
    halves = ops.split(ops.add(x, ops.concat([old, old], 0)), 0, 2)
    sink = op.assign(old, state)
    sink.set_argument(0, halves.output(1))
    model = ov.Model([ops.result(halves.output(0))], [sink], [x], "stateful")
    calls = [[np.arange(4, dtype=np.float32)]] * 3
    assert outputs(through_convert(model)[0], *calls) == [[[1, 3]], [[3, 6]], [[5, 9]]]


def test_an_input_may_be_an_output_twice():
    x = ops.parameter([2], np.float32)
    results = [ops.result(x), ops.result(x)]
    for result, name in zip(results, "ab", strict=True):
        result.output(0).set_names({name})
    rebuilt, _ = through_convert(ov.Model(results, [x]))
    assert [port.names for port in rebuilt.outputs] == [{"a"}, {"b"}]


def test_a_tensor_iterator_over_an_lstm_cell():
    def f32(*shape):
        return ops.parameter(list(shape), np.float32)

    rng = np.random.default_rng(0)
    step, h, c = f32(1, 1, 3), f32(1, 4), f32(1, 4)
    weights = [rng.standard_normal(shape).astype(np.float32) for shape in ((16, 3), (16, 4), (16,))]
    cell = ops.lstm_cell(ops.squeeze(step, [1]), h, c, *weights, hidden_size=4)
    body = ov.Model([ops.result(port) for port in cell.outputs()], [step, h, c])
    xs, h0, c0 = f32(1, 5, 3), f32(1, 4), f32(1, 4)
    loop = op.tensor_iterator()
    loop.set_body(body)
    loop.set_sliced_input(step, xs.output(0), -1, -1, 1, 0, 1)
    loop.set_merged_input(h, h0.output(0), body.results[0].output(0))
    loop.set_merged_input(c, c0.output(0), body.results[1].output(0))
    ends = [
        loop.get_concatenated_slices(body.results[0].output(0), 0, 1, 1, -1, 0),
        loop.get_iter_value(body.results[1].output(0), -1),
    ]
    model = ov.Model([ops.result(end) for end in ends], [xs, h0, c0])
    rebuilt, result = through_convert(model)
    assert "opset4.lstm_cell(" in result.text and "def tensor_iterator_body(" in result.text
    feeds = [rng.standard_normal(tuple(port.shape)).astype(np.float32) for port in model.inputs]
    assert outputs(rebuilt, feeds) == outputs(model, feeds)


def test_bounds_layouts_and_rt_info_survive_from_a_live_model():
    x = ops.parameter(ov.PartialShape("[2..8,?,3]"), np.float32, name="twin")
    x.set_layout(ov.Layout("NWC"))
    anything = ops.parameter(ov.PartialShape.dynamic(), np.int8)
    y = ops.relu(x, name="twin")
    y.output(0).set_names({"a,b", " c "})
    y.set_rt_info(0.5, "importance")
    y.input(0).set_rt_info("in", "side")
    y.output(0).set_rt_info("out", "side")
    model = ov.Model([y], [x, anything], "my model")
    model.results[0].set_layout(ov.Layout("N..."))
    model.set_rt_info(["cat", "dog"], ["model_info", "labels"])
    before = proof.saved(model)
    rebuilt, _ = through_convert(model)
    assert proof.saved(model) == before
    assert [str(port.partial_shape) for port in rebuilt.inputs] == ["[2..8,?,3]", "[...]"]
    assert (rebuilt.get_parameters()[0].layout, rebuilt.results[0].layout) == (x.layout, ov.Layout("N..."))
    relu = rebuilt.results[0].input_value(0).get_node()
    assert relu.output(0).names == {"a,b", " c "}
    assert relu.rt_info["importance"].value == 0.5
    assert (relu.input(0).rt_info["side"].value, relu.output(0).rt_info["side"].value) == ("in", "out")
    assert rebuilt.get_rt_info(["model_info", "labels"]).value == ["cat", "dog"]


NASTY = [
    "build",
    "weights",
    "np",
    "for",
    "None",
    "9",
    "1_a",
    '"""',
    "a\nb",
    "\\",
    "x # y",
    "\u2028",
    "名",
    "op",
]


@settings(max_examples=20)
@given(
    st.lists(
        st.sampled_from(NASTY) | st.text(st.characters(codec="utf-8"), min_size=1), min_size=3, max_size=3
    )
)
def test_names_stay_text(names):
    x = ops.parameter([20], np.float32, name=names[0])
    y = ops.add(x, ops.constant(np.ones(20, np.float32), name=names[1]))
    y.set_friendly_name(names[2])
    y.output(0).set_names(set(names[1:]))
    assert proof.rebuild(ov.Model([y], [x], names[0]))[0]


def test_extension_ops_are_refused_by_name(tmp_path):
    path = ot.convert(parse("g (float[2] x) => (float[2] y) { y = Tanh(x) }"), to="openvino").files[0]
    path.write_text(
        path.read_text().replace('type="Tanh" version="opset1"', 'type="Mine" version="extension"')
    )
    attention = parse(
        """g (float[1,4,16] q, float[1,4,16] k, float[1,4,16] v, float[1,2,0,8] pk, float[1,2,0,8] pv,
              int32[1] lengths, int32 total) => (float[1,4,16] y, float[1,2,4,8] nk, float[1,2,4,8] nv) {
            y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(
                q, k, v, pk, pv, lengths, total)
        }""",
        com_microsoft=1,
    )
    for model, name in ((path, "Mine"), (attention, "GroupQueryAttention")):
        problems = ot.convert(model, to="openvino-python").problems
        assert problems.op.tolist() == [name]
        assert problems.message[0].startswith(f"{name} is an extension op")
        assert not ot.check(model, "openvino-python").ok


def test_a_users_handler_is_used_checked_and_blamed():
    converter = OpenVinoPython()
    converter.handlers = converter.handlers.copy()
    model = parse("g (float[2] x) => (float[2] y) { a = Tanh(x) y = Relu(a) }")

    def attempt(handler):
        converter.handlers.register("Tanh")(handler)
        return ot.convert(model, to=converter)

    changed = attempt(lambda node, function: f"opset1.sigmoid({function.inputs(node)[0]})")
    assert changed.ok and "differs from the original in the op of a" in changed.notes[0]
    for handler, error in [
        (lambda node, function: 1 / 0, ZeroDivisionError),
        (lambda node, function: "opset1.tanh(nothing)", NameError),
    ]:
        failed = attempt(handler)
        assert failed.problems[["op", "cause"]].values.tolist() == [["Tanh", "handler"]]
        assert isinstance(failed.error, error) and not failed.files


def test_a_live_model_keeps_the_names_that_ir_would_alter():
    x = ops.parameter([2], np.float32)
    y = ops.relu(x, name="cut\0here")
    x.output(0).set_names({"ends in\\", "other", ""})
    y.output(0).set_names({"inner"})
    model = ov.Model([ops.result(y), ops.result(y)], [x])
    for port, name in zip(model.outputs, "ab", strict=True):
        port.set_names({name})
    rebuilt, _ = through_convert(model)
    relu = rebuilt.results[0].input_value(0)
    assert rebuilt.input(0).names == {"ends in\\", "other", ""}
    assert (relu.get_node().get_friendly_name(), relu.names) == ("cut\0here", {"inner", "a", "b"})
    assert [port.names for port in rebuilt.outputs] == [{"a"}, {"b"}]
