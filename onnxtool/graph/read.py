"""Opens whatever the user has as a `Graph`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from onnx import ModelProto

from onnxtool.core.errors import ModelError, did_you_mean
from onnxtool.graph import onnx_file
from onnxtool.graph.graph import Graph
from onnxtool.graph.source import BytesSource, FileSource, Source


def read(given: Any) -> Graph:
    if isinstance(given, ModelProto):
        return onnx_file.from_proto(given)
    return onnx_file.from_source(_source(given))


def _source(given: Any) -> Source:
    if isinstance(given, bytes | bytearray | memoryview):
        return BytesSource(bytes(given))
    if isinstance(given, str | os.PathLike):
        return _file(Path(given).expanduser())
    raise ModelError(
        f"Cannot open a {type(given).__name__} as a model. "
        "Give a path, a URL, bytes, an onnx.ModelProto or an openvino.Model."
    )


def _file(path: Path) -> FileSource:
    if os.path.isfile(path):
        return FileSource(path)
    if os.path.isdir(path):
        inside = sorted(file.name for file in path.glob("*.onnx"))
        example = f", such as {path / inside[0]}" if inside else ""
        raise ModelError(f"{path} is a folder. Give the path of a model file{example}.")
    if os.path.exists(path):
        raise ModelError(f"{path} is not a regular file. Save the model to a file first.")
    near = [file.name for file in path.parent.glob("*")] if os.path.isdir(path.parent) else []
    raise ModelError(
        f"There is no file {str(path)[:300]}.{did_you_mean(path.name, near) or ' Check the path.'}"
    )
