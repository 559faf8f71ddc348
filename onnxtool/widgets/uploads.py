"""Files that come from the browser."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from onnxtool.core import cleanup
from onnxtool.core.errors import OutputError
from onnxtool.widgets.panel import Panel


class Receiver(Panel):
    """The Python half of `upload.js`. A subclass says what is done with the files that were `received`."""

    def received(self, files: dict[PurePosixPath, Path]) -> None:
        """`files` maps each path, as the browser gave it, to where its content lies. Distrust the former."""
        raise NotImplementedError

    def _on_begin(self) -> None:
        self._folder = cleanup.new_folder()  # it outlives this widget, as what is in it may
        self._files: dict[PurePosixPath, Path] = {}

    def _on_chunk(self, data: memoryview, name: str) -> None:
        """Files come in pieces, since Jupyter drops the connection on a message over 10 MB."""
        written, given = False, PurePosixPath(name.replace("\\", "/"))
        try:
            if given not in self._files:
                (folder := self._folder / str(len(self._files))).mkdir()
                self._files[given] = folder / given.name.rpartition(":")[2]
            with self._files[given].open("ab") as file:
                file.write(data)
            written = True
        except OSError as error:
            raise OutputError(f"Cannot store {name}: {error.strerror}. Free space or set TMPDIR.") from error
        finally:
            self.send({"written": written})

    def _on_end(self) -> None:
        self.received(self._files)
