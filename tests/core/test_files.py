import errno
import os
import subprocess
import sys

import pytest

import onnxtool as ot
from onnxtool.core import files
from tests.platforms import posix_only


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


def write_all(folder, **texts):
    with files.staged(folder) as stage:
        for name, text in texts.items():
            (stage / name).write_text(text)


def test_what_we_wrote_is_replaced_until_somebody_changes_it(tmp_path):
    write_all(tmp_path, a="1", b="1")
    write_all(tmp_path, a="2", b="2")
    (tmp_path / "b").write_text("3")
    with pytest.raises(ot.OutputError, match="b was changed"):
        write_all(tmp_path, a="4", b="4")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "2", "b": "3"}


def test_another_process_knows_what_we_wrote(tmp_path):
    write_all(tmp_path, a="1")
    code = "from onnxtool.core import files\nwith files.staged('.') as s: (s / 'a').write_text('2')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "a").read_text() == "2"


def test_a_ledger_that_cannot_be_written_stops_no_output(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr("platformdirs.user_state_path", lambda *_, **__: tmp_path / "file" / "state")
    write_all(tmp_path, a="1")
    write_all(tmp_path, a="1")
    assert (tmp_path / "a").read_text() == "1"


def test_a_named_link_stays_and_leads_to_the_new_content(tmp_path):
    (tmp_path / "v1").write_text("old")
    (tmp_path / "link").symlink_to("v1")
    files.write(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "v1").read_text() == "new"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has neither modes nor such pipes")
@posix_only("modes and named pipes")
def test_modes_and_pipes_are_respected(tmp_path):
    (tmp_path / "private").touch(0o600)
    assert files.write(tmp_path / "private", "new").stat().st_mode & 0o777 == 0o600
    (tmp_path / "locked").touch(0o400)
    os.mkfifo(tmp_path / "pipe")
    for name, reason in {"locked": "read-only", "pipe": "a pipe"}.items():
        with pytest.raises(ot.OutputError, match=reason):
            files.write(tmp_path / name, "new")
    assert (tmp_path / "pipe").is_fifo()
