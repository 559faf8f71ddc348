"""Finds the nodes that are right one by one, but wrong when the backend may fuse them."""

from __future__ import annotations

from collections.abc import Callable

from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare import messages
from onnxtool.diagnose.compare.evidence import Evidence
from onnxtool.experiment.closeness import JUMP, Difference, worst
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.shrink import shrink
from onnxtool.graph.index import Node, Value

_HIDDEN = 3.0  # an error that shrinks this much when every tensor is exposed is that of a fusion


def wrong_together(seen: Evidence, nodes: list[Node], outcome: Outcome, aside: set[Node]) -> Fault | None:
    gaps = seen.differences(outcome.value) if aside else seen.ends
    if not (error := _hidden_error(seen, gaps, aside)):
        return None
    fails = _gives_error(seen, error, max(gaps[value].tolerance for value in seen.beyond(gaps)))
    if not (group := shrink(nodes, fails, []) if fails(nodes) else []):
        return messages.untraced(worst(gaps.values()))
    gaps = seen.differences(seen.run_closed(group)[1].value)
    return messages.wrong_together(group, worst(gaps.values()))


def _hidden_error(seen: Evidence, gaps: dict[Value, Difference], aside: set[Node]) -> float:
    """The largest of `gaps` that no single node explains; 0 if there is none."""
    if not (off := seen.beyond(gaps)):
        return 0.0
    if seen.fuses_exposed or (seen.precision and not seen.marks):  # and rounding does not explain it
        return max(gaps[value].error for value in off)
    exposed = seen.gaps
    if seen.marks:
        exposed = seen.differences(seen.backend_trace(aside).values)
    hidden = [v for v in off if v not in exposed or exposed[v].error * _HIDDEN < min(gaps[v].error, 1)]
    return max((gaps[value].error for value in hidden), default=0.0)


def _gives_error(seen: Evidence, error: float, explained: float) -> Callable[[list[Node]], bool]:
    """The test of whether some nodes are off by about `error`, and by more than rounding explains."""

    def fails(nodes: list[Node]) -> bool:
        outcome = seen.run_closed(nodes)[1]
        gaps = seen.differences(outcome.value if outcome.ok else {}).values()
        return any(not g.ok and g.error > explained and g.error * JUMP >= min(error, 1) for g in gaps)

    return fails
