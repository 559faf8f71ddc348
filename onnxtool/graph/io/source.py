"""Where a model's bytes lie: in a file or in memory. Weights are read from there on demand."""

from __future__ import annotations

import abc
import hashlib
import re
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from onnxtool.core import cleanup, files
from onnxtool.core.errors import ModelError


@dataclass
class Traffic:
    """What a model's files have cost so far."""

    requests: int = 0
    bytes: int = 0


class Source(abc.ABC):
    """A run of bytes that can be read in any order."""

    name: str
    size: int
    block = 16 << 10  # how far to read ahead while looking for the structure
    remote = False  # whether a read may cost a request
    traffic: Traffic | None = None  # for a model from a server
    temporary: Folder | None = None  # the folder of a file that we made, which lasts as long as this does

    @property
    def title(self) -> str:
        """What to call the model."""
        return PurePosixPath(self.name).stem

    @cached_property
    def stamp(self) -> object:
        """Equal for two sources only if they hold the same bytes."""
        return uuid.uuid4()

    @abc.abstractmethod
    def read(self, offset: int, length: int) -> bytes:
        """Up to `length` bytes; fewer only at the end."""

    @abc.abstractmethod
    def local(self) -> Path:
        """The bytes as a file on this machine."""

    @abc.abstractmethod
    def sibling(self, location: str) -> Source:
        """The file of external data at `location`. Raises `ModelError` if it is missing or forbidden."""

    def owned(self) -> list[Path]:
        """The user's files behind this source, which must never be overwritten."""
        return []


class Folder:
    """A temporary folder that lasts as long as something holds this object."""

    def __init__(self) -> None:
        self.path = cleanup.new_folder(self)


class MissingFile(ModelError):
    """A file is not where it should be."""


class ChangedFile(ModelError):
    """A file is no longer the one that the model was opened with."""


class ForbiddenLocation(ModelError):
    """External data that lies outside the model's folder."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.location = location

    def __str__(self) -> str:
        return (
            f"The weights file {self.location} is outside the model's folder, so it is refused. "
            "Move it beside the model and export again."
        )


def hub_title(repository: str, file: str) -> str:
    """On the hub nearly every file is called `model`, so the repository's name says more."""
    stem = PurePosixPath(file).stem
    return repository if stem == "model" else f"{repository} {stem.removeprefix('model_')}"


def check_location(location: str) -> None:
    for path in (PurePosixPath(location), PureWindowsPath(location)):
        depth = 0
        for part in path.parts:
            depth += -1 if part == ".." else 1
            if path.anchor or depth < 0 or "\0" in part:
                raise ForbiddenLocation(location)


def _homes(model: Path) -> list[Path]:
    """The folders in which a model's data may lie: its own, and those that its links lead to."""
    homes = [model.parent.resolve()]
    while model.is_symlink() and not _hub_repository(homes[-1]):  # a snapshot's links lead to nameless blobs
        model = homes[-1] / model.readlink()
        homes.append(model.parent.resolve())
    return homes


def _hub_repository(folder: Path) -> Path | None:
    """The repository in a hub cache of which `folder` is a snapshot, or a part of one."""
    above = (parent.parent for parent in folder.parents if parent.name == "snapshots")
    return next((path for path in above if re.match("(model|dataset|space)s--", path.name)), None)


def _is_blob(file: Path, folder: Path) -> bool:
    """Whether `file` is where a hub cache keeps what the snapshot `folder` links to.

    That is the repository's `blobs`, or the store that all repositories share. Neither is resolved, so a
    folder that only poses as a cache cannot point them elsewhere.
    """
    if (repository := _hub_repository(folder)) is None:
        return False
    shared = repository.parent / "blobs" / file.name[:2]
    return file.parent == repository / "blobs" or (
        file.parent == shared and bool(re.fullmatch("[0-9a-f]{64}", file.name))
    )


class FileSource(Source):
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.name = path.name
        self._stamp = self._stat()
        self.size = self._stamp[0]
        self.stamp = self.path, self._stamp
        self._siblings: dict[str, Source] = {}

    @property
    def title(self) -> str:
        cached = [part for part in self.path.parts if part.startswith("models--")]
        return hub_title(cached[-1].rpartition("--")[2], self.name) if cached else super().title

    def _stat(self) -> tuple[int, int, int]:
        try:
            stat = self.path.stat()
        except OSError as error:
            raise ModelError(f"Cannot read {self.path}: {error.strerror}. Check the path.") from error
        return stat.st_size, stat.st_mtime_ns, stat.st_ino

    def local(self) -> Path:
        if self._stat() != self._stamp:
            raise ChangedFile(f"{self.path} has changed since it was opened. Load it again.")
        return self.path

    def read(self, offset: int, length: int) -> bytes:
        try:
            with self.local().open("rb") as file:
                file.seek(offset)
                return file.read(max(0, min(length, self.size - offset)))
        except OSError as error:
            raise ModelError(f"Cannot read {self.path}: {error.strerror}. Check its permissions.") from error

    def sibling(self, location: str) -> Source:
        """Always the file as it was first seen, so that a later export cannot pass for it."""
        if location not in self._siblings:
            found = self._find(location)
            self.local()  # weights that turn up beside another model are that one's
            self._siblings[location] = found
        return self._siblings[location]

    def _find(self, location: str) -> Source:
        check_location(location)
        homes = _homes(self.path)
        for path in (home / location for home in homes):
            if path.is_file():
                real = path.resolve()
                inside = any(real.is_relative_to(home) for home in (*homes, self.path.resolve().parent))
                if not inside and not _is_blob(real, homes[-1]):
                    raise ForbiddenLocation(location)
                return FileSource(path)
        raise MissingFile(f"The weights file {location} is missing. Put it beside {self.name}.")

    def owned(self) -> list[Path]:
        return [self.path, *(path for other in self._siblings.values() for path in other.owned())]


class BytesSource(Source):
    def __init__(self, data: bytes | bytearray, name: str = "model") -> None:
        self._data = data
        self._file: Path | None = None
        self.name = name
        self.size = len(data)

    @cached_property
    def stamp(self) -> object:
        return hashlib.sha256(self._data).digest()

    def read(self, offset: int, length: int) -> bytes:
        return bytes(memoryview(self._data)[offset : offset + length])

    def local(self) -> Path:
        if self._file is None or not self._file.exists():
            self._file = files.write(cleanup.new_folder(self) / "model.onnx", self.read(0, self.size))
        return self._file

    def sibling(self, location: str) -> Source:
        check_location(location)
        raise MissingFile(
            f"The weights file {location} cannot be found for a model in memory. Load the model by its path."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Large weights reach the worker through a file, once, and not through the pipe for each job.
        if self.size > 1 << 20:
            return FileSource, (self.local(),)
        return BytesSource, (self._data, self.name)
