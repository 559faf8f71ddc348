import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import onnxtool as ot
from tests.support import missing, parse, trials


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "model.so"
    compiler = shutil.which("cc") or missing("a C compiler")
    subprocess.run(
        [compiler, "-shared", "-fPIC", Path(__file__).with_name("runtime.c"), "-o", path], check=True
    )
    return path


@pytest.mark.parametrize("x", [np.arange(6, dtype=np.float32).reshape(2, 3).T, np.float32(2)])
def test_a_library_runs(library, x):
    np.testing.assert_array_equal(ot.OnnxMlir.run_library(library, {"x": x})["y"], -x, strict=True)


def test_refusal_abort_and_missing_input_are_errors_that_say_why(library):
    with pytest.raises(ot.BackendError, match="expect f32"):
        ot.OnnxMlir.run_library(library, {"x": np.ones(2)})
    with pytest.raises(ot.InputError, match="needs the input 'x'"):
        ot.OnnxMlir.run_library(library, {})
    with pytest.raises(ot.BackendError, match="SIGABRT"):
        ot.OnnxMlir.run_library(library, {"x": np.float32([])})


def test_the_backend_runs_what_it_built(library, installed):
    shutil.copy(library, installed.state)
    graph = ot.load(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")).graph
    assert trials(ot.OnnxMlir()).run(graph, {"x": np.float32([1, -2])}).value["y"].tolist() == [-1, 2]


def test_a_library_finds_the_constants_beside_it(library, tmp_path):
    np.float32(3).tofile(tmp_path / "model.constants.bin")
    outputs = ot.OnnxMlir.run_library(shutil.copy(library, tmp_path), {"x": np.float32([[1, 2]])})
    assert (outputs["y"].tolist(), outputs["view"].tolist()) == ([[3, 6]], [3, 6])
    assert ot.OnnxMlir.run_library(library, {"x": np.float32([1])})["y"].tolist() == [-1]
