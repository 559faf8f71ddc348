"""`check`: will the model compile, and if not, which nodes stop it and why."""

from __future__ import annotations

import time
from typing import Any, overload

from onnxtool.backends.base import Backend
from onnxtool.core import progress
from onnxtool.core.errors import InputError
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.check.diagnosis import Diagnosis
from onnxtool.diagnose.check.result import CheckResult, CheckResults
from onnxtool.experiment.setup import Setup
from onnxtool.graph.sizes import Shapes
from onnxtool.model import load


@overload
def check(
    model: Any,
    backend: str | Backend,
    *,
    shapes: Shapes | None = ...,
    timeout: float | None = ...,
    memory: int | str | None = ...,
) -> CheckResult: ...
@overload
def check(
    model: Any,
    backend: list[Any] | tuple[Any, ...],
    *,
    shapes: Shapes | None = ...,
    timeout: float | None = ...,
    memory: int | str | None = ...,
) -> CheckResults: ...
def check(
    model: Any,
    backend: Any,
    *,
    shapes: Shapes | None = None,
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
) -> CheckResult | CheckResults:
    """Find every node that stops `model` from compiling on `backend`, each with its cause.

    A list of backends gives their verdicts side by side. `shapes` fixes sizes first, by symbol or by input.
    Each call of the backend may take `timeout` seconds and `memory` bytes.
    """
    several = isinstance(backend, list | tuple)
    if several and not backend:
        raise InputError('Name at least one backend, such as "onnxruntime".')
    with progress.shown():
        model, backends = load(model), backend if several else [backend]
        setups = [Setup(model, item, shapes=shapes, timeout=timeout, memory=memory) for item in backends]
        results = list(map(check_with, setups))
    return CheckResults(results) if several else results[0]


def check_with(setup: Setup) -> CheckResult:
    start, diagnosis = time.perf_counter(), Diagnosis(setup.trials, setup.graph, lambda: setup.feeds)
    with setup.doing("check", lambda: CheckResult.stopped(setup, diagnosis.faults, "checked")):
        diagnosis.run()
    return CheckResult(setup, diagnosis, time.perf_counter() - start)
