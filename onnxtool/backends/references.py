"""The references: what a backend's numbers are held against."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.catalog import resolve
from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from onnxtool.core import progress
from onnxtool.core.errors import BackendError
from onnxtool.core.worker import TIMEOUT
from onnxtool.graph.graph import Graph


class Evaluator(Backend):
    """onnx's own evaluator: it has every standard op and type, but is slow and now and then wrong."""

    name = "onnx's evaluator"

    def version(self) -> str:
        return onnx.__version__

    def load(self, path: Path) -> Any:
        from onnx.reference import ReferenceEvaluator
        from onnx.reference.op_run import OpRun
        from onnx.reference.ops import op_loop

        class Optional(OpRun):
            """The evaluator's own wraps the value in a list, which nothing unwraps."""

            def _run(self, x: Any = None, type: Any = None) -> tuple[Any]:
                return (x,)

            def _check_and_fix_outputs(self, results: tuple[Any]) -> tuple[Any]:
                return results  # None is a value here

        class Loop(op_loop.Loop):
            """The evaluator's own never starts without a condition, and joins turns instead of stacking."""

            op_domain = ""
            _run_body: Any

            def _run(self, M: Any, cond: Any, *args: Any, **options: Any) -> tuple[Any, ...]:
                run_body, turns = self._run_body, []

                def recorded(*args: Any, **options: Any) -> Any:
                    turns.append(run_body(*args, **options))
                    return turns[-1]

                self._run_body = recorded
                try:
                    results = super()._run(M, np.True_ if cond is None else cond, *args, **options)
                finally:
                    self._run_body = run_body
                scans = zip(*(turn[1 + self.N :] for turn in turns), strict=True)
                return (*results[: self.N], *map(np.stack, scans))

        return ReferenceEvaluator(onnx.load(path), new_ops=[Optional, Loop])

    def execute(self, loaded: Any, inputs: Feeds) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore"):
            results = loaded.run(None, dict(inputs))
        arrays = (np.asarray(item) if isinstance(item, np.generic) else item for item in results)
        return dict(zip(loaded.output_names, arrays, strict=True))


class Unoptimized(OnnxRuntime):
    """ONNX Runtime's kernels, one node after another."""

    def __init__(self) -> None:
        super().__init__()
        self.name = "onnxruntime without optimisations"

    def options(self) -> Any:
        import onnxruntime

        options = super().options()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        # The faster 8-bit product saturates on x86 processors without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        return options


def references(reference: Any = None, graph: Graph | None = None) -> list[Backend]:
    """The references to try in turn. `"onnx"` is the evaluator; `"onnxruntime"` has optimisations off."""
    if reference is None:
        if graph and graph.format == "openvino":
            return [resolve("openvino")]
        return [resolve(Unoptimized()), Evaluator()]
    named = {"onnx": Evaluator, "onnxruntime": Unoptimized}.get(str(reference).strip().lower())
    try:
        return [resolve(named() if named else reference, graph)]
    except BackendError as error:
        if named:
            raise
        raise BackendError(f'`reference` is "onnx", "onnxruntime" or a backend. {error}') from error


@dataclass(frozen=True)
class Answer:
    """The `outputs` by name and the `reference` that gave them; None and "" if none could."""

    outputs: dict[str, Any] | None
    reference: str
    failures: dict[str, str]  # why each reference before it failed


def run_reference(
    graph: Graph, inputs: Feeds, reference: Any = None, *, timeout: float | None = TIMEOUT
) -> Answer:
    """Run the whole of `graph` on the first reference that can."""
    failures: dict[str, str] = {}
    for runner in references(reference, graph):
        with progress.unlogged():
            outcome = runner.run(graph, inputs, timeout=timeout)
        if outcome.ok:
            return Answer(outcome.value, runner.name, failures)
        failures[runner.name] = runner.reason(outcome)
    return Answer(None, "", failures)
