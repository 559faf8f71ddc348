"""One run of a compiler on a model: what it is given, and what it reports."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from onnxtool.backends.links import Linker
from onnxtool.backends.placement import Place
from onnxtool.backends.transcript import Transcript
from onnxtool.core import cleanup
from onnxtool.core.errors import InputError
from onnxtool.core.limits import Limits
from onnxtool.core.problems import Problem
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import static_shape

Flags = str | Sequence[str | os.PathLike[str]]


class Abandon(Exception):
    """Leaves a `files.staged` block without keeping its files."""


def split_flags(flags: Flags) -> list[str]:
    """The words of a command line. A string is split as a shell would, though none is involved."""
    if "\0" in "".join(map(str, flags if isinstance(flags, Sequence) else ())):
        raise InputError("A command line cannot hold a NUL character. Take it out.")
    if not isinstance(flags, str):
        if not isinstance(flags, Sequence):
            raise InputError(f'Give flags as a list of words, such as ["-O3"], not {flags!r}.')
        return [str(word) for word in flags]
    try:
        return shlex.split(flags.replace("\\", "\\\\") if os.name == "nt" else flags)
    except ValueError as error:
        raise InputError(f"Cannot split {flags!r} into words: {error}. Check its quotes.") from error


def with_absolute_path(flag: str, keys: Sequence[str], *, packages: bool = False) -> str:
    """A flag that names a library, as the worker needs it, which has a working folder of its own."""
    key, _, value = flag.partition("=")
    if key not in keys or not value:
        return flag
    if os.path.isfile(path := os.path.abspath(os.path.expanduser(value))):
        return f"{key}={path}"
    if not (packages and value.isidentifier()):
        raise InputError(f"There is no file {value}. Give {key} the path of a library.")
    return flag


class Build(Transcript):
    """The files go into `folder`, named `stem` plus a suffix. Of a `throwaway`, only the verdict is kept."""

    def __init__(
        self,
        graph: Graph,
        model: Callable[[], Path],
        folder: Path,
        *,
        stem: str = "model",
        suffix: str = "",
        limits: Limits,
        throwaway: bool = False,
    ) -> None:
        super().__init__(timeout=limits.timeout, memory=limits.memory, quiet=throwaway)
        self.graph = graph
        self.folder = folder
        self.stem = stem
        self.suffix = suffix  # of the file that the user named, if they named one
        self.throwaway = throwaway
        self.notes: list[str] = []
        self.findings: list[Problem] = []
        self.places: list[Place] = []
        self.ir: str | None = None  # the name of a file of IR that is worth reading
        self._model = model

    @classmethod
    @contextlib.contextmanager
    def throwaway_of(cls, graph: Graph, limits: Limits) -> Iterator[Build]:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(cleanup.scratch())

            def model() -> Path:
                path = stack.enter_context(graph.on_disk())
                build.aliases[str(path)] = f"model{graph.suffix}"
                return path

            build = cls(graph, model, folder, limits=limits, throwaway=True)
            # Without the random names of folders, the same failure reads the same each time.
            build.aliases[str(folder / "_")[:-1]] = ""
            yield build

    @cached_property
    def model(self) -> Path:
        """The model as a file, which is written only if a compiler asks for it."""
        return self._model()

    @cached_property
    def link(self) -> Callable[[str], Node | None]:
        """The node that a line is about. A backend that knows better assigns its own function."""
        return Linker(self.graph)

    def announce_own(self, backend: str, out: Path, flags: Sequence[str], python: str | None) -> None:
        """A library has no command line, so the command that repeats this build is onnxtool's."""
        sizes = [] if self.graph.format == "onnx" or self.graph.verbatim else self.graph.inputs
        options = [
            f"--shape={v.name}={'x'.join(map(str, s))}" for v in sizes if (s := static_shape(v.declared))
        ]
        options += ["--python", python] if python else []
        rest = ["--", *flags] if flags else []
        self.announce(["onnxtool", "compile", self.model, "-b", backend, "-o", out, *options, *rest])

    def linked(self, lines: Iterable[str]) -> list[Node]:
        return list(dict.fromkeys(filter(None, map(self.link, lines))))
