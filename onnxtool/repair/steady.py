"""Mends wrong numbers that no single node explains, by a rewrite of every place that may cause them.

Rounding that adds up, or a kernel that saturates a little in each layer, shows only in the whole model.
"""

from __future__ import annotations

import contextlib

import numpy as np

from onnxtool.core import progress
from onnxtool.core.registry import Registry
from onnxtool.experiment.scales import scales
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Value
from onnxtool.repair.draft import Draft, Exam
from onnxtool.repair.expected import Expected
from onnxtool.repair.recipe import applied
from onnxtool.repair.state import State
from onnxtool.repair.step import Step
from onnxtool.rewrite import moves
from onnxtool.rewrite.edit import DeclinedNodes
from onnxtool.rewrite.scaling import in_range
from onnxtool.rewrite.tensor import Declined


def steadied(exam: Exam, rules: Registry, *, last: bool) -> Draft | None:
    """The draft after one more step that makes its numbers right, if there is such a step.

    The likely moves cost a run each, and so come before the search for a culprit. The rest come `last`.
    """
    seen = exam.judge.glance(exam.state.graph, exam.draft.expected, exam.state.floor)
    if not (seen.matched is False or seen.too_narrow):
        return None
    why = f"The outputs differ from the original's{f' in {seen.precision}' * bool(seen.precision)}."
    steps = []
    for move in moves.steadying(rules, narrow=bool(seen.precision))[last]:
        with contextlib.suppress(Declined):
            steps.append(_everywhere(rules, exam.state, move, why))
    if last and seen.precision == "float16":
        with contextlib.suppress(Declined):
            steps.append(applied(rules, exam.state, _scaling(exam.draft.expected), [], why))
    for step in sorted(steps, key=lambda step: step.loss):
        progress.report("Trying to mend the model as a whole")
        after = exam.draft.after([step])
        if not exam.judge.is_wrong(after.state.graph, after.expected, after.state.floor) and all(
            map(_is_better, after.exams, exam.draft.exams)
        ):
            return after
    return None


def _scaling(expected: Expected) -> moves.Move:
    def whole(graph: Graph) -> Graph:
        peaks: dict[Value, float] = {}
        for each in expected.each:
            run = Expected(graph, each.feeds, each.setup)
            for value in graph.main.values.values():
                item = run.value(value.name)
                if isinstance(item, np.ndarray) and item.dtype == np.float32 and item.any():
                    without_masks = float(np.min(scales(item, False)))
                    peaks[value] = max(peaks.get(value, 0), without_masks)
        return in_range(graph, lambda value: peaks.get(value, 0))

    change = "Carry the tensors that are too large for float16 at a power of two less. No result changes."
    return moves.Move("scale", change, whole=whole)


def _everywhere(rules: Registry, state: State, move: moves.Move, why: str) -> Step:
    nodes = [node for node in state.graph.nodes if not node.scope.in_function]
    try:
        return applied(rules, state, move, nodes, why)
    except DeclinedNodes as declined:
        assert move.reach
        rest = [
            node for node in move.reach(state.graph, state.types, nodes) if node.id not in declined.reasons
        ]
        return applied(rules, state, move, rest, why)


def _is_better(new: Exam, old: Exam) -> bool:
    """Whether it works, or at worst falls back no more than before."""
    after, before = (exam.judge.fallback(exam.state.graph) for exam in (new, old))
    kept = after is not None and (before is None or after <= before)
    return kept and all(fault.stage == "placement" for fault in new.faults)
