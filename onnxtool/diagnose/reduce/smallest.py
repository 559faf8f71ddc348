"""Finds the smallest model that shows one fault in the same way as the whole."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from onnxtool.backends.base import Backend
from onnxtool.backends.references import run_reference
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check import model_faults
from onnxtool.diagnose.check.pieces import Pieces
from onnxtool.diagnose.compare.excerpt import Excerpt
from onnxtool.diagnose.compare.investigation import Fault
from onnxtool.diagnose.compare.noise import JUMP
from onnxtool.experiment.closeness import difference
from onnxtool.experiment.failure import fingerprint
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.experiment.shrink import minimal, nearest, shrink
from onnxtool.experiment.trials import Trials
from onnxtool.graph import mend, walk
from onnxtool.graph.cut import ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

_TWIN = re.compile(r"\AFor .*, which is just like this node:\n")  # how `check` opens a borrowed message


@dataclass(frozen=True)
class Specimen:
    """A model that shows a fault. `again` tries an edited graph, and gives None if the fault is gone."""

    graph: Graph
    inputs: dict[str, Any]
    log: str
    again: Callable[[Graph], Specimen | None]
    expected: dict[str, Any] = field(default_factory=dict)  # only where the numbers are at fault
    tolerance: float = 0.0


Show = Callable[[list[Node]], Specimen | None]


def grown(culprits: list[Node], among: Sequence[Node], show: Show) -> Specimen | None:
    """The culprits, with as few of their surroundings as it takes to `show` the fault."""
    members, size = {*among, *culprits}, 1

    def showing(extra: list[Node]) -> Specimen | None:
        return show([*culprits, *extra])

    while True:
        near = set().union(*(nearest(node, members, size) for node in culprits))
        extra = [node for node in among if node in near and node not in culprits]
        if found := showing(extra):
            return showing(minimal(extra, lambda part: bool(showing(part)))) if extra else found
        if len(near) < size:
            return None
        size *= 4


def same_failure(backend: Backend, one: Outcome, its_graph: Graph, failure: str) -> bool:
    # Pieces rename what they lift out of a body, which leaves underscores where the name stood.
    return not one.ok and fingerprint(backend, one, its_graph).replace("_", "") == failure.replace("_", "")


class Refusals:
    """Specimens of the faults that stop `graph` from compiling. `problems` are all of them."""

    def __init__(self, graph: Graph, problems: list[Problem], trials: Trials) -> None:
        self.graph, self.problems, self.trials = graph, problems, trials
        self._pieces: dict[str, Pieces] = {}

    def specimen(self, findings: list[Problem]) -> Specimen | None:
        problem = findings[0]
        pieces = self._without_other_faults(problem)
        graph, backend = pieces.graph, self.trials.backend
        culprits = [graph.nodes[p.node] for p in findings if p.node is not None]
        guilty = {p.node for p in self.problems if p.cause not in ("name", "order", "cycle")}
        clear = [node for node in pieces.nodes if node.id not in guilty]

        def show(failure: str | None) -> Show:
            def cut_out(nodes: list[Node]) -> Specimen | None:
                piece = pieces.cut(nodes).graph
                keep_order = problem.cause in ("order", "cycle")
                return self._try(piece if keep_order else mend.sorted_nodes(piece), problem, failure)

            return cut_out

        if not culprits:
            if backend.predict(graph) is None:
                shows = show(self.trials.fingerprint(self.trials.attempt(graph), graph))
            else:
                shows = show(None)
            nodes = next((part for part in (clear[:1], clear, pieces.nodes) if part and shows(part)), None)
            return shows(shrink(nodes, lambda part: bool(shows(part)))) if nodes else None

        said = _TWIN.sub("", problem.detail)
        if problem.cause in ("crash", "timeout", "memory"):
            reported = Outcome(problem.cause, message=said.rpartition("\n")[2])
        else:
            reported = Outcome("error", message=said, log=said)
        # What `check` reports may be the words of a piece that was cut otherwise; then any refusal will do.
        for failure in (fingerprint(backend, reported, graph), None):
            for group in (culprits, *_callers(graph, culprits)):
                if found := grown(group, clear if failure else [], show(failure)):
                    return found
        return None

    def _try(self, graph: Graph, problem: Problem, failure: str | None) -> Specimen | None:
        if (predicted := self.trials.backend.predict(graph)) is not None:
            log = "\n".join(p.message for p in predicted if (p.op, p.cause) == (problem.op, problem.cause))
            if not log:
                return None
        else:
            outcome = self.trials.attempt(graph)
            failure = self.trials.fingerprint(outcome, graph) if failure is None else failure
            if not same_failure(self.trials.backend, outcome, graph, failure):
                return None
            log = outcome.text
        return Specimen(graph, {}, log, lambda edited: self._try(edited, problem, failure))

    def _without_other_faults(self, problem: Problem) -> Pieces:
        """A fault of the whole model is in every piece, and would be reported in place of this one."""
        own = problem.cause if problem.node is None or problem.cause == "name" else ""
        if own not in self._pieces:
            graph, others = self.graph, {p.cause for p in self.problems if p.node is None} - {own}
            if others & {"ir-version", "opset"} and self.trials.backend.predict(graph) is None:
                proto = walk.copy(model_faults.mend_versions(self.trials, graph)[0].proto)
                if own == "ir-version":
                    proto.ir_version = graph.proto.ir_version
                if own == "opset":
                    del proto.opset_import[:]
                    proto.opset_import.extend(graph.proto.opset_import)
                graph = graph.derive(proto)
            if own != "name" and any(p.cause == "name" for p in self.problems):
                graph = mend.unique_names(graph)
            self._pieces[own] = Pieces(graph)
        return self._pieces[own]


def _callers(graph: Graph, culprits: list[Node]) -> Iterator[list[Node]]:
    """A node of a local function may make sense only with the attributes that a call gives it."""
    scopes = {scope for node in culprits for scope in node.scope.chain()} - {graph.main}
    seen: set[Node] = set()
    while caller := next((n for n in graph.nodes if n.function in scopes and n not in seen), None):
        seen.add(caller)
        scopes = set(caller.scope.chain()) - {graph.main}
        yield [caller]


def with_inputs(specimen: Specimen) -> Specimen:
    """A refused model needs no inputs to fail, but it does to show that a mended backend runs it."""
    try:
        return replace(specimen, inputs=specimen.inputs or make_inputs(specimen.graph))
    except InputError:
        return specimen


def of_run(fault: Fault) -> Specimen | None:
    """The specimen of a fault that shows only when the model runs."""
    scene = fault.scene
    if not fault.nodes:
        return None
    known = scene.expected.values
    others = (scene.marks.keys() | scene.refused | scene.excerpts.random) - set(fault.nodes)
    among = [node for node in scene.excerpts.nodes if node not in others]

    def show(test: Callable[[Excerpt], Specimen | None], static: bool) -> Show:
        def cut_out(nodes: list[Node]) -> Specimen | None:
            chosen = set(nodes)
            nodes = scene.excerpts.ready((node for node in scene.graph.order if node in chosen), known)
            if not set(fault.nodes) <= set(nodes):
                return None
            outputs = scene.excerpts.results(fault.nodes[0]) if before else None
            return test(scene.excerpts.closed(nodes, known, known, outputs=outputs, static=static))

        return cut_out

    before: set[Node] = set()
    if fault.outcome is None:
        if fault.findings[0].cause == "ill-conditioned":  # the noise comes from the nodes before it
            before = ancestors(fault.nodes[0].writes)
            among = [node for node in among if node in before]
        tests = [lambda excerpt: _differs(fault, excerpt, _expected(excerpt, fault))]
    else:
        # The untouched model's words come first: with fixed sizes, a backend may object in another way.
        outcomes = [scene.whole] * (scene.compiles and not scene.whole.ok and len(scene.faults) == 1)
        tests = [_fails_like(fault, outcome) for outcome in (*outcomes, fault.outcome)]
    for surroundings in ([], among):
        for test in tests if not surroundings else tests[-1:]:
            for static in (True, False):
                if found := grown(fault.nodes, surroundings, show(test, static)):
                    return found
    return None


def _expected(excerpt: Excerpt, fault: Fault) -> dict[str, Any]:
    known = fault.scene.expected.values
    return {name: known[value] for name, value in excerpt.outputs.items() if value in known}


def _fails_like(fault: Fault, outcome: Outcome) -> Callable[[Excerpt], Specimen | None]:
    scene = fault.scene
    failure = fingerprint(scene.backend, outcome, scene.graph)

    def test(excerpt: Excerpt) -> Specimen | None:
        ran = excerpt.run(scene.backend, scene.timeout)
        if not same_failure(scene.backend, ran, excerpt.graph, failure):
            return None
        return Specimen(excerpt.graph, excerpt.feeds, ran.text, lambda g: test(replace(excerpt, graph=g)))

    return test


def _differs(fault: Fault, excerpt: Excerpt, expected: dict[str, Any]) -> Specimen | None:
    scene = fault.scene
    ran = scene.backend.run(excerpt.graph, excerpt.feeds, timeout=scene.timeout)
    if not ran.ok:
        return None
    gaps = {n: difference(ran.value.get(n), x, tolerance=scene.setup.tolerance) for n, x in expected.items()}
    off = {name: gap for name, gap in gaps.items() if not gap.ok and gap.error * JUMP >= min(fault.error, 1)}
    if not off:
        return None

    def again(graph: Graph) -> Specimen | None:
        judge = scene.expected.runners[fault.nodes[-1]]
        answer = run_reference(graph, excerpt.feeds, judge, timeout=scene.timeout)
        return _differs(fault, replace(excerpt, graph=graph), answer.outputs) if answer.outputs else None

    log = "\n".join(filter(None, [ran.text, *(f"{name}: {gap}" for name, gap in off.items())]))
    tolerance = max(gap.tolerance for gap in off.values())  # integers are held to none anyway
    return Specimen(
        excerpt.graph, excerpt.feeds, log, again, {name: expected[name] for name in off}, tolerance
    )
