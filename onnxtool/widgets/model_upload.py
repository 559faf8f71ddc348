"""A model that comes from the browser, with weights files that may come after it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from onnxtool.core.errors import InputError, ModelError
from onnxtool.graph import walk
from onnxtool.graph.io import wire
from onnxtool.graph.io.source import check_location
from onnxtool.graph.io.weights import location
from onnxtool.model import load

_MODEL_SUFFIXES = (".onnx", ".xml")


class ModelUpload:
    """`path` is where the model lies, and `missing` lists the weights files that it still lacks."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.missing: list[str] = []
        self._locations: list[str] = []

    def add(self, files: dict[PurePosixPath, Path], chosen: Callable[[Path], None]) -> None:
        """A model, its weights, or both. The weights go where the model looks for them."""
        models = [name for name in files if name.suffix.lower() in _MODEL_SUFFIXES]
        is_weights = any(_match(wanted, files) for wanted in self._locations)
        if not (models or is_weights or self.missing) and len(files) == 1:
            models = list(files)
        if len(models) == 1:
            model = files.pop(models[0])
            self.path, self._locations = model, _weights_files(model)
        elif self.missing and not (models or is_weights):
            raise InputError(f"That is not what the model lacks. Upload {', '.join(self.missing[:5])}.")
        elif models or not is_weights:
            raise InputError("Upload one model at a time. Its weights files can come with it or after it.")
        assert self.path
        folder = self.path.parent
        places = {wanted: name for wanted in self._locations if (name := _match(wanted, files))}
        for wanted, name in places.items():
            rivals = [_common(other, name) for other in self._locations if other != wanted]
            if _common(wanted, name) > max(rivals, default=0) and folder / wanted != self.path:
                (folder / wanted).parent.mkdir(parents=True, exist_ok=True)
                files[name].replace(folder / wanted)
        self.missing = [wanted for wanted in self._locations if not (folder / wanted).is_file()]
        chosen(self.path)
        if unsure := [wanted for wanted in self.missing if wanted in places]:
            raise InputError(f"Several weights files are named like {unsure[0]}. Upload their whole folder.")


def _weights_files(model: Path) -> list[str]:
    """Where the model looks for them, within its own folder."""
    graph, found = load(model).graph, []
    if graph.format != "onnx":
        return [f"{model.stem}.bin"] if graph.has_sidecar else []
    for name in dict.fromkeys(map(location, walk.tensors(graph.proto))):
        if name and name != wire.IN_SOURCE:
            with contextlib.suppress(ModelError):  # a row of `problems` tells
                check_location(name)
                found.append(name)
    return found


def _common(wanted: str, name: PurePosixPath) -> int:
    """How many steps the two paths share at their ends."""
    pairs = zip(reversed(PurePosixPath(wanted).parts), reversed(name.parts), strict=False)
    same = [one == other for one, other in pairs]
    return [*same, False].index(False)


def _match(wanted: str, files: dict[PurePosixPath, Path]) -> PurePosixPath | None:
    best = max(files, key=lambda name: (_common(wanted, name), -len(name.parts)), default=None)
    return best if best and _common(wanted, best) else None
