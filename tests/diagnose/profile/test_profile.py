"""Structure and attribution. No test depends on the speed of the machine."""

import itertools
import json
import math
import sys

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.cli.main import main
from tests.support import DATA, parse, target


def weighted(text, **shapes):
    model, random = parse(text, opset=17, ir_version=8, local=1), np.random.default_rng(0)
    if not model.functions:
        del model.opset_import[1:]
    for name, shape in shapes.items():
        weight = random.standard_normal(shape, np.float32) / 32
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


# No node has a name, and backends fuse the Relu into the huge MatMul.
LOPSIDED = weighted(
    """g (float[256,1024] x, float[1,8] s) => (float[256,1024] y, float[1,8] t)
    { small = MatMul(s, v)\n t = Relu(small)\n huge = MatMul(x, w)\n y = Relu(huge) }""",
    v=(8, 8),
    w=(1024, 1024),
)
HUGE = 2
CONVS = weighted(
    """g (float[1,16,32,32] x) => (float[1,16,32,32] y) {
        a = Conv<pads=[1,1,1,1]>(x, w)\n b = Relu(a)\n c = Conv<pads=[1,1,1,1]>(b, v)\n d = Add(c, b)
        y = Softmax(d) }""",
    w=(16, 16, 3, 3),
    v=(16, 16, 3, 3),
)


def assert_adds_up(result):
    assert result.ok and result.seconds == np.median(result.latencies)
    assert sorted(result.nodes.id) == list(range(len(result.model.nodes)))
    assert result.nodes.seconds.is_monotonic_decreasing
    assert result.nodes.seconds.sum() + result.overhead_seconds == pytest.approx(result.kernel_seconds)
    assert result.ops.share.sum() == pytest.approx(1) == result.kernels.share.sum()


@pytest.mark.parametrize("name", ["onnxruntime", "openvino", "openvino:HETERO:CPU", "opencv", "tract"])
def test_a_huge_product_is_the_hottest(name):
    result = ot.profile(LOPSIDED, target(name), runs=7)
    assert_adds_up(result)
    assert len(result.latencies) == 7 and result.spread >= 0
    assert result.nodes.id[0] == HUGE and result.ops.op[0] == "MatMul"
    assert result.nodes.spread.isna()[0] == (name == "tract")
    # Wide enough for a busy machine, and narrow enough for a wrong unit or a sum over all the runs.
    again = (ot.profile(LOPSIDED, name, runs=7) for _ in range(3))
    assert any(1 / 3 < each.kernel_seconds / each.seconds < 3 for each in itertools.chain([result], again))


def test_ir_and_another_interpreter(tmp_path):
    ot.convert(LOPSIDED, to="openvino", out=tmp_path / "net.xml")
    result = ot.profile(tmp_path / "net.xml", ot.backend("openvino", python=sys.executable), runs=5)
    assert_adds_up(result)
    assert result.model.nodes.name[result.nodes.id[0]] == "huge"


@pytest.mark.parametrize("name", ["onnxruntime", "openvino", "opencv", "qnn"])
def test_a_fused_kernel_leads_back_to_its_nodes(name):
    result = ot.profile(CONVS, target(name), runs=2)
    assert_adds_up(result)
    nodes = result.nodes.set_index("id")
    assert [0, 1] in result.kernels.nodes.tolist() and nodes.kernel.notna().all()
    assert nodes.seconds[0] > nodes.seconds[1] == 0
    assert nodes.inferred[0] and not nodes.inferred[4] and any("inferred" in note for note in result.notes)
    assert result.kernels.cycles.notna().any() == (name == "qnn")
    if "simulated" in result.headline:
        assert any("simulator's" in note for note in result.notes)


def test_reorders_belong_to_no_node():
    result = ot.profile(CONVS, "openvino", runs=2)
    reorders = result.kernels[result.kernels.op == "Reorder"]
    assert len(reorders) and not any(reorders.nodes)
    assert "Reorder (no node)" in result.ops.op.tolist()


@pytest.mark.parametrize(
    ("name", "model"), [("onnxruntime", "bert_int8"), ("openvino", "tagger"), ("opencv", "bert")]
)
def test_no_work_of_a_real_model_is_lost(name, model):
    path = DATA / "field" / model
    result = ot.profile(path.with_suffix(".onnx"), target(name), inputs=path.with_suffix(".npz"), runs=1)
    assert_adds_up(result)
    heavy = result.nodes[result.nodes.op.isin(["MatMul", "MatMulInteger", "LSTM", "Einsum"])]
    assert len(heavy) and heavy.kernel.notna().all()
    strays = result.kernels[result.kernels.nodes.map(len) == 0]
    assert set(strays.op) <= {"Reorder", "Convert", "Gather"}


def test_a_body_is_not_counted_twice_and_a_function_counts_with_its_call():
    model = weighted(
        """g (float[256,512] x) => (float[256,512] y) <int64 n = {2}> {
            a = local.Wave(x)
            y = Loop(n, , a) <body = b (int64 i, bool c, float[256,512] s) => (bool d, float[256,512] t)
                { d = Identity(c)\n t = MatMul(s, w) }> }
        <domain: "local", opset_import: ["": 17]> Wave (p) => (q) { r = Neg(p)\n q = Abs(r) }""",
        w=(512, 512),
    )
    result = ot.profile(model, "onnxruntime", runs=7)
    assert_adds_up(result)
    seconds = result.nodes.groupby("op").seconds.sum()
    assert seconds["MatMul"] > seconds["Loop"] and seconds["Wave"] > 0 and not result.overhead_seconds


def test_sizes_are_told_and_times_never_remembered():
    model = parse('g (float[n,4] x) => (float[n,4] y) { ["a \\"b\\""] y = Relu(x) }')
    first, second = (ot.profile(model, "onnxruntime", inputs={"x": np.ones((5, 4), "f")}) for _ in range(2))
    assert first.latencies != second.latencies and first.kernels.kernel[0] == 'a "b"'
    assert any("x 5" in note for note in first.notes)


def test_the_headline_says_what_a_device_does_not_tell():
    relu = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    idle = ot.profile(relu, "onnxruntime:AzureExecutionProvider", runs=1)
    assert "no node runs on the device" in idle.headline
    assert "launching" in ot.profile(relu, target("webgpu"), runs=1).headline


def test_what_cannot_be_timed():
    result = ot.profile(ot.samples.load("denoiser"), "onnxruntime")
    assert not result.ok and math.isnan(result.seconds) and len(result.problems) == 1
    assert "compare" in repr(result) and result.to_dict()["seconds"] is None
    with pytest.raises(ot.BackendError, match="does not report the time"):
        ot.profile(CONVS, "ezpc")
    with pytest.raises(ot.InputError, match="`runs`"):
        ot.profile(CONVS, "onnxruntime", runs=0)


def test_the_command(tmp_path, capsys):
    onnx.save(LOPSIDED, path := tmp_path / "net.onnx")
    assert (
        main(["profile", str(path), "-b", "onnxruntime", "--runs", "5", "--json", "--", "--level=none"]) == 0
    )
    printed = json.loads(capsys.readouterr().out)
    assert printed["nodes"][0]["id"] == HUGE and len(printed["latencies"]) == 5
    assert len(printed["kernels"]) == 4 and not any(row["inferred"] for row in printed["nodes"])
    assert main(["profile", str(path), "-b", "onnxruntime", "--runs", "1"]) == 0
    assert "MatMul" in capsys.readouterr().out
