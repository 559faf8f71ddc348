"""`fix` for a converted model: the fewest nodes go back to the original's, until the outputs pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.backends.base import Backend
from onnxtool.core import progress
from onnxtool.core.display import count
from onnxtool.core.files import PathLike
from onnxtool.diagnose.check.diagnosis import Diagnosis
from onnxtool.experiment.fault import Fault, rows_of
from onnxtool.experiment.result import FaultsResult
from onnxtool.experiment.setup import Setup
from onnxtool.graph.analysis.validation import onnx_objection
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.model import Model
from onnxtool.precision import report
from onnxtool.precision.mixing import mixed
from onnxtool.precision.ranges import joined
from onnxtool.precision.recovery import Recovery, recover
from onnxtool.precision.study import Study
from onnxtool.repair.result import FixResult
from onnxtool.repair.sizes import fixed_in
from onnxtool.repair.step import Step
from onnxtool.rewrite.moves import Move

if TYPE_CHECKING:
    import pandas as pd


def regain_accuracy(
    setup: Setup, original: Setup, backends: Sequence[Backend], earlier: list[Step]
) -> FixResult:
    """`earlier` are the steps that made the backends accept the model."""
    graph = earlier[-1].after.graph if earlier else setup.graph
    with setup.doing("fix", lambda: FaultsResult.stopped(setup, [], "fixed")):
        study = Study(graph, original, [backend for backend in backends if _runs(backend)])
        return AccuracyResult(setup, backends, study, recover(study), earlier)


def _runs(backend: Backend) -> bool:
    return backend.runs_models and not backend.predicts


class AccuracyResult(FixResult):
    """It also has the nodes that were `kept` in the original's type, the shares that stay `narrow`, and
    `snr` and `agreement` over all the samples."""

    def __init__(
        self, setup: Setup, backends: Sequence[Backend], study: Study, recovery: Recovery, earlier: list[Step]
    ) -> None:
        self._study, self._recovery, seen = study, recovery, recovery.accuracy
        self.history = [*earlier, *_steps(study, recovery)]
        graph = recovery.graph.protect(study.original.graph.files)
        self.original, self.reference = study.original.model, study.samples.reference.name
        self.inputs, self.flags = study.ends.feeds(study.samples.feeds(0)), ()
        self.snr, self.error, self.agreement = seen.snr, seen.error, seen.agreement
        self.predicted = any(backend.predicts for backend in backends)
        with progress.unlogged():
            diagnoses = (
                Diagnosis(setup.trials.on(backend), graph, lambda: self.inputs) for backend in backends
            )
            faults = [fault for diagnosis in diagnoses for fault in diagnosis.run().faults]
        complaint = "" if onnx_objection(setup.graph) else onnx_objection(graph)
        self.proof = {
            "checker": not onnx_objection(graph),
            "compiled": None if self.predicted else all(fault.stage == "placement" for fault in faults),
            "ran": not seen.failure if all(map(_runs, backends)) else None,
            "matched": seen.ok,
        }
        if complaint:
            faults.append(Fault("read", "invalid", "onnx's checker refuses the model.", detail=complaint))
        if not seen.ok:
            why = " Not even the original's nodes at every place mend that." if recovery.hopeless else ""
            message = f"The outputs are not close enough to the original's: {seen}.{why}"
            faults.append(Fault("numbers", "precision", message, error=seen.error))
        notes = [*report.circumstances(study), *report.account(study, recovery)]
        if idle := [backend.name for backend in backends if not _runs(backend)]:
            notes.append(
                f"Not tested: the numbers that {' and '.join(idle)} would give. They are the reference's."
            )
        if recovery.hopeless:
            notes.append("Run `compare` on the original, and check the types of the inputs and outputs.")
        others = "".join(f" and {backend.title()}" for backend in backends[1:])
        claim, rest = f"keeps the accuracy of {report.original_name(study)} on", f"{self._means()}: {seen}"
        if faults:
            claim, rest = "does not work on", f"{self._means()}: {count(len(rows_of(faults)), 'problem')}"
        if sizes := fixed_in(graph, setup.model.graph):
            rest += f"; at {sizes} only"
        FaultsResult.__init__(self, setup, faults, claim, notes, others + rest + report.made_up(study))
        self.model = self.history[-1].after if self.history else setup.model

    def _means(self) -> str:
        kept, ranges = self._recovery.kept, self._recovery.ranges
        means = [f"{count(len(kept), 'node')} back in float32"] if kept else []
        means += [f"{count(len(ranges), 'range')} mended"] if ranges else []
        if means:
            return f" with {' and '.join(means)}"
        return f" after {count(len(self.history), 'step')}" if self.history else " as it is"

    @cached_property
    def kept(self) -> pd.DataFrame:
        """The rows of `sensitivity` for the nodes that were put back. The ids are those before that step."""
        return report.sensitivity_table(self._study, self._recovery.kept)

    @cached_property
    def narrow(self) -> dict[str, float | None]:
        """The share of the `weights` and of the `macs` that is still narrow; None if there are none."""
        shares = self._study.shares({effect.site for effect in self._recovery.kept})
        return dict(zip(("weights", "macs"), shares, strict=True))

    def save(self, path: PathLike) -> Path:
        self.setup.model.graph.protect(self.original.graph.files)
        return super().save(path)

    def to_dict(self) -> dict[str, Any]:
        kept = self.kept[["node", "name", "op", "cause", "reason"]].to_dict("records")
        return super().to_dict() | {"original": self.original.name, "kept": kept, "narrow": self.narrow}


def _steps(study: Study, recovery: Recovery) -> list[Step]:
    steps, graph = list[Step](), study.converted
    if ranges := recovery.ranges:
        change = f"Fit {count(len(ranges), 'range')} to the original's numbers."
        if len(ranges) == 1:
            change = "Change its range from {:.3g} … {:.3g} to {:.3g} … {:.3g}.".format(
                *ranges[0].old, *ranges[0].new
            )
        nodes = [study.sites.node(each.sites[0]) for each in ranges]
        after = mixed(study.sites, (), joined(ranges)) if recovery.kept else recovery.graph
        caveat = "Larger numbers than the samples give are clipped."
        steps.append(
            _step("range", change, "The range clips, or is far too wide.", caveat, nodes, graph, after)
        )
        graph = after
    if kept := recovery.kept:
        causes = Counter(study.cause(effect).kind for effect in kept)
        why = f"Each is needed: {', '.join(f'{number} for {kind}' for kind, number in causes.most_common())}."
        named = (graph.main.values.get(study.sites.node(effect.site).output or "") for effect in kept)
        nodes = [value.producer for value in named if value and value.producer]
        change = "Compute in float32, as the original does."
        steps.append(_step("float32", change, why, "", nodes, graph, recovery.graph))
    return steps


def _step(
    rule: str, change: str, why: str, caveat: str, nodes: list[Node], before: Graph, after: Graph
) -> Step:
    ops = ", ".join(dict.fromkeys(node.op for node in nodes))
    ids = tuple(node.id for node in nodes)
    return Step(rule, ops, ids, change, why, caveat, Model(before), Model(after), Move(rule, change))
