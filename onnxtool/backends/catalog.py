"""Finds a backend by its name."""

from __future__ import annotations

import pkgutil
from typing import Any

from onnxtool.backends.base import Backend
from onnxtool.core.errors import BackendError, did_you_mean
from onnxtool.graph.graph import Graph

# Named, not imported: a backend loads on first use, and converters, which stand above this part, can be one.
_BUILT_IN = {
    "onnxruntime": "onnxtool.backends.onnxruntime:OnnxRuntime",
    "openvino": "onnxtool.backends.openvino:OpenVino",
    "iree": "onnxtool.backends.iree:Iree",
    "onnx-mlir": "onnxtool.backends.onnx_mlir:OnnxMlir",
    "ezpc": "onnxtool.converters.ezpc.backend:EzpcBackend",
}


def names() -> list[str]:
    return list(_BUILT_IN)


def resolve(backend: Any, graph: Graph | None = None) -> Backend:
    """The backend that `name`, `name:device` or an object stands for, ready to take `graph`."""
    if isinstance(backend, str):
        name, _, device = backend.strip().partition(":")
        if name.lower() not in _BUILT_IN:
            raise BackendError(
                f"There is no backend {name!r}.{did_you_mean(name, names())} "
                f"Choose from: {', '.join(names())}."
            )
        make = pkgutil.resolve_name(_BUILT_IN[name.lower()])
        backend = make(device) if device else make()
    if not isinstance(backend, Backend):
        raise BackendError(f"A backend is a name ({', '.join(names())}) or a Backend, not {backend!r}.")
    if graph and graph.format not in backend.formats:
        raise BackendError(
            f"{backend.name} cannot read OpenVINO IR. Use the openvino backend, or the ONNX model."
        )
    backend.prepare()
    return backend
