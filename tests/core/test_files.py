import errno

import pytest

import onnxtool as ot
from onnxtool.core import files


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(ot.OutputError, match="No space left"), files.staged(tmp_path) as stage:
        (stage / "a").write_text("new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_a_protected_file_is_known_behind_a_link(tmp_path):
    (tmp_path / "model").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "model")
    with pytest.raises(ot.OutputError, match="belongs to the model"):
        files.write(tmp_path / "model", "other", protect=[tmp_path / "link"])
    assert (tmp_path / "model").read_text() == "mine"


def test_folders_are_made_but_never_replaced(tmp_path):
    assert files.write(tmp_path / "new" / "é.txt", "é").read_bytes() == "é".encode()
    with pytest.raises(ot.OutputError, match="is a folder"):
        files.write(tmp_path / "new", "text")
