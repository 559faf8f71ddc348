"""What backends have answered in this process, so that no verb asks what an earlier one did."""

from __future__ import annotations

import hashlib
import os
import pickle
import threading
import time
import uuid
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import cachetools
import cloudpickle
import numpy as np

from onnxtool.backends.base import Backend
from onnxtool.core.process import Outcome
from onnxtool.experiment.failure import was_killed

MAX_BYTES = 48 << 20
_MAX_ENTRY = MAX_BYTES // 8


class _Entry(NamedTuple):
    outcome: bytes  # pickled, so that no caller can change the arrays in it
    timeout: float | None
    doubtful_since: float | None  # when it was measured, if another try might end otherwise


class Memory:
    """Outcomes by key. The least recently used give way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries = cachetools.LRUCache[Hashable, _Entry](
            MAX_BYTES, lambda entry: len(entry.outcome) + 300
        )
        self._finished = cachetools.LRUCache[Hashable, bool](4096)
        self._doubted = cachetools.LRUCache[bytes, float](4096)

    def get(self, backend: bytes, key: Hashable, timeout: float | None) -> Outcome | None:
        """The outcome, if it still holds under this time limit."""
        with self._lock:
            entry, doubted = self._entries.get((backend, key)), self._doubted.get(backend, 0.0)
        if entry is None or (entry.doubtful_since is not None and entry.doubtful_since <= doubted):
            return None
        outcome: Outcome = pickle.loads(entry.outcome)
        if outcome.status == "timeout":
            return outcome if timeout and entry.timeout and timeout <= entry.timeout else None
        return None if timeout and timeout != entry.timeout and outcome.seconds > timeout else outcome

    def put(
        self, backend: bytes, key: Hashable, timeout: float | None, outcome: Outcome, stable: bool
    ) -> None:
        if len(outcome.log) + _size(outcome.value) > _MAX_ENTRY:
            return
        doubtful = not stable or outcome.status in ("timeout", "memory") or was_killed(outcome)
        entry = _Entry(cloudpickle.dumps(outcome), timeout, time.perf_counter() if doubtful else None)
        if len(entry.outcome) <= _MAX_ENTRY:
            with self._lock:
                self._entries[backend, key] = entry

    def start(self, backend: bytes, job: Hashable) -> None:
        """Whoever repeats a finished job hopes for a change, so doubtful outcomes are measured anew."""
        with self._lock:
            if self._finished.pop((backend, job), False):
                self._doubted[backend] = time.perf_counter()

    def finish(self, backend: bytes, job: Hashable) -> None:
        with self._lock:
            self._finished[backend, job] = True

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


SHARED = Memory()


def backend_key(backend: Backend) -> bytes:
    """Changes with its version, settings, state and environment, and with a notebook's code for it."""
    if backend.predicts:  # its handlers and predicates may read anything, and it is cheap to ask
        return uuid.uuid4().bytes
    around = backend.identity(), sorted(os.environ.items()), backend.is_stable or os.getcwd()
    return hashlib.sha256(repr(around).encode() + cloudpickle.dumps(backend)).digest()


def inputs_key(inputs: Mapping[str, Any]) -> bytes:
    digest = hashlib.sha256()

    def add(item: Any) -> None:
        if isinstance(item, np.ndarray) and item.dtype.kind not in "OT":
            digest.update(f"{item.dtype}{item.shape}".encode())
            digest.update(np.ascontiguousarray(item).reshape(-1).view(np.uint8).data)
        elif isinstance(item, list):
            digest.update(f"list of {len(item)}".encode())
            for part in item:
                add(part)
        else:
            digest.update(pickle.dumps(item))

    for name, item in inputs.items():
        digest.update(repr(name).encode())
        add(item)
    return digest.digest()


def _size(value: Any) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return getattr(value, "nbytes", 0) if parts is None else sum(map(_size, parts))
