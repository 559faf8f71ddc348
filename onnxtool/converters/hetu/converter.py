"""Reads a Hetu executor for the exporter."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxtool.converters import catalog
from onnxtool.converters.convert import FilePath, convert
from onnxtool.converters.exporter import DEFAULT_OPSET, Exporter
from onnxtool.converters.hetu import recording
from onnxtool.converters.hetu.handlers import SETTINGS, array, handlers
from onnxtool.converters.job import ConversionError
from onnxtool.converters.result import ConvertResult
from onnxtool.converters.trace import Step, Trace
from onnxtool.core.errors import InputError, ModelError
from onnxtool.core.files import PathLike
from onnxtool.model import Model

_LEAVES = ("PlaceholderOp", "DataloaderOp")


class HetuExporter(Exporter):
    """ONNX, from a Hetu graph or a recording of one."""

    name = "hetu"
    opsets = range(11, 24)
    handlers = handlers

    def read(self, source: Any) -> Model | None:
        if not isinstance(source, str | os.PathLike) or not recording.is_recording(source):
            return super().read(source)
        path = Path(source).expanduser().absolute()
        try:
            model = trace(*recording.load(path), path.stem)
        except (InputError, TypeError, ValueError, KeyError) as error:
            raise ModelError(f"{path.name} is not a whole Hetu recording: {error}") from error
        model.graph.protect([path, path.with_suffix(".npz")])
        return model


def export(
    executor: Any,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    onnx_save_dir: PathLike,
    job_name: str | None = None,
    *,
    opset: int = DEFAULT_OPSET,
    batch: str | None = None,
) -> ConvertResult:
    """Write what lies between the nodes `inputs` and `outputs` to the ONNX file `onnx_save_dir`.

    `executor` is a Hetu Executor, or one of its sub-executors, that has run once. With `batch`, the first
    dimension of the inputs is symbolic and has that name. Raises `ConversionError`, which names every node
    that cannot be exported.
    """
    model = trace(executor, inputs, outputs, str(job_name or "hetu"))
    # Despite its name this is a file to Hetu's own exporter, whatever its suffix.
    is_path = isinstance(onnx_save_dir, str | os.PathLike)
    out = FilePath(os.fspath(onnx_save_dir)) if is_path else onnx_save_dir
    result = convert(model, catalog.get("hetu"), out=out, opset=opset, batch=batch)
    if not result.ok:
        raise ConversionError(result.findings) from result.error
    return result


def trace(executor: Any, inputs: Sequence[Any], outputs: Sequence[Any], name: str) -> Trace:
    for what, nodes in (("inputs", inputs), ("outputs", outputs)):
        if not isinstance(nodes, list | tuple) or not all(hasattr(node, "op_type") for node in nodes):
            raise InputError(f"`{what}` must be a list of Hetu nodes.")
    parts = list(executor.subexecutor.values()) if hasattr(executor, "subexecutor") else [executor]
    if not parts or not all(hasattr(part, "node_to_shape_map") for part in parts):
        raise InputError(
            f"`executor` must be a Hetu Executor or SubExecutor, not a {type(executor).__name__}."
        )
    # Sub-executors run with different batch sizes, so the shapes should all come from one of them.
    parts.sort(
        key=lambda part: (
            -sum(node in part.node_to_shape_map for node in outputs),
            not getattr(part, "inference", False),
        )
    )
    shapes = ChainMap(*(part.node_to_shape_map for part in parts))
    stored = getattr(executor, "config", None) or parts[0].config
    fed = set(map(id, inputs))

    def describe(node: Any) -> Step:
        step = Step(
            node.op_type, node.inputs, node.name, shapes.get(node), getattr(node, "dtype", np.float32)
        )
        if node.op_type in _LEAVES and id(node) not in fed:
            step.weight = _weight(node, stored.placeholder_to_arr_map)
        elif step.shape is None:
            raise InputError(
                f"The shape of {node.name} is not known. Hetu works shapes out as it runs, so call "
                "`executor.run` once, on a graph that has this node, before the export."
            )
        step.attributes = {key: held for key in SETTINGS if (held := getattr(node, key, None)) is not None}
        return step

    return Trace("hetu", describe, inputs, outputs, name)


def _weight(node: Any, stored: Any) -> np.ndarray[Any, Any]:
    if getattr(node, "shape", None) is None:
        raise InputError(f"The outputs depend on {node.name}, which is fed. Add it to `inputs`.")
    held = stored.get(node)
    held = getattr(node, "tensor_value", None) if held is None else held
    if held is None or not (hasattr(held, "asnumpy") or isinstance(held, np.ndarray)):
        raise InputError(f"The executor holds no dense value for the weight {node.name}. Load it first.")
    return array(held)
