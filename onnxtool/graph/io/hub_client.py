"""Calls the hub's library so that the user can follow and cancel it: it sleeps where nothing can stop it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import Any, TypeVar

from onnxtool.core import progress
from onnxtool.core.privacy import silence_telemetry
from onnxtool.graph.io.rate_limit import Patience
from onnxtool.graph.io.remote import report_download

T = TypeVar("T")

_ours = ContextVar("ours", default=False)


def _as_progress(record: logging.LogRecord) -> bool:
    """Turn the library's notices of a retry into progress, but for their URLs, which may be signed."""
    if not _ours.get() or record.levelno != logging.WARNING:
        return True
    text = record.getMessage()
    progress.report("Asking the hub again" if "://" in text else f"The hub: {text}")
    return False


logging.getLogger("huggingface_hub.utils._http").addFilter(_as_progress)


def call(function: Callable[[], T], address: str, *, patient: bool = True) -> T:
    """The result of `function`. If it fails for the rate limit, wait and call it again."""
    silence_telemetry()
    patience = Patience(address)
    with progress.shown():
        while True:
            try:
                return _in_thread(function)
            except Exception as error:
                response = response_of(error)
                if not patient or response is None or response.status_code != 429:
                    raise
            patience.wait(response.headers)


def response_of(error: BaseException) -> Any:
    """The server's answer behind an error of the library, if there was one."""
    response = getattr(error, "response", None)
    return response_of(error.__cause__) if response is None and error.__cause__ else response


def _in_thread(function: Callable[[], T]) -> T:
    """After a cancel the thread is left behind, and ends at its next report."""
    future: Future[T] = Future()
    steps: list[Any] = []
    watcher = progress.Watcher(on_progress=lambda *step: steps.append(step))

    def run() -> None:
        _ours.set(True)
        try:
            with progress.watching(watcher):
                future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="onnxtool-hub", daemon=True).start()
    try:
        while True:
            done = wait([future], 0.1).done
            while steps:
                progress.report(*steps.pop(0))
            if done:
                return future.result()
            progress.checkpoint()
    finally:
        watcher.cancel()


def bar(name: str, size: int) -> Any:
    """A progress bar for the library that draws nothing, and reports to our watcher instead."""
    from tqdm import tqdm

    done = 0.0  # by the bar that is furthest: one download may have several

    class Reporter(tqdm):
        def __init__(self, *, total: float | None = None, initial: float = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)
            self._watcher = progress.current()

        def update(self, n: float | None = 1) -> None:
            nonlocal done
            self.n += n or 0
            done = max(done, min(self.n, size))
            with progress.watching(self._watcher):  # it may be called from yet another thread
                report_download(name, done, size)

    return Reporter
