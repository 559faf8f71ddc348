"""`fix(original=…)` in the shape of a `Repair`, so that the Steps tab drives either."""

from __future__ import annotations

from typing import Any

from onnxtool.core.problems import Problem
from onnxtool.diagnose.compare.verb import compare
from onnxtool.model import Model
from onnxtool.repair.fix import fix
from onnxtool.repair.result import FixResult
from onnxtool.repair.session import Proposal
from onnxtool.repair.step import Step
from onnxtool.widgets.given import accepted


class Recovering:
    """It makes one change at most, since the nodes to keep wide are chosen together."""

    def __init__(self, model: Model, backend: Any, **options: Any) -> None:
        self.model, self._backend, self._options = model, backend, options
        self.fixed: FixResult | None = None
        self._compared: Any = None

    @property
    def history(self) -> list[Step]:
        return [] if self.fixed is None else list(self.fixed.history)

    def finish(self) -> FixResult:
        if self.fixed is None:
            self.fixed = fix(self.model, self._backend, **accepted(fix, self._options))
            self.model = self.fixed.model
        return self.fixed

    def result(self) -> Any:
        """That of `fix`, and until then that of `compare`."""
        if self.fixed is not None:
            return self.fixed
        if self._compared is None:
            self._compared = compare(self.model, self._backend, **accepted(compare, self._options))
        return self._compared

    def reproducer(self, problem: Problem) -> None:
        return None

    def propose_for(self, problem: Problem) -> Proposal:
        if self.fixed is not None:
            return Proposal([], "Fix found nothing that mends this")
        return Proposal([], "The nodes that go back to the original's are chosen together. Press Fix all")
