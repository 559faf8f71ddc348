import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from onnxtool.cli.main import main
from onnxtool.experiment.reference import run_reference
from tests.support import parse

BRANCHES = """g (float[n] x) => (float[n] y, float[n] a) <float w = {2}> {
    k = Neg(w)\n a = Mul(x, k)\n p = Sin(a)\n b = Abs(a)\n q = Cos(b)\n s = Add(p, q)\n y = Mul(s, k) }"""
LISTED = ("Neg", "Mul", "Abs", "Add")
X = {"x": np.array([0.5, -1, 0, 2], np.float32)}


def plan(result):
    return [(stage.device, list(stage.model.nodes["op"])) for stage in result.stages]


def assert_same(outputs, model):
    wanted = run_reference(ot.load(model).graph, X).outputs
    assert list(outputs) == list(wanted)
    for name, item in wanted.items():
        np.testing.assert_allclose(outputs[name], item, rtol=1e-5, atol=1e-6)


def by_script(folder):
    np.savez(folder.parent / "in.npz", **X)
    subprocess.run([sys.executable, folder / "run.py", "in.npz", "out.npz"], cwd=folder.parent, check=True)
    assert all("import onnxtool" not in file.read_text() for file in folder.glob("*.py"))
    return dict(np.load(folder.parent / "out.npz"))


def test_branches_share_a_stage_and_each_stage_gets_its_weights(table, tmp_path):
    npu = table(*LISTED)
    result = ot.split(parse(BRANCHES), npu)
    assert result.ok and "is predicted to work on npu as 3 stages, with 2 nodes on the CPU" in result.headline
    assert plan(result) == [
        ("npu", ["Neg", "Mul", "Abs"]),
        ("cpu", ["Sin", "Cos"]),
        ("npu", ["Neg", "Add", "Mul"]),
    ]
    assert list(result.on_cpu["op"]) == ["Sin", "Cos"] and result.problems.empty
    for stage in result.stages:
        onnx.checker.check_model(stage.model.to_onnx(), full_check=True)
        assert stage.device == "cpu" or ot.check(stage.model, npu).ok
    assert_same(result.run(X), parse(BRANCHES))
    assert_same(by_script(result.save(tmp_path / "out")), parse(BRANCHES))
    assert "1: cpu" in result.svg()
    with pytest.raises(ot.InputError, match="Give a value for x"):
        result.run({})


def test_the_cpu_goes_first_if_that_saves_a_stage(table):
    text = "g (float[4] x) => (float[4] y) { a = Abs(x)\n b = Sin(x)\n y = Add(a, b) }"
    assert plan(ot.split(parse(text), table(*LISTED))) == [("cpu", ["Sin"]), ("npu", ["Abs", "Add"])]


def test_the_device_gets_no_stage_without_work(table):
    text = "g (float[4] x) => (float[4] y) { a = Abs(x)\n b = Sin(a)\n c = Identity(b)\n y = Cos(c) }"
    result = ot.split(parse(text), table("Abs", "Identity"))
    assert plan(result) == [("npu", ["Abs"]), ("cpu", ["Sin", "Identity", "Cos"])]
    assert not ot.split(parse(text), table("Identity")).ok


def test_a_branch_moves_with_its_owner_and_odd_outputs_are_kept(table):
    text = """g (float[4] x) => (float[4] y, float[4] x, float k) <bool c = {1}> {
        k = Constant <value = float {3}> ()\n a = Abs(x)\n unused = Cos(x)
        y = If(c) <then_branch = t () => (float[4] u) { u = Sin(a) },
                   else_branch = e () => (float[4] v) { v = Abs(a) }> }"""
    result = ot.split(parse(text), table("Abs", "If"))
    assert result.ok and [(stage.device, stage.nodes) for stage in result.stages] == [
        ("npu", (1,)),
        ("cpu", (3,)),
    ]
    assert_same(result.run(X), parse(text))


def test_what_follows_a_size_that_depends_on_the_data_leaves_a_static_device(tmp_path):
    (tmp_path / "npu.csv").write_text("op,constraints\nAbs,static shapes only\nCast,static shapes only\n")
    text = "g (float[n] x) => (float[1,k] y) { a = Abs(x)\n i = NonZero(a)\n y = Cast <to = 1> (i) }"
    result = ot.split(parse(text), tmp_path / "npu.csv", inputs=X)
    assert result.ok and plan(result) == [("npu", ["Abs"]), ("cpu", ["NonZero", "Cast"])]
    assert "at n=4 only" in result.headline and result.run({"x": [0, 0, 1, 0]})["y"].tolist() == [[2]]


class BadSine(OnnxRuntime):
    def __init__(self):
        super().__init__()
        self.name = "bad"

    def load(self, path):
        model = onnx.load(path)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Sin", "Tanh")
        onnx.save(model, path.with_name("bad.onnx"))
        return super().load(path.with_name("bad.onnx"))


def test_a_node_that_the_device_gets_wrong_moves_too():
    result = ot.split(parse(BRANCHES), BadSine(), inputs=X)
    assert result.ok and result.on_cpu[["op", "cause"]].values.tolist() == [["Sin", "wrong-result"]]


def test_the_script_runs_a_real_backend(tmp_path):
    text = """g (float[4] x) => (float y) <int64[2] s = {2, 2}> {
        a = Relu(x)\n b = Add(a, x)\n m = Reshape(b, s)\n y = Det(m) }"""
    result = ot.split(parse(text), ot.backend("openvino").at_its_best(), inputs=X)
    assert result.ok and [stage.device for stage in result.stages] == ["openvino", "cpu"]
    assert_same(by_script(result.save(tmp_path / "out")), parse(text))
    assert "openvino" in (tmp_path / "out" / "stage_0.py").read_text()


def test_a_custom_op_is_cut_out_but_not_claimed(table):
    text = "g (float[4] x) => (float[4] y) { a = Abs(x)\n b = acme.Mystery(a)\n y = Neg(b) }"
    result = ot.split(parse(text, acme=1), table(*LISTED))
    assert not result.ok and "not verified" in result.headline
    assert [stage.device for stage in result.stages] == ["npu", "cpu", "npu"]
    with pytest.raises(ot.BackendError, match="Stage 1 fails"):
        result.run(X)


def test_the_command_replaces_only_its_own_files(table, tmp_path, capsys):
    model = parse(BRANCHES)
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.float32(2), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    out = tmp_path / "out"
    argv = ["split", str(tmp_path / "m.onnx"), "-b", str(tmp_path / "npu.txt"), "-o", str(out), "--json"]
    table(*LISTED)
    assert main([*argv, "--picture", str(tmp_path / "stages.svg")]) == 0
    assert [stage["device"] for stage in json.loads(capsys.readouterr().out)["stages"]] == [
        "npu",
        "cpu",
        "npu",
    ]
    table(*LISTED, "Sin", "Cos")
    assert main(argv) == 0 and [file.name for file in out.glob("*.onnx")] == ["stage_0.onnx"]
    (out / "run.py").write_text("mine")
    assert main(argv) == 2 and (out / "run.py").read_text() == "mine"
