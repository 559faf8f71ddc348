import json
import os
import shutil

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.backends.onnx_mlir import TARGETS, log
from tests.platforms import EXE, WINDOWS
from tests.support import DATA, parse

LOGS = DATA / "onnx_mlir" / "logs"
RUNS = json.loads((LOGS / "index.json").read_text())["runs"]
FINE = LOGS / "ok_emit_lib" / "model.onnx"
REAL = shutil.which("onnx-mlir") or os.environ.get("ONNX_MLIR_HOME")


@pytest.mark.parametrize("run", [run for run in RUNS if run["node_at_fault"]], ids=lambda run: run["run"])
def test_a_recorded_failure_leads_to_its_node(run, installed):
    installed.set("run", run["run"])
    flags = (LOGS / run["run"] / "command.txt").read_text().split()[1:-1]
    result = ot.compile(LOGS / run["run"] / "model.onnx", "onnx-mlir", flags=flags)
    assert list(result.problems.name) == [run["node_at_fault"]]
    assert result.problems.node[0] in map(result.link, result.log.splitlines())
    assert result.status == {0: "ok", 14: "error", -6: "crash"}[run["exit_code"]]
    assert result.exit_code == (0xC0000409 if WINDOWS and result.status == "crash" else run["exit_code"])
    assert bool(result.files) == result.ok


def test_the_ir_dump_tells_which_of_two_nodes_it_was(installed):
    model = onnx.load(LOGS / "cannot_lower" / "model.onnx")
    model.graph.node.add(op_type="Det", name="dead_det", input=["x"], output=["unused"])
    installed.set("run", "cannot_lower")
    result = ot.compile(model, "onnx-mlir")
    assert list(result.problems.name) == ["bad_det"]
    assert "IR Dump" not in result.log
    assert result.link("failed to legalize operation 'onnx.Det'") is None
    assert result.link(result.log.splitlines()[-1]) == result.problems.node[0]


def test_an_op_that_many_nodes_have_blames_none_of_them(installed):
    installed.set("run", "shape_inference")
    model = parse("g (float[2,2] x) => (float[2,2] z) { y = MatMul(x, x)  z = MatMul(y, x) }")
    problems = ot.compile(model, "onnx-mlir").problems
    assert problems.node.isna().all()
    assert list(problems.cause) == ["shape"]


def test_a_dump_before_lowering_blames_the_first_result_without_a_rank():
    model = parse("g (float[2] x) => (float[2] z) { [a] w = Abs(x)  [b] y = Neg(w)  [c] z = Neg(y) }")
    model.graph.node[1].name = 'é "b"'
    dump = """// -----// IR Dump After FrontendToKrnlLoweringPass Failed (convert-onnx-to-krnl) //----- //
    %0 = "onnx.Abs"(%arg0) {onnx_node_name = "a"} : (tensor<2xf32>) -> tensor<2xf32> loc("a")
    %1 = "onnx.Neg"(%0) : (tensor<2xf32>) -> tensor<*xf32> loc("\\C3\\A9 \\22b\\22")
    %2 = "onnx.Neg"(%1) {onnx_node_name = "c"} : (tensor<*xf32>) -> tensor<*xf32> loc("c")"""
    assert [node.id for node in log.Reader(ot.load(model).graph).in_dump(dump)] == [1]


@pytest.mark.parametrize("target", TARGETS)
def test_each_target_lists_its_files(target, installed, tmp_path):
    result = ot.compile(FINE, "onnx-mlir", out=tmp_path, flags=[target, "-O3"])
    assert result.ok
    assert tmp_path / f"model{TARGETS[target]}" in result.files
    assert sorted(tmp_path.iterdir()) == result.files
    assert bool(result.ir) == TARGETS[target].endswith(".mlir")
    assert result.command.endswith(f"onnx-mlir{EXE} {target} -O3 {FINE} -o {tmp_path / 'model'}")
    assert result.version == "0.4.2"


def test_lines_of_emitted_ir_link_to_nodes(installed):
    installed.set("run", "ok_emit_mlir_op_left_over")
    installed.set("model.tmp", (LOGS / "ok_emit_mlir_op_left_over" / "model.onnx.mlir").read_text())
    result = ot.compile(LOGS / "cannot_lower" / "model.onnx", "onnx-mlir", flags="--EmitMLIR")
    linked = [line for line in result.ir.splitlines() if result.link(line) is not None]
    assert len(linked) == 1
    assert "bad_det" in linked[0]


def test_a_warning_on_stderr_is_no_failure(installed):
    installed.set("run", "ok_stderr_warning")
    result = ot.compile(FINE, "onnx-mlir", flags="--EmitONNXIR")
    assert result.ok
    assert "Warning: --onnx-op-stats" in result.log


@pytest.mark.parametrize("name", ["my net é.so", "-net.o", "net.mlir", "net.onnx.mlir"])
def test_out_may_name_the_file(name, installed, tmp_path):
    assert tmp_path / name in ot.compile(FINE, "onnx-mlir", out=tmp_path / name).files


@pytest.mark.parametrize("flags", ["-o x", "--EmitLib --EmitObj", "--EmitLibrary", "--EmitObj"])
def test_flags_that_clash_are_refused(flags, installed, tmp_path):
    with pytest.raises(ot.InputError):
        ot.compile(FINE, "onnx-mlir", flags=flags, out=tmp_path / "net.so")
    assert not installed.calls()


def test_the_compiler_is_found_by_argument_then_home_then_path(installed, tmp_path, monkeypatch):
    def found(*compiler):
        return ot.OnnxMlir(*compiler).about()

    assert found() == str(installed.bin / f"onnx-mlir{EXE}")
    home, own = (installed.install("onnx-mlir", tmp_path / name) for name in ("home/bin", "own"))
    monkeypatch.setenv("ONNX_MLIR_HOME", str(tmp_path / "home"))
    assert (found(), found(own)) == (str(home), str(own))
    monkeypatch.setenv("ONNX_MLIR_HOME", str(tmp_path / "gone"))
    with pytest.raises(ot.BackendError, match="Correct ONNX_MLIR_HOME"):
        found()


def test_check_measures_where_there_is_a_compiler(installed):
    result = ot.check(FINE, "onnx-mlir")
    assert result.ok
    assert not result.predicted
    assert "--EmitLLVMIR" in installed.calls()[0]


def test_without_a_compiler_check_predicts_and_compile_says_how_to_get_one(machine):
    result = ot.check(LOGS / "cannot_lower" / "model.onnx", "onnx-mlir")
    assert result.problems[["name", "cause", "evidence"]].values.tolist() == [["bad_det", "op", "table"]]
    assert "predicted" in result.headline
    assert "cc5be7b94" in result.headline
    assert "prediction" in result.notes[0]
    with pytest.raises(ot.BackendError, match=r"no docker or podman client.*ONNX_MLIR_HOME"):
        ot.compile(FINE, "onnx-mlir")


@pytest.mark.skipif(not REAL, reason="onnx-mlir is not installed")
def test_the_real_compiler():
    result = ot.compile(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), "onnx-mlir")
    assert ot.OnnxMlir.run_library(result.files[0], {"x": np.float32([1, -2])})["y"].tolist() == [-1, 2]
    refused = ot.check(LOGS / "cannot_lower" / "model.onnx", "onnx-mlir").problems
    assert refused[["name", "evidence"]].values.tolist() == [["bad_det", "measured"]]
