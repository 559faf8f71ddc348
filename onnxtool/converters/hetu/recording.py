"""Rebuilds Hetu's objects from a recording: a .json file of nodes, and an .npz file of arrays beside it."""

from __future__ import annotations

import json
import os
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from onnxtool.core.errors import ModelError
from onnxtool.core.files import PathLike

FORMAT_VERSION = 1  # that of a file which states none


class RecordedNode:
    """Has the attributes of a Hetu node, and like one is equal only to itself."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)


def is_recording(path: PathLike) -> bool:
    path = Path(path).expanduser()
    if path.suffix.lower() != ".json" or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return b'"class_name"' in file.read(1 << 20)  # ONNX's own JSON has no such key


def load(path: Path) -> tuple[Any, list[RecordedNode], list[RecordedNode]]:
    """An executor that has run, with its input and output nodes."""
    beside = path.with_suffix(".npz")
    try:
        data = json.loads(path.read_bytes())
        if data.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise ModelError(f"{path.name} is in a newer format than this onnxtool reads. Upgrade onnxtool.")
        with np.load(beside) as arrays:
            return _rebuild(data, arrays)
    except FileNotFoundError:
        raise ModelError(f"The arrays of {path.name} are missing. Put {beside.name} beside it.") from None
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OSError,
        EOFError,
        zipfile.BadZipFile,
    ) as error:
        raise ModelError(
            f"{path.name} or {beside.name} is damaged ({type(error).__name__}: {error}). Record them again."
        ) from error


def _rebuild(data: dict[str, Any], arrays: Any) -> tuple[Any, list[RecordedNode], list[RecordedNode]]:
    nodes: dict[int, RecordedNode] = {}
    shapes = {}
    for item in data["nodes"]:
        own = {key: _unwrap(value, arrays) for key, value in item["attrs"].items()}
        own |= {key: item[key] for key in ("op_type", "name", "id")}
        node = nodes[item["id"]] = RecordedNode(own | {"inputs": [nodes[key] for key in item["inputs"]]})
        shapes[node] = tuple(item["shape"])
    weights = {nodes[int(key)]: arrays[name] for key, name in data["weights"].items()}
    executor = SimpleNamespace(
        node_to_shape_map=shapes, config=SimpleNamespace(placeholder_to_arr_map=weights)
    )
    return executor, [nodes[key] for key in data["inputs"]], [nodes[key] for key in data["outputs"]]


def _unwrap(value: Any, arrays: Any) -> Any:
    match value:
        case {"tuple": items}:
            return tuple(_unwrap(item, arrays) for item in items)
        case {"dtype": name}:
            return np.dtype(name).type
        case {"array": key}:
            return arrays[key]
        case {"opaque": _}:
            return None
        case list():
            return [_unwrap(item, arrays) for item in value]
    return value
