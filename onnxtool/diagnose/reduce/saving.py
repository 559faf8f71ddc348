"""Puts bug reports into the user's folder."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from onnxtool.core import files, progress
from onnxtool.core.errors import OutputError
from onnxtool.diagnose.reduce.bug_report import DATA, is_report


def report_folder(out: files.PathLike) -> Path:
    if isinstance(out, str | os.PathLike):
        path = Path(out).expanduser().absolute()
        if os.path.isdir(path) or not (os.path.exists(path) or path.suffix.lower() == ".onnx"):
            return path
    raise OutputError(f"A bug report is a folder, with model.onnx in it. Name a folder, not {str(out)!r}.")


def save(
    writers: Mapping[str, Callable[[Path], None]], folder: files.PathLike, protect: list[Path]
) -> list[Path]:
    """Each of `writers` fills the subfolder of its name with one report."""
    if not writers:
        return []
    folder = report_folder(folder)
    with progress.unlogged(), files.staged(folder, protect=protect) as stage:
        for place, write in writers.items():
            (stage / place).mkdir(exist_ok=True)
            write(stage / place)
            for path in (stage / place).iterdir():
                if (folder / place / path.name).exists() and not is_report(folder / place):
                    raise OutputError(
                        f"The report would replace {folder / place / path.name}. Choose a folder of its own."
                    )
        written = sorted(folder / path.relative_to(stage) for path in stage.rglob("*") if path.is_file())
    for place in writers:  # an earlier report may have had more inputs or outputs
        for path in {*(folder / place / DATA).glob("*put_*.pb")}.difference(written):
            path.unlink()
    return written
