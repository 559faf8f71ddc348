"""Runs functions in a warm worker process, so that native code cannot crash or freeze the kernel."""

import atexit
import contextlib
import io
import os
import pickle
import queue
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle

from onnxtool.core import guest, progress
from onnxtool.core.errors import OnnxToolError
from onnxtool.core.process import Child, Outcome, describe_exit
from onnxtool.core.serve import in_worker

T = TypeVar("T")

TIMEOUT = 600.0
MAX_IDLE = max(2, os.cpu_count() or 2)
_START_SECONDS = 120.0
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from onnxtool.core.serve import serve; serve()"


class _Worker:
    def __init__(self, python: str | None) -> None:
        own = [sys.executable, "-u", "-c", _BOOT, *map(os.path.abspath, sys.path)]
        self.child = Child([python, "-u", guest.__file__] if python else own, piped=True)
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._reply: bytes | None = None
        threading.Thread(target=self._listen, name="onnxtool-worker", daemon=True).start()

    def _listen(self) -> None:
        assert self.child.process.stdout
        with self.child.process.stdout as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(pipe))
        self._replies.put(None)

    def _answered(self, seconds: float) -> bool:
        try:
            self._reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            return self.child.process.poll() is not None and self._replies.empty()
        return True

    def ask(self, request: bytes, timeout: float | None, memory: int | None) -> Outcome:
        start = time.perf_counter()
        assert self.child.process.stdin
        with contextlib.suppress(OSError):  # it has died, which the reply will show
            pickle.dump(request, self.child.process.stdin, protocol=4)
            self.child.process.stdin.flush()
        # The first reply says that the job has been unpacked: start-up does not count against its limit.
        for seconds in (max(_START_SECONDS, timeout or 0), timeout):
            self._reply = None
            limit = self.child.watch(self._answered, seconds, memory)
            if limit or self._reply != b"":
                break
        value = code = None
        if limit:
            status, message = limit
        elif self._reply is None:
            self.child.exited(5)
            code = self.child.process.returncode
            status, message = "crash", describe_exit(code or 0)
        else:
            status, value, message = pickle.loads(self._reply)
        return Outcome(status, value, message, self.child.take_log(), time.perf_counter() - start, code)

    def stop(self) -> None:
        self.child.kill()
        assert self.child.process.stdin
        with contextlib.suppress(OSError):
            self.child.process.stdin.close()


_lock = threading.Lock()
_idle: defaultdict[str, list[_Worker]] = defaultdict(list)


def call(
    function: Callable[..., Any],
    *args: Any,
    timeout: float | None = TIMEOUT,
    memory: int | None = None,
    lane: str = "backend",
) -> Outcome:
    """Call `function(*args)` in a worker. Only an `OnnxToolError` that it raises is raised here.

    Workers of one `lane` are reused for each other's jobs, so they have the same libraries loaded.
    """
    progress.checkpoint()
    if in_worker():
        return Outcome("ok", function(*args))
    return _submit(cloudpickle.dumps((function, args)), lane, None, timeout, memory)


def call_in(
    python: str, file: str, function: str, *args: Any, timeout: float | None, memory: int | None = None
) -> Outcome:
    """Call a function of the module in `file`, in a warm worker of another interpreter."""
    progress.checkpoint()
    request = io.BytesIO()
    _Portable(request, protocol=4).dump((file, function, args))
    return _submit(request.getvalue(), python, python, timeout, memory)


class _Portable(pickle.Pickler):
    """An array's own pickle names private modules, which an older numpy lacks."""

    def reducer_override(self, item: Any) -> Any:
        import numpy as np

        if not isinstance(item, np.ndarray | np.generic):
            return NotImplemented
        if item.dtype.kind == "O":
            return np.array, (item.tolist(), "O")
        return np.ndarray, (item.shape, item.dtype.str, bytearray(item.tobytes()))


def _submit(
    request: bytes, lane: str, python: str | None, timeout: float | None, memory: int | None
) -> Outcome:
    worker = _take(lane) or _Worker(python)
    try:
        outcome = worker.ask(request, timeout, memory)
    except BaseException:
        worker.stop()
        raise
    with _lock:
        reusable = outcome.status in ("ok", "error") and len(_idle[lane]) < MAX_IDLE
        if reusable:
            _idle[lane].append(worker)
    if not reusable:
        worker.stop()
    if outcome.status == "error" and isinstance(outcome.value, OnnxToolError):
        raise outcome.value
    return outcome


def value(
    function: Callable[..., T],
    *args: Any,
    failure: str,
    error: type[OnnxToolError] = OnnxToolError,
    timeout: float | None = TIMEOUT,
    lane: str = "backend",
) -> T:
    """Like `call`, for a job that must succeed: anything else raises `error`, opening with `failure`."""
    outcome = call(function, *args, timeout=timeout, lane=lane)
    if not outcome.ok:
        raise error(f"{failure}: {outcome.message}")
    return outcome.value


def _take(lane: str) -> _Worker | None:
    with _lock:
        while _idle[lane]:
            worker = _idle[lane].pop()
            if worker.child.process.poll() is None and worker.child.folder.is_dir():
                return worker
            worker.stop()
    return None


@atexit.register
def shut_down() -> None:
    """End the idle workers. The next job starts a new one."""
    with _lock:
        for workers in _idle.values():
            while workers:
                workers.pop().stop()


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    _idle.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget)
