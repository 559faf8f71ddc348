import shutil
import sqlite3

import pytest

import onnxtool as ot
from onnxtool.zoo import store
from onnxtool.zoo.records import Facts, Verdict
from tests.support import DATA
from tests.zoo.helpers import chain


@pytest.fixture
def out(tmp_path):
    shutil.copy(DATA / "sweep" / "results-v1.sqlite", tmp_path / store.FILE)
    return tmp_path


def test_version_1_opens(out):
    with store.opened(out) as stored:
        assert stored.facts("model") == Facts(("Det", "Relu"), 2, 18, False, ("weights.bin",))
        assert stored.verdict("verdict") == Verdict(
            "refused", "compile", "no Det", "log", (("Det", "op"),), ("opset",)
        )
        assert stored.verdict("other") is None


def test_a_newer_version_is_refused_and_left_alone(out):
    database = sqlite3.connect(out / store.FILE)
    database.execute(f"PRAGMA user_version = {store.VERSION + 1}")
    database.close()
    before = (out / store.FILE).read_bytes()
    with pytest.raises(ot.InputError, match="Upgrade onnxtool"):
        ot.sweep([chain("Relu")], out=out)
    assert (out / store.FILE).read_bytes() == before


def test_a_damaged_store_and_a_file_in_the_way(out):
    (out / store.FILE).write_text("no database" * 100)
    with pytest.raises(ot.OutputError, match="damaged"):
        ot.sweep([chain("Relu")], out=out)
    with pytest.raises(ot.OutputError, match="not a folder"):
        ot.sweep([chain("Relu")], out=out / store.FILE)
