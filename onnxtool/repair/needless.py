"""Drops the steps that the whole model can do without.

A piece lacks the neighbours that a backend fuses a node with, and a later step can cure what an earlier one
was for. A step that leaves the device more pieces than before goes too.
"""

from __future__ import annotations

from dataclasses import replace

from onnxtool.core import progress
from onnxtool.core.registry import Registry
from onnxtool.repair import sizes
from onnxtool.repair.draft import Draft, Exam
from onnxtool.repair.recipe import applied
from onnxtool.repair.state import State
from onnxtool.repair.step import Step
from onnxtool.rewrite.moves import to_opset
from onnxtool.rewrite.tensor import Declined


def without_needless(start: Draft, best: Draft, rules: Registry) -> Draft:
    """`best` came of `start`, whose own steps stay. Only a model that works, or only falls back, is tried."""
    if not _works(best):
        return best
    first = len(start.history)
    device_needs_sizes = any(exam.judge.backend.needs_fixed_sizes for exam in best.exams)
    for position in reversed(range(first, len(best.history))):
        if device_needs_sizes and best.history[position].rule == "sizes":
            continue
        progress.report("Looking for needless steps")
        trial = start.after(best.history[first:position])
        try:
            for step in best.history[position + 1 :]:
                trial = trial.after(_again(step, trial.state, rules))
        except Declined:
            continue
        if all(map(_may_do, trial.exams, best.exams)) and _works(trial):
            best = trial
    return best


def _works(draft: Draft) -> bool:
    return all(fault.stage == "placement" for exam in draft.exams for fault in exam.faults)


def _may_do(trial: Exam, best: Exam) -> bool:
    """A quick test, which looks for no culprit."""
    judge, state = trial.judge, trial.state
    new, old = judge.fallback(state.graph), judge.fallback(best.state.graph)
    # The pieces count first, unless the step leaves nothing to the CPU.
    if not (new and old) or new[::-1] > old[::-1] or (new[0] and not old[0]):
        return False
    # What rounding could excuse is not for a step to give away, if the model with that step is closer.
    closely = not judge.is_wrong(best.state.graph, best.draft.expected, best.state.floor, closely=True)
    return not judge.is_wrong(state.graph, trial.draft.expected, state.floor, closely=closely)


def _again(step: Step, state: State, rules: Registry) -> list[Step]:
    """The same change to another model; none if that lacks its nodes."""
    move = step.move
    if step.expected:
        return [replace(sizes.of_inputs(state, ""), why=step.why)]
    if move.whole and step.nodes:
        raise Declined("it holds on to the nodes of the model that it was made for")
    nodes = []
    if move.opset:
        move = to_opset(state.graph.opsets.get("", 0), move.opset)
    elif move.rule:
        names = {step.before.graph.nodes[id_].output or "" for id_ in step.nodes}
        ops = {step.before.graph.nodes[id_].op for id_ in step.nodes}
        nodes = [
            n for n in state.graph.nodes if n.output in names and n.op in ops and not n.scope.in_function
        ]
        if not nodes:
            return []
    return [replace(applied(rules, state, move, nodes, step.why), kind=step.kind)]
