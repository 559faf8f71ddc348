import json

import pytest

import onnxtool as ot
from onnxtool.backends import catalog
from onnxtool.backends.onnx_mlir import launchers
from onnxtool.cli.main import main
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
