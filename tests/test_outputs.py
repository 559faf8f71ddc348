"""The one rule for outputs, as each verb follows it."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.cli.main import main
from tests.platforms import WINDOWS
from tests.support import DATA, parse


def net(fill=1.0, dtype="float"):
    model = parse(f"net ({dtype}[1,32] x) => ({dtype}[1,32] y) {{ a = MatMul(x, W) y = Relu(a) }}")
    model.graph.initializer.append(numpy_helper.from_array(np.full((32, 32), fill, dtype[0]), "W"))
    return model


def export(path, model):
    Path(f"{path}.data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return path


ONE_FAULT = parse("net (double[4] x) => (double[4] y) { y = Atan(x) }")
TWO_FAULTS = parse("net (double[4] x) => (double[4] y) { a = Atan(x) y = Acosh(a) }")

# Each writes into a folder. The name is that of the one file which it is told to write.
VERBS = {
    "save": ("net.onnx", lambda out: ot.load(net()).save(out / "net.onnx", external_data=True)),
    "fix": ("net.onnx", lambda out: ot.fix(net(), "onnxruntime").save(out / "net.onnx")),
    "picture": ("net.dot", lambda out: ot.load(net()).save_picture(out / "net.dot")),
    "diff": ("d.html", lambda out: ot.diff(net(), net(2)).save(out / "d.html")),
    "sample": (None, lambda out: ot.samples.path("classifier", folder=out)),
    "compile": (None, lambda out: ot.compile(net(), "onnxruntime", out=out)),
    "compile to a file": ("m.xml", lambda out: ot.compile(net(), "openvino", out=out / "m.xml")),
    "ir": (None, lambda out: ot.convert(net(), "openvino", out=out)),
    "script": ("m.py", lambda out: ot.convert(net(), "openvino-python", out=out / "m.py")),
    "ezpc": (None, lambda out: ot.convert(net(), "ezpc", out=out)),
    "reduce": (None, lambda out: ot.reduce(ONE_FAULT, "onnxruntime", out=out)),
    "reduce twice": (None, lambda out: ot.reduce(TWO_FAULTS, "onnxruntime", out=out)),
    "table": ("t.json", lambda out: ot.OpTable.measure("onnxruntime", [net()]).save(out / "t.json")),
    "lab": (None, lambda out: main(["lab", str(out), "--copy-only"])),
    "sweep": (None, lambda out: ot.sweep([net()], out=out, jobs=1)),
}


def contents(folder):
    def state(path):
        mode = path.lstat().st_mode
        return mode, os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None

    return {path.relative_to(folder).as_posix(): state(path) for path in folder.rglob("*")}


def plant(path, kind, elsewhere):
    path.parent.mkdir(exist_ok=True)
    if kind == "folder":
        path.mkdir()
    elif kind == "link":
        path.symlink_to(elsewhere)
    elif kind == "pipe":
        os.mkfifo(path)
    else:
        path.write_text("mine")
        path.chmod(0o444 if kind == "read-only" else 0o640)


@pytest.mark.parametrize("verb", VERBS)
def test_whatever_a_folder_holds_no_other_file_changes(verb, tmp_path):
    named, run = VERBS[verb]
    run(first := tmp_path / "first")
    made = sorted(name for name in contents(first) if (first / name).is_file())
    run(first)  # as when a cell is run again
    kinds = ["file", "read-only", "folder", *([] if WINDOWS else ["link", "pipe"])]
    names = st.sampled_from(made) | st.sampled_from(["notes.txt", "test_data_set_0/output_3.pb", "net.bin"])

    @settings(max_examples=12)
    @given(st.dictionaries(names, st.sampled_from(kinds), min_size=1, max_size=3), st.booleans())
    def holds(planted, after_a_run):
        home = Path(tempfile.mkdtemp(dir=tmp_path))
        (out := home / "out").mkdir()
        if after_a_run:
            run(out)
        for number, (name, kind) in enumerate(planted.items()):
            (out / name).unlink(missing_ok=True)
            (home / f"far{number}").write_text("mine")
            plant(out / name, kind, home / f"far{number}")
        before = contents(home)
        try:
            run(out)
        except ot.OutputError as error:
            assert any(Path(name).name in str(error) for name in planted)
            assert contents(home) == before
            return
        after = contents(home)
        for number, (name, kind) in enumerate(planted.items()):
            changed = {key for key in (f"out/{name}", f"far{number}") if before[key] != after[key]}
            allowed = (
                {"file": {f"out/{name}"}, "link": {f"far{number}"}}.get(kind, set())
                if name == named
                else set()
            )
            assert changed == allowed
            assert before[f"out/{name}"][0] == after[f"out/{name}"][0]
        assert not any(".onnxtool-" in name for name in after)

    holds()


@pytest.mark.parametrize("verb", VERBS)
def test_a_folder_that_was_moved_is_known_by_its_content(verb, tmp_path):
    VERBS[verb][1](tmp_path / "old")
    names = contents((tmp_path / "old").rename(tmp_path / "new")).keys()
    VERBS[verb][1](tmp_path / "new")
    assert contents(tmp_path / "new").keys() == names


def older(name, tmp_path):
    """A folder as the first release wrote it, for another model."""
    return shutil.copytree(DATA / "older_outputs" / name, tmp_path / name, copy_function=shutil.copyfile)


@pytest.mark.parametrize(("verb", "name"), [("reduce", "reports"), ("sweep", "sweep"), ("ezpc", "ezpc")])
def test_a_folder_of_an_older_release_is_written_again(verb, name, tmp_path):
    VERBS[verb][1](folder := older(name, tmp_path))
    VERBS[verb][1](tmp_path / "fresh")
    assert contents(folder).keys() == contents(tmp_path / "fresh").keys()


@pytest.mark.parametrize(
    ("verb", "file"),
    [
        *(("reduce", f"reports/1-Atan/{name}") for name in ("README.md", "log.txt", "reproduce.py")),
        *(("sweep", f"sweep/{name}") for name in ("report.md", "report.html", "ops.csv")),
        *(("ezpc", f"ezpc/{name}") for name in ("model.ezpc", "weights.txt")),
    ],
)
def test_an_edit_in_such_a_folder_is_kept(verb, file, tmp_path):
    folder = older(file.partition("/")[0], tmp_path)
    with (tmp_path / file).open("a") as edited:
        edited.write("my note\n")
    with pytest.raises(ot.OutputError, match=Path(file).name):
        VERBS[verb][1](folder)


def test_a_new_report_leaves_nothing_of_an_older_one(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for model in (TWO_FAULTS, ONE_FAULT, TWO_FAULTS):
        written = ot.reduce(model, "onnxruntime", out=tmp_path).files
        assert {path for path in tmp_path.rglob("*") if path.is_file()} == {*written, tmp_path / "notes.txt"}
    assert not (tmp_path / "test_data_set_0").exists()


def test_a_readme_with_our_title_does_not_make_a_folder_ours(tmp_path):
    (tmp_path / "README.md").write_text("# Bug report\n\nIt broke on Monday.\n")
    with pytest.raises(ot.OutputError, match=r"README\.md"):
        ot.reduce(ONE_FAULT, "onnxruntime", out=tmp_path)


def test_a_model_that_was_saved_by_name_is_the_users(tmp_path):
    ot.load(net()).save(tmp_path / "model.onnx")
    with pytest.raises(ot.OutputError, match=r"model\.onnx is in the way"):
        ot.reduce(ONE_FAULT, "onnxruntime", out=tmp_path)


def test_the_refusal_comes_before_the_work(tmp_path):
    class Slow(ot.converters.Converter):
        name = target = "slow"
        suffix = ".txt"

        def write(self, job):
            pytest.fail("the work began")

    (tmp_path / "net.txt").write_text("mine")
    with pytest.raises(ot.OutputError, match=r"net\.txt"):
        ot.convert(net(), Slow(), out=tmp_path)


def test_a_sweep_keeps_its_op_table_and_other_databases(tmp_path):
    (table := tmp_path / "ops.csv").write_text("Operator,Supported\nMatMul,no\n")
    with pytest.raises(ot.OutputError, match="op table"):
        ot.sweep([net()], str(table), out=tmp_path)
    assert list(tmp_path.iterdir()) == [table]
    with pytest.raises(ot.OutputError, match="op table"):
        ot.sweep([net()], str(table), jobs=1).save(table)
    table.unlink()
    with closing(sqlite3.connect(tmp_path / "results.sqlite")) as database:
        database.execute("CREATE TABLE mine (x)")
    with pytest.raises(ot.OutputError, match="another program"):
        ot.sweep([net()], out=tmp_path, jobs=1)


def test_a_matrix_is_refused_before_it_runs(tmp_path):
    (tmp_path / "matrix.md").write_text("mine")
    with pytest.raises(ot.OutputError, match=r"matrix\.md"):
        ot.matrix("onnxruntime", ops="Relu", out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["matrix.md"]


def test_a_moved_script_is_replaced_unless_it_was_edited(tmp_path):
    for name in ("kept", "edited"):
        ot.convert(net(1), "openvino-python", out=tmp_path / "made")
        (tmp_path / "made").rename(tmp_path / name)
    assert ot.convert(net(2), "openvino-python", out=tmp_path / "kept").ok
    script = tmp_path / "edited" / "net.py"
    script.write_text(script.read_text().replace("def build():", "def build():  # mine"))
    os.utime(script, (0, script.stat().st_mtime + 60))
    with pytest.raises(ot.OutputError, match=r"net\.py"):
        ot.convert(net(2), "openvino-python", out=script.parent)


def test_a_result_does_not_show_a_later_conversion(tmp_path):
    first, _ = (ot.convert(net(fill), "openvino", out=tmp_path) for fill in (1, 2))
    with pytest.raises(ot.ModelError, match="has changed"):
        _ = first.model


def test_all_that_fix_read_is_protected(tmp_path):
    model = parse("g (double[1,8,8,8] x) => (double[1,8,6,6] y) { y = Conv(x, W) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((8, 8, 3, 3)), "W"))
    original = export(tmp_path / "m.onnx", model).rename(tmp_path / "original.onnx")
    np.savez(tmp_path / "x.npz", x=np.ones((1, 8, 8, 8)))
    result = ot.fix(original, "onnxruntime", inputs=tmp_path / "x.npz")
    assert result.history
    for name in ("m.onnx", "m.onnx.data", "x.npz"):
        with pytest.raises(ot.OutputError, match="were read"):
            result.save(tmp_path / name)


def test_a_piece_of_ir_does_not_replace_the_whole(tmp_path):
    whole = ot.convert(net(), "openvino", out=tmp_path / "m.xml").model
    with pytest.raises(ot.OutputError, match="were read"):
        whole.cut(nodes=whole.nodes.id[whole.nodes.op == "ReLU"]).save(tmp_path / "m.xml")


def test_weights_go_with_the_named_model_unless_another_reads_them(tmp_path):
    path = export(tmp_path / "m.onnx", net(1))
    assert ot.load(ot.load(net(2)).save(path, external_data=True)).weight("W")[0, 0] == 2
    shutil.copyfile(path, tmp_path / "kept.bak")
    with pytest.raises(ot.OutputError, match=r"weights of kept\.bak"):
        ot.load(net(3)).save(path, external_data=True)


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_a_loaded_model_never_takes_on_later_weights(suffix, tmp_path):
    path = tmp_path / f"m{suffix}"

    def write(fill):
        return export(path, net(fill)) if suffix == ".onnx" else ot.convert(net(fill), "openvino", out=path)

    write(1)
    loaded, structure = ot.load(path), path.read_bytes()
    write(2)
    assert path.read_bytes() == structure
    for use in (lambda: ot.diff(loaded, path), lambda: loaded.save(tmp_path / f"copy{suffix}")):
        with pytest.raises(ot.ModelError, match="has changed since it was opened"):
            use()
    assert ot.load(path).graph.key != loaded.graph.key
