"""What the search asks of a rewrite. Each test declines it with the reason."""

from __future__ import annotations

from onnxtool.core import progress
from onnxtool.graph.graph import Graph
from onnxtool.repair.judge import Assessment, Judge
from onnxtool.repair.options import Path
from onnxtool.repair.state import State, Task
from onnxtool.repair.step import Step
from onnxtool.rewrite.tensor import Declined


def progress_on(task: Task, path: Path) -> None:
    """Only a node with several bad attributes may need one rule after another for the same cause."""
    fault = task.fault
    for entry in path:
        if entry[:2] == (task.subject, fault.cause):
            if entry is not path[-1] and fault.cause != "attribute":
                raise Declined(f"it leads back to {task.subject}")
            if fault.cause not in ("attribute", "combination") or entry[2] in ("cast", "opset"):
                raise Declined("the node fails all the same")


def fault_gone(judge: Judge, graph: Graph, task: Task) -> None:
    names = {name for group in task.groups for name in group}
    with progress.unlogged():
        left = judge.refusals(graph)
    for fault in left:
        if fault.fingerprint == task.fault.fingerprint and any(n.output in names for n in fault.nodes):
            raise Declined("the model fails all the same")


def better_placement(judge: Judge, before: Graph, after: Graph) -> None:
    """A rewrite that the device takes alone can break a fusion. Pieces may grow until the end."""
    if (old := judge.fallback(before)) is None:
        return
    if (new := judge.fallback(after)) is None:
        raise Declined("the whole model no longer compiles")
    if new >= old:
        raise Declined("the whole model falls back no less")


def other_failure(judge: Judge, piece: State, step: Step) -> None:
    """Most nodes of a combination only carry a value, and no rewrite of their rewrites will help."""
    trials = judge.trials
    with progress.unlogged():
        failure = trials.fingerprint(trials.compile(piece.graph), piece.graph)
        if trials.fails_like(trials.compile(step.after.graph), step.after.graph, failure):
            raise Declined("the nodes fail all the same")


def equivalence(judge: Judge, state: State) -> None:
    """Tell a wrong rewrite from a right one that the backend gets wrong."""
    seen = judge.on_reference(Assessment(), state.graph, state.expected, state.floor)
    if seen.matched is False:
        raise Declined(f"it changes the numbers ({seen.gap})")
