import os
import subprocess

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.backends.catalog import resolve
from tests.platforms import COLON, posix_only
from tests.support import CASES, parse, trials

RUNTIMES = ["onnxruntime", "openvino"]
WEIGHT = np.random.default_rng(0).normal(size=(16, 4, 3, 3)).astype(np.float32)


def network():
    model = parse(
        """g (float[n,4,8,8] x) => (float[n,16,6,6] y) {
            [weight] v = Neg(w)
            ["conv, 1"] a = Conv(x, v)
            [relu] b = Relu(a)
            [idle] c = Identity(b)
            [softmax] y = Softmax(c)
        }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return model


@pytest.mark.parametrize("backend", RUNTIMES)
def test_the_files_compute_the_same_and_each_node_has_its_place(backend, tmp_path):
    source = ot.load(network()).save(tmp_path / f"-net{COLON} é模.onnx", external_data=True)
    result = ot.compile(
        source, backend, out=tmp_path / "out é模", shapes={"n": 1} if backend == "openvino" else None
    )
    assert result.files == sorted((tmp_path / "out é模").iterdir())
    places = result.placement.set_index("name")
    assert list(places.fate) == ["folded", "fused", "fused", "removed", "kept"]
    assert places.kernel["conv, 1"] == places.kernel["relu"] != places.kernel["softmax"]
    assert places.device["relu"].startswith("CPU")

    made = ot.load(next(file for file in result.files if file.suffix in (".xml", ".onnx")))
    inputs = {"x": np.ones((1, 4, 8, 8), np.float32)}
    before, after = (trials(backend).run(m.graph, inputs).value for m in (ot.load(source), made))
    np.testing.assert_allclose(after["y"], before["y"], atol=1e-6)


@pytest.mark.parametrize("backend", RUNTIMES)
def test_the_command_that_is_shown_makes_the_same_files(backend, tmp_path):
    result = ot.compile(network(), backend, out=tmp_path / "my build")
    for file in result.files:
        file.unlink()
    subprocess.run(result.command, shell=True, check=True, capture_output=True)
    assert sorted((tmp_path / "my build").iterdir()) == result.files


def test_openvino_halves_weights_only_if_asked(tmp_path):
    whole, half = (ot.compile(network(), "openvino", flags=flags) for flags in ([], ["--compress_to_fp16"]))
    assert whole.files[0].stat().st_size >= WEIGHT.nbytes > half.files[0].stat().st_size
    again = ot.compile(whole.files[1], "openvino", shapes={"x": (2, 4, 8, 8)}, out=tmp_path / "fixed.xml")
    assert ot.load(tmp_path / "fixed.xml").inputs["shape"][0] == (2, 4, 8, 8)
    assert "fused" in set(again.placement.fate)


def test_a_layer_norm_that_openvino_swallows_counts_as_fused():
    placement = ot.compile(ot.samples.load("transformer"), "openvino").placement
    assert set(placement[placement.op == "ReduceMean"].kernel_op) == {"MVN"}


@pytest.mark.parametrize(
    ("case", "backend", "outputs"),
    [
        ("ort_conv_float64", "onnxruntime", ["smooth"]),
        ("ort_loop_body_where_bool", "onnxruntime", ["active"]),
        ("ov_pad_wrap", "openvino", ["pad_columns"]),
        ("ov_if_branch_det", "openvino", ["volume"]),
    ],
)
def test_a_refusal_points_at_its_node(case, backend, outputs, tmp_path):
    result = ot.compile(CASES / f"{case}.onnx", backend, out=tmp_path)
    assert (result.status, list(result.problems.output)) == ("error", outputs)
    assert result.problems.node[0] in map(result.link, result.log.splitlines())
    assert not list(tmp_path.iterdir())


def test_the_native_log_of_onnx_runtime_is_readable():
    model = parse("g (float[2] x) => (float[2] y) <float[1] unused_weight = {1}> { y = Relu(x) }")
    log = ot.compile(model, "onnxruntime").log
    assert "Removing initializer 'unused_weight'" in log
    assert "\0" not in log


def test_a_crash_of_the_runtime_is_a_result():
    assert ot.compile(CASES / "ort_transpose_cast_matmul_crash.onnx", "onnxruntime").status == "crash"


@pytest.mark.parametrize("backend", RUNTIMES)
def test_an_unknown_flag_is_refused(backend):
    with pytest.raises(ot.InputError, match="has no flag -O3"):
        ot.compile(network(), backend, flags="-O3")


def test_flags_reach_check_too():
    assert ot.check(ot.samples.load("fusion"), resolve("onnxruntime").with_flags("--level=none")).ok


@posix_only("names that are not Unicode")
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_path_that_is_not_utf8_is_not_the_models_fault(backend, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    path = ot.samples.load("classifier").save(folder / "model.onnx")
    assert ot.check(path, backend).ok
    assert ot.compile(path, backend, out=tmp_path / "out").ok
    with pytest.raises(ot.OnnxToolError, match="not UTF-8"):
        ot.compile(path, backend, out=folder)
