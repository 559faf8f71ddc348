import json
import time

import pytest

import onnxtool as ot
from onnxtool.backends import catalog
from onnxtool.backends.onnx_mlir import launchers
from onnxtool.cli.main import main
from onnxtool.core import progress
from onnxtool.diagnose.check import verb
from tests.support import parse

DET = parse("g (float[2,2] x) => (float y) { a = Relu(x)\n y = Det(a) }")


@pytest.fixture(autouse=True)
def few_backends(monkeypatch):
    """Two that work, one that is not installed, and one that only a container engine could vouch for."""
    monkeypatch.setattr(catalog, "names", lambda: ["onnxruntime", "tract", "onnx-mlir", "openvino"])
    monkeypatch.setitem(catalog._BUILT_IN, "tract", f"{__name__}:Absent")
    monkeypatch.setattr(launchers, "_client", lambda engine: pytest.fail(f"{engine} was contacted"))
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.delenv("ONNX_MLIR_HOME", raising=False)
    monkeypatch.setenv(launchers.ENGINE_VARIABLE, "podman")


class Absent(ot.Backend):
    def prepare(self):
        raise ot.BackendError("It is not installed.")


def test_each_installed_backend_has_a_row():
    results = ot.check(DET, "all")
    assert results.backends[["backend", "verdict", "in_the_way"]].values.tolist() == [
        ["onnxruntime", "compiles", ""],
        ["openvino", "does not compile", "Det"],
    ]
    assert not results.ok and results["openvino"].problems.op.tolist() == ["Det"]
    assert "Not tried: tract, onnx-mlir" in repr(results)


class Stuck(ot.Backend):
    name = "tract"

    def attempt(self, graph, limits):
        while True:
            progress.checkpoint()
            time.sleep(0.01)


class Interrupted(Stuck):
    def attempt(self, graph, limits):
        raise KeyboardInterrupt


def test_a_backend_that_hangs_does_not_hold_up_the_rest(monkeypatch):
    ot.check(DET, "all")  # so that the others answer at once
    monkeypatch.setitem(catalog._BUILT_IN, "tract", f"{__name__}:Stuck")
    monkeypatch.setattr(verb, "OVERVIEW_SECONDS", 2)
    results = ot.check(DET, "all")
    assert results.backends.verdict.tolist() == ["compiles", "could not tell", "does not compile"]
    assert "Not finished: tract" in repr(results) and set(results.ops["tract"]) == {"?"}


def test_an_interrupt_keeps_the_verdicts_so_far(monkeypatch, tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt) as stop:
        ot.check(DET, ["openvino", Interrupted(), "onnxruntime"])
    assert stop.value.result.backends.verdict.tolist() == ["does not compile", "could not tell"]

    monkeypatch.setitem(catalog._BUILT_IN, "tract", f"{__name__}:Interrupted")
    assert main(["check", str(ot.load(DET).save(tmp_path / "det.onnx")), "-b", "all"]) == 2
    said = capsys.readouterr().err
    assert all(word in said for word in ("compiles", "could not tell", "not checked")) and "go on" not in said


def test_a_backend_that_cannot_read_the_format_stops_no_other(tmp_path, capsys):
    ot.compile(ot.samples.load("fusion"), "openvino", out=tmp_path / "net.xml")
    assert main(["check", str(tmp_path / "net.xml"), "-b", "all", "--json"]) == 0
    rows = {row["backend"]: row for row in json.loads(capsys.readouterr().out)["backends"]}
    assert rows["openvino"]["verdict"] == "compiles"
    assert rows["onnxruntime"]["verdict"] == "not checked"
    assert "cannot read OpenVINO IR" in rows["onnxruntime"]["in_the_way"]


def test_the_matrix_takes_all_and_other_verbs_refuse_it():
    from onnxtool.zoo import schedule

    assert [target.name for target in schedule.targets("all")] == ["onnxruntime", "openvino"]
    with pytest.raises(ot.BackendError, match="stands alone"):
        ot.compare(DET, "all")
