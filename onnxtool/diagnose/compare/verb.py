"""`compare`: does the model run, with the right numbers, and if not, which nodes are at fault."""

from __future__ import annotations

from typing import Any

from onnxtool.core import progress
from onnxtool.core.errors import BackendError
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.compare.result import CompareResult
from onnxtool.diagnose.compare.survey import Survey
from onnxtool.experiment.setup import Metric, Setup
from onnxtool.graph.sizes import Shapes


def compare(
    model: Any,
    backend: Any,
    *,
    inputs: Any = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    reference: Any = None,
    tolerance: float | None = None,
    metric: Metric | None = None,
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
) -> CompareResult:
    """Run `model` on `backend` and on a reference, and name the nodes that fail or give wrong numbers.

    `inputs` is a dict, an .npz file or an ONNX test-data folder; what it leaves out is made up from `seed`.
    `shapes` fixes sizes first, as in `check`. `reference` is "onnxruntime" (optimisations off), "onnx" (its
    evaluator) or another backend. `tolerance` is the error allowed to floating-point tensors, as a share
    of their largest value; without it, the backend's own or that of each type holds.
    `metric(actual, expected)` gets the outputs of each sample as two dicts, and says True if they are good
    enough. It replaces the tolerance.
    """
    with progress.shown():
        setup = Setup(
            model,
            backend,
            inputs=inputs,
            shapes=shapes,
            seed=seed,
            reference=reference,
            tolerance=tolerance,
            metric=metric,
            timeout=timeout,
            memory=memory,
        )
        return compare_with(setup)


def compare_with(setup: Setup) -> CompareResult:
    if not setup.backend.runs_models:
        raise BackendError(f"{setup.backend.name} does not run models, so it has no numbers. Use `check`.")
    setup.demand_weights("run")
    survey = Survey(setup)
    with setup.doing("compare", lambda: CompareResult.stopped(setup, survey.faults, "compared")):
        return CompareResult(survey.run())
