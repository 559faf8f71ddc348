"""Puts bug reports into the user's folder, in place of all that an older report left there."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from onnxtool.core import files, progress
from onnxtool.core.errors import OutputError
from onnxtool.diagnose.reduce.bug_report import DATA, NO_MODEL
from onnxtool.graph.graph import Graph

_MODELS = ("model.onnx", "model.onnx.data", "model.xml", "model.bin")
_TEXTS = ("README.md", "log.txt", "versions.txt", "reproduce.py", "feeds.py")
_README = re.compile(
    r"(?s)# Bug report\n\n.*\n## To reproduce\n\n.*\n## The model\n\n.*"
    r"\n## Log\n\n(?P<log>.*)\n## Versions\n\n(?P<versions>.*)"
)


class _Reports(files.Output):
    def recognized(self) -> Collection[Path]:
        return [path for place in self._older() for path in _untouched(place)]

    def leftovers(self, remembered: Collection[Path]) -> Iterable[Path]:
        """Test data counts whoever wrote it, as it would pass for the report's and be posted with it."""
        older = [path for place in self._older() for path in _parts(place)]
        return [*remembered, *older, *_test_data(self.folder)]

    def _older(self) -> list[Path]:
        places = [self.folder, *(path for path in self.folder.glob("[0-9]*-*") if not path.is_symlink())]
        return [place for place in places if _README.fullmatch(_text(place / "README.md"))]


def report_folder(out: files.PathLike) -> Path:
    if isinstance(out, str | os.PathLike):
        path = Path(out).expanduser().absolute()
        if os.path.isdir(path) or not (os.path.exists(path) or path.suffix.lower() == ".onnx"):
            return path
    raise OutputError(f"A bug report is a folder, with model.onnx in it. Name a folder, not {str(out)!r}.")


def check(out: files.PathLike, graph: Graph) -> None:
    """Raise `OutputError` if a file is in the way of a report on `graph`."""
    output = _Reports(report_folder(out), maker="reduce", protect=graph.files)
    output.check([f"model{graph.suffix}", *_TEXTS[:-1]])


def save(
    writers: Mapping[str, Callable[[Path], None]], folder: files.PathLike, protect: list[Path]
) -> list[Path]:
    """Each of `writers` fills the subfolder of its name with one report."""
    if not writers:
        return []
    output = _Reports(report_folder(folder), maker="reduce", protect=protect)
    with progress.unlogged(), output.staged() as stage:
        for place, write in writers.items():
            (stage / place).mkdir(exist_ok=True)
            write(stage / place)
    return output.written


def _text(path: Path) -> str:
    return files.head(path).decode(errors="replace").replace("\r\n", "\n")


def _test_data(place: Path) -> list[Path]:
    return sorted((place / DATA).glob("*put_*.pb"))


def _compiled(place: Path) -> list[Path]:
    """What running `reproduce.py` leaves, with the folder's absolute path in it."""
    return sorted(place.glob("__pycache__/feeds.*.pyc"))


def _parts(place: Path) -> list[Path]:
    """The files of the report in `place`."""
    readme = _text(place / "README.md")
    if f"\n{NO_MODEL}\n" in readme:
        return [place / name for name in _TEXTS[:3]]
    is_ir = "\n    format: openvino\n" in readme
    names = [*_TEXTS[:-1], *(_MODELS[2:] if is_ir else _MODELS[:2])]
    if "\nimport feeds\n" in _text(place / "reproduce.py"):
        names += ["feeds.py", *(str(path.relative_to(place)) for path in _compiled(place))]
    return [*(place / name for name in names), *_test_data(place)]


def _untouched(place: Path) -> list[Path]:
    """The parts of a report that agree with its README in content and in time."""
    readme = _README.fullmatch(_text(place / "README.md"))
    assert readme
    script = _text(place / "reproduce.py")
    quotes = {name: re.sub(r"(?m)^ {4}", "", readme[name]).strip("\n") for name in ("log", "versions")}
    # Ours has five titles and one paragraph; all else is indented.
    prose = [line for line in readme[0].splitlines() if line and not line.startswith("    ")]
    is_cut = "\\" in quotes["log"] or "…" in quotes["log"] or max(map(len, quotes["log"].split("\n"))) >= 400
    intact = {
        "README.md": len(prose) == 6 and len(quotes["versions"].splitlines()) <= 5,
        "versions.txt": _text(place / "versions.txt").strip("\n") == quotes["versions"],
        "log.txt": is_cut or _text(place / "log.txt").strip("\n") == quotes["log"],
        "reproduce.py": script.startswith('"""Shows the fault') and script.endswith('did not show.")\n'),
        "model.onnx": files.head(place / "model.onnx", 1) == b"\x08",
    }
    if script:  # it reads all the data that belongs to the report
        intact |= {path.name: repr(path.name) in script for path in _test_data(place)}
    parts = files.written_together(set(_parts(place)).difference(_compiled(place)))
    return [path for path in parts if intact.get(path.name, True)] + _compiled(place)
