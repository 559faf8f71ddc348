"""The row under the explorer's buttons: the device, the flags, the inputs and the output folder."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import traitlets

from onnxtool.backends import catalog
from onnxtool.backends.base import Backend
from onnxtool.core.display import count
from onnxtool.core.errors import InputError, OnnxToolError
from onnxtool.draw.frontend import bundle
from onnxtool.widgets.given import variables
from onnxtool.widgets.session import Session, family, is_several
from onnxtool.widgets.uploads import Receiver


class Settings(Receiver):
    """A view of a session. `change(edit)` is to call `edit(session)`. `out` and `mode` change no verdict."""

    _esm = bundle("settings.js")
    _css = bundle("settings.css")

    _NOTICES = ("variables",)

    out = traitlets.Unicode().tag(sync=True)
    mode = traitlets.Unicode().tag(sync=True)  # a flag that chooses what Compile emits
    _modes = traitlets.Dict().tag(sync=True)
    _shown = traitlets.Dict().tag(sync=True)

    def __init__(self, change: Callable[[Callable[[Session], None]], None]) -> None:
        super().__init__()
        self._change = change
        self._backend: Any = None
        self._device: str | None = None  # the usual one, if there are any to choose from
        self._judged: Any = None
        self._inputs: dict[str, Any] = {}

    @property
    def folder(self) -> Path:
        """Where to write what must outlast the kernel. `out` may name a file for Compile."""
        out = Path(self.out.strip()).expanduser()
        return out.parent if out.suffix and not out.is_dir() else out

    def show(self, session: Session) -> None:
        settings = session.settings
        if settings.backend != self._backend:
            self._follow_backend(settings.backend)
        if (judged := (session.original, settings.options, session.typed_inputs)) != self._judged:
            self._judged, self._inputs = judged, _inputs(session)
            self._error = self._inputs["about"] if self._inputs["kind"] == "unusable" else ""
        shown = {"inputs": self._inputs}
        if not is_several(settings.backend):
            shown["flags"] = {"text": settings.flags, "hint": "the backend's defaults"}
        if self._device is not None:
            shown["device"] = {"text": settings.backend.partition(":")[2], "hint": self._device}
        self._shown = shown

    def _follow_backend(self, backend: Any) -> None:
        self._backend, self._device, modes = backend, None, {}
        named = isinstance(backend, str) and family(backend) in catalog.names()
        if named or isinstance(backend, Backend):
            with contextlib.suppress(OnnxToolError):  # the job that uses it will say so
                found = catalog.find(family(backend) if named else backend)
                modes = found.modes()
                if named and (parameters := list(inspect.signature(type(found)).parameters.values())):
                    usual = parameters[0].default
                    self._device = usual if isinstance(usual, str) else ""
        if modes != self._modes:
            self._modes, self.mode = modes, ""

    def _on_set(self, name: str, text: str) -> None:
        def edit(session: Session) -> None:
            if name == "inputs":
                session.type_inputs(text)
            elif name == "flags":
                session.change(flags=text.strip())
            else:
                session.change(backend=f"{family(session.settings.backend)}:{text.strip()}".rstrip(":"))

        self._judged = None
        self._change(edit)

    def _on_clear(self) -> None:
        self._change(lambda session: session.give(**dict.fromkeys(session.settings.options or ())))

    def _on_variables(self) -> None:
        self.send({"variables": [name for name, value in variables().items() if _could_be_inputs(value)]})

    def received(self, files: dict[PurePosixPath, Path]) -> None:
        if len(files) != 1:
            raise InputError("Upload one .npz file with all the inputs, or an .npy file for an only input.")
        self._change(lambda session: session.give(inputs=next(iter(files.values()))))


def _could_be_inputs(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        first = next(iter(value.values() if isinstance(value, Mapping) else value), None)
        return isinstance(first, Mapping) or hasattr(type(first), "__array__")
    return hasattr(type(value), "__array__") and not hasattr(type(value), "columns")


def _inputs(session: Session) -> dict[str, Any]:
    """The box's text, and whose inputs a run would get."""
    options = dict(session.settings.options or {})
    shown = {"given": bool(options), "hint": "an .npz, an .npy or a variable"}
    kind, label, about = "made-up", "made up", "Seeded values. A fault may show only on real ones."
    if given := options.pop("inputs", None):
        shown["text"] = session.typed_inputs or given.variable() or ""
        is_path = isinstance(given.value, str | Path)
        shown["hint"] = Path(given.value).name if is_path else "given from Python"
        kind, label, about = _whose(session, given.value)
    label += "".join(f", {name}={given.code()}" for name, given in options.items())
    return shown | {"kind": kind, "label": label, "about": about}


def _whose(session: Session, inputs: Any) -> tuple[str, str, str]:
    from onnxtool.experiment.inputs.given import given_samples

    graph, typed = session.original.graph, session.typed_inputs
    if typed.isidentifier() and typed not in variables() and not Path(typed).exists():
        return "unusable", "not found", f"There is no variable or file named {typed}."
    try:
        samples = given_samples(graph, inputs)
    except OnnxToolError as error:
        return "unusable", "not usable", str(error)
    if rest := [value.name for value in graph.inputs if any(value.name not in each for each in samples)]:
        label = "made up" if not any(samples) else "partly yours"
        return "made-up", label, f"Made up: {', '.join(rest)}"
    label = f"yours, {count(len(samples), 'sample')}" if samples[1:] else "yours"
    return "yours", label, f"Given: {', '.join(samples[0])}"
