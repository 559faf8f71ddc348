import shutil

import pytest

from onnxtool.cli.main import main
from tests.platforms import WINDOWS
from tests.support import DATA


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    shutil.copy(DATA / "onnx_mlir" / "logs" / "ok_emit_lib" / "model.onnx", tmp_path / "net.onnx")
    monkeypatch.chdir(tmp_path)


def test_an_installed_compiler_gets_the_arguments_as_typed(installed, tmp_path):
    words = ["-O3", "net.onnx", "--EmitObj", "-o=built"]
    assert main(["onnx-mlir", *words]) == 0
    assert installed.calls() == [["onnx-mlir", *words]]
    assert (tmp_path / "built.o").exists()


@pytest.mark.parametrize(("words", "made"), [([], "net.so"), (["-o", "a"], "a.so"), (["-o=b"], "b.so")])
def test_a_container_writes_where_the_compiler_would(words, made, docker, tmp_path, capsys):
    assert main(["onnx-mlir", "-O3", "net.onnx", *words]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"net.onnx", made}
    assert f'Generated "{tmp_path / made}"' in capsys.readouterr().out


@pytest.mark.parametrize("where", ["installed", "docker"])
@pytest.mark.parametrize(
    ("run", "model", "status"),
    [("cannot_lower", "net.onnx", 14), ("crash_assert", "net.onnx", 134), ("ok", "gone.onnx", 3)],
)
def test_the_exit_status_is_passed_on(where, run, model, status, request):
    request.getfixturevalue(where).set("run", run)
    if WINDOWS and (where, run) == ("installed", "crash_assert"):
        status = 0xC0000409 - (1 << 32)
    assert main(["onnx-mlir", model]) == status


@pytest.mark.parametrize(
    "words",
    [
        "-o",
        "-o --EmitLib",
        "-o=",
        "-o .",
        "-o out/",
        "-o gone/x",
        "-o a -o=b",
        "--EmitLib --EmitLib",
        "-EmitObj --EmitJNI",
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(words, docker, capsys):
    assert main(["onnx-mlir", "net.onnx", *words.split()]) == 2
    assert capsys.readouterr().err.startswith("onnxtool: ")
    assert not docker.calls()


def test_pull_is_ours_and_the_rest_is_the_compilers(docker, capsys):
    assert main(["onnx-mlir", "--pull", "--version"]) == 0
    assert len(docker.calls("pull")) == 1
    assert "onnx-mlir version 0.4.2" in capsys.readouterr().out


def test_help_needs_no_compiler(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("ONNX_MLIR_HOME", raising=False)
    assert main(["onnx-mlir", "--help"]) == 0
    assert "--pull" in capsys.readouterr().out
    assert main(["onnx-mlir", "net.onnx"]) == 2
