"""Hands models to an executor, and stores what comes back. What is already stored is not done again."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import cloudpickle

from onnxtool.backends.catalog import installed, means_all, resolve
from onnxtool.core import progress
from onnxtool.core.errors import InputError, OnnxToolError, OutputError
from onnxtool.core.process import POLL_SECONDS
from onnxtool.graph.io import rate_limit
from onnxtool.zoo import store
from onnxtool.zoo.entry import Entry
from onnxtool.zoo.examine import Answer, Job, Options, examine, examine_packed, mishap
from onnxtool.zoo.find import distinct
from onnxtool.zoo.records import PASSING, Facts, Row, Target, Verdict

MAX_DEFAULT_JOBS = 4  # compilers use several cores and much memory each
IN_FLIGHT = 512  # for another's executor, whose size we cannot ask

_listener: ContextVar[Callable[[list[Row]], None] | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def following(listener: Callable[[list[Row]], None]) -> Iterator[None]:
    """Have the sweeps in this block give `listener` each model's rows, once they are stored."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def targets(backends: Any) -> list[Target]:
    if means_all(backends):
        backends = installed()[0]
    given = list(backends) if isinstance(backends, Iterable) and not isinstance(backends, str) else [backends]
    resolved = [resolve(item) for position, item in enumerate(given) if item not in given[:position]]
    # A name heads a column of `ops` beside these two, and an op table is named after its file.
    _, _, *names = distinct(["op", "models", *(backend.name for backend in resolved)])
    return [Target(name, b.version(), b.identity(), b) for name, b in zip(names, resolved, strict=True)]


def versions(targets: Iterable[Target | None]) -> dict[str, str]:
    return {target.name: target.version for target in targets if target}


@dataclass(slots=True)
class _Task:
    position: int
    entry: Entry
    targets: Sequence[Target]
    digest: str | None
    known: dict[str, Verdict] = field(default_factory=dict)

    @property
    def todo(self) -> list[Target]:
        return [target for target in self.targets if target.name not in self.known]


class Run:
    """One pass over the entries. After `complete`, `rows` and `skipped` are in the entries' order."""

    def __init__(
        self,
        entries: Sequence[Entry],
        targets_of: Callable[[Entry], Sequence[Target]],
        options: Options,
        *,
        first: int | None = None,
        fresh: bool = False,
    ) -> None:
        self._entries = entries
        self._targets_of = targets_of
        self._options = options
        self._first = first or len(entries)
        self._fresh = fresh
        self._settings = store.key(
            importlib.metadata.version("onnxtool-jupyter"),
            options.trial.__name__,
            options.timeout,
            options.memory,
        )
        self._rows: dict[int, list[Row]] = {}
        self._skipped: dict[int, str] = {}
        self._pending: dict[Future[Answer], _Task] = {}
        self._arrived: queue.SimpleQueue[Future[Answer]] = queue.SimpleQueue()
        self._met: set[str | None] = set()  # the digests that this pass has stored something for
        self.reused = 0  # rows that an earlier pass stored

    @property
    def rows(self) -> list[Row]:
        return [row for position in sorted(self._rows) for row in self._rows[position]]

    @property
    def skipped(self) -> list[str]:
        return [self._skipped[position] for position in sorted(self._skipped)]

    def complete(self, out: Path | None, *, executor: Any = None, jobs: int | None = None) -> None:
        with store.opened(out) as self._store, _submitting(executor, jobs) as (submit, window):
            try:
                for position, entry in enumerate(self._entries):
                    # A deprecated model does not count towards the first N, which only its answer tells.
                    while self._pending and len(self._pending) >= min(window, self._first - len(self._rows)):
                        self._collect(POLL_SECONDS)
                    if len(self._rows) >= self._first:
                        break
                    if task := self._plan(position, entry):
                        future = submit(Job(entry, [target.backend for target in task.todo], self._options))
                        self._pending[future] = task
                        future.add_done_callback(self._arrived.put)
                    self._collect(0)
                while self._pending:
                    self._collect(POLL_SECONDS)
            except BrokenExecutor as error:
                raise OnnxToolError(
                    f"The executor has stopped working ({error}). Sweep again with a new one"
                    + (": the results so far are stored." if out else ".")
                ) from error
            finally:
                for future in self._pending:
                    future.cancel()

    def _plan(self, position: int, entry: Entry) -> _Task | None:
        """What is left to do for an entry. If that is nothing, it is finished here."""
        task = _Task(position, entry, self._targets_of(entry), self._digest(entry))
        facts = self._store.facts(task.digest) if task.digest and not self._fresh else None
        if facts is None:
            return task
        if not (facts.deprecated and self._options.skip_deprecated):
            for name, key in self._keys(task, facts).items():
                if verdict := self._store.verdict(key):
                    task.known[name] = verdict
            if task.digest not in self._met:
                self.reused += len(task.known) if task.targets else 1
            keep = self._options.keep
            if task.todo or (keep and entry.is_remote() and not (keep / entry.name).exists()):
                return task
        self._finish(task, facts)
        return None

    def _digest(self, entry: Entry) -> str | None:
        digest = self._store.digest(entry)
        if digest and entry.name.lower().endswith(".xml"):  # IR finds its weights by its own file's name
            return store.key(digest, entry.name.rpartition("/")[2])
        return digest

    def _keys(self, task: _Task, facts: Facts) -> dict[str, str]:
        """Where each target's verdict is stored; nowhere, if a part's content is unknown."""
        beside = facts.parts if self._options.weights else ()
        content = [task.digest, *(self._store.digest(task.entry, part) for part in beside)]
        if not all(content):
            return {}
        return {t.name: store.key(content, t.name, t.identity, t.flags, self._settings) for t in task.targets}

    def _collect(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                future = self._arrived.get(timeout=seconds)
                self._receive(self._pending.pop(future), future)
                seconds = 0
        total = min(self._first, len(self._entries) - len(self._skipped))
        progress.report(rate_limit.notice() or "Sweeping", len(self._rows), total)

    def _receive(self, task: _Task, future: Future[Answer]) -> None:
        try:
            facts, verdicts = future.result()
        except (BrokenExecutor, OutputError):
            raise
        except (Exception, CancelledError) as error:  # a cluster gave the job up
            facts, verdicts = None, [mishap(error)]
        if facts is None:
            self._finish(task, Facts(), verdicts[0])
            return
        new = {target.name: verdict for target, verdict in zip(task.todo, verdicts, strict=False)}
        # A file that changed meanwhile must not lend its verdict to what it was before.
        if task.digest and task.digest == self._digest(task.entry):
            self._store.add(task.digest, facts)
            self._met.add(task.digest)
            for name, key in self._keys(task, facts).items():
                if name in new and new[name].status not in PASSING:
                    self._store.add(key, new[name])
        task.known |= new
        self._finish(task, facts)

    def _finish(self, task: _Task, facts: Facts, rest: Verdict | None = None) -> None:
        if facts.deprecated and self._options.skip_deprecated:
            self._skipped[task.position] = task.entry.name
            return
        rest = rest or Verdict("untried", "read", diagnosed=False)
        rows = [Row(task.entry, t, facts, task.known.get(t.name, rest)) for t in task.targets]
        self._rows[task.position] = rows or [Row(task.entry, None, facts, rest)]
        if listener := _listener.get():
            listener(self._rows[task.position])


@contextlib.contextmanager
def _submitting(executor: Any, jobs: int | None) -> Iterator[tuple[Callable[[Job], Future[Answer]], int]]:
    """How to start a job, and how many to have under way."""
    if jobs is not None and (not isinstance(jobs, Integral) or jobs < 1):
        raise InputError(f"`jobs` is how many models to try at once, 1 or more, not {jobs!r}.")
    if executor is not None:
        if hasattr(executor, "get_executor"):  # a Dask client
            executor = executor.get_executor(pure=False)
        if not isinstance(executor, Executor) and not hasattr(executor, "submit"):
            raise InputError(
                f"`executor` is a concurrent.futures executor or a Dask client, not {executor!r}."
            )
        yield lambda job: executor.submit(examine_packed, cloudpickle.dumps(job)), jobs or IN_FLIGHT
        return
    # Each thread only waits on a warm worker process of its own, in which the backend runs.
    jobs = jobs or min(os.cpu_count() or 1, MAX_DEFAULT_JOBS)
    watcher = progress.Watcher()
    with ThreadPoolExecutor(jobs, thread_name_prefix="onnxtool-sweep") as threads:
        try:
            yield lambda job: threads.submit(examine, job, watcher), 2 * jobs
        finally:
            watcher.cancel()
