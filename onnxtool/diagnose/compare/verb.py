"""`compare`: does the model run, with the right numbers, and if not, which nodes are at fault."""

from __future__ import annotations

from typing import Any

from onnxtool.core import progress
from onnxtool.core.errors import BackendError
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.check.diagnosis import Diagnosis
from onnxtool.diagnose.compare.investigation import Investigation
from onnxtool.diagnose.compare.outputs_only import OutputsOnly
from onnxtool.diagnose.compare.result import CompareResult
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.setup import Setup
from onnxtool.graph.onnx_graph import OnnxGraph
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
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
) -> CompareResult:
    """Run `model` on `backend` and on a reference, and name the nodes that fail or give wrong numbers.

    `inputs` is a dict, an .npz file or an ONNX test-data folder; what it leaves out is made up from `seed`.
    `shapes` fixes sizes first, as in `check`. `reference` is "onnxruntime" (optimisations off), "onnx" (its
    evaluator) or another backend. `tolerance` is the error allowed to floating-point tensors, as a share
    of their largest value; without it, the backend's own or that of each type holds.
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
        return CompareResult(survey.run(), survey.diagnosis)


class Survey:
    """The faults of all stages: those that stop the compile, and those of a run that steps over them."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.diagnosis = Diagnosis(setup.trials, setup.graph, lambda: setup.feeds)
        self._investigation: Investigation | None = None

    @property
    def faults(self) -> list[Fault]:
        """Those found so far."""
        return self.diagnosis.faults + (self._investigation.faults if self._investigation else [])

    def run(self, *, brief: bool = False) -> Investigation:
        setup, feeds = self.setup, self.setup.feeds
        progress.report(f"Running on {setup.backend.name}")
        whole = setup.trials.run(setup.graph, feeds)
        with progress.unlogged():
            found = self.diagnosis.run().faults if setup.backend.accelerator or not whole.ok else []
            refusals = [fault for fault in found if fault.stage != "placement"]
            kind = Investigation if isinstance(setup.graph, OnnxGraph) else OutputsOnly
            self._investigation = kind(setup, whole, refusals)
            return self._investigation.run(brief=brief)
