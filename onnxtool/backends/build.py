"""One run of a compiler: what it is given, and what it reports while it works."""

from __future__ import annotations

import os
import re
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from onnxtool.backends.links import Linker
from onnxtool.backends.placement import Place
from onnxtool.core import process, progress, worker
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

Flags = str | Sequence[str | os.PathLike[str]]

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_MAX_HELD = 1 << 16


def split_flags(flags: Flags) -> list[str]:
    """The words of a command line. A string is split as a shell would, though none is involved."""
    if not isinstance(flags, str):
        if not isinstance(flags, Sequence):
            raise InputError(f'Give flags as a list of words, such as ["-O3"], not {flags!r}.')
        return [str(word) for word in flags]
    try:
        return shlex.split(flags.replace("\\", "\\\\") if os.name == "nt" else flags)
    except ValueError as error:
        raise InputError(f"Cannot split {flags!r} into words: {error}. Check its quotes.") from error


class Build:
    """The files go into `folder`, named `stem` plus a suffix. All steps share one time limit."""

    def __init__(
        self,
        graph: Graph,
        model: Callable[[], Path],
        folder: Path,
        *,
        stem: str = "model",
        suffix: str = "",
        timeout: float | None,
        memory: int | None = None,
        throwaway: bool = False,
    ) -> None:
        self.graph = graph
        self.folder = folder
        self.stem = stem
        self.suffix = suffix  # of the file that the user named, if they named one
        self.memory = memory
        self.throwaway = throwaway  # only the verdict is wanted
        self.commands: list[str] = []
        self.notes: list[str] = []
        self.findings: list[Problem] = []  # what is wrong although the compiler is content
        self.places: list[Place] = []
        self.ir: str | None = None  # the name of a file of IR that is worth reading
        self.aliases: dict[str, str] = {}  # a path as the compiler sees it -> as the user knows it
        self._model = model
        self._timeout = timeout
        self._spent = 0.0
        self._log: list[str] = []

    @cached_property
    def model(self) -> Path:
        """The model as a file, which is written only if a compiler asks for it."""
        return self._model()

    @cached_property
    def link(self) -> Callable[[str], Node | None]:
        """The node that a line is about. A backend that knows better assigns its own function."""
        return Linker(self.graph)

    @property
    def log(self) -> str:
        return "".join(self._log)

    def linked(self, lines: Iterable[str]) -> list[Node]:
        return list(dict.fromkeys(filter(None, map(self.link, lines))))

    def translate(self, text: str) -> str:
        for theirs, ours in self.aliases.items():
            text = text.replace(theirs, ours)
        return _COLOUR.sub("", text)

    def say(self, line: str) -> None:
        self._log.append(self.translate(line) + "\n")
        progress.log(self._log[-1])

    def announce(self, argv: Sequence[str | Path]) -> None:
        """Record a command, in the form in which the user can run it again."""
        if self.throwaway:
            return
        self.commands.append(shlex.join(self.translate(str(word)) for word in argv))
        self._log.append(f"$ {self.commands[-1]}\n")
        progress.log(self._log[-1])

    def run(self, argv: Sequence[str | Path]) -> Outcome:
        """Run a program. Its command is recorded and its output streamed."""
        self.announce(argv)
        return self.step(
            lambda timeout: process.run([str(word) for word in argv], timeout=timeout, memory=self.memory)
        )

    def call(self, function: Callable[..., Any], *args: Any) -> Outcome:
        """Run a function in the worker, as a step of this build."""
        return self.step(lambda timeout: worker.call(function, *args, timeout=timeout, memory=self.memory))

    def step(self, work: Callable[[float | None], Outcome]) -> Outcome:
        """Call `work(seconds left)`, and add what it prints to the log."""
        start = time.monotonic()
        with self._relayed():
            outcome = work(self._timeout and max(self._timeout - self._spent, 0.01))
        self._spent += min(outcome.seconds, time.monotonic() - start)
        log, message = self.translate(outcome.log), self.translate(outcome.message)
        if outcome.status == "timeout":
            message = f"no answer within {self._timeout:g} s"
        if log:
            self._log.append(log.removesuffix("\n") + "\n")
        if not outcome.ok:
            self.say(message.strip("\n"))
        return replace(outcome, log=log, message=message)

    @contextmanager
    def _relayed(self) -> Iterator[None]:
        """Pass output on in whole lines, since a path that is cut in two could not be translated."""
        outer = progress.current()
        if (send := outer.on_log) is None:
            yield
            return
        held = ""

        def relay(text: str) -> None:
            nonlocal held
            text = held + text
            end = text.rfind("\n") + 1 or len(text) * (len(text) > _MAX_HELD)
            held = text[end:]
            if end:
                send(self.translate(text[:end]))

        try:
            with progress.watching(replace(outer, on_log=relay)):
                yield
        finally:
            if held:
                send(self.translate(held) + "\n")
