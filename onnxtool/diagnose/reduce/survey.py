"""Finds all the faults of a model for `reduce`, without compiling its healthy part twice.

`check` ends by compiling the model less its guilty nodes, and the search for wrong numbers begins by
running just that. So the compile is first taken on trust, and is only made if the run does not bear it out.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onnxtool.core import progress
from onnxtool.core.errors import BackendError
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.verb import CheckResult, check_with
from onnxtool.diagnose.compare.investigation import Investigation, Setup
from onnxtool.diagnose.compare.outputs_only import OutputsOnly
from onnxtool.experiment.trials import Trials
from onnxtool.graph.graph import Graph
from onnxtool.model import Model

_CHEAP = 64  # a piece of no more nodes than this is simply compiled


@dataclass
class _Trusting(Trials):
    """While `trusts`, every large piece is said to compile. That can acquit a node, but never convict one."""

    whole: Graph | None = None
    trusts: bool = False
    owes: bool = False  # some answer is yet to be borne out

    def attempt(self, graph: Graph, *, small: bool = False) -> Outcome:
        if self.trusts and not small and graph is not self.whole and len(graph.nodes) > _CHEAP:
            self.owes = True
            return Outcome("ok")
        return super().attempt(graph, small=small)


@dataclass(frozen=True)
class Survey:
    checked: CheckResult
    scene: Investigation | None = None  # None if the model was not run
    obstacle: str = ""  # what kept the backend from running it


def survey(
    model: Model, graph: Graph, feeds: dict[str, Any] | None, setup: Setup, node: int | None = None
) -> Survey:
    """The model is not run without `feeds`, nor if the `node` that is asked about does not compile."""
    backend, timeout = setup.backend, setup.timeout
    kind = Investigation if graph.format == "onnx" else OutputsOnly
    trusts = kind.traced and feeds is not None and node is None
    trials = _Trusting(backend, timeout, whole=graph, trusts=trusts)
    checked = check_with(model, graph, trials)
    if feeds is None or (node is not None and any(problem.node == node for problem in checked.findings)):
        return Survey(checked)
    trials.trusts = False
    try:
        with progress.unlogged():
            whole = backend.run(graph, feeds, timeout=timeout) if checked.ok else Outcome("error")
            scene = kind(graph, feeds, setup, whole, checked.findings)
            if trials.owes and not (_are_plain_nodes(graph, checked) and scene.rest_runs()):
                checked, trials.owes = check_with(model, graph, trials), False
                scene = Investigation(graph, feeds, setup, whole, checked.findings, expected=scene.expected)
            return Survey(checked, scene.run(brief=True))
    except BackendError as error:  # such as a compiler that is here without its runtime
        return Survey(check_with(model, graph, trials) if trials.owes else checked, obstacle=str(error))


def _are_plain_nodes(graph: Graph, checked: CheckResult) -> bool:
    """A run steps over a whole If, Loop or call, so it says nothing of the other nodes inside one."""
    nodes = (None if problem.node is None else graph.nodes[problem.node] for problem in checked.findings)
    return all(n and n.scope is graph.main and not n.bodies and not n.function for n in nodes)
