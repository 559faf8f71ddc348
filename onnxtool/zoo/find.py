"""Turns what the user names (a folder, a pattern, a hub address or a list) into entries."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from onnxtool.core import cleanup, progress
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.model import load
from onnxtool.zoo import hub
from onnxtool.zoo.entry import SUFFIXES, Entry, Url
from onnxtool.zoo.local import File

_MAGIC = re.compile(r"[*?[]")


def find(source: Any, *, exclude: Path | None = None) -> list[Entry]:
    """Each model once, under a name of its own. The folder `exclude` is not entered."""
    several = isinstance(source, Iterable) and not isinstance(source, str | bytes | bytearray)
    entries: list[Entry] = []
    roots = []
    for item in source if several else [source]:
        if isinstance(item, str) and item.strip().startswith(hub.SCHEME):
            entries += hub.find(item.strip())
        elif isinstance(item, str) and re.match("https?://", item):
            entries.append(Url(re.sub(r"^\w+://([^/]*@)?|[?#].*", "", item), item))
        elif isinstance(item, str) and not item.strip():  # an unset variable, which must not mean "here"
            raise InputError(
                'The source is empty. Name a folder, such as ".", a pattern or an hf:// address.'
            )
        elif isinstance(item, str | os.PathLike):
            root, paths = _files(os.path.abspath(os.path.expanduser(item)), exclude, must_exist=not several)
            roots.append(root)
            entries += (File("", path) for path in paths)
        else:
            model = load(item)
            name = f"model{model.graph.suffix}"
            entries.append(File(model.name, str(model.save(cleanup.new_folder() / name))))
    if not entries:
        where = "the list" if several else source
        raise InputError(f"There is no model in {where}. A sweep looks for .onnx files and OpenVINO IR.")
    entries = list({entry.address: entry for entry in entries}.values())
    base = os.path.join(os.path.commonpath(roots), "") if roots else ""
    relative = (os.fsencode(entry.address.removeprefix(base).replace(os.sep, "/")) for entry in entries)
    names = [
        e.name or path.decode(errors="backslashreplace") for e, path in zip(entries, relative, strict=True)
    ]
    for entry, name in zip(entries, distinct(names), strict=True):
        entry.name = name
    return entries


def distinct(names: Iterable[str]) -> Iterator[str]:
    """The names, with a number after each that was there before."""
    times: Counter[str] = Counter()
    for name in names:
        times[name] += 1
        yield name if times[name] == 1 else f"{name} ({times[name]})"


def _files(path: str, exclude: Path | None, *, must_exist: bool) -> tuple[str, list[str]]:
    """The folder that names are relative to, and the models."""
    if os.path.isdir(path):
        return path, sorted(_walk(path, exclude))
    # What exists is meant as it is spelt, brackets and all. Only the rest can be a pattern.
    root = str(next(folder for folder in Path(path).parents if os.path.isdir(folder)))
    rest = path.removeprefix(root).lstrip(os.sep)
    if _MAGIC.search(rest) and not os.path.lexists(path):
        if models := _matching(root, rest, exclude):
            return root, models
    elif must_exist and not os.path.lexists(path):
        near = did_you_mean(Path(rest).parts[0], (other.name for other in Path(root).glob("*")))
        raise InputError(f"There is no folder or file {path}.{near or ' Check the path.'}")
    # In a list, what is missing becomes a row that says so.
    return root, [path] if os.path.lexists(path) or not must_exist else []


def _matching(root: str, pattern: str, exclude: Path | None) -> list[str]:
    matches = set(_glob(root, Path(pattern).parts))
    models = {match for match in matches if not os.path.isdir(match) and _is_model(match)}
    if "**" not in pattern:
        models.update(file for match in filter(os.path.isdir, matches) for file in _walk(match, exclude))
    if exclude and not Path(root).is_relative_to(exclude):
        models = {model for model in models if not Path(model).is_relative_to(exclude)}
    return sorted(models or filter(os.path.isfile, matches))  # `*.pb` means what it says


def _glob(root: str, pieces: tuple[str, ...]) -> Iterator[str]:
    """As `glob` does it, except that `**` does not go round a loop of links."""
    if not pieces:
        yield root
    elif pieces[0] == "**":
        for folder, _ in _folders(root):
            yield from _glob(folder, pieces[1:] or ("*",))
    else:
        for name in glob.glob(pieces[0], root_dir=root):
            yield from _glob(os.path.join(root, name), pieces[1:])


def _folders(
    top: str, exclude: Path | None = None, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Each folder once, with its files. Links come last, so that a folder goes by its own name."""
    seen = {os.path.realpath(exclude)} - {os.path.realpath(top)} if exclude else set()
    starts = deque([top])
    while starts:
        for folder, folders, names in os.walk(starts.popleft(), onerror=on_error):
            progress.report(f"Looking in {folder}")
            if (real := os.path.realpath(folder)) in seen:
                folders.clear()
                continue
            seen.add(real)
            # Hidden files are git's, Jupyter's checkpoints and macOS's resource forks.
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            starts.extend(filter(os.path.islink, (os.path.join(folder, name) for name in folders)))
            yield folder, [name for name in names if not name.startswith(".")]


def _walk(top: str, exclude: Path | None) -> Iterator[str]:
    unlisted: list[OSError] = []
    for folder, names in _folders(top, exclude, unlisted.append):
        yield from filter(_is_model, (os.path.join(folder, name) for name in names))
    yield from (error.filename for error in unlisted)  # a row each, so that they are not missed unseen


def _is_model(path: str) -> bool:
    if path.lower().endswith(".xml") and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return re.search(rb"<net\s", file.read(1024)) is not None
    return path.lower().endswith(SUFFIXES)


def matches(name: str, wanted: str) -> bool:
    """Whether `wanted` is the name, its end (the file's name, with or without suffix) or a pattern."""
    wanted = "/" + wanted.strip().removeprefix("./").casefold()
    name = "/" + name.casefold()
    plain = name.endswith(wanted) or os.path.splitext(name)[0].endswith(wanted)
    return plain or (_MAGIC.search(wanted) is not None and fnmatch.fnmatchcase(name, f"*{wanted}"))


def choose(entries: Sequence[Entry], wanted: str) -> list[Entry]:
    """The entry with exactly this name, or else those that it `matches`."""
    chosen = [e for e in entries if e.name == wanted] or [e for e in entries if matches(e.name, wanted)]
    if not chosen:
        near = did_you_mean(wanted, (entry.name.rpartition("/")[2] for entry in entries))
        raise InputError(
            f"The sweep has no model {wanted!r}.{near or ' Give a file name or a relative path.'}"
        )
    return chosen


def choose_one(entries: Sequence[Entry], wanted: str) -> Entry:
    chosen = {entry.name: entry for entry in choose(entries, wanted)}
    if len(chosen) > 1:
        raise InputError(
            f"{wanted!r} could be {' or '.join(list(chosen)[:3])}. Give the whole relative path."
        )
    return next(iter(chosen.values()))
