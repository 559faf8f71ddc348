"""`python=`, with an ONNX Runtime and a numpy that are years older than ours."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxtool as ot
from tests.support import missing, parse

OLD = "1.16.3"
HEALTHY = parse("g (float[1,4] x) => (float[1,4] y) { a = Relu(x)\n y = Add(a, x) }", ir_version=8)
# That version has no Cos for float64, and ours has.
BROKEN = parse("g (double[4] x) => (double[4] y) { guilty = Cos(x)\n y = Add(guilty, x) }", ir_version=8)


@pytest.fixture
def python():
    """`.ci/run` makes this environment."""
    return os.environ.get("ONNXTOOL_TEST_OLD_PYTHON") or missing(f"an interpreter with onnxruntime {OLD}")


@pytest.fixture
def old(python):
    return ot.backend("onnxruntime", python=python)


def test_the_verdict_is_that_version_s(old, tmp_path):
    assert ot.check(BROKEN, "onnxruntime").ok
    result = ot.check(BROKEN, old)
    assert result.version == OLD and [(r.output, r.cause) for r in result.findings] == [("guilty", "dtype")]
    newer = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset=21)
    assert set(ot.check(newer, old).problems.cause) == {"ir-version", "opset"}
    assert not ot.compile(BROKEN, old).ok
    built = ot.compile(HEALTHY, old, out=tmp_path)
    assert built.ok and built.files[0].exists() and "--python" in built.command
    for name, model in {"broken": BROKEN, "healthy": HEALTHY}.items():
        onnx.save(model, tmp_path / f"{name}.onnx")
    swept = ot.sweep([tmp_path / "broken.onnx", tmp_path / "healthy.onnx"], [old], jobs=1)
    assert swept.models["status"].tolist() == ["refused", "ok"]


def test_reduce_and_fix(old, python, tmp_path):
    assert [row.output for row in ot.compare(BROKEN, old).findings] == ["guilty"]
    ot.reduce(BROKEN, old, out=tmp_path)
    versions = dict(line.split(" ", 1) for line in (tmp_path / "versions.txt").read_text().splitlines())
    assert (versions["onnxruntime"], versions["numpy"], versions["onnx"]) == (OLD, "1.24.4", "1.16.2")
    shown = subprocess.run([python, "reproduce.py"], cwd=tmp_path, capture_output=True, text=True)
    assert shown.returncode and "Cos" in shown.stderr
    fixed = ot.fix(BROKEN, old)
    assert fixed.ok and fixed.history and fixed.proof["matched"]


def test_every_kind_of_value_crosses_over_and_back(old):
    model = parse(
        """g (float s, string[2] t, float16[2] e, bool[2,3] b, seq(float[2]) q)
        => (float s2, string[2] t2, float16[2] e2, bool[3,2] b2, seq(float[2]) q2) {
            s2 = Neg(s)\n t2 = Identity(t)\n e2 = Identity(e)\n b2 = Transpose(b)
            q2 = SequenceErase(q) }""",
        ir_version=8,
    )
    inputs = {"t": np.array(["ä", ""], object), "b": np.array([[1, 0], [0, 0], [1, 1]], bool).T}
    result = ot.compare(model, old, inputs=inputs | {"q": [np.ones(2, "f"), np.zeros(2, "f")]})
    assert result.ok, result
    assert result.values("t2").actual.tolist() == ["ä", ""]


def test_placement_is_read_from_its_log(python):
    result = ot.check(HEALTHY, ot.backend("onnxruntime:AzureExecutionProvider", python=python))
    assert result.problems.stage.tolist() == ["placement"] * 2 and "[V:" not in result.log


def test_what_that_interpreter_lacks_is_an_error(python):
    with pytest.raises(ot.BackendError, match="No module named 'openvino'"):
        ot.backend("openvino", python=python)
    with pytest.raises(ot.BackendError, match="too old for plugin"):
        ot.backend("webgpu", python=python)
    with pytest.raises(ot.BackendError, match="Cannot find the interpreter"):
        ot.backend("onnxruntime", python=sys.executable + "-absent")


def test_profile(old):
    result = ot.profile(HEALTHY, old, runs=2)
    assert result.version == OLD and sorted(result.kernels.nodes) == [[0], [1]]
