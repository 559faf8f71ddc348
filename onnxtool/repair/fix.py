"""`fix`: an equivalent model that works on a backend, with the proof."""

from __future__ import annotations

from typing import Any

from onnxtool.core import progress
from onnxtool.core.registry import Registry
from onnxtool.core.worker import TIMEOUT
from onnxtool.experiment.setup import Metric
from onnxtool.graph.sizes import Shapes
from onnxtool.repair.result import FixResult
from onnxtool.repair.session import Repair


def fix(
    model: Any,
    backend: Any,
    *,
    inputs: Any = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    reference: Any = None,
    tolerance: float | None = None,
    metric: Metric | None = None,
    rules: Registry | None = None,
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
) -> FixResult:
    """Rewrite only what must change, until `backend` compiles `model` and gives the original's numbers.

    A list of backends gives one model for them all. `inputs`, `seed`, `reference` and `tolerance` are those
    of `compare`. `shapes` fixes sizes in the model, by symbol or by input; without it, a backend that needs
    fixed sizes gets those of the inputs. `rules` stands in for `onnxtool.rules`.
    """
    with progress.shown():
        return Repair(
            model,
            backend,
            inputs=inputs,
            shapes=shapes,
            seed=seed,
            reference=reference,
            tolerance=tolerance,
            metric=metric,
            rules=rules,
            timeout=timeout,
            memory=memory,
        ).finish()
