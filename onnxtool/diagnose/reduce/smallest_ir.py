"""Finds the fewest layers of OpenVINO IR that show one fault in the same way as the whole."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare.investigation import Fault
from onnxtool.diagnose.reduce.smallest import Specimen, grown, same_failure
from onnxtool.experiment.failure import fingerprint
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.experiment.shrink import shrink
from onnxtool.experiment.trials import Trials
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node


def of_refusal(graph: Graph, problems: list[Problem], trials: Trials, own: list[Problem]) -> Specimen | None:
    """`problems` are all that stop the compile, and `own` the rows of the one to show."""
    backend = trials.backend
    reported = Outcome("error", message=own[0].detail)

    def test(piece: Graph) -> Specimen | None:
        outcome = backend.attempt(piece, timeout=trials.timeout)
        if own[0].cause in ("crash", "timeout", "memory"):
            alike = outcome.status == own[0].cause
        else:
            alike = same_failure(backend, outcome, piece, fingerprint(backend, reported, graph))
        return Specimen(piece, {}, outcome.text, test) if alike else None

    guilty = {problem.node for problem in problems}
    culprits = [graph.nodes[problem.node] for problem in own if problem.node is not None]
    return _smallest(graph, culprits, lambda node: node.id not in guilty, test)


def of_run(fault: Fault) -> Specimen | None:
    """A piece gets the model's own inputs where it reads them, and made-up ones elsewhere."""
    scene, outcome = fault.scene, fault.outcome
    if outcome is None:
        return None
    failure = fingerprint(scene.backend, outcome, scene.graph)

    def test(piece: Graph) -> Specimen | None:
        given: dict[str, Any] = {v.name: scene.feeds[v.name] for v in piece.inputs if v.name in scene.feeds}
        with contextlib.suppress(InputError):
            feeds = make_inputs(piece, given)
            ran = scene.backend.run(piece, feeds, timeout=scene.timeout)
            if same_failure(scene.backend, ran, piece, failure):
                return Specimen(piece, feeds, ran.text, test)
        return None

    return _smallest(scene.graph, fault.nodes, lambda node: True, test)


def _smallest(
    graph: Graph,
    culprits: list[Node],
    clear: Callable[[Node], bool],
    test: Callable[[Graph], Specimen | None],
) -> Specimen | None:
    def show(nodes: list[Node]) -> Specimen | None:
        if not nodes:
            return None
        return test(graph.cut(nodes))

    among = [node for node in (culprits[0].scope if culprits else graph.main).nodes if clear(node)]
    if culprits:
        return grown(culprits, among, show)
    return show(shrink(among, lambda part: bool(show(part)))) if show(among) else None
