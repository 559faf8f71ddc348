import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.diagnose.reduce import reproducer
from tests.flawed import Flawed
from tests.support import CASES, cases, parse

# The script must do without onnxtool, so importing it is made to fail.
RUN = "import runpy, sys; sys.modules['onnxtool'] = None; runpy.run_path(sys.argv[1])"
BY_FILE = {case["file"].removesuffix(".onnx"): case for case in cases()}


def ops(made):
    return [node.op for node in made.model.graph.nodes]


def script(folder):
    return subprocess.run(
        [sys.executable, "-c", RUN, folder / "reproduce.py"], capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("name", "pieces", "words"),
    [
        ("ort_three_culprits", [["GRU"], ["Atan"], ["Conv"]], ["layout == 1", "Atan(7)", "Dilation not"]),
        ("ort_relu_clip_fusion", [["Relu", "Clip"]], ["Unexpected data type"]),
        ("ort_loop_body_where_bool", [["Where"]], ["Where(16)"]),
        ("ort_opset_too_new", [["MatMul"]], ["official support"]),
        ("ort_duplicate_node_names", [["MatMul", "Add"]], ["same node name"]),
        ("ov_squeeze_dynamic_rank", [["Squeeze"]], ["dynamic rank"]),
        ("ov_reshape_frozen_size", [["Reshape"]], ["conflicts with the reshape pattern"]),
    ],
)
def test_each_fault_gets_its_smallest_model(name, pieces, words):
    result = ot.reduce(CASES / f"{name}.onnx", BY_FILE[name]["backend"])
    assert not result.ok and result.model is result.reproducers[0].model
    assert list(map(ops, result.reproducers)) == pieces
    assert all(text in made.log for text, made in zip(words, result.reproducers, strict=True))


def test_a_healthy_model_has_nothing_to_reduce(tmp_path):
    result = ot.reduce(ot.samples.load("classifier"), "onnxruntime", out=tmp_path / "report")
    assert result.ok and result.model is None and not (tmp_path / "report").exists()


def test_the_report_of_wrong_numbers_runs_without_onnxtool(tmp_path):
    result = ot.reduce(CASES / "ov_resize_antialias.onnx", "openvino", out=tmp_path)
    assert {path.relative_to(tmp_path).as_posix() for path in result.files} == {
        *("README.md", "log.txt", "model.onnx", "reproduce.py", "versions.txt"),
        *("test_data_set_0/input_0.pb", "test_data_set_0/output_0.pb"),
    }
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    ran = script(tmp_path)
    assert ran.returncode == 1 and "Not equal to tolerance" in ran.stderr
    assert list(ot.compare(tmp_path / "model.onnx", "openvino", inputs=tmp_path).problems["op"]) == ["Resize"]


def test_several_faults_get_a_folder_each_and_a_script_passes_once_mended(tmp_path):
    ot.reduce(CASES / "ort_three_culprits.onnx", "onnxruntime", out=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1-GRU", "2-Atan", "3-Conv"]
    assert not any("onnxtool-" in file.read_text() for file in tmp_path.glob("*/*.txt"))
    folder = tmp_path / "3-Conv"
    assert "Dilation not supported" in script(folder).stderr
    model = onnx.load(folder / "model.onnx")
    next(a for a in model.graph.node[0].attribute if a.name == "dilations").ints[:] = [1]
    onnx.save(model, folder / "model.onnx")
    assert script(folder).stdout == "The fault did not show.\n"


def test_the_report_for_a_command(tmp_path):
    code = "import sys; sys.exit('no Softmax' if b'Softmax' in open(sys.argv[1], 'rb').read() else 0)"
    model = parse("g (float[4] x) => (float[4] y) { a = Relu(x)\n b = Softmax(a)\n y = Neg(b) }")
    result = ot.reduce(model, ot.Command([sys.executable, "-S", "-c", code, "{model}"]), out=tmp_path)
    assert ops(result) == ["Softmax"] and "no Softmax" in script(tmp_path).stderr


def test_a_table_gets_a_model_but_no_script(tmp_path):
    (tmp_path / "ops.txt").write_text("Relu\nNeg\n")
    model = parse("g (float[4] x) => (float[4] y) { a = Relu(x)\n b = Softmax(a)\n y = Neg(b) }")
    result = ot.reduce(model, ot.OpTable(tmp_path / "ops.txt"), out=tmp_path / "report")
    assert ops(result) == ["Softmax"] and not (tmp_path / "report" / "reproduce.py").exists()


def test_a_fusion_with_wrong_numbers():
    model = parse("g (float[9] x) => (float[9] y) { a = Exp(x)\n b = Neg(a)\n c = Sin(b)\n y = Tanh(c) }")
    assert ops(ot.reduce(model, Flawed("Sin", "Cos", after="Neg"))) == ["Neg", "Sin"]


def test_like_nodes_are_one_fault_and_any_one_can_be_chosen():
    model = parse("g (double[4] x) => (double[4] y) { a = Atan(x)\n b = Neg(a)\n y = Atan(b) }")
    assert len(ot.reduce(model, "onnxruntime").reproducers) == 1
    assert ot.reduce(model, "onnxruntime", node=2).model.graph.nodes[0].output == "y"
    checked = ot.check(model, "onnxruntime")
    assert reproducer(checked, checked.findings[1]).model.graph.nodes[0].output == "y"
    with pytest.raises(ot.InputError, match="not at fault"):
        ot.reduce(model, "onnxruntime", node=1)


def test_a_fault_behind_a_fault_of_the_whole_model():
    model = parse("g (double[4] x) => (double[4] y) { a = Neg(x)\n y = Atan(a) }", ir_version=99)
    first, second = ot.reduce(model, "onnxruntime").reproducers
    assert "IR version" in first.log and "Atan" in second.log


def test_random_weights_and_no_remarks():
    model = onnx.load(CASES / "ort_conv_same_dilated.onnx")
    for node in model.graph.node:
        node.doc_string = "secret.py, line 3"
    made = ot.reduce(model, "onnxruntime", random_weights=True).reproducers[0]
    assert made.weights == "random" and "Dilation" in made.log
    assert b"secret" not in made.model.to_onnx().SerializeToString()
    for name in made.model.weights["name"]:
        assert not np.isin(made.model.weight(name), ot.load(model).weight(name)).any()


def test_weights_that_the_fault_needs_are_kept_and_that_is_said():
    model = parse("g (float[3] x) => (float[3] y) <float[3] w = {0.01, 0.02, 0.03}> { y = Add(x, w) }")

    class Picky(Flawed):
        def load(self, path):
            if np.float32(0.02).tobytes() in path.read_bytes():
                raise RuntimeError("cannot fold 0.02")
            return super().load(path)

    result = ot.reduce(model, Picky("", ""), random_weights=True)
    assert result.reproducers[0].weights == "original" and "your own weights" in result.notes[0]


def test_the_users_model_is_not_overwritten(tmp_path):
    data = (CASES / "ort_conv_float64.onnx").read_bytes()
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(ot.OutputError):
        ot.reduce(tmp_path / "model.onnx", "onnxruntime", out=tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [data]
