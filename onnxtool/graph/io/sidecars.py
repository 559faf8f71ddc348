"""The output rule for models, whose weights may lie in a file beside them that nobody named."""

from __future__ import annotations

import contextlib
import glob
import mmap
import os
import re
import zipfile
from collections.abc import Collection
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto

from onnxtool.core import files
from onnxtool.core.errors import ModelError
from onnxtool.graph import walk
from onnxtool.graph.io import wire
from onnxtool.graph.io.source import FileSource
from onnxtool.graph.io.weights import location
from onnxtool.graph.types import tensor_bytes

_MAX_TEXT = 64 << 20
_TEXT = re.compile(r"\.(py|json|onnxtxt|onnxtext|textproto|txtpb|pbtxt|prototxt)\b")
_WEIGHTS = (".bin", ".data", ".npz", ".onnx_data")
# How the files that we write begin.
_BEGINNINGS = {
    ".onnx": b"\x08",
    ".onnxtxt": b"<",
    ".xml": b"<?xml",
    ".py": b'"""Rebuilds the model ',
    ".mlir": b"module",
    ".vmfb": b"PK",
}


class ModelOutput(files.Output):
    """The weights of the model that the user named go with it, unless another model reads them too."""

    def recognized(self) -> Collection[Path]:
        found = [path for path in self.folder.glob("*.optimized.onnx") if _is_optimized(path)]
        for module in filter(_is_our_module, self.folder.glob("*.vmfb")):
            pair = files.written_together([module, module.with_suffix(".mlir")])
            found += pair if module in pair else [module]
        if self.named and self.named.is_file():
            beside = self.folder.glob(f"{glob.escape(self.named.stem)}.*")
            found += [path for path in beside if path.suffix in _WEIGHTS and _fills(self.named, path)]
        return found

    def plausible(self, path: Path) -> bool:
        if path.suffix in _WEIGHTS:
            return any(_fills(model, path) for model in _readers(path))
        return path.suffix in _BEGINNINGS and files.head(path, 64).startswith(_BEGINNINGS[path.suffix])

    def other_reader(self, path: Path, targets: Collection[Path]) -> Path | None:
        if path.suffix not in _WEIGHTS or not path.is_file():
            return None
        replaced = set(map(os.path.realpath, targets))
        return next((model for model in _readers(path) if os.path.realpath(model) not in replaced), None)


def _readers(weights: Path) -> list[Path]:
    """The models beside a file of weights that read it, whatever they are called."""
    beside = sorted(path for path in weights.parent.iterdir() if path != weights and os.path.isfile(path))
    return [path for path in beside if _extent(path, weights) is not None]


def _fills(model: Path, weights: Path) -> bool:
    """Whether `weights` holds what `model` reads there, and nothing more."""
    if not weights.is_file():
        return False
    if model.suffix == ".py" and not zipfile.is_zipfile(weights):
        return False
    return _extent(model, weights) == weights.stat().st_size


def _extent(model: Path, weights: Path) -> int | None:
    """How far into `weights` a model reads; None if it does not. A text is taken to read all of it."""
    start = files.head(model, 1024)
    if model.suffix.lower() == ".xml" and model.stem == weights.stem and weights.suffix == ".bin":
        if b"<net" not in start:
            return None
        spans = re.findall(rb'offset="(\d{1,19})"\s+size="(\d{1,19})"', files.head(model, 4 * _MAX_TEXT))
        return max((int(offset) + int(size) for offset, size in spans), default=0)
    if start.startswith(b"\x08"):  # ir_version always comes first
        return _onnx_extent(model, weights)
    # A script or a JSON file of the user's may mention the weights without being a model.
    is_model = start.startswith(_BEGINNINGS[".py"]) or re.search(rb"ir_?[vV]ersion", start)
    if is_model and _TEXT.search(model.name):
        quoted = rb"""["']%b["']""" % re.escape(os.fsencode(weights.name))
        return weights.stat().st_size if re.search(quoted, files.head(model, _MAX_TEXT)) else None
    return None


def _onnx_extent(model: Path, weights: Path) -> int | None:
    if (proto := _structure(model)) is None:
        return None
    ends = []
    for tensor in walk.tensors(proto):
        if (place := location(tensor)) and model.parent / place == weights:
            info = {entry.key: int(entry.value) for entry in tensor.external_data if _is_size(entry.value)}
            ends.append(info.get("offset", 0) + info.get("length", tensor_bytes(tensor)))
    return max(ends, default=None)


def _is_size(text: str) -> bool:
    return text.isdecimal() and len(text) < 20


def _is_optimized(path: Path) -> bool:
    """Whether ONNX Runtime saved this model: it lists all of its own domains, used or not."""
    proto = _structure(path) if path.is_file() else None
    return proto is not None and any(each.domain == "com.microsoft.nchwc" for each in proto.opset_import)


def _is_our_module(path: Path) -> bool:
    """IREE keeps the path of its source in a module, and ours lay in a staging folder."""
    if not files.head(path, 1):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(files.STAGE.encode()) >= 0


def _structure(path: Path) -> ModelProto | None:
    with contextlib.suppress(ModelError, wire.Malformed, DecodeError):
        return ModelProto.FromString(wire.structure(FileSource(path)))
    return None
