"""Opens whatever the user has as a `Graph`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from onnx import ModelProto

from onnxtool.core import progress
from onnxtool.core.errors import ModelError, did_you_mean
from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.io import onnx_file, wire
from onnxtool.graph.io.source import BytesSource, FileSource, Source
from onnxtool.graph.io.weights import location
from onnxtool.graph.openvino import graph as openvino_graph
from onnxtool.graph.openvino import ir_file


def read(given: Any, *, cache: bool = True) -> Graph:
    """Without `cache`, what is downloaded from the hub is temporary, and goes away with the graph."""
    if isinstance(given, ModelProto):
        return onnx_file.from_proto(given)
    if type(given).__name__ == "Model" and type(given).__module__.startswith("openvino"):
        return openvino_graph.from_model(given)
    if isinstance(given, str) and re.match(r"(?i)\s*[a-z][a-z0-9]+://", given):
        with progress.shown():
            return _from_url(given.strip(), cache)
    return _from_source(_source(given))


def _from_source(source: Source) -> Graph:
    return (openvino_graph if ir_file.is_ir(source) else onnx_file).from_source(source)


def _from_url(url: str, cache: bool) -> Graph:
    scheme = url.partition(":")[0].lower()
    if scheme == "file":
        from urllib.request import url2pathname

        return read(Path(url2pathname(url[7:].removeprefix("localhost"))))
    if scheme not in ("http", "https", "hf"):
        raise ModelError(f"Cannot open {scheme}:// addresses. Give an https:// URL, or download the file.")
    from onnxtool.graph.io import http, hub  # requests is slow to import

    place = hub.locate(url)
    source = (hub.HubSource(place, cache=cache) if place else http.UrlSource(url)).open()
    graph = _from_source(source)
    if graph.format == "onnx":
        files = {location(tensor) for tensor in walk.tensors(graph.proto)}
        source.companions = sorted(file for file in files if file and file != wire.IN_SOURCE)
    return graph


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
        if path.suffix == ".bin" and os.path.isfile(xml := path.with_suffix(".xml")):
            raise ModelError(f"{path.name} holds only the weights of an OpenVINO model. Open {xml}.")
        return FileSource(path)
    if os.path.isdir(path):
        inside = sorted(file.name for suffix in ("onnx", "xml") for file in path.glob(f"*.{suffix}"))
        example = f", such as {path / inside[0]}" if inside else ""
        raise ModelError(f"{path} is a folder. Give the path of a model file{example}.")
    if os.path.exists(path):
        raise ModelError(f"{path} is not a regular file. Save the model to a file first.")
    if os.path.islink(path):
        raise ModelError(f"{path} is a link to {os.readlink(path)}, which is missing. Restore that file.")
    near = [file.name for file in path.parent.glob("*")] if os.path.isdir(path.parent) else []
    raise ModelError(
        f"There is no file {str(path)[:300]}.{did_you_mean(path.name, near) or ' Check the path.'}"
    )
