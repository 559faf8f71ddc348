import io
import os
import subprocess
import sys

import pytest

import onnxtool as ot
from onnxtool.cli import check
from onnxtool.cli.main import main


def test_without_a_command_the_commands_are_listed(capsys):
    assert main([]) == 2
    assert "Find every node that stops a model" in capsys.readouterr().err


def test_a_failure_of_our_own_does_not_pass_for_problems_in_the_model(monkeypatch, capsys):
    monkeypatch.setattr(check, "run", lambda args: 1 / 0)
    assert main(["check", "model.onnx", "-b", "onnxruntime"]) == 2
    assert "ZeroDivisionError" in capsys.readouterr().err


def onnxtool(*words, env=(), **streams):
    command = [sys.executable, "-m", "onnxtool", *map(str, words)]
    return subprocess.run(command, env=os.environ | dict(env), **streams)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_leaves_the_status_as_it_is(closed_pipe, unbuffered, tmp_path):
    (tmp_path / "ops.txt").write_text("Relu")
    words = ["check", ot.samples.path("classifier"), "-b", tmp_path / "ops.txt"]
    done = onnxtool(*words, stdout=closed_pipe, stderr=subprocess.PIPE, env={"PYTHONUNBUFFERED": unbuffered})
    assert (done.returncode, done.stderr) == (1, b"")


def test_the_work_goes_on_when_nobody_reads_its_log(closed_pipe, tmp_path):
    words = ["compile", ot.samples.path("classifier"), "-b", "onnxruntime", "-o", tmp_path / "out.onnx"]
    assert onnxtool(*words, stdout=closed_pipe, stderr=closed_pipe).returncode == 0
    assert (tmp_path / "out.onnx").exists()
    assert onnxtool("no-such-command", stdout=closed_pipe, stderr=closed_pipe).returncode == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/full")
def test_output_that_is_lost_is_a_failure():
    with open("/dev/full", "w") as full:
        done = onnxtool("--version", stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.partition(" Send")[0]) == (
        2,
        "onnxtool: Cannot print: No space left on device.",
    )


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("ascii", "OK \\xe9\\u6a21"), ("cp1252", "OK é\\u6a21"), ("utf-8", "✔ é模"), ("utf-16", "✔ é模")],
)
def test_any_encoding_of_stdout_works(encoding, expected, monkeypatch, tmp_path):
    path = ot.samples.load("classifier").save(tmp_path / "é模.onnx")
    monkeypatch.setattr("sys.stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding))
    assert main(["check", str(path), "-b", "onnxruntime"]) == 0
    assert stdout.buffer.getvalue().decode(encoding).startswith(expected)
