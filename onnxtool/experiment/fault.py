"""One thing that is wrong with a model on a backend, with its evidence. `Problem` is its printed row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnxtool.core.problems import Cause, Evidence, Problem, Stage
from onnxtool.core.process import Outcome
from onnxtool.experiment.failing_piece import FailingPiece
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.rewrite.moves import Move

_WORDS = ("stage", "cause", "message", "detail", "evidence")


@dataclass(frozen=True, eq=False)
class Fault:
    """`nodes` is one guilty node, several that fail only together, or none for a fault of the whole model."""

    stage: Stage
    cause: Cause
    message: str
    nodes: Sequence[Node] = ()
    detail: str = ""
    evidence: Evidence = "measured"
    outcome: Outcome | None = None  # the backend's failure; None if the numbers are at fault
    fingerprint: str = ""  # equal for the same failure in any piece of the model
    error: float = 0.0  # how far the numbers are off
    find_piece: Callable[[], FailingPiece | None] = field(default=lambda: None, repr=False)
    impossible: bool = False  # no reference can compute the node from its inputs
    remedy: Move | None = None  # a change to the whole model that was seen to mend it

    @classmethod
    def of_row(cls, row: Problem, graph: Graph, **evidence: Any) -> Fault:
        nodes = [] if row.node is None else [graph.nodes[row.node]]
        own: dict[str, Any] = {"detail": row.detail, "evidence": row.evidence}
        return cls(row.stage, row.cause, row.message, nodes, **own | evidence)

    @cached_property
    def piece(self) -> FailingPiece | None:
        """The smallest model that shows it; None if no piece does."""
        return self.find_piece()

    def rows(self) -> list[Problem]:
        words: dict[str, Any] = {name: getattr(self, name) for name in _WORDS}
        return [node.problem(**words) for node in self.nodes] or [Problem(**words)]


def rows_of(faults: Iterable[Fault]) -> list[Problem]:
    """A row per guilty node. A node that has a part in several faults is listed with the first."""
    rows: dict[object, Problem] = {}
    for row in (row for fault in faults for row in fault.rows()):
        rows.setdefault(row if row.node is None or row.stage == "read" else row.node, row)
    return list(rows.values())
