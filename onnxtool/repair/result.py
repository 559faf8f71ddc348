"""What `fix` returns, and the account of what was tested."""

from __future__ import annotations

import copy
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.backends.base import Backend
from onnxtool.backends.placement import Placement
from onnxtool.core.display import count
from onnxtool.core.files import PathLike
from onnxtool.core.problems import Problem
from onnxtool.experiment.closeness import percent
from onnxtool.experiment.fault import Fault, rows_of
from onnxtool.experiment.result import FaultsResult
from onnxtool.experiment.setup import Setup
from onnxtool.model import Model
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Assessment
from onnxtool.repair.sizes import fixed_in
from onnxtool.repair.step import Step, steps_table

if TYPE_CHECKING:
    import pandas as pd


class FixResult(FaultsResult):
    """The `model`, the `steps` that made it, the `proof`, and the `problems` that are left in it.

    `proof` has True, False or None (not tested) for `checker`, `compiled`, `ran` and `matched`.
    `history` holds each step with its models before and after. If only a setting of the backend helps,
    `ok` is false and `flags` holds it.
    """

    def __init__(
        self,
        setup: Setup,
        model: Model,
        history: Sequence[Step],
        seen: Assessment | None,
        expected: Expected,
        faults: Sequence[Fault],
        *,
        valid: bool | None = None,
        remarks: Iterable[str] = (),
    ) -> None:
        """`seen` is None if the search was stopped."""
        self.history, self.predicted = list(history), setup.backend.predicts
        self.flags = seen.flags if seen else ()
        self._after = f" after {count(len(history), 'step')}" if history else ""
        sizes = fixed_in(model.graph, setup.model.graph)
        self._only = f", at {sizes} only" if sizes else ""
        placement = seen.placement if seen else None
        claim, rest = self._claim(faults, placement, stopped=seen is None)
        precision = f" in {seen.precision}" if seen and seen.precision else ""
        limits = setup.untested.remark if seen and seen.matched else ""
        if self.flags:
            limits += f"; tested with {shlex.join(self.flags)}, it works"
        self._clause = f"{claim} {setup.backend.title()}{precision}{limits}"
        rest = f"{precision}{rest}{self._only}{limits}"
        notes = [*_account(setup.backend, seen, valid, expected), *remarks] if seen else []
        if lossy := dict.fromkeys(step.op for step in history if step.lossy):
            notes.append(f"Precision or range is lost at {', '.join(lossy)}.")
        if placement and not faults:
            notes += [f"It has {placement}.", *placement.notes()]
        elif placement and placement.left:
            notes.append("`split` makes stages of it, each wholly on the device or on the CPU.")
        super().__init__(setup, faults, claim, notes, rest)
        seen = seen or Assessment()
        self.model = model
        self.inputs, self.reference = expected.feeds, seen.reference
        self.error = seen.gap.error if seen.gap else None
        self.proof = {"checker": valid, "compiled": seen.compiled, "ran": seen.ran, "matched": seen.matched}

    @staticmethod
    def joined(results: Sequence[FixResult]) -> FixResult:
        """One result for those of the same model on several backends."""
        joint = copy.copy(results[0])
        joint.ok, joint.predicted = all(results), any(result.predicted for result in results)
        joint.incomplete = any(result.incomplete for result in results)
        joint.backend = ", ".join(result.backend for result in results)
        joint.version = ", ".join(result.version for result in results)
        clauses = ", and ".join(result._clause for result in results)
        joint.headline = f"{joint.setup.model.name} {clauses}{joint._after or ' as it is'}{joint._only}"
        joint.faults = [fault for result in results for fault in result.faults]
        joint.together = [group for result in results for group in result.together]
        joint.findings = [row for r in results for row in attributed(r.findings, r.setup.backend)]
        shared = [note for note in joint.notes if all(note in result.notes for result in results)]
        own = [f"{r.backend}: {note}" for r in results for note in r.notes if note not in shared]
        joint.notes = own + shared
        joint.flags = tuple(flag for result in results for flag in result.flags)
        joint.error = max((result.error for result in results if result.error is not None), default=None)
        # A test counts as passed only if it was made, and passed, on every backend.
        proofs = {test: [result.proof[test] for result in results] for test in joint.proof}
        joint.proof = {test: False if False in each else all(each) or None for test, each in proofs.items()}
        return joint

    def _claim(
        self, faults: Sequence[Fault], placement: Placement | None, *, stopped: bool
    ) -> tuple[str, str]:
        after = self._after
        if stopped:
            return "was only partly fixed for", f" (incomplete): {count(len(self.history), 'step')} so far"
        if not faults:
            return (
                ("is predicted to work on", after) if self.predicted else ("works on", after or " as it is")
            )
        if all(fault.stage == "numbers" and fault.cause == "unknown" for fault in faults):
            return "is accepted by", f"{after}, but its numbers are not verified"
        if placement and all(fault.stage == "placement" for fault in faults):
            return "falls back on", f"{after}: {placement}"
        return "does not work on", f": {count(len(rows_of(faults)), 'problem')}" + (after and f" left{after}")

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row per step, in the order of `history`."""
        return steps_table(self.history)

    def save(self, path: PathLike) -> Path:
        """Write `model`, with its weights beside it if the original had them so."""
        original = self.history[0].before if self.history else self.model
        self.model.graph.protect(original.graph.files)
        return self.model.save(path, external_data=original.graph.has_sidecar or None)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "reference": self.reference,
            "flags": list(self.flags),
            "predicted": self.predicted,
            "proof": self.proof,
            "steps": self.steps.to_dict("records"),
        }

    def _tables(self) -> list[pd.DataFrame]:
        shown = self.steps.drop(columns=["lossy", "where"]).reset_index(names="step")
        shown = shown if shown["caveat"].any() else shown.drop(columns="caveat")
        return ([shown] if self.history else []) + super()._tables()


def attributed(rows: Iterable[Problem], backend: Backend) -> list[Problem]:
    """Each message says whose it is, as a table's already do."""
    return [r if r.evidence == "table" else replace(r, message=f"{backend.name}: {r.message}") for r in rows]


def _account(backend: Backend, seen: Assessment, valid: bool | None, expected: Expected) -> list[str]:
    tested, untested = [], []
    if valid:
        tested.append("it passes onnx's checker")
    if seen.compiled:
        tested.append(f"{backend.name} compiles {'and runs it' if seen.ran else 'it'}")
    if seen.matched and seen.gap:
        side = (
            f"its outputs on {seen.runner}"
            if not seen.ran and seen.runner != seen.reference
            else "its outputs"
        )
        size = f"off by {percent(seen.gap.error)}" if seen.gap.error else "exactly"
        tested.append(f"{side} match the original's on {seen.reference} for these inputs ({size})")
    if seen.resized:
        tested.append("on a reference they also match with the open sizes doubled")
    if backend.predicts and not seen.faults:
        untested.append(
            f"that {backend.name} compiles it or gives these numbers; only its list of ops was asked"
        )
    elif seen.compiled and seen.ran is None:
        untested.append(f"the numbers that {backend.name} gives, since it cannot run models here")
    if seen.matched and expected.random:
        nodes = count(len(expected.random), "random node")
        untested.append(f"the numbers of {nodes}; both models were fed the same draws in their place")
    if seen.matched is None and not seen.faults:
        untested.append("that its outputs match the original's")
    return [
        f"{title}: {'; '.join(parts)}."
        for title, parts in [("Tested", tested), ("Not tested", untested)]
        if parts
    ]
