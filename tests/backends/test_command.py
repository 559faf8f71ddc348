import os
import subprocess

import pytest

import onnxtool as ot
from onnxtool.cli.main import main
from onnxtool.core import progress
from onnxtool.core.errors import Cancelled
from tests.core.test_worker import gone
from tests.platforms import COLON, WINDOWS, as_text, posix_only, python
from tests.support import parse

MODEL = parse('g (float[n,2,2] x) => (float[n] z) { ["/a/Relu"] y = Relu(x)  ["/b/Det"] z = Det(y) }')
COPY = "Path(args[1]).write_bytes(Path(args[0]).read_bytes())"


def compiler(script, *words):
    """A compiler of a few lines of Python, whose arguments are `args`."""
    script = f"args = sys.argv[1:]; from pathlib import Path; {script}"
    return ot.Command(python(script, *(words or ("{model}", "{out}"))), name="mycc")


@pytest.fixture
def path(tmp_path):
    return ot.load(MODEL).save(tmp_path / f"-my $(net){COLON} é模.onnx")


def test_odd_paths_and_flags_arrive_whole_and_the_command_can_be_run_again(path, tmp_path):
    out = tmp_path / f"-o{COLON} dir é模" / "net.bin"
    backend = compiler(f"{COPY}; print('warning: wrote', args[1], 'with', args[2], file=sys.stderr)")
    result = ot.compile(path, backend, out=out, flags="'a; b'")
    assert (result.ok, result.files, result.exit_code) == (True, [out], 0)
    assert f"warning: wrote {out} with a; b" in result.log
    out.unlink()
    subprocess.run(
        result.command, shell=True, env=os.environ | {"PYTHONUTF8": "1"}, check=True, capture_output=True
    )
    assert out.read_bytes() == path.read_bytes()


def test_what_is_written_beside_the_model_goes_to_out(path, tmp_path):
    backend = compiler("Path(args[0] + '.o').touch()", "{model}")
    assert [file.suffix for file in ot.compile(path, backend, out=tmp_path / "out").files] == [".o"]
    assert ot.check(path, backend).ok
    assert set(tmp_path.iterdir()) == {path, tmp_path / "out"}


def test_shapes_reach_the_compiler(tmp_path):
    result = ot.compile(MODEL, compiler(COPY), out=tmp_path / "m.onnx", shapes={"n": 5})
    assert ot.load(result.files[0]).graph.inputs[0].declared.tensor_type.shape.dim[0].dim_value == 5


def test_the_model_is_never_overwritten(path):
    before = path.read_bytes()
    with pytest.raises(ot.OutputError):
        ot.compile(path, compiler("Path(args[1]).write_text('x')"), out=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("sys.exit(3)", "error", "unknown"),
        ("import faulthandler; faulthandler._read_null()", "crash", "crash"),
        ("sys.exit(139)", "crash", "crash"),
        ("time.sleep(600)", "timeout", "timeout"),
    ],
)
def test_failures_are_told_apart_and_leave_nothing(ending, status, cause, tmp_path):
    timeout = 0.3 if status == "timeout" else None
    result = ot.compile(
        MODEL, compiler(f"Path(args[1]).write_text('half'); {ending}"), out=tmp_path / "a/b", timeout=timeout
    )
    assert (result.ok, result.status, list(result.problems.cause)) == (False, status, [cause])
    assert not list(tmp_path.iterdir())


def test_the_log_streams_and_cancel_ends_the_whole_tree(tmp_path):
    children = []
    sleeper = python("time.sleep(600)")
    script = f"import subprocess; {COPY}; print('child', subprocess.Popen({sleeper!r}).pid); time.sleep(600)"

    def heard(text):
        if text.startswith("child"):
            children.append(int(text.split()[1]))
            watcher.cancel()

    with progress.watching(progress.Watcher()) as watcher, pytest.raises(Cancelled):
        ot.compile(MODEL, compiler(script), out=tmp_path, on_log=heard)
    assert gone(*children)
    assert not list(tmp_path.iterdir())


def test_only_a_line_about_a_fault_blames_its_node():
    result = ot.compile(
        MODEL, compiler("print('lowering /a/Relu'); sys.exit('error: unsupported op at /b/Det.')")
    )
    assert result.problems[["name", "cause"]].values.tolist() == [["/b/Det", "op"]]
    assert [result.link(line) for line in result.log.splitlines()] == [None, 0, 1, None]


@pytest.mark.parametrize(
    "before",
    [
        "lowered /a/Relu: 0 errors",
        "mycc: warning: unknown layout for /a/Relu",
        "[W] cannot fuse /a/Relu",
        'Traceback:\n  File "cc.py", line 3, in on_error\n    raise ValueError("/a/Relu")',
    ],
)
def test_warnings_counts_and_stack_frames_are_not_the_fault(before):
    result = ot.compile(MODEL, compiler(f"print({before!r}); sys.exit('OpError: /b/Det')"))
    assert result.problems[["name", "message"]].values.tolist() == [["/b/Det", "OpError: /b/Det"]]


@posix_only("links for every user")
def test_a_trailing_slash_means_a_folder_and_links_survive(path, tmp_path):
    script = "Path(args[1] + '.1').write_text('a'); os.symlink(args[1] + '.1', args[1])"
    result = ot.compile(path, compiler(script), out=f"{tmp_path}/build.debug/")
    assert [(file.parent.name, file.read_text()) for file in result.files] == [("build.debug", "a")] * 2


def test_a_success_without_a_file_is_noted():
    assert "wrote no file" in ot.compile(MODEL, compiler("pass")).notes[0]


def test_too_long_a_name_is_refused(tmp_path):
    with pytest.raises(ot.OutputError, match="Cannot write" if WINDOWS else "too long"):
        ot.compile(MODEL, compiler("pass"), out=tmp_path / ("a" * 300))


def test_a_million_lines_are_kept_but_not_displayed():
    result = ot.compile(MODEL, compiler("print('a line\\n' * 1_000_000); sys.exit('error in /b/Det')"))
    assert result.log.count("\n") > 1_000_000
    assert list(result.problems.node) == [1]
    assert len(result._repr_html_()) < 50_000


def test_check_finds_the_node_although_the_compiler_says_nothing():
    backend = compiler("sys.exit(b'Det' in Path(args[0]).read_bytes())", "{model}")
    assert list(ot.check(MODEL, backend).problems.name) == ["/b/Det"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("mycc", "Say where the model goes"),
        ("mycc {model} > log", "No shell"),
        ("mycc {model} 2>/dev/null", "No shell"),
        ("DEBUG=1 mycc {model}", "put `env` before it"),
        ("mycc {model} -o {output}", "no field {output}"),
        ("mycc {model} \0", "NUL"),
        ("mycc '{model}", "Check its quotes"),
        ("no-such-compiler {model}", "Cannot find the program"),
    ],
)
def test_a_bad_command_is_refused(command, message):
    with pytest.raises(ot.OnnxToolError, match=message):
        ot.compile(MODEL, ot.Command(command))


def test_the_command_line(path, tmp_path, capsys):
    backend = as_text(python("sys.exit(sys.argv[2] != '-O3' and 'no\x1b]0;')", "{model}"))
    words = ["compile", str(path), "-b", backend, "-o", str(tmp_path), "--"]
    assert main([*words, "-O3"]) == 0
    assert main([*words, "-O2"]) == 1
    printed = capsys.readouterr()
    assert "no\\x1b]0;\n" in printed.err
    assert "\x1b" not in printed.out + printed.err
