"""Child processes with a live log, limits on time and memory, and an end to their whole tree."""

import codecs
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from onnxtool.core import cleanup, progress
from onnxtool.core.display import byte_size
from onnxtool.core.errors import BackendError
from onnxtool.core.privacy import QUIET_ENVIRONMENT

POLL_SECONDS = 0.05
MAX_LOG_BYTES = 250_000_000  # what is kept of a log; a job that prints twice as much is ended
_CHUNK = 8 << 20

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

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def text(self) -> str:
        """All that the job said: its log, then its error."""
        return "\n".join(part for part in (self.log.strip("\n"), self.message.strip("\n")) if part)


class Child:
    """A process in a group of its own. Its output goes to a file, so it never blocks on a full pipe."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        piped: bool = False,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = cleanup.new_folder()
        self._log = self.folder / "log"
        self._streamed = 0
        with self._log.open("ab") as log:
            try:
                self.process = subprocess.Popen(
                    argv,
                    stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                    stdout=subprocess.PIPE if piped else log,
                    stderr=log,
                    cwd=cwd,
                    env={**os.environ, **QUIET_ENVIRONMENT, "TMPDIR": str(self.folder), **(env or {})},
                    start_new_session=True,
                )
            except OSError as error:
                shutil.rmtree(self.folder)
                raise BackendError(
                    f"Cannot start {argv[0]}: {error.strerror}. Check that it is installed and executable."
                ) from error
        cleanup.guard(self.process.pid)

    def watch(
        self, finished: Callable[[float], bool], timeout: float | None, memory: int | None
    ) -> tuple[Status, str] | None:
        """Stream the log until `finished(seconds to wait)`. Returns the limit that was passed, if one was."""
        deadline = time.monotonic() + (timeout or float("inf"))
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        streaming = progress.current().on_log
        with self._log.open("rb") as log:
            log.seek(self._streamed)
            while True:
                done = finished(POLL_SECONDS)
                # A piece at a time, so that a flood cannot keep the limits from being looked at.
                while streaming and (data := log.read(_CHUNK)):
                    self._streamed = log.tell()
                    progress.log(decoder.decode(data))
                    if not done:
                        break
                if done:
                    return None
                progress.checkpoint()
                if time.monotonic() > deadline:
                    return "timeout", f"no answer within {timeout:g} s"
                if os.fstat(log.fileno()).st_size > 2 * MAX_LOG_BYTES:
                    return "memory", f"printed more than {byte_size(2 * MAX_LOG_BYTES)}"
                if memory and self._memory() > memory:
                    return "memory", f"needed more than {byte_size(memory)} of memory"

    def exited(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is not None

    def take_log(self) -> str:
        with self._log.open("r+b") as log:
            log.seek(max(0, self._log.stat().st_size - MAX_LOG_BYTES))
            text = log.read().decode(errors="replace")
            log.truncate(0)
        self._streamed = 0
        return text

    def kill(self) -> None:
        for member in self._tree():
            with contextlib.suppress(psutil.Error):
                member.kill()
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)  # also those whose parent has gone
        self.process.wait()
        cleanup.release(self.process.pid)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _tree(self) -> list[psutil.Process]:
        if self.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(self.process.pid)
                return [root, *root.children(recursive=True)]
        return []

    def _memory(self) -> int:
        total = 0
        for member in self._tree():
            with contextlib.suppress(psutil.Error):
                total += member.memory_info().rss
        return total


def describe_exit(code: int) -> str:
    if -code in set(signal.Signals):
        return f"killed by {signal.Signals(-code).name}"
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
        ended: tuple[Status, str] = ("crash" if code and code < 0 else "error", describe_exit(code or 0))
        status, message = limit or (ended if code else ("ok", ""))
        return Outcome(status, None, message, child.take_log(), time.perf_counter() - start, code)
    finally:
        child.kill()
