"""What `fix` returns, and the account of what was proven."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.backends.base import Backend
from onnxtool.core.display import count
from onnxtool.core.files import PathLike
from onnxtool.core.problems import Problem
from onnxtool.core.result import Result
from onnxtool.experiment.closeness import percent
from onnxtool.model import Model
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Verdict
from onnxtool.repair.step import Step, steps_table

if TYPE_CHECKING:
    import pandas as pd


class FixResult(Result):
    """The `model`, the `steps` that made it, the `proof`, and the `problems` that are left in it.

    `proof` has True, False or None (not tested) for `checker`, `compiled`, `ran` and `matched`.
    `history` holds each step with its models before and after.
    """

    def __init__(
        self,
        model: Model,
        backend: Backend,
        history: Sequence[Step],
        verdict: Verdict,
        expected: Expected,
        findings: Iterable[Problem],
        *,
        valid: bool,
        remarks: Iterable[str],
    ) -> None:
        findings = list(findings)
        self.model, self.history = model, list(history)
        self.backend, self.version = backend.name, backend.version()
        self.inputs, self.reference = expected.feeds, verdict.reference
        self.error = verdict.gap.error if verdict.gap else None
        self.predicted = verdict.compiled is None
        self.proof = {
            "checker": valid,
            "compiled": verdict.compiled,
            "ran": verdict.ran,
            "matched": verdict.matched,
        }
        ok = not findings and valid and bool(verdict.matched)
        notes = [*self._account(verdict, expected), *remarks]
        if lossy := dict.fromkeys(step.op for step in history if step.lossy):
            notes.append(f"Precision or range is lost at {', '.join(lossy)}.")
        super().__init__(ok, self._headline(ok, findings), findings, notes)

    def _headline(self, ok: bool, findings: list[Problem]) -> str:
        name, target = self.model.name, f"{self.backend} {self.version}".strip()
        after = f" after {count(len(self.history), 'step')}" * bool(self.history)
        if ok and self.predicted:
            return f"{name} is predicted to work on {target}{after}"
        if ok:
            return f"{name} works on {target}{after or ' as it is'}"
        if all(problem.stage == "numbers" and problem.cause == "unknown" for problem in findings):
            return f"{name} is accepted by {target}{after}, but its numbers are not proven"
        left = count(len(findings), "problem") + f" left{after}" * bool(self.history)
        return f"{name} does not work on {target}: {left}"

    def _account(self, verdict: Verdict, expected: Expected) -> list[str]:
        proven = ["it passes onnx's checker"] * bool(self.proof["checker"])
        proven += [f"{self.backend} compiles{' and runs' * bool(verdict.ran)} it"] * bool(verdict.compiled)
        unproven = []
        if verdict.matched and verdict.gap:
            apart = not verdict.ran and verdict.runner != verdict.reference
            side = "its outputs" + f" on {verdict.runner}" * apart
            size = f"off by {percent(verdict.gap.error)}" if verdict.gap.error else "exactly"
            proven.append(f"{side} match the original's on {verdict.reference} for these inputs ({size})")
        if verdict.resized:
            proven.append("on a reference they also match with the open sizes doubled")
        if self.predicted and not verdict.findings:
            unproven.append(
                f"that {self.backend} compiles it or gives these numbers; only its list of ops was asked"
            )
        elif verdict.compiled and verdict.ran is None:
            unproven.append(f"the numbers that {self.backend} gives, since it cannot run models here")
        if verdict.matched and expected.random:
            nodes = count(len(expected.random), "random node")
            unproven.append(f"the numbers of {nodes}; both models were fed the same draws in their place")
        if verdict.matched is None and not verdict.findings:
            unproven.append("that its outputs match the original's")
        return [
            f"{title}: {'; '.join(parts)}."
            for title, parts in [("Proven", proven), ("Not proven", unproven)]
            if parts
        ]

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
            "model": self.model.name,
            "backend": self.backend,
            "version": self.version,
            "reference": self.reference,
            "predicted": self.predicted,
            "proof": self.proof,
            "steps": self.steps.to_dict("records"),
        }

    def _tables(self) -> list[pd.DataFrame]:
        shown = self.steps.drop(columns=["lossy", "where"]).reset_index(names="step")
        shown = shown if shown["caveat"].any() else shown.drop(columns="caveat")
        return [shown] * bool(self.history) + super()._tables()
