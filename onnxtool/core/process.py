"""Child processes with a live log, limits on time and memory, and an end to their whole tree."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import psutil

from onnxtool.core import cleanup, log, progress
from onnxtool.core.display import byte_size
from onnxtool.core.errors import BackendError
from onnxtool.core.group import Group, family
from onnxtool.core.privacy import QUIET_ENVIRONMENT

POLL_SECONDS = 0.05
# A container reports Linux's signals on Windows too, which has no 6 or 9 of its own.
_SIGNALS = {known.value: known.name for known in signal.Signals} | {6: "SIGABRT", 9: "SIGKILL"}
# On Windows a crash is an exit status: one of these, or another of the system's own errors.
_EXCEPTIONS = {
    0x40000015: "an abort",
    0x80000003: "a breakpoint",
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a missing DLL",
    0xC0000374: "a corrupted heap",
    0xC0000409: "an abort or a buffer overrun",
    0xE06D7363: "an uncaught C++ exception",
}
_SYSTEM_ERRORS = range(0xC0000000, 0xD0000000)

Status = Literal["ok", "error", "crash", "timeout", "memory"]


@dataclass(frozen=True)
class Outcome:
    """How a job ended. `message` is the error's text, or a few words on the crash or the limit."""

    status: Status
    value: Any = None
    message: str = ""
    log: str = ""
    seconds: float = 0.0
    exit_code: int | None = None
    named: tuple[int, ...] = ()  # the ids of the nodes that a backend's failure may be about
    facts: Mapping[str, Any] = field(default_factory=dict)  # what a backend told of the model that it loaded

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def text(self) -> str:
        """All that the job said: its log, then its error."""
        return "\n".join(part for part in (self.log.strip("\n"), self.message.strip("\n")) if part)


class Child:
    """A process in a group of its own. All that it prints is its log, unless stdout is `piped`."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        piped: bool = False,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = cleanup.new_folder()
        self._log = log.Log(on_flood=lambda: self._group.kill())
        own = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.folder))
        own["PYTHONIOENCODING"] = "utf-8:backslashreplace"  # a code page cannot spell every path
        try:
            self._group = Group(
                argv,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else self._log.sink,
                stderr=self._log.sink,
                cwd=cwd,
                env={**os.environ, **QUIET_ENVIRONMENT, **own, **(env or {})},
            )
        except OSError as error:
            self._log.close()
            shutil.rmtree(self.folder)
            raise BackendError(
                f"Cannot start {argv[0]}: {error.strerror}. Check that it is installed and executable."
            ) from error
        finally:
            self._log.start()  # after a failure, it only closes its end of the pipe
        self.process: subprocess.Popen[bytes] = self._group.leader

    def watch(
        self, finished: Callable[[float], bool], timeout: float | None, memory: int | None
    ) -> tuple[Status, str] | None:
        """Stream the log until `finished(seconds to wait)`. Returns the limit that was passed, if one was."""
        deadline = time.monotonic() + (timeout or float("inf"))
        streaming = progress.current().on_log
        while True:
            if done := finished(POLL_SECONDS):
                self._log.catch_up()
            if self._log.flooded:
                return "memory", f"printed more than {byte_size(2 * log.MAX_BYTES)}"
            # A piece at a time, so that a slow listener cannot keep the limits from being looked at.
            while streaming and (text := self._log.news(ended=done)):
                progress.log(text)
                if not done:
                    break
            if done:
                return None
            progress.checkpoint()
            if time.monotonic() > deadline:
                return self._cut_short("timeout", f"no answer within {timeout:g} s")
            if memory and self._memory() > memory:
                return self._cut_short("memory", f"needed more than {byte_size(memory)} of memory")

    def _cut_short(self, status: Status, message: str) -> tuple[Status, str]:
        if progress.current().on_log and (text := self._log.news(ended=True)):
            progress.log(text)  # an unfinished line often names the step that hangs
        return status, message

    def exited(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is not None

    def take_log(self) -> str:
        return self._log.take()

    def kill(self) -> None:
        self._log.close()
        self._group.kill()
        self.process.wait()
        self._group.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _memory(self) -> int:
        total = 0
        for member in family(self.process):
            with contextlib.suppress(psutil.Error):
                total += member.memory_info().rss
        return total


def is_crash(code: int) -> bool:
    return code < 0 or code in _EXCEPTIONS or code in _SYSTEM_ERRORS


def describe_exit(code: int) -> str:
    if code < 0:
        return f"killed by {_SIGNALS.get(-code, f'signal {-code}')}"
    if is_crash(code):
        return f"killed by {_EXCEPTIONS.get(code, 'an exception')} (0x{code:08X})"
    return f"exit status {code}"


def run(
    argv: Sequence[str],
    *,
    timeout: float | None,
    memory: int | None = None,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Outcome:
    """Run a program, without a shell. Its exit status alone decides success."""
    progress.checkpoint()
    start = time.perf_counter()
    child = Child(argv, cwd=cwd, env=env)
    try:
        limit = child.watch(child.exited, timeout, memory)
        code = child.process.returncode
        ended: tuple[Status, str] = ("crash" if is_crash(code or 0) else "error", describe_exit(code or 0))
        status, message = limit or (ended if code else ("ok", ""))
        return Outcome(status, None, message, child.take_log(), time.perf_counter() - start, code)
    finally:
        child.kill()
