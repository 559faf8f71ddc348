import json

from onnxtool.backends.onnx_mlir import launchers
from onnxtool.cli.main import main
from onnxtool.core.errors import BackendError


def test_a_container_engine_is_contacted_only_when_asked_about(monkeypatch, capsys):
    contacted = []

    def client(engine):
        contacted.append(engine)
        raise BackendError("Its daemon is down.")

    monkeypatch.setattr(launchers, "_client", client)
    monkeypatch.setattr("shutil.which", lambda name: None)
    monkeypatch.delenv("ONNX_MLIR_HOME", raising=False)
    monkeypatch.setenv(launchers.ENGINE_VARIABLE, "podman")

    assert main(["backends", "--json"]) == 0
    row = next(
        row for row in json.loads(capsys.readouterr().out)["backends"] if row["backend"] == "onnx-mlir"
    )
    assert (row["available"], contacted) == (None, [])
    assert "`onnxtool backends onnx-mlir`" in row["note"]

    assert main(["backends", "onnx-mlir"]) == 0
    assert "Its daemon is down." in capsys.readouterr().out
    assert contacted == ["podman"]


def test_an_unknown_name_is_an_error(capsys):
    assert main(["backends", "openvin"]) == 2
    assert "Did you mean 'openvino'?" in capsys.readouterr().err
