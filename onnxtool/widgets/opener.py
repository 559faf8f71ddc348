"""Offers the samples, a box for a path or URL, and an upload."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import traitlets

from onnxtool.core import cleanup
from onnxtool.core.errors import InputError, OutputError
from onnxtool.draw.frontend import bundle
from onnxtool.widgets.panel import Panel

_MODEL_SUFFIXES = (".onnx", ".xml")


class Opener(Panel):
    """Calls `chosen` with what `load` takes."""

    _esm = bundle("opener.js")
    _css = bundle("opener.css")

    _samples: traitlets.List[Any] = traitlets.List().tag(sync=True)

    def __init__(self, chosen: Callable[[Any], None]) -> None:
        from onnxtool import samples

        super().__init__(_samples=samples.table().to_dict("records"))
        self._chosen = chosen
        self._folder: Path | None = None

    def _on_sample(self, name: str) -> None:
        from onnxtool import samples

        self._chosen(samples.load(name))

    def _on_path(self, path: str) -> None:
        self._chosen(path.strip().strip("\"'"))  # "Copy as path" adds quotes

    def _on_begin(self) -> None:
        self._folder = cleanup.new_folder()  # it outlives this widget, as the model may

    def _on_chunk(self, data: memoryview, name: str) -> None:
        """Files come in pieces, since Jupyter drops the connection on a message over 10 MB."""
        written = False
        try:
            assert self._folder
            with (self._folder / PureWindowsPath(name).name).open("ab") as file:
                file.write(data)
            written = True
        except OSError as error:
            raise OutputError(f"Cannot store {name}: {error.strerror}. Free space or set TMPDIR.") from error
        finally:
            self.send({"written": written})

    def _on_end(self) -> None:
        assert self._folder
        files = sorted(self._folder.iterdir())
        models = [file for file in files if file.suffix.lower() in _MODEL_SUFFIXES]
        if len(models or files) != 1:
            raise InputError("Upload one model at a time, together with its weights files if it has any.")
        self._chosen((models or files)[0])
