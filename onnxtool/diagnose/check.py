"""`check`: will the model compile, and if not, which nodes stop it and why."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

from onnxtool.backends.base import Backend
from onnxtool.backends.catalog import resolve
from onnxtool.core import progress
from onnxtool.core.display import count
from onnxtool.core.problems import Problem
from onnxtool.core.result import Result
from onnxtool.core.worker import TIMEOUT
from onnxtool.model import Model, load


class CheckResult(Result):
    """`ok`, `problems`, their `summary`, and the backend's `log` for the whole model."""

    def __init__(
        self,
        model: Model,
        backend: Backend,
        ok: bool,
        findings: Iterable[Problem],
        *,
        log: str = "",
        notes: Iterable[str] = (),
        predicted: bool = False,
        seconds: float = 0.0,
        together: Iterable[list[int]] = (),
    ) -> None:
        findings = list(findings)
        target = f"{backend.name} {backend.version()}".strip()
        guilty = len({problem.node for problem in findings} - {None})
        if predicted:
            verdict = f"is predicted {'to' if ok else 'not to'} compile on {target}"
        else:
            verdict = f"{'compiles' if ok else 'does not compile'} on {target}"
        blame = f": {count(guilty, 'node')} at fault" if guilty else ""
        super().__init__(ok, f"{model.name} {verdict}{blame}", findings, notes)
        self.model = model
        self.backend = backend.name
        self.version = backend.version()
        self.log = log
        self.predicted = predicted
        self.seconds = seconds
        self.together = list(together)  # the ids of each group of nodes that fail only in combination

    def to_dict(self) -> dict[str, Any]:
        facts = {"model": self.model.name, "backend": self.backend, "version": self.version}
        return super().to_dict() | facts | {"predicted": self.predicted, "together": self.together}


def check(model: Any, backend: Any, *, timeout: float | None = TIMEOUT) -> CheckResult:
    start = time.perf_counter()
    with progress.shown():
        model = load(model)
        backend = resolve(backend, model.graph)
        if (predicted := backend.predict(model.graph)) is not None:
            return CheckResult(model, backend, not predicted, predicted, predicted=True)
        outcome = backend.attempt(model.graph, timeout=timeout)
        named = [] if outcome.ok else backend.suspects(model.graph, outcome)
        rows = [n.problem("compile", "unknown", backend.reason(outcome), outcome.text) for n in named]
        return CheckResult(
            model, backend, outcome.ok, rows, log=outcome.text, seconds=time.perf_counter() - start
        )
