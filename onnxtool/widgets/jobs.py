"""Runs one job at a time in the background, with its progress, a Cancel button and its errors."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import traitlets

from onnxtool.core import progress
from onnxtool.core.errors import Cancelled
from onnxtool.draw.frontend import bundle
from onnxtool.widgets.panel import Panel, error_text

REFRESH_SECONDS = 0.1


class JobBar(Panel):
    """A status line. `state` is idle, running, done, cancelled or failed; `result` is the last job's."""

    _esm = bundle("jobs.js")
    _css = bundle("frame.css")

    state = traitlets.Enum(["idle", "running", "done", "cancelled", "failed"], "idle").tag(sync=True)
    message = traitlets.Unicode().tag(sync=True)
    _fraction = traitlets.Float(None, allow_none=True).tag(sync=True)
    _ok = traitlets.Bool(None, allow_none=True).tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self.result: Any = None
        self.error: Exception | None = None
        self._watcher = progress.Watcher()
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()

    def run(
        self,
        function: Callable[[], Any],
        *,
        title: str = "Working",
        done: Callable[[Any], object] | None = None,
        log: Callable[[str], None] | None = None,
    ) -> None:
        """Call `function()` and then `done(result)` in a thread, cancelling the job before it.

        `log` takes what the job's processes print. A result's `headline` becomes the message.
        """
        due = 0.0

        def on_progress(step: str, count: int | None, total: int | None) -> None:
            nonlocal due
            text = f"{title}: {step}"
            if time.monotonic() >= due or not self.message.startswith(text):
                due = time.monotonic() + REFRESH_SECONDS
                numbers = f" {count or 0:,}/{total:,}" if total else ""
                self._tell(watcher, "running", text + numbers, (count or 0) / total if total else None)

        def work() -> None:
            if before:
                before.join()
            result = error = None
            try:
                with progress.watching(watcher):
                    progress.checkpoint()
                    result = function()
                    progress.checkpoint()
                    if done:
                        done(result)
            except Exception as raised:
                result, error = None, raised
            self._finish(watcher, result, error)

        with self._lock:
            self.cancel()
            before = self._thread
            self._watcher = watcher = progress.Watcher(on_progress=on_progress, on_log=log)
            self.result, self.error, self._error = None, None, ""
            self._tell(watcher, "running", title and f"{title}…")
            self._thread = threading.Thread(target=work, name="onnxtool-job", daemon=True)
            self._thread.start()

    def cancel(self) -> None:
        self._watcher.cancel()

    def reset(self, result: Any = None) -> None:
        """Cancel the job, and forget it. A `result` from elsewhere shows in its place."""
        with self._lock:
            self.cancel()
            self._watcher = progress.Watcher()
            self.result, self.error, self._error = result, None, ""
            self._tell(self._watcher, "idle" if result is None else "done", getattr(result, "headline", ""))

    def close(self) -> None:
        if hasattr(self, "_watcher"):
            self.cancel()
        super().close()

    def wait(self, timeout: float | None = None) -> Any:
        """The result, once the job and any that it starts have ended. Raises what the job raised."""
        self.join(timeout)
        if self.error:
            raise self.error
        return self.result

    def join(self, timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            # Not `thread.join`: once that is interrupted, Python takes the running thread for ended.
            while (thread := self._thread) and thread.is_alive():
                if deadline is not None and time.monotonic() > deadline:
                    raise TimeoutError(f"Still running after {timeout:g} s: {self.message}")
                time.sleep(0.01)
        except KeyboardInterrupt:  # the stop button stops what the cell waits for
            self.cancel()
            raise

    def guard(self, callback: Callable[..., object]) -> Callable[..., None]:
        """`callback`, with its errors shown here. For the handlers of plain ipywidgets."""

        @functools.wraps(callback)
        def guarded(*args: Any) -> None:
            self._error = ""
            with self._showing_errors():
                callback(*args)

        return guarded

    def _on_cancel(self) -> None:
        self.cancel()

    def _finish(self, watcher: progress.Watcher, result: Any, error: Exception | None) -> None:
        with self._lock:
            if watcher is not self._watcher:
                return
            self.result, self.error = result, error
            if isinstance(error, Cancelled):
                found = getattr(getattr(error, "result", None), "headline", "")
                self._tell(watcher, "cancelled", f"Cancelled. {found}".strip())
            elif error:
                self._error = error_text(error)
                self._tell(watcher, "failed", "")
            else:
                self._tell(watcher, "done", getattr(result, "headline", ""))

    def _tell(self, watcher: progress.Watcher, state: str, text: str, fraction: float | None = None) -> None:
        with self._lock, self._showing_errors(), self.hold_sync():
            if watcher is self._watcher:  # a job that was replaced has no more say
                ok = getattr(self.result, "ok", None) if getattr(self.result, "_is_verdict", True) else None
                self._ok = None if ok is None else bool(ok)
                self.message, self._fraction, self.state = text, fraction, state
