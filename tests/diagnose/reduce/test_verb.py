import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import openvino
import pytest
from openvino import opset13

import onnxtool as ot
from onnxtool.backends.catalog import resolve
from onnxtool.diagnose.reduce.bug_report import write_report
from onnxtool.diagnose.reduce.verb import reproducer
from tests import ir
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
        ("ort_opset_too_new", [["Relu"]], ["official support"]),
        ("ort_duplicate_node_names", [["Relu", "Relu"]], ["same node name"]),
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
    assert reproducer(checked.setup, checked.faults[1]).model.graph.nodes[0].output == "y"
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


def test_a_report_replaces_an_earlier_one_but_no_other_file(tmp_path):
    one, two = (
        parse("g (double[4] x) => (double[4] y) { y = Atan(x) }"),
        parse("g (bool[4] x, bool[4] z) => (bool[4] y) { y = Where(x, z, z) }"),
    )
    (tmp_path / "README.md").write_text("My project")
    with pytest.raises(ot.OutputError, match="is in the way"):
        ot.reduce(one, "onnxruntime", out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["My project"]
    ot.reduce(two, "onnxruntime", out=tmp_path / "report")
    written = ot.reduce(one, "onnxruntime", out=tmp_path / "report").files
    assert sorted(path for path in tmp_path.glob("report/**/*") if path.is_file()) == written


def long_chain(first, last):
    links = "\n".join(f"t{i + 1} = Tanh(t{i})" for i in range(80))
    return parse(f"g (float[2, 2] x) => (float[2, 2] y) {{ {first}\n {links}\n {last} }}")


class Picky(Flawed):
    """Lacks Det, and refuses a Sin that reads a Neg."""

    def load(self, path):
        nodes = onnx.load(path).graph.node
        negated = {node.output[0] for node in nodes if node.op_type == "Neg"}
        if any(node.op_type == "Det" for node in nodes):
            raise RuntimeError("no such op")
        if any(node.op_type == "Sin" and node.input[0] in negated for node in nodes):
            raise RuntimeError("cannot fuse")
        return super().load(path)


DET = "d = Det(x)\n t0 = Add(x, d)"


@pytest.mark.parametrize(
    ("first", "last", "pieces"),
    [
        (DET, "n = Neg(t80)\n y = Sin(n)", [["Det"], ["Neg", "Sin"]]),
        ("t0 = Exp(x)", "n = Neg(t80)\n y = Sin(n)", [["Neg", "Sin"]]),
        (DET, "y = Cos(t80)", [["Det"], ["Cos"]]),
    ],
)
def test_no_fault_hides_in_the_rest_of_a_large_model(first, last, pieces):
    result = ot.reduce(long_chain(first, last), Picky("Cos", "Atan"))
    assert list(map(ops, result.reproducers)) == pieces
    assert {p.stage for p in result.findings if p.op in ("Neg", "Sin")} <= {"compile"}


def test_one_op_that_is_wrong_in_two_modes_is_two_faults():
    model = parse("""g (float[1, 1, 8, 8] x) => (float[1, 1, 4, 4] y, float[1, 1, 4, 4] z)
        <float[4] s = {1, 1, 0.5, 0.5}> {
        y = Resize<mode = "linear", antialias = 1>(x, , s)
        z = Resize<mode = "cubic", exclude_outside = 1>(x, , s)
    }""")
    assert [made.findings[0].output for made in ot.reduce(model, "openvino").reproducers] == ["y", "z"]


def test_the_script_sees_an_error_beside_a_mask(tmp_path):
    model = parse("""g (float[1, 1, 8, 8] x) => (float[1, 1, 4, 4] y) <float[4] s = {1, 1, 0.5, 0.5}> {
        y = Resize<mode = "linear">(x, , s)
    }""")
    made = ot.reduce(CASES / "ov_resize_antialias.onnx", "openvino").reproducers[0]
    x = np.ones((1, 1, 8, 8), np.float32)
    x[..., :2, :2] = -1e6
    expected = x[..., ::2, ::2].copy()
    expected[..., -1] = 2
    specimen = replace(
        made._piece, graph=ot.load(model).graph, inputs={"x": x}, expected={"y": expected}, backend=None
    )
    write_report(tmp_path, specimen, "", resolve("onnxruntime").with_flags("--level=none"), "")
    assert "ORT_DISABLE_ALL" in (tmp_path / "reproduce.py").read_text()
    assert "Mismatched elements: 4 / 16" in script(tmp_path).stderr


def test_a_model_that_was_not_run_is_only_said_to_compile():
    model = parse("g (float[100000, 100000] x) => (float[100000, 100000] y) { y = Neg(x) }")
    assert " compiles on " in ot.reduce(model, "onnxruntime").headline


def test_a_file_name_is_not_made_into_a_folder(tmp_path):
    with pytest.raises(ot.OutputError, match="Name a folder"):
        ot.reduce(CASES / "ort_conv_float64.onnx", "onnxruntime", out=tmp_path / "small.onnx")


@pytest.mark.parametrize(
    ("edits", "pieces"),
    [
        ([('"ReLU"', '"Mystery"'), ('axis="1"', 'axis="7"')], [["Mystery"], ["SoftMax"]]),
        ([('shape="?,3,8,8"', 'shape="..."')], [["Convolution"]]),
    ],
)
def test_ir_is_reduced_to_ir(edits, pieces, tmp_path):
    result = ot.reduce(ir.saved(ir.convnet(), tmp_path, *edits), "openvino", out=tmp_path / "report")
    assert list(map(ops, result.reproducers)) == pieces
    last = [path.parent for path in result.files if path.name == "model.xml"][-1]
    assert result.reproducers[-1].log.strip().splitlines()[-1] in script(last).stderr


def test_ir_that_fails_when_it_runs_is_reduced_with_random_weights(tmp_path):
    x = ir.parameter("[?,3,?,?]")
    conv = opset13.convolution(opset13.relu(x), ir.WEIGHT, [1, 1], [0, 0], [0, 0], [1, 1])
    model = openvino.Model([opset13.exp(conv)], [x])
    too_small = {"x": np.ones((1, 3, 1, 1), np.float32)}
    result = ot.reduce(model, "openvino", inputs=too_small, random_weights=True, out=tmp_path)
    (made,) = result.reproducers
    assert (ops(made)[-1], made.weights) == ("Convolution", "random")
    stored = np.fromfile(tmp_path / "model.bin", np.float32)
    assert stored.size == ir.WEIGHT.size and not np.isin(stored, ir.WEIGHT).any()
    assert made.log.strip().splitlines()[-1] in script(tmp_path).stderr
