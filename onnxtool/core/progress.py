"""Progress, log output and cancelling, carried by the context so that verbs need no arguments for them."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TextIO

from onnxtool.core.display import printable
from onnxtool.core.errors import Cancelled

BAR_DELAY = 2.0


@dataclass
class Watcher:
    """Follows the work done inside `with watching(watcher)`. Any thread may `cancel` it."""

    on_progress: Callable[[str, int | None, int | None], None] | None = None
    on_log: Callable[[str], None] | None = None
    on_wait: Callable[[], None] | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)

    def cancel(self) -> None:
        self.cancelled.set()


_current: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def current() -> Watcher:
    return _current.get() or Watcher()


@contextmanager
def watching(watcher: Watcher) -> Iterator[Watcher]:
    token = _current.set(watcher)
    try:
        yield watcher
    finally:
        _current.reset(token)


def checkpoint() -> None:
    """Raise `Cancelled` if the user has asked for that."""
    watcher = current()
    if watcher.cancelled.is_set():
        raise Cancelled("Cancelled.")
    if watcher.on_wait:
        watcher.on_wait()


def report(step: str, done: int | None = None, total: int | None = None) -> None:
    checkpoint()
    if on_progress := current().on_progress:
        on_progress(step, done, total)


def log(text: str) -> None:
    if on_log := current().on_log:
        on_log(text)


class OutOfTime(Cancelled):
    pass


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Raise `OutOfTime` in the block, at its next checkpoint, once it has run for so long."""
    outer, deadline = current(), time.monotonic() + (seconds or float("inf"))

    def look() -> None:
        if time.monotonic() > deadline:
            raise OutOfTime
        if outer.on_wait:
            outer.on_wait()

    with watching(replace(outer, on_wait=look)):
        yield


@contextmanager
def unlogged() -> Iterator[None]:
    """Keep the output of side experiments out of the log that the user follows."""
    with watching(replace(current(), on_log=None)):
        yield


@contextmanager
def shown() -> Iterator[None]:
    """Show a progress line once the work has run for a moment, unless something already watches it."""
    if _current.get() or not (screen := _screen()):
        yield
        return
    line = _Line(screen)
    try:
        with watching(Watcher(on_progress=line.set, on_wait=line.draw)):
            yield
    finally:
        line.close()


def _screen() -> TextIO | None:
    """The stream that a person is watching, if there is one. A file or a pipe would keep every redraw."""
    kernel = sys.modules.get("ipykernel.iostream")
    if kernel and isinstance(sys.stdout, kernel.OutStream):
        return sys.stdout  # a notebook paints stderr red
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None


class _Line:
    def __init__(self, screen: TextIO) -> None:
        self._screen = screen
        self._due = time.monotonic() + BAR_DELAY
        self._text = ""
        self._bar: Any = None

    def set(self, step: str, done: int | None, total: int | None) -> None:
        self._text = printable(step) + (f" {done or 0:,}/{total:,}" if total else "")
        self.draw()

    def draw(self) -> None:
        if not self._text or time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(file=self._screen, leave=False, bar_format="{desc} [{elapsed}]")
        self._bar.set_description_str(self._text)
        self._due = time.monotonic() + (0.25 if self._screen.isatty() else 1.0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
