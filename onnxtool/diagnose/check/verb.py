"""`check`: will the model compile, and if not, which nodes stop it and why."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, overload

from onnxtool.backends.base import Backend
from onnxtool.backends.catalog import resolve
from onnxtool.core import progress
from onnxtool.core.display import count
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.core.result import Result
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.check import ir_search
from onnxtool.diagnose.check.diagnosis import Diagnosis, diagnose
from onnxtool.experiment.trials import Trials
from onnxtool.graph import mend
from onnxtool.graph.analysis.validation import unreadable_weights
from onnxtool.graph.graph import Graph
from onnxtool.graph.sizes import Shapes, with_shapes
from onnxtool.model import Model, load

if TYPE_CHECKING:
    import pandas as pd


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


class CheckResults(Result):
    """The checks of one model on several backends. `results["openvino"]` is one of them."""

    def __init__(self, results: Sequence[CheckResult]) -> None:
        self.results = {result.backend: result for result in results}
        self.model = results[0].model
        passed = sum(result.ok for result in results)
        headline = f"{self.model.name} compiles on {passed} of {count(len(results), 'backend')}"
        findings = [_attributed(p, r.backend) for r in results for p in r.findings]
        notes = [note for result in results for note in (result.headline, *result.notes)]
        super().__init__(passed == len(results), headline, findings, notes)

    def __getitem__(self, backend: str) -> CheckResult:
        return self.results[backend]

    @cached_property
    def ops(self) -> pd.DataFrame:
        """A row per op and a column per backend: `ok`, or how many of its nodes fail and why."""
        table = self.model.ops[["op", "domain", "count"]].copy()
        nodes = self.model.graph.nodes
        for name, result in self.results.items():
            causes: dict[tuple[str, str], Counter[str]] = {}
            for problem in result.findings:
                if problem.node is not None:
                    node = nodes[problem.node]
                    causes.setdefault((node.op, node.domain), Counter())[problem.cause] += 1
            table[name] = [
                ", ".join(f"✘ {number} {cause}" for cause, number in causes.get(key, Counter()).items())
                or "ok"
                for key in zip(table["op"], table["domain"], strict=True)
            ]
        failing = (table[list(self.results)] != "ok").any(axis=1)
        return table.loc[failing.sort_values(ascending=False, kind="stable").index].reset_index(drop=True)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"results": [result.to_dict() for result in self.results.values()]}

    def _tables(self) -> list[pd.DataFrame]:
        return [self.ops, *super()._tables()]


def _attributed(problem: Problem, backend: str) -> Problem:
    named = problem.message.startswith(backend)
    return problem if named else replace(problem, message=f"{backend}: {problem.message}")


@overload
def check(
    model: Any,
    backend: str | Backend,
    *,
    shapes: Shapes | None = ...,
    timeout: float | None = ...,
    memory: int | None = ...,
) -> CheckResult: ...
@overload
def check(
    model: Any,
    backend: list[Any] | tuple[Any, ...],
    *,
    shapes: Shapes | None = ...,
    timeout: float | None = ...,
    memory: int | None = ...,
) -> CheckResults: ...
def check(
    model: Any,
    backend: Any,
    *,
    shapes: Shapes | None = None,
    timeout: float | None = TIMEOUT,
    memory: int | None = None,
) -> CheckResult | CheckResults:
    """Find every node that stops `model` from compiling on `backend`, each with its cause.

    A list of backends gives their verdicts side by side. `shapes` fixes sizes first, by symbol or by input.
    Each call of the backend may take `timeout` seconds and `memory` bytes.
    """
    if any(limit is not None and not (isinstance(limit, Real) and limit > 0) for limit in (timeout, memory)):
        raise InputError(
            "`timeout` (seconds) and `memory` (bytes) are numbers above 0, or None for no limit."
        )
    with progress.shown():
        model = load(model)
        graph = with_shapes(model.graph, shapes) if shapes else model.graph
        several = isinstance(backend, list | tuple)
        backends = [resolve(item, graph) for item in (backend if several else [backend])]
        if not backends:
            raise InputError('Name at least one backend, such as "onnxruntime".')
        results = [check_with(model, graph, Trials(item, timeout, memory)) for item in backends]
    return CheckResults(results) if several else results[0]


def check_with(model: Model, graph: Graph, trials: Trials) -> CheckResult:
    """`check`, for a caller whose `trials` may already hold the compile of the whole `graph`."""
    start, backend = time.perf_counter(), trials.backend
    if (predicted := backend.predict(graph)) is not None:
        by_table = all(problem.evidence == "table" for problem in predicted)
        return CheckResult(model, backend, not predicted, predicted, notes=backend.notes, predicted=by_table)

    # No backend is sent after a file that is missing or forbidden. Zeros let the nodes be judged anyway.
    unreadable = list(unreadable_weights(graph))
    if unreadable and graph.format != "onnx":
        return CheckResult(model, backend, False, unreadable)
    graph = mend.zero_filled(graph) if unreadable else graph
    progress.report(f"Compiling on {backend.name}")
    outcome = trials.attempt(graph)
    with progress.unlogged():
        if outcome.ok:
            found = Diagnosis()
        elif graph.format == "onnx":
            found = diagnose(trials, graph, outcome)
        else:
            found = Diagnosis(
                *ir_search.search(graph, backend, outcome, trials.timeout, memory=trials.memory)
            )
    return CheckResult(
        model,
        backend,
        outcome.ok and not unreadable,
        unreadable + found.problems,
        log=outcome.text,
        notes=[*found.notes, *backend.notes],
        seconds=time.perf_counter() - start,
        together=found.together,
    )
