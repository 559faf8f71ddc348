"""Keeps each result as it arrives, in SQLite, whose transactions survive a killed process."""

from __future__ import annotations

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from onnxtool.core import files
from onnxtool.core.errors import InputError, OutputError
from onnxtool.zoo.entry import Entry
from onnxtool.zoo.records import Facts, Verdict

T = TypeVar("T")

FILE = "results.sqlite"
VERSION = 1
_TABLES = ("digests", "facts", "verdicts")


def key(*pieces: Any) -> str:
    return hashlib.sha256(json.dumps(pieces).encode()).hexdigest()


@contextlib.contextmanager
def opened(folder: Path | None) -> Iterator[Store]:
    """The store in `folder`; without one, a store that lasts for the block."""
    path = folder / FILE if folder else ""  # SQLite's name for a temporary database
    if folder:
        files.named(folder / FILE).check()
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OutputError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from error
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version <= VERSION and tables.difference(_TABLES):
                raise OutputError(f"{path} is another program's database. Choose another folder.")
            if version > VERSION:
                raise InputError(
                    f"{path} has format {version}, and this onnxtool reads up to {VERSION}. "
                    "Upgrade onnxtool, or choose another folder."
                )
            database.text_factory = bytes
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            for table in _TABLES:
                database.execute(f"CREATE TABLE IF NOT EXISTS {table} (key PRIMARY KEY, value) WITHOUT ROWID")
            if version < VERSION:
                database.execute(f"PRAGMA user_version = {VERSION}")
            yield Store(database)
    except sqlite3.OperationalError as error:
        raise OutputError(
            f"Cannot store results in {path}: {error}. Free space or choose another folder."
        ) from error
    except sqlite3.DatabaseError as error:
        raise OutputError(f"{path} is damaged ({error}). Delete it, or choose another folder.") from error


class Store:
    """Facts by the digest of a model's file, and verdicts by a `key` of all that decides them."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def digest(self, entry: Entry, part: str = "") -> str | None:
        """The digest of a part, which is read again only if its stamp has changed."""
        if (stamp := entry.stamp(part)) is None:
            return entry.digest(part)
        place = key(entry.address, part)
        known: dict[str, str] | None = self._get("digests", place, dict)
        if known and known.get("stamp") == stamp:
            return known.get("digest")
        if digest := entry.digest(part):
            self._put("digests", place, {"stamp": stamp, "digest": digest})
        return digest

    def facts(self, digest: str) -> Facts | None:
        return self._get("facts", digest, Facts)

    def verdict(self, key: str) -> Verdict | None:
        return self._get("verdicts", key, Verdict)

    def add(self, key: str, record: Facts | Verdict) -> None:
        value = {field.name: getattr(record, field.name) for field in fields(record)}
        self._put("facts" if isinstance(record, Facts) else "verdicts", key, value)

    def _get(self, table: str, key: str, make: Callable[..., T]) -> T | None:
        found = self._database.execute(f"SELECT value FROM {table} WHERE key = ?", (key,)).fetchone()
        try:
            return found and make(**json.loads(found[0]))
        except (ValueError, TypeError):  # SQLite does not notice damage inside a value. It is made anew.
            return None

    def _put(self, table: str, key: str, value: dict[str, Any]) -> None:
        self._database.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", (key, json.dumps(value)))
