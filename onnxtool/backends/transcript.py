"""The steps of a compiler's run, with their commands and their log in the user's own terms."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxtool.core import process, progress, shell, worker
from onnxtool.core.process import Outcome

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Transcript:
    """All steps share one time limit. A `quiet` one adds nothing of its own to the compiler's output."""

    def __init__(self, *, timeout: float | None, memory: int | None = None, quiet: bool = False) -> None:
        self.timeout = timeout
        self.memory = memory
        self.quiet = quiet
        self.argvs: list[list[str]] = []  # of the commands that were announced
        self.aliases: dict[str, str] = {}  # a path as the compiler sees it -> as the user knows it
        self._spent = 0.0
        self._log: list[str] = []

    @property
    def commands(self) -> list[str]:
        return [shell.join(argv) for argv in self.argvs]

    @property
    def log(self) -> str:
        return "".join(self._log)

    @property
    def left(self) -> float | None:
        """The seconds that the next step may take."""
        return self.timeout and max(self.timeout - self._spent, 0.01)

    def translate(self, text: str) -> str:
        for theirs, ours in self.aliases.items():
            text = text.replace(theirs, ours)
        return _COLOUR.sub("", text)

    def say(self, line: str) -> None:
        self._log.append(self.translate(line) + "\n")
        progress.log(self._log[-1])

    def announce(self, argv: Sequence[str | Path]) -> None:
        """Record a command, in the form in which the user can run it again."""
        if self.quiet:
            return
        self.argvs.append([self.translate(str(word)) for word in argv])
        self._log.append(f"$ {self.commands[-1]}\n")
        progress.log(self._log[-1])

    def run(self, argv: Sequence[str | Path], *, inner: Mapping[str, Path] | None = None) -> Outcome:
        """Run a program. `inner` maps paths in its output, not in its command, to this machine's."""
        self.announce(argv)
        for path, ours in (inner or {}).items():
            folder = self.translate(str(ours))
            self.aliases |= {f"{path}/": folder + os.sep, path: folder}
        return self.step(
            lambda timeout: process.run([str(word) for word in argv], timeout=timeout, memory=self.memory)
        )

    def call(self, function: Callable[..., Any], *args: Any) -> Outcome:
        """Run a function in the worker, as a step of this run."""
        return self.step(lambda timeout: worker.call(function, *args, timeout=timeout, memory=self.memory))

    def step(self, work: Callable[[float | None], Outcome]) -> Outcome:
        """Call `work(seconds left)`, and add what it prints to the log."""
        with self._relayed():
            outcome = work(self.left)
        self._spent += outcome.seconds
        log, message = self.translate(outcome.log), self.translate(outcome.message)
        if outcome.status == "timeout":
            message = f"no answer within {self.timeout:g} s"
        if log:
            self._log.append(log.removesuffix("\n") + "\n")
        if not (outcome.ok or self.quiet):
            self.say(message.strip("\n"))
        return replace(outcome, log=log, message=message)

    def _relayed(self) -> AbstractContextManager[object]:
        """Pass output on in the user's terms. It comes in whole lines, so no path is cut in two."""
        outer = progress.current()
        if (send := outer.on_log) is None:
            return nullcontext()

        def relay(text: str) -> None:
            send(self.translate(text).removesuffix("\n") + "\n")

        return progress.watching(replace(outer, on_log=relay))
