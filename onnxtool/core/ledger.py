"""Remembers which files we wrote, so that a later run knows them from the user's.

The record lies in the user's state folder, so output folders hold nothing but output. It knows a folder
only by a hash of its path. If it is lost or cannot be written, fewer files count as ours.
"""

import contextlib
import hashlib
import os
import sqlite3
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import platformdirs

MAX_ROWS = 100_000
_HASHED = 64 << 20  # a larger file is known by its size and time, which costs nothing
_TABLE = "written (folder, name, fingerprint, maker, named, run, PRIMARY KEY (folder, name))"


class Record(NamedTuple):
    fingerprint: str
    maker: str  # the kind of output that the file was part of
    named: bool  # whether the user chose its name, or that of the model it belongs to
    run: str  # equal for files that were written together


def fingerprint(path: Path) -> str | None:
    """Changes when the file does. None for what is missing, unreadable, or neither a file nor a link."""
    with contextlib.suppress(OSError):
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return hashlib.sha256(b"link to " + os.fsencode(os.readlink(path))).hexdigest()
        if stat.S_ISREG(status.st_mode):
            if status.st_size > _HASHED:
                return f"{status.st_size} {status.st_mtime_ns}"
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def read(folder: Path) -> dict[Path, Record]:
    """What was written into `folder`, as it was then."""
    rows = []
    with contextlib.suppress(OSError, sqlite3.Error), _opened() as database:
        rows = database.execute("SELECT * FROM written WHERE folder = ?", [_key(folder)]).fetchall()
    return {folder / os.fsdecode(name): Record(*rest) for _, name, *rest in rows}


def add(folder: Path, records: Mapping[Path, Record]) -> None:
    rows = [(_key(folder), os.fsencode(path.relative_to(folder)), *each) for path, each in records.items()]
    with contextlib.suppress(OSError, sqlite3.Error), _opened() as database:
        database.executemany("REPLACE INTO written VALUES (?, ?, ?, ?, ?, ?)", rows)
        database.execute(
            "DELETE FROM written WHERE rowid <= (SELECT max(rowid) FROM written) - ?", [MAX_ROWS]
        )


def _key(folder: Path) -> bytes:
    return hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).digest()


@contextlib.contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    home = platformdirs.user_state_path("onnxtool", appauthor=False)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(home / "written-1.sqlite", timeout=20)) as database, database:
        database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE}")
        yield database
