"""`onnxtool sweep` and `onnxtool zoo`."""

import ast
import json

import pytest

from onnxtool.cli.main import main
from tests.platforms import program
from tests.zoo.helpers import chain, write

# Stands in for onnx-mlir: it succeeds noisily unless the model has a Det, where it crashes in silence.
COMPILER = """import faulthandler, sys
from pathlib import Path
words = sys.argv[1:]
with Path(sys.argv[0]).with_name("onnx-mlir.calls").open("a") as calls:
    print(*words, file=calls)
if words == ["--version"]:
    print("onnx-mlir version 0.5.0")
elif any(b"Det" in Path(word).read_bytes() for word in words if word.endswith(".onnx")):
    faulthandler._read_null()
else:
    print("a harmless warning", file=sys.stderr)
"""


@pytest.fixture(autouse=True)
def zoo(tmp_path, monkeypatch):
    models = {
        "a/net-9.onnx": chain("Relu", "Abs"),
        "b/det-12.onnx": chain("Det"),
        "a/mnist-1.onnx": chain("Relu", opset=1),
    }
    monkeypatch.chdir(write(tmp_path / "zoo", models))


@pytest.fixture
def calls(tmp_path, monkeypatch):
    program(tmp_path / "bin" / "onnx-mlir", COMPILER)
    monkeypatch.setenv("ONNX_MLIR_HOME", str(tmp_path))
    return tmp_path / "bin" / "onnx-mlir.calls"


def test_sweep(tmp_path, capsys):
    assert main(["sweep", "a", "b", "-b", "onnxruntime", "-o", str(tmp_path / "out"), "--json"]) == 1
    data = json.loads(capsys.readouterr().out)
    assert [(row["model"], row["ok"]) for row in data["models"]] == [
        ("a/net-9.onnx", True),
        ("b/det-12.onnx", False),
    ]
    assert data["skipped"] == ["a/mnist-1.onnx"]
    assert (tmp_path / "out" / "report.html").is_file()
    assert main(["sweep", ".", "-b", "onnxruntime", "--first", "1", "--memory", "4GiB"]) == 0
    assert main(["sweep", "nowhere"]) == 2


def test_one_model_needs_no_compiler(capsys):
    assert main(["zoo", "-m", "a/net-9.onnx", "-p"]) == 0
    assert ast.literal_eval(capsys.readouterr().out) == {"Abs", "Relu"}
    assert main(["zoo", "--model", "a/net-9.onnx"]) == 0
    assert "v1 = Relu(v0)" in capsys.readouterr().out


def test_the_zoo_is_judged_by_exit_status(calls, capsys, monkeypatch):
    monkeypatch.setenv("VERBOSE", "1")
    assert main(["zoo", "-z", "--flags", "net-9.onnx=--repeatOnnxTransform=1"]) == 1
    out, err = capsys.readouterr()
    assert "Skipped 1 deprecated model" in out
    assert "| a/net-9.onnx \\[--repeatOnnxTransform=1\\] | Abs, Relu |  | succeeded |" in out
    assert "| b/det-12.onnx | Det | Det | crash: " in out
    assert "| Det | 1 | " in out and "| Relu | 1 | supported |" in out
    assert "b/det-12.onnx: crash" in err
    assert calls.read_text().count("--repeatOnnxTransform=1") == 1


@pytest.mark.parametrize("words", [["-s", "net-9.onnx", "-k"], ["--model_count", "1"]])
def test_a_part_of_the_zoo(calls, capsys, words):
    assert main(["zoo", "--model_zoo", *words]) == 0
    assert capsys.readouterr().out.startswith("# 1 model with 2 ops: 1 compile")
