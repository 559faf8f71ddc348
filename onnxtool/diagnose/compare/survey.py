"""All that is wrong with a model on a backend: for every sample, at its precision and at the model's.

A narrow format can hide a wrong node, and can be mistaken for one. So if the backend has an exact twin, wrong
nodes are looked for there, and the user's own run is then only asked whether its format is wide enough.
"""

from __future__ import annotations

from onnxtool.backends.base import Backend
from onnxtool.core import progress
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.diagnosis import Diagnosis
from onnxtool.diagnose.compare.investigation import Investigation
from onnxtool.diagnose.compare.outputs import OutputTest
from onnxtool.diagnose.compare.outputs_only import OutputsOnly
from onnxtool.diagnose.compare.reference_panel import Panel
from onnxtool.experiment.closeness import REDUCED, difference
from onnxtool.experiment.excerpt import Excerpts, Known
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.trace import Trace
from onnxtool.graph.onnx_graph import OnnxGraph


class Survey:
    """The faults of all stages: those that stop the compile, and those of a run that steps over them."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.twin = setup, setup.backend.exact()
        self.diagnosis = Diagnosis(setup.trials, setup.graph, lambda: setup.feeds)
        self.scenes: list[Investigation] = []  # for each sample so far, the one that has the verdict
        self.flags: tuple[str, ...] = ()  # those with which a run that is at fault was seen to be right
        self._answers: list[Trace | None] = []  # the reference's outputs for each sample
        self._runs: dict[Backend, list[Outcome]] = {}
        self._tests: dict[tuple[str | None, bool], OutputTest] = {}

    @property
    def faults(self) -> list[Fault]:
        """Those found so far."""
        return self.backend_faults + _distinct([f for scene in self.scenes for f in scene.not_finite])

    @property
    def backend_faults(self) -> list[Fault]:
        """Those that the reference does not share."""
        return self.diagnosis.faults + _distinct([f for scene in self.scenes for f in scene.faults])

    @property
    def scene(self) -> Investigation:
        """The first sample that shows a fault, or else the first."""
        return next((s for s in self.scenes if s.faults or s.not_finite), self.scenes[0])

    def runs(self, backend: Backend) -> list[Outcome]:
        """Of the untouched model, for each sample."""
        if backend not in self._runs:
            self._runs[backend] = self.setup.trials.on(backend).run_each(self.setup.graph, self.setup.samples)
        return self._runs[backend]

    def expected_outputs(self) -> list[Known]:
        """The reference's values for each sample, as far as there are any."""
        later = [answer.values if answer else {} for answer in self._answers[len(self.scenes) :]]
        return [*(scene.expected.values for scene in self.scenes), *later]

    def run(self, *, brief: bool = False) -> Survey:
        """If `brief`, only faults are wanted, not the tensors around a node that does not compile."""
        setup, samples = self.setup, self.setup.samples
        progress.report(f"Running on {setup.backend.name}")
        ran = any(outcome.ok for outcome in self.runs(setup.backend))
        with progress.unlogged():
            self._brief, self._excerpts = brief, Excerpts(setup.graph)
            found = self.diagnosis.run().faults if setup.backend.accelerator or not ran else []
            self._refusals = [fault for fault in found if fault.stage != "placement"]
            self._answers = Panel(setup).answers(setup.graph, samples) if ran else [None for _ in samples]
            branches = any(node.op == "If" for node in setup.graph.nodes)
            for index, answer in enumerate(self._answers):
                self._examine(index, answer)
                if (
                    self.scenes[-1].faults or self.scenes[-1].not_finite or self._refusals
                ) and not branches:  # other samples would show the same nodes
                    break
            if self.flags:
                self.flags = self._helping_flags()
        return self

    def _scene(
        self, backend: Backend, index: int, precision: str | None, *, cleared: bool = False
    ) -> Investigation:
        if (precision, cleared) not in self._tests:
            self._tests[precision, cleared] = OutputTest(
                self.setup, self._excerpts, precision, cleared=cleared
            )
        kind = Investigation if isinstance(self.setup.graph, OnnxGraph) else OutputsOnly
        one = self.setup.on(backend, self.setup.samples[index])
        whole = self.runs(self.setup.backend if self._refusals else backend)[index]
        return kind(one, self._tests[precision, cleared], whole, self._refusals)

    def _examine(self, index: int, answer: Trace | None) -> None:
        backend, twin, whole = self.setup.backend, self.twin, self.runs(self.setup.backend)[index]
        precision = backend.precision_of(whole)
        narrow = precision or whole.facts.get("asked") or REDUCED  # its format, if it differs from the twin
        own = self._scene(backend, index, precision)
        self.scenes.append(own)
        if not (twin and precision) and own.passes(answer):
            return
        exact = self.runs(twin)[index] if twin and not self._refusals else whole
        if twin is None or exact.ok != whole.ok:
            # With no twin to ask, or one that fares otherwise, the backend is judged at its own precision.
            if twin and exact.ok:
                own = self.scenes[-1] = self._scene(backend, index, narrow)
                self.flags = twin.flags[len(backend.flags) :]
            if not (twin and own.passes(answer)):
                own.run(brief=self._brief)
            return
        strict = self.scenes[-1] = self._scene(twin, index, None)
        if not strict.passes(answer):
            strict.run(brief=self._brief)
        if not whole.ok or (not precision and not difference(whole.value, exact.value).error):
            return
        own = self._scene(backend, index, narrow, cleared=True)
        right = own.passes(strict.expected, closely=False)
        # Noise that grows at float32 is of no account if the user's run is within its own format.
        if strict.not_finite or any(f.cause != "ill-conditioned" or not right for f in strict.faults):
            return
        own.adopt(strict)
        self.scenes[-1] = own
        if not right:
            own.blame_precision(strict)
            self.flags = twin.flags[len(backend.flags) :]

    def _helping_flags(self) -> tuple[str, ...]:
        """The fewest of the twin's flags with which every sample is right; none if they do not all get so."""
        assert self.twin
        exact = self.runs(self.twin)
        for index in range(len(self.scenes) - 1, len(self._answers)):
            strict = self._scene(self.twin, index, None)
            if not strict.passes(self._answers[index]) and (
                strict.run(brief=True).faults or strict.not_finite
            ):
                return ()
        for end in range(1, len(self.flags)):
            runs = self.runs(self.setup.backend.with_flags(self.flags[:end]))
            if all(a.ok and not difference(a.value, b.value).error for a, b in zip(runs, exact, strict=True)):
                return self.flags[:end]
        return self.flags


def _distinct(faults: list[Fault]) -> list[Fault]:
    """A fault that several samples show counts once."""
    found: dict[object, Fault] = {}
    for fault in faults:
        found.setdefault((fault.stage, fault.cause, *fault.nodes), fault)
    return list(found.values())
