"""Folders, stores and arguments as they are in real life."""

import contextlib
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

import onnxtool as ot
from onnxtool.core.errors import InputError, OutputError
from onnxtool.zoo.find import find
from tests.zoo.helpers import chain, write

CRASH = Path(__file__).parents[1] / "data" / "cases" / "ort_transpose_cast_matmul_crash.onnx"


@pytest.mark.parametrize("pattern", ["", "**", "**/*.onnx", "**/b/m*"])
def test_links_neither_repeat_nor_rename_a_model(tmp_path, pattern):
    write(tmp_path, {"b/m.onnx": chain("Relu")})
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "early").symlink_to("../b")
    (tmp_path / "a" / "loop").symlink_to("..")
    (tmp_path / "loop").symlink_to(".")
    assert [entry.name for entry in find(tmp_path / pattern)] == ["b/m.onnx"]


def test_an_empty_word_is_not_the_current_folder():
    with pytest.raises(InputError, match="source is empty"):
        ot.sweep("")


def test_the_users_own_downloads_folder_is_swept_and_not_written_to(tmp_path):
    write(tmp_path, {"downloads/m.onnx": chain("Relu")})
    assert list(ot.sweep(tmp_path, out=tmp_path).models.model) == ["downloads/m.onnx"]
    with pytest.raises(OutputError, match="holds other files"):
        ot.sweep(tmp_path, out=tmp_path, keep=True)


def test_a_crashing_fusion_blames_no_op():
    result = ot.sweep(CRASH, "onnxruntime")
    assert result.models.causes[0] == ["combination", "crash"]
    assert result.totals.supported_yet_failing[0] == 1
    assert result.priorities.empty


def test_twins_are_not_said_to_come_from_an_earlier_sweep(tmp_path):
    write(tmp_path, {f"{index}.onnx": chain("Relu") for index in range(5)})
    assert ot.sweep(tmp_path, out=tmp_path / "out", jobs=1).reused == 0
    assert ot.sweep(tmp_path, out=tmp_path / "out", jobs=1).reused == 5


@pytest.mark.parametrize("damage", [b"{\xff", b"[1]", b'{"other": 1}'])
def test_damaged_values_are_made_anew(tmp_path, damage):
    write(tmp_path, {"m.onnx": chain("Relu")})
    ot.sweep(tmp_path, "onnxruntime", out=tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "results.sqlite")) as database, database:
        for table in ("digests", "facts", "verdicts"):
            database.execute(f"UPDATE {table} SET value = CAST(? AS TEXT)", (damage,))
    again = ot.sweep(tmp_path, "onnxruntime", out=tmp_path)
    assert (list(again.models.ops), again.ok, again.reused) == ([["Relu"]], True, 0)


def test_empty_tables_keep_their_header(tmp_path):
    result = ot.sweep(write(tmp_path, {"old.onnx": chain("Relu", opset=2)}), out=tmp_path)
    for name in ("models", "ops", "totals", "priorities"):
        assert list(pd.read_csv(tmp_path / f"{name}.csv")) == list(getattr(result, name))


def test_reports_claim_only_what_was_measured(tmp_path):
    write(tmp_path, {"m.onnx": chain("Relu"), "models.txt": b"Relu\n"})
    result = ot.sweep(tmp_path, iter(["onnxruntime", tmp_path / "models.txt"]), ops_only=True)
    assert "No model was tried on onnxruntime." in result.markdown()
    assert "is predicted to support the ops of 1, and to compile 1." in result.markdown()
    assert result.ops.iloc[0].tolist() == ["Relu", 1, "unknown", "supported"]
