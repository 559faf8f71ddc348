"""Atomic output: a file appears whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnxtool.core import cleanup
from onnxtool.core.errors import Cancelled, OutputError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def staged(folder: PathLike, *, protect: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder whose files move into `folder` if the block ends without an error.

    Nothing moves if a file would replace one of `protect`, the files of the user's model.
    """
    folder = Path(folder).expanduser().absolute()
    stage = None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=".onnxtool-", dir=folder))
        cleanup.guard(stage)
        try:
            yield stage
        except Exception as error:
            if not isinstance(error, Cancelled):
                _need_room(stage)
            raise
        moves = {file: folder / file.relative_to(stage) for file in stage.rglob("*") if file.is_file()}
        kept = [path for path in protect if path.exists()]
        for target in moves.values():
            if target.is_dir():
                raise OutputError(f"Cannot write {target}: it is a folder. Choose another name.")
            if target.exists() and any(target.samefile(path) for path in kept):
                raise OutputError(f"{target} belongs to the model that was read. Choose another name.")
        for file, target in moves.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
    except OSError as error:
        raise OutputError(
            f"Cannot write to {folder}: {error.strerror or error}. Free some space or choose another place."
        ) from error
    finally:
        if stage:
            shutil.rmtree(stage, ignore_errors=True)
            cleanup.release(stage)


@contextlib.contextmanager
def temporary_room() -> Iterator[None]:
    """For writing a temporary model: a full disk must not pass for the backend's refusal."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write a temporary model: {error}. Free space or set TMPDIR.") from error


def is_utf8(path: Path) -> bool:
    """Whether a backend can be given this path: their bindings take no other bytes."""
    return os.fsencode(path).decode(errors="replace") == str(path)


def _need_room(stage: Path) -> None:
    """Raise `OSError` if the disk is full. Native writers hide that, and the model would get the blame."""
    with tempfile.TemporaryFile(dir=stage) as probe:
        probe.write(bytes(1 << 16))


def write(path: PathLike, content: str | bytes, *, protect: Iterable[Path] = ()) -> Path:
    path = Path(path).expanduser().absolute()
    with staged(path.parent, protect=protect) as stage:
        (stage / path.name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path
