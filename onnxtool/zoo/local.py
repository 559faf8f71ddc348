"""Models in the user's folders, where any file may be a Git LFS pointer."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from pathlib import Path

from onnxtool.core.errors import ModelError
from onnxtool.graph.io.source import FileSource
from onnxtool.model import Model, load
from onnxtool.zoo import lfs
from onnxtool.zoo.entry import Entry, parts, remote, sha256


class File(Entry):
    __slots__ = ()

    def _path(self, part: str) -> Path:
        main = Path(self.address)
        return FileSource(main).sibling(part).local() if part else main

    def stamp(self, part: str) -> str | None:
        if sys.platform == "win32":
            return None  # ctime is the time of creation there, so an edit that keeps mtime would not show
        try:
            stat = os.stat(self._path(part) if part else self.address)
        except (OSError, ModelError):
            return None
        return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"

    def digest(self, part: str) -> str | None:
        try:
            path = self._path(part)
            pointer = lfs.pointer(path)
            return pointer.oid if pointer else sha256(path) if path.is_file() else None
        except (OSError, ModelError):
            return None

    def is_remote(self) -> bool:
        return lfs.pointer(Path(self.address)) is not None

    def load(self, folder: Path, *, weights: bool) -> Model:
        main = Path(self.address)
        if pointer := lfs.pointer(main):
            if not weights and (link := pointer.link()):
                with contextlib.suppress(ModelError):  # git-lfs may succeed where a plain request does not
                    return remote(link)
        else:
            model = load(main)
            if not (weights and any(lfs.pointer(main.parent / p) for p in parts(model.graph, self.name))):
                return model
        return self.assemble(folder, self._fetch)

    def _fetch(self, part: str, target: Path) -> None:
        path = self._path(part)
        if pointer := lfs.pointer(path):
            pointer.fetch(target)
        else:
            shutil.copyfile(path, target)
