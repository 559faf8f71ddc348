"""A file on a server, read by ranges and downloaded only when a backend needs all of it."""

from __future__ import annotations

import abc
import contextlib
import math
import threading
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

from onnxtool.core import progress
from onnxtool.core.errors import ModelError, OutputError
from onnxtool.graph.io.source import (
    FileSource,
    Folder,
    ForbiddenLocation,
    MissingFile,
    Source,
    Traffic,
    check_location,
)

FIRST_READ = 32 << 10
MAX_AHEAD = 4 << 20
BUSY = (408, 500, 502, 503, 504)  # statuses that are worth another try

Writer = Callable[[IO[bytes]], object]


class Unreachable(ModelError):
    """The server does not answer, or keeps failing."""


class WholeFile(Exception):
    """The server answered a request for a part with the whole file."""

    def __init__(self, write: Writer, close: Callable[[], None] = lambda: None) -> None:
        self.write, self.close = write, close


def report_download(name: str, done: float, total: float | None) -> None:
    progress.report(f"Downloading {name} (MB)", math.ceil(done / 1e6), math.ceil((total or 0) / 1e6) or None)


def refusal(address: str, status: int, remedy: str) -> ModelError:
    if status in (404, 410):
        return MissingFile(f"There is no file {address} ({status}). Check the address.")
    return ModelError(f"The server refuses {address} ({status}). {remedy}")


class RemoteSource(Source):
    """Reading ahead, the files beside this one, and the local copy. A subclass talks to the server."""

    traffic: Traffic
    remote = True
    block = 512  # `read` looks ahead itself

    def __init__(self, path: str, address: str) -> None:
        name = PurePosixPath(path.replace("\\", "/")).name
        self.name = name[-100:] if name.strip(".") and name.isprintable() else "model"
        self.address = address  # for messages, so without any secret
        self.size = 0
        self.companions: list[str] = []  # the files of external data that a backend needs beside this one
        self.traffic = Traffic()
        self._lock = threading.RLock()
        self._ranges = True
        self._start, self._buffer, self._run = 0, b"", 0
        self._copy: FileSource | None = None
        self._siblings: dict[str, RemoteSource] = {}
        self._folder: Folder | None = None
        self._place = self.name  # in that folder

    @abc.abstractmethod
    def open(self, *, peek: bool = False) -> Self:
        """Learn the size. With `peek`, download nothing that can wait."""

    @abc.abstractmethod
    def copy_to(self, file: IO[bytes]) -> None:
        """Write all the bytes that the server has."""

    @abc.abstractmethod
    def _range(self, start: int, end: int) -> bytes:
        """These bytes, from the server. Raises `WholeFile` if it sends that instead."""

    @abc.abstractmethod
    def _beside(self, location: str) -> RemoteSource:
        """The file at a relative path, not yet opened."""

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            end = min(offset + length, self.size)
            if self._ranges and not self._copy and offset < end:
                try:
                    return self._buffered(offset, end)
                except WholeFile as whole:
                    self._keep(self._store(whole.write))
            return self._file().read(offset, length) if offset < end else b""

    def _buffered(self, offset: int, end: int) -> bytes:
        """Look further ahead the longer the reads follow each other, as they do in the list of nodes."""
        held = self._start + len(self._buffer)
        if offset < self._start or end > held:
            follows = self._start <= offset <= held
            kept = self._buffer[offset - self._start :] if follows else b""
            self._run = self._run if follows else 0
            ahead = max(min(self._run, MAX_AHEAD), min(max(self.size >> 12, 4 << 10), 16 << 10))
            start = offset + len(kept)
            progress.report(f"Reading {self.name}")
            data = kept + self._range(start, min(max(end, start + ahead), self.size))
            if end - offset > MAX_AHEAD:  # a weight, which is not worth holding on to
                return data[: end - offset]
            self._start, self._buffer = offset, data
            self._run += ahead
        return self._buffer[offset - self._start : end - self._start]

    def sibling(self, location: str) -> Source:
        check_location(location)
        with self._lock:
            if location not in self._siblings:
                other = self._beside(location)
                self._folder = self._folder or Folder()
                other.traffic, other._folder, other._place = self.traffic, self._folder, location
                try:
                    self._siblings[location] = other.open(peek=True)
                except MissingFile:
                    raise MissingFile(
                        f"The weights file {location} is missing: it is not beside {self.address}."
                    ) from None
            return self._siblings[location]

    def local(self) -> Path:
        self._fetch_companions()
        with self._lock:
            return self._file().local()

    def _fetch_companions(self) -> dict[str, Path]:
        paths = {}
        for location in self.companions:
            with contextlib.suppress(MissingFile, ForbiddenLocation):  # these are rows of `problems`
                paths[location] = self.sibling(location).local()
        return paths

    def _file(self) -> FileSource:
        return self._copy or self._keep(self._download())

    def _keep(self, path: Path) -> FileSource:
        self._copy = FileSource(path)
        self.size, self._buffer = self._copy.size, b""
        return self._copy

    def __reduce__(self) -> tuple[Any, ...]:
        # The download happens here, once and in sight of the user, and the worker gets a plain file.
        return _Downloaded, (self.local(), self._fetch_companions())

    def _download(self) -> Path:
        if self._start == 0 and len(self._buffer) == self.size:
            return self._store(lambda file: file.write(self._buffer))
        return self._store(self.copy_to)

    def _store(self, write: Writer) -> Path:
        self._folder = self._folder or Folder()
        path = self._folder.path / self._place
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                write(file)
        except OSError as error:
            raise OutputError(f"Cannot store {self.name}: {error}. Free space or set TMPDIR.") from error
        return path


class _Downloaded(FileSource):
    def __init__(self, path: Path, companions: dict[str, Path]) -> None:
        super().__init__(path)
        self._companions = companions

    def sibling(self, location: str) -> Source:
        path = self._companions.get(location)
        return FileSource(path) if path else super().sibling(location)
