"""`check`: will the model compile, and if not, which nodes stop it and why."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, overload

from onnxtool.backends import catalog
from onnxtool.backends.base import Backend
from onnxtool.core import progress
from onnxtool.core.errors import BackendError, InputError
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.check.diagnosis import Diagnosis
from onnxtool.diagnose.check.result import CheckResult, CheckResults, Everywhere
from onnxtool.experiment.setup import Setup
from onnxtool.graph.sizes import Shapes
from onnxtool.model import Model, load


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
    and `memory` bytes.
    """
    several = isinstance(backend, list | tuple)
    if several and not backend:
        raise InputError('Name at least one backend, such as "onnxruntime".')
    with progress.shown():
        model = load(model)
        set_up = partial(Setup, model, shapes=shapes, timeout=timeout, memory=memory)
        if catalog.means_all(backend):
            return _everywhere(model, set_up)
        setups = list(map(set_up, backend if several else [backend]))
        results = list(map(check_with, setups))
    return CheckResults(results) if several else results[0]


def _everywhere(model: Model, set_up: Callable[[Backend], Setup]) -> Everywhere:
    usable, left_out = catalog.installed()
    results, failed = [], {}
    for backend in usable:
        try:
            results.append(check_with(set_up(backend)))
        except BackendError as error:
            failed[backend.name] = str(error)
    if not results:
        raise BackendError(f"No backend here can check {model.name}. See `onnxtool backends`.")
    return Everywhere(results, failed, left_out)


def check_with(setup: Setup) -> CheckResult:
    start, diagnosis = time.perf_counter(), Diagnosis(setup.trials, setup.graph, lambda: setup.feeds)
    with setup.doing("check", lambda: CheckResult.stopped(setup, diagnosis.faults, "checked")):
        diagnosis.run()
    return CheckResult(setup, diagnosis, time.perf_counter() - start)
