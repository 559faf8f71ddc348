"""`compare`: does the model run, with the right numbers, and if not, which nodes are at fault."""

from __future__ import annotations

from typing import Any

from onnxtool.core import progress
from onnxtool.core.errors import BackendError
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.compare.against import AgainstOriginal
from onnxtool.diagnose.compare.result import CompareResult, NumbersResult
from onnxtool.diagnose.compare.survey import Survey
from onnxtool.experiment.scores import Metric
from onnxtool.experiment.setup import Setup
from onnxtool.graph.sizes import Shapes
from onnxtool.precision.study import Study


def compare(
    model: Any,
    backend: Any,
    *,
    original: Any = None,
    inputs: Any = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    reference: Any = None,
    tolerance: float | None = None,
    metric: Metric | None = None,
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
) -> NumbersResult:
    """Run `model` on `backend` and on a reference, and name the nodes that fail or give wrong numbers.

    `inputs` is a dict, an .npz file or an ONNX test-data folder; what it leaves out is made up from `seed`.
    `shapes` fixes sizes first, as in `check`. `reference` is "onnxruntime" (optimisations off), "onnx" (its
    evaluator) or another backend. `tolerance` is the error allowed to floating-point tensors, as a share
    of their largest value; without it, the backend's own or that of each type holds.
    `metric(actual, expected)` gets the outputs of each sample as two dicts, and says True if they are good
    enough. It replaces the tolerance.

    With an `original`, `model` is a converted form of it, such as a quantized one, and is held against it.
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
        return compare_with(setup) if original is None else _against(setup, original, shapes)


def _against(setup: Setup, original: Any, shapes: Shapes | None) -> NumbersResult:
    _demand_numbers(setup)
    with setup.doing("compare", lambda: CompareResult.stopped(setup, [], "compared")):
        return AgainstOriginal(
            setup, Study(setup.graph, setup.of_original(original, shapes), [setup.backend])
        )


def _demand_numbers(setup: Setup) -> None:
    if not setup.backend.runs_models:
        raise BackendError(f"{setup.backend.name} does not run models, so it has no numbers. Use `check`.")
    setup.demand_weights("run")


def compare_with(setup: Setup) -> CompareResult:
    _demand_numbers(setup)
    survey = Survey(setup)
    with setup.doing("compare", lambda: CompareResult.stopped(setup, survey.faults, "compared")):
        return CompareResult(survey.run())
