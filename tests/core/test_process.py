import json
import subprocess
import sys

import pytest

from onnxtool.core import log, process, progress, shell, worker
from tests.core.test_worker import gone
from tests.platforms import SEGFAULT, WINDOWS, python

FLOOD = """import os
with open({counter!r}, "ab", buffering=0) as counter:
    for _ in range({blocks}):
        os.write(1, b"y" * 9_999 + b"\\n")
        counter.write(b".")
"""


def run(script, *words):
    return process.run(python(script, *words), timeout=None)


def streamed(work):
    pieces = []
    with progress.watching(progress.Watcher(on_log=pieces.append)):
        return work(), pieces


@pytest.mark.parametrize("blocks", [101, 10**9], ids=["ends by itself", "endless"])
@pytest.mark.parametrize(
    "job", [run, lambda script: worker.call(exec, script, {})], ids=["program", "worker"]
)
def test_a_flood_of_output_ends_the_job_at_the_limit(job, blocks, monkeypatch, tmp_path):
    monkeypatch.setattr(log, "MAX_BYTES", 500_000)
    monkeypatch.setattr(process, "POLL_SECONDS", 5)  # the limit does not wait for the next look
    outcome = job(FLOOD.format(counter=str(tmp_path / "counter"), blocks=blocks))
    assert (outcome.status, outcome.message) == ("memory", "printed more than 1.00 MB")
    assert 499_000 < len(outcome.log) <= 500_000
    assert (tmp_path / "counter").stat().st_size < 120  # the limit, and what a pipe holds


def test_the_limit_is_for_each_job_of_a_worker(monkeypatch):
    monkeypatch.setattr(log, "MAX_BYTES", 1000)
    logs = [worker.call(print, letter * 900).log for letter in "abcd"]
    assert logs == [letter * 900 + "\n" for letter in "abcd"]


def test_a_long_log_streams_whole_and_in_whole_lines(monkeypatch):
    monkeypatch.setattr(log, "_PIECE", 7)
    outcome, pieces = streamed(lambda: run("print('é模型\\n' * 100, end='last')"))
    assert "".join(pieces) == outcome.log == "é模型\n" * 100 + "last"
    assert all(piece.endswith("\n") for piece in pieces[:-1])


def test_wide_lines_among_narrow_ones_are_read(monkeypatch):
    monkeypatch.setattr(log, "_PIECE", 1)
    wide = "\x1b[1;31m2025 [E:onnxruntime] node /é/模型\r\n".encode("utf-16-le")
    data = "é before\r\n".encode() + wide * 2 + b"odd\n" + wide + b"after \0\n"
    outcome, pieces = streamed(lambda: run(f"sys.stdout.buffer.write({data!r})"))
    line = "\x1b[1;31m2025 [E:onnxruntime] node /é/模型\n"
    assert "".join(pieces) == outcome.log == f"é before\n{line}{line}odd\n{line}after \0\n"


def test_a_log_in_the_systems_code_page_is_read(monkeypatch):
    monkeypatch.setattr("locale.getencoding", lambda: "cp1252")
    assert log.decode(b"C:\\Users\\Jos\xe9") == "C:\\Users\\José"


def test_an_orphan_that_holds_the_log_open_is_not_waited_for_but_ended():
    sleeper = python("time.sleep(600)")
    outcome = run(f"import subprocess; print(subprocess.Popen({sleeper!r}, stdout=1, stderr=2).pid)")
    assert outcome.ok
    assert gone(int(outcome.log))


def test_a_crash_is_told_from_a_refusal():
    crashed = run("import ctypes, faulthandler; faulthandler._read_null()")
    assert (crashed.status, crashed.message) == ("crash", SEGFAULT)
    assert run("sys.exit(-1)").status == "error"  # on Windows, a status as large as a crash's


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (3, "exit status 3"),
        (-9, "killed by SIGKILL"),
        (0xC00000FD, "killed by a stack overflow (0xC00000FD)"),
        (0xC0000096, "killed by an exception (0xC0000096)"),
    ],
)
def test_an_exit_in_words(code, words):
    assert process.describe_exit(code) == words


def test_the_systems_shell_takes_a_printed_command():
    words = ["a b", "", "it's", 'say "x" & y', "C:\\my dir\\", "%PATH%", "100%", "$HOME;(é)^", "<a|b>", '\\"']
    command = shell.join([sys.executable, "-Sc", "import sys, json; print(json.dumps(sys.argv[1:]))", *words])
    done = subprocess.run(command, shell=True, capture_output=True, check=True)
    assert json.loads(done.stdout) == words
    assert shell.join(["cc", "a b"]) == ('cc "a b"' if WINDOWS else "cc 'a b'")
