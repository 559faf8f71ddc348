"""`check`: will the model compile, and if not, which nodes stop it and why."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, overload

from onnxtool.backends import catalog
from onnxtool.backends.base import Backend
from onnxtool.core import progress
from onnxtool.core.errors import BackendError, Cancelled, InputError
from onnxtool.core.result import interruptible
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.check.diagnosis import Diagnosis
from onnxtool.diagnose.check.result import CheckResult, CheckResults, Everywhere
from onnxtool.experiment.setup import Setup
from onnxtool.graph.sizes import Shapes
from onnxtool.model import Model, load

OVERVIEW_SECONDS = 60.0


@overload
def check(
    model: Any,
    backend: Literal["all"] | list[Any] | tuple[Any, ...],
    *,
    shapes: Shapes | None = ...,
    timeout: float | None = ...,
    memory: int | str | None = ...,
) -> CheckResults: ...
@overload
def check(
    model: Any,
    backend: str | Backend,
    *,
    shapes: Shapes | None = ...,
    timeout: float | None = ...,
    memory: int | str | None = ...,
) -> CheckResult: ...
def check(
    model: Any,
    backend: Any,
    *,
    shapes: Shapes | None = None,
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
) -> CheckResult | CheckResults:
    """Find every node that stops `model` from compiling on `backend`, each with its cause.

    A list of backends gives their verdicts side by side, and "all" does so for each that is installed.
    `shapes` fixes sizes first, by symbol or by input. Each call of the backend may take `timeout` seconds
    and `memory` bytes. Unless `timeout` is given, "all" leaves a backend after a minute, and one more for
    each 500 nodes.
    """
    several = isinstance(backend, list | tuple)
    if several and not backend:
        raise InputError('Name at least one backend, such as "onnxruntime".')
    with progress.shown():
        model = load(model)
        set_up = partial(Setup, model, shapes=shapes, timeout=timeout, memory=memory)
        if catalog.means_all(backend):
            return _everywhere(model, set_up, _patience(model) if timeout == TIMEOUT else None)
        if not several:
            return check_with(set_up(backend))
        results: list[CheckResult] = []
        with interruptible(lambda: CheckResults(results, model)):
            for setup in list(map(set_up, backend)):
                _check_into(results, setup)
    return CheckResults(results, model)


def _patience(model: Model) -> float:
    """Seconds for each backend of an overview, so that a compiler that hangs does not hold up the rest."""
    return OVERVIEW_SECONDS * (1 + len(model.graph.nodes) / 500)


def _everywhere(model: Model, set_up: Callable[[Backend], Setup], seconds: float | None) -> Everywhere:
    usable, left_out = catalog.installed()
    results: list[CheckResult] = []
    failed: dict[str, str] = {}

    def so_far() -> Everywhere:
        unreached = {backend.name: "" for backend in usable[len(results) + len(failed) :]}
        return Everywhere(results, model, failed | unreached, left_out)

    with interruptible(so_far):
        for backend in usable:
            try:
                with contextlib.suppress(progress.OutOfTime), progress.within(seconds):
                    _check_into(results, set_up(backend))
            except BackendError as error:
                failed[backend.name] = str(error)
    if not results:
        raise BackendError(f"No backend here can check {model.name}. See `onnxtool backends`.")
    return so_far()


def _check_into(results: list[CheckResult], setup: Setup) -> None:
    """A check that is stopped adds what it had found."""
    try:
        results.append(check_with(setup))
    except (KeyboardInterrupt, Cancelled) as stop:
        if "result" in vars(stop):
            results.append(vars(stop)["result"])
        raise


def check_with(setup: Setup) -> CheckResult:
    start, diagnosis = time.perf_counter(), Diagnosis(setup.trials, setup.graph, lambda: setup.feeds)

    def result(*, stopped: bool = False) -> CheckResult:
        return CheckResult(setup, diagnosis, time.perf_counter() - start, stopped=stopped)

    with setup.doing("check", partial(result, stopped=True)):
        diagnosis.run()
    return result()
