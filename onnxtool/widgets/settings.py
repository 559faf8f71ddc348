"""The boxes under the explorer's buttons: device, flags, inputs, original and output folder."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import traitlets

from onnxtool.backends import catalog
from onnxtool.backends.base import Backend
from onnxtool.core import cleanup
from onnxtool.core.errors import InputError, OnnxToolError
from onnxtool.draw.frontend import bundle
from onnxtool.widgets.given_boxes import candidates, given_boxes
from onnxtool.widgets.model_upload import ModelUpload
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
        self._given: dict[str, dict[str, Any]] = {}
        self._upload = ModelUpload()

    @property
    def folder(self) -> Path:
        """Where to write what must outlast the kernel. `out` may name a file for Compile."""
        out = Path(self.out.strip()).expanduser()
        return out.parent if out.suffix and not out.is_dir() else out

    def show(self, session: Session) -> None:
        settings = session.settings
        if settings.backend != self._backend:
            self._follow_backend(settings.backend)
        if (judged := (session.opened, settings.options, session.typed)) != self._judged:
            self._judged, self._given = judged, given_boxes(session)
            self._error = next(
                (box["about"] for box in self._given.values() if box["kind"] == "unusable"), ""
            )
        shown = dict(self._given)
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
            if name in self._given:
                session.type_in(name, text)
            elif name == "flags":
                session.change(flags=text.strip())
            else:
                session.change(backend=f"{family(session.settings.backend)}:{text.strip()}".rstrip(":"))

        self._judged = None
        self._change(edit)

    def _on_clear(self, name: str) -> None:
        """Options that were set from Python go with the inputs, whose tag shows them."""

        def edit(session: Session) -> None:
            names = {"original"} if name == "original" else {*(session.settings.options or ())} - {"original"}
            session.give(**dict.fromkeys(names))

        self._change(edit)

    def _on_variables(self, name: str) -> None:
        self.send({"variables": candidates(name)})

    def received(self, files: dict[PurePosixPath, Path]) -> None:
        """Arrays are inputs, and anything else belongs to the original."""

        def give(**options: Any) -> None:
            self._judged = None  # weights may have come for the same model
            self._change(lambda session: session.give(**options))

        if not all(name.suffix.lower() in (".npz", ".npy") for name in files):
            self._upload.add(files, lambda path: give(original=path))
        elif len(files) == 1:
            give(inputs=next(iter(files.values())))
        elif all(name.suffix.lower() == ".npz" for name in files):
            (folder := cleanup.new_folder() / "uploaded samples").mkdir()
            for number, name in enumerate(sorted(files)):
                files[name].replace(folder / f"{number:06}.npz")
            give(inputs=folder)
        else:
            raise InputError("Upload an .npz file for each sample, or one .npy file for an only input.")
