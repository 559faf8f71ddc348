"""Finds a backend by its name, and tells which ones can be used here."""

from __future__ import annotations

import contextlib
import importlib.metadata
import inspect
import os
import pkgutil
import platform
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from onnxtool.backends.base import Backend
from onnxtool.backends.build import Flags
from onnxtool.backends.command import Command
from onnxtool.core import wiring
from onnxtool.core.errors import BackendError, OnnxToolError, did_you_mean
from onnxtool.core.files import PathLike
from onnxtool.graph.graph import Graph

if TYPE_CHECKING:
    import pandas as pd

ENTRY_POINTS = "onnxtool.backends"

# Named, not imported, so that a backend loads on first use. Those of higher parts come as entry points.
_BUILT_IN = {
    "onnxruntime": "onnxtool.backends.onnxruntime.backend:OnnxRuntime",
    "openvino": "onnxtool.backends.openvino.backend:OpenVino",
    "qnn": "onnxtool.backends.qnn:Qnn",
    "webgpu": "onnxtool.backends.webgpu:WebGpu",
    "iree": "onnxtool.backends.iree.backend:Iree",
    "onnx-mlir": "onnxtool.backends.onnx_mlir:OnnxMlir",
    "tensorrt-rtx": "onnxtool.backends.tensorrt_rtx.backend:TensorRtRtx",
    "opencv": "onnxtool.backends.opencv.backend:OpenCv",
    "tract": "onnxtool.backends.tract.backend:Tract",
    "tvm": "onnxtool.backends.tvm.backend:Tvm",
}
_GENERAL = ("onnxruntime", "openvino", "iree", "onnx-mlir")  # the rest stand for a target of their own
_OP_TABLE = "onnxtool.backends.tables.table:OpTable"


def names() -> list[str]:
    """The built-in backends, then those that packages add."""
    return list(dict.fromkeys([*_BUILT_IN, *_added()]))


def usual(model_format: str = "onnx") -> str:
    """The backend to offer first for a model."""
    return "onnxruntime" if model_format == "onnx" else "openvino"


def means_all(backend: Any) -> bool:
    """Whether it is "all", which on the command line comes as a list."""
    return backend in ("all", ["all"])


def installed(among: Sequence[str] = ()) -> tuple[list[Backend], list[str]]:
    """The backends that can be used with no service being contacted, and the names of the rest."""
    usable, rest = [], []
    for name in among or names():
        with contextlib.suppress(OnnxToolError):
            if not (found := find(name)).why_unlisted():
                usable.append(resolve(found))
                continue
        rest.append(name)
    return usable, rest


def runtimes() -> list[Backend]:
    """The general-purpose backends that are installed and can run models."""
    return [found for found in installed(_GENERAL)[0] if found.runs_models and not found.predicts]


def _added() -> dict[str, importlib.metadata.EntryPoint]:
    return {entry.name.lower(): entry for entry in importlib.metadata.entry_points(group=ENTRY_POINTS)}


def backend(name: Any, *, flags: Flags = (), python: PathLike | None = None) -> Backend:
    """A backend with settings of its own, which any verb takes in place of a name.

    `flags` go to the runtime or compiler. `python` is another interpreter, whose runtime is to be used.
    """
    found = find(name).with_flags(flags)
    return resolve(found if python is None else found.with_python(os.fspath(python)))


def resolve(backend: Any, graph: Graph | None = None) -> Backend:
    """The backend that `name`, `name:device`, a command, an op table's path or an object stands for."""
    backend = find(backend)
    if graph and graph.format not in backend.formats:
        raise BackendError(
            f"{backend.name} cannot read OpenVINO IR. Use the openvino backend, or the ONNX model."
        )
    try:
        backend.prepare()
    except BackendError as error:
        name = backend.name.partition(":")[0]
        if not ("No module named" in str(error) and _lacks_wheel(name)):
            raise
        raise BackendError(
            f"{name} has no wheel for {platform.system()} on {platform.machine()}, so its extra installs "
            "nothing here. Use another machine, or a build of your own."
        ) from error
    return backend


def _lacks_wheel(extra: str) -> bool:
    """Whether the markers of this extra leave nothing to install on this platform."""
    from packaging.requirements import Requirement

    lines = importlib.metadata.requires("onnxtool-jupyter") or ()
    markers = [Requirement(line).marker for line in lines if f'extra == "{extra}"' in line]
    return bool(markers) and not any(marker and marker.evaluate({"extra": extra}) for marker in markers)


def find(backend: Any) -> Backend:
    """Like `resolve`, without asking whether it can be used here."""
    if isinstance(backend, os.PathLike):
        backend = pkgutil.resolve_name(_OP_TABLE)(backend)
    elif isinstance(backend, str):
        backend = _from_text(backend.strip())
    if not isinstance(backend, Backend):
        raise BackendError(f"A backend is a name ({', '.join(names())}) or a Backend, not {backend!r}.")
    return backend


def _from_text(text: str) -> Any:
    if "{model}" in text:
        return Command(text)
    if means_all(text):
        raise BackendError('"all" stands alone, without flags, and only in `check`, `sweep` and `matrix`.')
    name, _, device = text.partition(":")
    if name.lower() in _BUILT_IN:
        return _make(name, pkgutil.resolve_name(_BUILT_IN[name.lower()]), device)
    if entry := _added().get(name.lower()):
        try:
            found = entry.load()
            return found if isinstance(found, Backend) and not device else _make(name, found, device)
        except OnnxToolError:
            raise
        except Exception as error:
            raise BackendError(
                f"The backend {name} ({entry.value}) does not load: {error}. Reinstall its package."
            ) from error
    if converter := wiring.converter_backend(text):
        return converter
    if text.lower().endswith(".onnx"):
        raise BackendError(
            f'{text} is a model, where a backend such as "onnxruntime" belongs. To set two models side by '
            "side, use `diff`, or `compare` with `original`."
        )
    is_path = " " not in text and (os.path.dirname(text) or os.path.splitext(name)[1])
    if is_path or os.path.isfile(os.path.expanduser(text)):
        return pkgutil.resolve_name(_OP_TABLE)(text)
    raise BackendError(
        f"There is no backend {text!r}.{did_you_mean(name, names())} Choose from: {', '.join(names())}; "
        'or give the path of an op table, or a command such as "mycc {model}".'
    )


def _make(name: str, make: Callable[..., Any], device: str) -> Any:
    if device and not (callable(make) and inspect.signature(make).parameters):
        raise BackendError(f"{name} has no devices to choose from. Leave out `:{device}`.")
    return make(device) if device else make()


def table(asked: Sequence[str] = ()) -> pd.DataFrame:
    """A row per backend: whether it can be used here, its version, and a note, such as how to get it.

    Whether it can be used is None for one that only a service could vouch for, unless it is `asked` about.
    """
    import pandas as pd

    for name in asked:
        if name.partition(":")[0].lower() not in names():
            raise BackendError(f"There is no backend {name!r}.{did_you_mean(name, names())}")
    rows: list[tuple[str, bool | None, str, str]] = []
    for name in asked or names():
        try:
            backend = _from_text(name)
            if not asked and isinstance(backend, Backend) and (why := backend.why_unlisted()):
                rows.append((name, None, "", f"{why} Run `onnxtool backends {name}` to find out."))
                continue
            backend = resolve(backend)
            rows.append((name, True, backend.version(), backend.about()))
        except OnnxToolError as error:
            rows.append((name, False, "", str(error)))
    return pd.DataFrame(rows, columns=["backend", "available", "version", "note"])
