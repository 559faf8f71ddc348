"""What `compare` returns for a converted model that is held against its original."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onnxtool.core import progress
from onnxtool.core.errors import InputError
from onnxtool.diagnose.check.diagnosis import Diagnosis
from onnxtool.diagnose.compare import messages
from onnxtool.diagnose.compare.result import NumbersResult, Pair
from onnxtool.diagnose.compare.survey import Survey
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.setup import Setup
from onnxtool.graph.source_lines import SourceLine
from onnxtool.precision import report
from onnxtool.precision.benches import Runner
from onnxtool.precision.study import Study

if TYPE_CHECKING:
    import pandas as pd


class AgainstOriginal(NumbersResult):
    """It also has the `original`, and `snr`, `error` and `agreement` over all the samples."""

    def __init__(self, setup: Setup, study: Study) -> None:
        self._study, seen, backend = study, study.accuracy, setup.backend
        self.original, self.reference = study.original.model, study.samples.reference.name
        self.inputs = study.ends.feeds(study.samples.feeds(study.shown))
        self.snr, self.error, self.agreement = seen.snr, seen.error, seen.agreement
        self._ran = setup.trials.run(setup.graph, self.inputs)
        self.log, self.flags = self._ran.text, ()
        self.precision = backend.precision_of(self._ran) if self._ran.ok else None
        faults = [] if seen.ok else self._faults(setup)
        notes = [*report.circumstances(study), *study.original.notes, *backend.notes]
        if backend.accelerator and self._ran.ok:
            with progress.unlogged():
                faults += Diagnosis(setup.trials, setup.graph, lambda: self.inputs).run().faults
        claim, rest = (
            f"{'keeps' if seen.ok else 'loses'} the accuracy of {report.original_name(study)} on",
            f": {seen}",
        )
        if not self._ran.ok:
            claim, rest = "does not run on", ""
        elif seen is not (own := list(study.verdicts.values())[-1]):
            rest = f" as {' and '.join(study.halves)} hardware would run it{rest}"
            notes.append(f"On this machine it gives: {own}.")
        if seen.ok and faults:
            rest += ", but falls back"
        if study.samples.all[1:]:
            worst = study.samples.name(study.shown)
            notes.append(f"`inputs`, `errors` and `values` are those of {worst}, the worst sample.")
        if not study.is_traceable:
            notes.append("Only the outputs of OpenVINO IR are compared. Use ONNX models to see inside.")
        super().__init__(setup, faults, claim, notes, rest + report.made_up(study))
        if "effects" in vars(study):
            lines: dict[int | None, SourceLine]
            lines = {study.sites.node(e.site).id: report.source_of(study, e.site) for e in study.effects}
            self.findings = [
                replace(row, source=line.source, module=line.module)
                if (line := lines.get(row.node)) and not row.source
                else row
                for row in self.findings
            ]

    def _faults(self, setup: Setup) -> list[Fault]:
        """The conversion is to blame if it fails on the reference too, and the backend otherwise."""
        study, faults = self._study, []
        if not self._ran.ok and not setup.trials.compile(setup.graph).ok:
            with progress.unlogged():
                return Diagnosis(setup.trials, setup.graph, lambda: self.inputs).run().faults
        if study.is_traceable:
            alone = Runner(study.reference, emulates=True).measure(
                study.meter, study.converted, study.samples.all
            )
            if not alone.ok and (alone.samples or (study.effects[:1] and study.effects[0].accuracy.is_bad)):
                with progress.unlogged():
                    faults = report.guilty(study)
        if not (faults and self._ran.ok):
            survey = Survey(setup.about(setup.graph, self.inputs)).run(brief=True)
            stages = ("run", "numbers") if self._ran.ok else ("run",)
            own = [fault for fault in survey.backend_faults if fault.stage in stages]
            if not (own or self._ran.ok):
                own = [messages.failure_of_the_whole(setup.backend, self._ran)]
            faults, self.flags = [*own, *faults], survey.flags
        message = f"The outputs are not close enough to the original's: {study.accuracy}."
        return faults or [Fault("numbers", "precision", message, error=study.accuracy.error)]

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        with progress.shown():
            return report.sensitivity_table(self._study, self._study.effects)

    @cached_property
    def errors(self) -> pd.DataFrame:
        """A row per tensor that has a match in the original, in running order."""
        with progress.shown():
            return report.errors_table(self._study, {node for fault in self.faults for node in fault.nodes})

    def values(self, tensor: str) -> Pair:
        """A tensor of either model: the converted model's numbers, dequantized, and the original's."""
        study = self._study
        for own, theirs in study.ends.outputs.items():
            if tensor in (own.name, theirs.name) and self._ran.ok and not study.halves:
                actual = study.ends.results(self._ran.value)[theirs.name]
                return Pair(actual, study.samples.expected(study.shown)[theirs.name])
        if not study.is_traceable:
            raise InputError(f"{tensor!r} is no output, and only the outputs of OpenVINO IR are compared.")
        sites = study.sites
        if value := sites.own.graph.main.values.get(tensor):
            return Pair(*sites.both(value))
        theirs = sites.theirs.graph.main.values.get(tensor) or self._no_tensor(tensor)
        first = sites.first.get(sites.theirs.root(theirs))
        return Pair(first and sites.both(first)[0], sites.theirs.value(theirs))

    def to_dict(self) -> dict[str, Any]:
        figures = {name: self._plain(getattr(self, name)) for name in ("snr", "error", "agreement")}
        return super().to_dict() | {"original": self._study.original.model.name} | figures

    def _tables(self) -> list[pd.DataFrame]:
        tables = super()._tables()
        if self._ran.ok and not self.ok and "effects" in vars(self._study) and len(self.sensitivity):
            worst = self.sensitivity.head(5)[["node", "op", "snr", "share", "cause", "reason"]]
            tables.insert(1, worst.round({"snr": 1, "share": 2}))
        return tables
