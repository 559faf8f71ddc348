"""Offers the samples, a box for a path or URL, and an upload."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import traitlets

from onnxtool.draw.frontend import bundle
from onnxtool.widgets.model_upload import ModelUpload
from onnxtool.widgets.uploads import Receiver


class Opener(Receiver):
    """Calls `chosen` with what `load` takes. `missing` lists the weights files that an upload still lacks."""

    _esm = bundle("opener.js")
    _css = bundle("opener.css")

    missing: traitlets.List[str] = traitlets.List().tag(sync=True)
    _samples: traitlets.List[Any] = traitlets.List().tag(sync=True)

    def __init__(self, chosen: Callable[[Any], None]) -> None:
        from onnxtool import samples

        super().__init__(_samples=samples.table().to_dict("records"))
        self._chosen = chosen
        self.upload = ModelUpload()

    def forget_upload(self) -> None:
        self.upload, self.missing = ModelUpload(), []

    def _on_sample(self, name: str) -> None:
        from onnxtool import samples

        self._chosen(samples.load(name))

    def _on_path(self, path: str) -> None:
        self._chosen(path.strip().strip("\"'"))  # "Copy as path" adds quotes

    def received(self, files: dict[PurePosixPath, Path]) -> None:
        def chosen(path: Path) -> None:
            self.missing = self.upload.missing
            self._chosen(path)

        self.upload.add(files, chosen)
