"""A model that a sweep has found: what tells its content from others', and how to get at it."""

from __future__ import annotations

import abc
import hashlib
import shutil
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from onnxtool.core import cleanup, files
from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.io import wire
from onnxtool.graph.io.read import read
from onnxtool.graph.io.source import ForbiddenLocation, check_location
from onnxtool.graph.io.weights import ZEROS, location
from onnxtool.model import Model, load

SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext")


@dataclass(slots=True)
class Entry(abc.ABC):
    """A `part` is the model's own file (""), or the location of a file of weights beside it."""

    name: str  # the relative path that results show
    address: str

    def stamp(self, part: str) -> str | None:
        """Something cheap that changes whenever the part does, if there is such a thing."""
        return None

    def digest(self, part: str) -> str | None:
        """A hash of the part's content. Without one, results are not stored."""
        return None

    def is_remote(self) -> bool:
        return False

    @abc.abstractmethod
    def load(self, folder: Path, *, weights: bool) -> Model:
        """Open the model. What must be fetched goes to `folder`; without `weights`, as little as can be."""

    def open(self, kept: Path | None = None) -> Model:
        """The model with its weights. Downloads go to the folder `kept`, or last as long as the model."""
        folder = kept or cleanup.new_folder()
        model = self.load(folder, weights=True)
        if not kept:
            weakref.finalize(model.graph.weights, shutil.rmtree, folder, ignore_errors=True)
        return model

    def assemble(self, folder: Path, fetch: Callable[[str, Path], None]) -> Model:
        """Open the model in `folder`, once `fetch(part, file)` has brought each part that is not there."""

        def bring(part: str, target: Path) -> None:
            if not (target.is_file() and sha256(target) == self.digest(part)):
                with files.named(target).staged() as stage:
                    fetch(part, stage / target.name)

        check_location(self.name)
        main = folder / self.name
        bring("", main)
        beside = parts(load(main).graph, self.name)
        for part in beside:
            bring(part, main.parent / part)
        return load(main)


def parts(graph: Graph, name: str) -> list[str]:
    """The files of weights that lie beside the model called `name`."""
    if graph.format == "openvino":
        return [PurePosixPath(name).with_suffix(".bin").name]
    found = {location(tensor) for tensor in walk.tensors(graph.proto)} - {wire.IN_SOURCE, ZEROS}
    return sorted(part for part in found if part and _is_beside(part))


def _is_beside(part: str) -> bool:
    try:
        check_location(part)
    except ForbiddenLocation:
        return False  # the reader refuses it, when a backend asks for the weights
    return True


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remote(address: str) -> Model:
    """A model's structure. Should its weights be needed after all, they stay out of the hub's cache."""
    return Model(read(address, cache=False))


class Url(Entry):
    def load(self, folder: Path, *, weights: bool) -> Model:
        return remote(self.address)
