"""`profile`: measure how long a model takes, and each of its nodes."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from onnxtool.core import progress
from onnxtool.core.errors import BackendError, InputError
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.profile.result import ProfileResult
from onnxtool.experiment.setup import Setup
from onnxtool.graph.sizes import Shapes

MAX_RUNS = 1000


def profile(
    model: Any,
    backend: Any,
    *,
    inputs: Any = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    runs: int | None = None,
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
) -> ProfileResult:
    """Time `model` on `backend`: first whole runs with the profiler off, then each kernel with it on.

    `inputs`, `shapes` and `seed` are those of `compare`; of several samples, the first is timed. `runs` is
    how many runs count, after the warm-up. Without it, as many as fit in two seconds do, from 3 to 30.
    """
    if runs is not None and not (isinstance(runs, Integral) and 0 < runs <= MAX_RUNS):
        raise InputError(f"`runs` is a whole number from 1 to {MAX_RUNS}, not {runs!r}.")
    with progress.shown():
        setup = Setup(model, backend, inputs=inputs, shapes=shapes, seed=seed, timeout=timeout, memory=memory)
        if not setup.backend.profiles:
            raise BackendError(
                f"{setup.backend.name} does not report the time of each node. Choose a backend that does, "
                "such as onnxruntime or openvino."
            )
        setup.demand_weights("run")
        feeds = setup.feeds
        progress.report(f"Timing on {setup.backend.name}")
        return ProfileResult(setup, setup.trials.profile(setup.graph, feeds, runs and int(runs)))
