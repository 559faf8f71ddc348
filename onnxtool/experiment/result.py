"""The result of a verb that looks for faults."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnxtool.core.display import count
from onnxtool.core.result import Result
from onnxtool.experiment.fault import Fault, rows_of
from onnxtool.experiment.setup import Setup


class FaultsResult(Result):
    """`claim` is the headline's words between the model and the backend, and `rest` what follows those."""

    def __init__(
        self,
        setup: Setup,
        faults: Iterable[Fault],
        claim: str,
        notes: Iterable[str] = (),
        rest: str | None = None,
    ) -> None:
        self.setup, self.faults = setup, list(faults)  # for onnxtool's own parts
        self.model: Any = setup.model
        self.backend, self.version = setup.backend.name, setup.backend.version()
        # The ids of each group of nodes that fail only in combination.
        groups = (tuple(node.id for node in fault.nodes) for fault in self.faults if fault.nodes[1:])
        self.together = list(map(list, dict.fromkeys(groups)))
        if rest is None:
            guilty = {node for fault in self.faults for node in fault.nodes}
            rest = f": {count(len(guilty), 'node')} at fault" if guilty else ""
        headline = f"{setup.model.name} {claim} {setup.backend.title()}{rest}"
        if self.faults and all(fault.cause == "timeout" and not fault.nodes for fault in self.faults):
            self.incomplete, self._is_verdict = True, False
            headline = (
                f"{setup.model.name} on {setup.backend.title()}: could not tell. The time ran out, and no "
                "node explains that; try a longer `timeout`"
            )
        super().__init__(not self.faults, headline, rows_of(self.faults), dict.fromkeys(notes))

    @classmethod
    def stopped(cls, setup: Setup, faults: Iterable[Fault], done: str) -> FaultsResult:
        """What a verb had found when it was interrupted. `done` is its participle, such as "checked"."""
        faults = list(faults)
        claim, rest = partly(done, faults)
        return FaultsResult(setup, faults, claim, rest=rest)

    def to_dict(self) -> dict[str, Any]:
        facts = {"model": self.setup.model.name, "backend": self.backend, "version": self.version}
        return super().to_dict() | facts | {"together": self.together}


def partly(done: str, faults: list[Fault]) -> tuple[str, str]:
    """The `claim` and the `rest` of a verb that was interrupted."""
    return f"was only partly {done} on", f" (incomplete): {count(len(rows_of(faults)), 'problem')} so far"
