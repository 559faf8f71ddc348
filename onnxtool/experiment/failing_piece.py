"""A small model that shows a fault, and the tests of whether one does."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from onnxtool.backends.base import Backend, Feeds
from onnxtool.experiment.closeness import JUMP, difference
from onnxtool.experiment.shrink import minimal, nearest, shrink
from onnxtool.experiment.trials import Trials
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node


@dataclass(frozen=True)
class FailingPiece:
    """`again(graph, inputs)` tries an edited model, and gives None if the fault is gone."""

    graph: Graph
    inputs: dict[str, Any]  # empty if it does not even compile
    log: str
    again: Callable[[Graph, Feeds], FailingPiece | None]
    expected: dict[str, Any] = field(default_factory=dict)  # only where the numbers are at fault
    tolerance: float = 0.0
    parts: bool = False  # whether small parts of the outputs count at their own scale
    backend: Backend | None = None  # the one that gave the wrong numbers, with the flags that it had
    impossible: bool = False  # the backend answers where it should raise an error
    test: str = ""  # Python that fails for a fault which shows in neither an error nor the numbers


Show = Callable[[list[Node]], FailingPiece | None]


def refused(trials: Trials, failure: str, graph: Graph) -> FailingPiece | None:
    """`graph`, if its compile ends in the failure that has this fingerprint."""
    outcome = trials.compile(graph)
    if not trials.fails_like(outcome, graph, failure):
        return None
    return FailingPiece(graph, {}, outcome.text, lambda edited, _: refused(trials, failure, edited))


def failing(trials: Trials, failure: str, graph: Graph, inputs: Feeds) -> FailingPiece | None:
    """`graph`, if its run ends in that failure."""
    outcome = trials.run(graph, inputs)
    if not trials.fails_like(outcome, graph, failure):
        return None
    return FailingPiece(graph, dict(inputs), outcome.text, lambda *edited: failing(trials, failure, *edited))


def answered(trials: Trials, reference: Trials, graph: Graph, inputs: Feeds) -> FailingPiece | None:
    """`graph`, if the backend runs it on inputs that the reference refuses."""
    refusal = reference.run(graph, inputs)
    if refusal.ok or not reference.compile(graph).ok or not trials.run(graph, inputs).ok:
        return None
    log = f"{trials.backend.name} gives an answer. {reference.backend.name} says:\n{refusal.text}"
    return FailingPiece(graph, dict(inputs), log, partial(answered, trials, reference), impossible=True)


@dataclass(frozen=True)
class WrongNumbers:
    """The test of whether a model is off by about `error` or more."""

    trials: Trials
    reference: Trials
    error: float
    tolerance: float | None
    parts: bool = False

    def __call__(self, graph: Graph, inputs: Feeds) -> FailingPiece | None:
        answer = self.reference.run(graph, inputs)
        return self.against(graph, inputs, answer.value) if answer.ok else None

    def against(self, graph: Graph, inputs: Feeds, expected: Mapping[str, Any]) -> FailingPiece | None:
        if not (ran := self.trials.run(graph, inputs)).ok:
            return None
        gaps = {
            n: difference(ran.value.get(n), x, tolerance=self.tolerance, parts=self.parts)
            for n, x in expected.items()
        }
        off = {
            name: gap for name, gap in gaps.items() if not gap.ok and gap.error * JUMP >= min(self.error, 1)
        }
        if not off:
            return None
        log = "\n".join(filter(None, [ran.text, *(f"{name}: {gap}" for name, gap in off.items())]))
        tolerance = max(gap.tolerance for gap in off.values())  # integers are held to none anyway
        right = {name: expected[name] for name in off}
        return FailingPiece(graph, dict(inputs), log, self, right, tolerance, self.parts, self.trials.backend)


def smallest(culprits: Sequence[Node], among: Sequence[Node], show: Show) -> FailingPiece | None:
    """The `culprits`, with as few nodes of `among` as it takes to `show` the fault.

    Without culprits, the fewest of `among` that do.
    """
    if not culprits:
        nodes = next((part for part in (list(among[:1]), list(among)) if part and show(part)), None)
        return show(shrink(nodes, lambda part: bool(show(part)))) if nodes else None
    members, size = {*among, *culprits}, 1

    def showing(extra: list[Node]) -> FailingPiece | None:
        return show([*culprits, *extra])

    while True:
        near = set().union(*(nearest(node, members, size) for node in culprits))
        extra = [node for node in among if node in near and node not in culprits]
        if found := showing(extra):
            return showing(minimal(extra, lambda part: bool(showing(part)))) if extra else found
        if len(near) < size:
            return None
        size *= 4


def smallest_refused(
    trials: Trials,
    failure: str,
    cut: Callable[[list[Node]], Graph],
    culprits: Sequence[Node] = (),
    among: Sequence[Node] = (),
) -> FailingPiece | None:
    return smallest(culprits, among, lambda nodes: refused(trials, failure, cut(nodes)))
