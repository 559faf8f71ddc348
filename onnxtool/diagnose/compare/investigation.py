"""Finds the nodes that fail at run time or give wrong numbers.

The untouched model is the judge: if its outputs are right, no node is blamed. Otherwise:

1. Both sides give every tensor. A node that stops the backend on the way is at fault.
2. Each node whose result is off runs again on the reference's inputs. If it is still off, and the other
   references do not side with the backend, it is wrong.
3. Error that no wrong node explains is noise, and the place where it jumps is reported.
4. The rest of the model then runs with nothing exposed, so that the backend fuses it as usual. While
   that fails, it is narrowed down to the nodes that fail only together.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from onnxtool.backends.base import Backend
from onnxtool.backends.references import run_reference
from onnxtool.core import progress
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare import bodies, messages, noise
from onnxtool.diagnose.compare.excerpt import Excerpts
from onnxtool.diagnose.compare.reference_panel import Panel
from onnxtool.diagnose.compare.run_cause import run_cause
from onnxtool.diagnose.compare.trace import Trace, differences, trace_apart, trace_backend
from onnxtool.diagnose.compare.values import Values
from onnxtool.experiment.closeness import Difference, difference, worst
from onnxtool.experiment.failure import fingerprint
from onnxtool.experiment.shrink import shrink
from onnxtool.graph.cut import ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value

_MAX_SLOW_GROUP = 25  # more nodes than this do not hang together: the model is just slow


@dataclass(frozen=True)
class Setup:
    backend: Backend
    reference: Any
    tolerance: float | None
    timeout: float | None


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong. `nodes` belong to the graph of `scene`, which may be that of a body."""

    findings: list[Problem]
    nodes: list[Node]
    scene: Investigation
    outcome: Outcome | None = None  # the backend's failure; None if the numbers are at fault
    error: float = 0.0


class Investigation:
    """`whole` is the run of the untouched model. `refusals` are `check`'s rows, if it did not compile.

    `expected` is the reference's trace from an earlier investigation of the same graph and feeds.
    """

    traced = True  # whether inner tensors are compared

    def __init__(
        self,
        graph: Graph,
        feeds: dict[str, Any],
        setup: Setup,
        whole: Outcome,
        refusals: Collection[Problem] = (),
        *,
        expected: Trace | None = None,
    ) -> None:
        self.graph, self.feeds, self.setup, self.whole = graph, feeds, setup, whole
        self.backend, self.timeout = setup.backend, setup.timeout
        self.excerpts = Excerpts(graph)
        self.panel = Panel(graph, setup.backend, setup.reference, setup.timeout)
        self.inputs = {value: feeds[value.name] for value in graph.inputs}
        self.inputs |= {value: graph.array(value) for value in graph.outputs if value.constant is not None}
        self.compiles = not refusals
        self.refused = {graph.nodes[p.node].outermost for p in refusals if p.node is not None}
        # A fault of the whole model is in every piece too, unless it lies in the names or the order.
        self._steppable = all(p.node is not None or p.cause in ("name", "order") for p in refusals)
        self.notes: list[str] = []
        self.faults: list[Fault] = []
        self.expected, self.actual = expected or Trace(), Trace()
        self.gaps: dict[Value, Difference] = {}  # with every tensor exposed
        self.own_gaps: dict[Value, Difference] = {}  # each node on the reference's inputs
        self.ends: dict[Value, Difference] = {}  # where the model is judged
        self.allowed: dict[Value, float] = {}
        self.marks: dict[Node, str] = {}

    def run(self, *, brief: bool = False) -> Investigation:
        """If `brief`, only faults are wanted, so the backend's tensors are fetched only if there is one."""
        if self._steppable or not brief:
            self._trace_reference()
        if not self._steppable or (brief and self._looks_healthy()):
            return self
        while True:
            self.actual = self._trace(self.refused)
            self._measure()
            self.faults, self.marks = [], {}
            pinned = len(self.panel.pinned)
            self._find_wrong_nodes()
            if len(self.panel.pinned) == pinned:
                break
            # All that follows an outvoted reference has changed.
            self.expected = self.panel.trace(self.excerpts, self.inputs)
        wrong = set(self.marks)
        self._find_failures()
        if not self._find_amplifiers(wrong):
            self._find_combinations()
        if not self.faults and self.compiles and not self.whole.ok:
            self.faults.append(
                Fault([messages.failure_of_the_whole(self.backend, self.whole)], [], self, self.whole)
            )
        return self

    def _trace_reference(self) -> None:
        if not self.expected.runners:
            self.expected = self.panel.trace(self.excerpts, self.inputs)

    def _without(self, aside: Collection[Node]) -> list[Node]:
        return [node for node in self.graph.order if node not in aside and not node.is_constant]

    @cached_property
    def _rest(self) -> Outcome:
        return self._run_closed(self._without(self.refused))[1]

    def unreferenced(self) -> list[Node]:
        """The nodes whose results no reference gave."""
        return [n for n in self.excerpts.nodes if not self.panel.is_reference(self.expected.runners.get(n))]

    def rest_runs(self) -> bool:
        """Whether every node but the refused ones runs, all in one piece."""
        self._trace_reference()
        rest = self._without(self.refused)
        return self.excerpts.ready(rest, self.expected.values) == rest and self._rest.ok

    def _looks_healthy(self) -> bool:
        """Whether all that compiles runs and gives the reference's numbers."""
        if self.refused:
            outcome = self._rest
            results = outcome.value
        else:
            outcome = self.whole
            results = {
                value: (outcome.value if outcome.ok else {}).get(value.name) for value in self.graph.outputs
            }
        if not outcome.ok or any(map(self.panel.objection, self.expected.failures.values())):
            return False
        return worst(differences(results, self.expected.values, self.setup.tolerance).values()).ok

    def _trace(self, skip: Collection[Node]) -> Trace:
        skip = {*skip, *self.excerpts.random}
        known = self.expected.values
        return trace_backend(self.excerpts, self.inputs, self.backend, known, skip=skip, timeout=self.timeout)

    def _measure(self) -> None:
        tolerance, known = self.setup.tolerance, self.expected.values
        self.gaps = differences(self.actual.values, known, tolerance)
        self.allowed = noise.allowances(self.excerpts, self.gaps, self.inputs) if tolerance is None else {}
        chance: set[Value] = set()
        for node in self.excerpts.nodes:
            if node in self.excerpts.random or not chance.isdisjoint(node.reads):
                chance.update(node.writes)
        # Stepping over a node hides the error before it, so its inputs are judged as well.
        stepped = [node for node in self.excerpts.nodes if node not in self.actual.runners]
        hidden = [
            v for node in stepped if not self.whole.ok or node in self.excerpts.random for v in node.reads
        ]
        self.ends = {v: self.gaps[v] for v in (*self.graph.outputs, *hidden) if v in self.gaps}
        for value in self.graph.outputs:
            if self.whole.ok and value in known and value not in chance:
                result = self.whole.value.get(value.name)
                self.ends[value] = difference(result, known[value], tolerance=tolerance)

    def allowance(self, value: Value, gap: Difference) -> float:
        return max(gap.tolerance, self.allowed.get(value, 0.0))

    def _beyond(self, gaps: dict[Value, Difference]) -> list[Value]:
        return [value for value, gap in gaps.items() if gap.error > self.allowance(value, gap)]

    def _blame(self, fault: Fault, mark: str) -> None:
        self.marks.update(dict.fromkeys(fault.nodes, mark))
        inner = self._look_inside(fault.nodes[0]) if len(fault.nodes) == 1 else []
        self.faults += inner or [fault]

    def _disputed(self, node: Node) -> list[Value]:
        return [value for value in node.reads if value in self.gaps and not self.gaps[value].ok]

    def _find_wrong_nodes(self) -> None:
        # A reference that is wrong about one node may go on to fail on the next, and give no outputs.
        stuck = [value for node in self.expected.failures for value in self._disputed(node)]
        before = ancestors([*stuck, *(value for value, gap in self.ends.items() if not gap.ok)])
        suspects = [
            node
            for node in self.excerpts.nodes
            if node in before and any(v in self.gaps and not self.gaps[v].ok for v in node.writes)
        ]
        known = self.expected.values
        own = trace_apart(self.excerpts, suspects, self.backend, known, timeout=self.timeout)
        self.own_gaps = differences(own, known, self.setup.tolerance)
        for node in suspects:
            gaps = {value: self.own_gaps[value] for value in node.writes if value in self.own_gaps}
            off = [g for v, g in gaps.items() if not g.ok and not noise.is_tie(node, own[v], known[v], g)]
            if off and node not in self.panel.pinned and self.expected.runners[node] is not self.backend:
                progress.report(f"Asking the other references about {node.label}")
                self._judge(node, worst(off), own)

    def _judge(self, node: Node, gap: Difference, own: Values) -> None:
        reference = self.expected.runners[node]
        if noise.is_reordered(node, own, self.expected.values):
            self.panel.pinned[node] = self.backend
            self.notes.append(messages.free_order(node))
            return
        if self._is_touchy(node, gap):
            if self._beyond(self.ends):
                self._blame(
                    Fault([messages.touchy(node, gap)], [node], self, error=gap.error), "ill-conditioned"
                )
            return
        opinions = self.panel.ask(self.excerpts, node, self.expected, own, self.setup.tolerance)
        better = self.panel.outvoting(opinions)
        if note := messages.disagreement(node, self.backend, reference, opinions, outvoted=bool(better)):
            self.notes += [note] * (note not in self.notes)
        if better:
            self.panel.pinned[node] = better
        else:
            judges = [reference, *opinions.with_reference]
            overflows = any(
                noise.overflows(own[v], self.expected.values[v]) for v in self.excerpts.results(node)
            )
            output = next(value for value in node.writes if self.own_gaps.get(value) is gap)
            fed_nan = bool(gap.mismatch) and noise.reads_nan(node, self.expected.values)
            problem = messages.wrong(node, output, gap, judges, overflows=overflows, fed_nan=fed_nan)
            self._blame(Fault([problem], [node], self, error=gap.error), "wrong")

    def _is_touchy(self, node: Node, gap: Difference) -> bool:
        """Whether the reference itself moves this much when its inputs are rounded another way."""
        known = self.expected.values
        moved = {} if gap.mismatch else noise.shaken(self.excerpts, node, known)
        if not moved:
            return False
        results = self.panel.run(self.excerpts, node, ChainMap(moved, known), self.expected.runners[node])
        swing = worst(differences(results or {}, known, 0.0).values())
        return (
            not swing.mismatch
            and swing.error * noise.JUMP >= gap.error
            and swing.error > gap.tolerance / noise.JUMP
        )

    def _find_failures(self) -> None:
        for node in self.excerpts.nodes:
            objection = self.panel.objection(self.expected.failures.get(node, {}))
            outcome = self.actual.failures.get(node, {}).get(self.backend)
            if objection and node not in self.refused and (outcome or not self._disputed(node)):
                failure = None if self.whole.ok else outcome
                problem = messages.impossible(node, *objection, failure)
                self._blame(Fault([problem], [node], self, failure or objection[1]), "failed")
            elif outcome and not self.whole.ok:
                # The whole model compiled, so a piece that does not is the doing of the cut.
                piece = self.excerpts.exposed([node], ChainMap(self.expected.values, self.actual.values))
                if self.backend.attempt(piece.graph, timeout=self.timeout).ok:
                    (problem,) = messages.failure([node], self.backend, outcome)
                    if problem.cause == "unknown":
                        problem = replace(problem, cause=run_cause(piece, self.backend, self.timeout))
                    self._blame(Fault([problem], [node], self, outcome), "failed")

    def _find_amplifiers(self, wrong: set[Node]) -> bool:
        """Returns whether noise explains the outputs, which leaves no way to see a further fault."""
        exposed = {
            v: self.gaps[v] for v in self._beyond(self.ends) if v in self.gaps and v in self.graph.outputs
        }
        ends = [
            v for v in self._beyond(exposed) if exposed[v].error * noise.JUMP >= min(self.ends[v].error, 1)
        ]
        found, unexplained = noise.amplifiers(self.excerpts, self.gaps, ends, wrong)
        for amplifier in found:
            fault = Fault(
                [messages.amplifier(amplifier)], [amplifier.node], self, error=amplifier.after.error
            )
            self.faults.append(fault)
            self.marks.update(dict.fromkeys([amplifier.node, *amplifier.beside], "ill-conditioned"))
        if unexplained:
            gap = worst(self.ends[value] for value in unexplained)
            self.faults.append(Fault([messages.drift(unexplained, gap)], [], self, error=gap.error))
        return bool(found or unexplained)

    def _find_combinations(self) -> None:
        aside = {*self.marks, *self.refused, *self.excerpts.random}
        if self.whole.ok and not self.excerpts.random and not self._beyond(self.ends):
            return
        while True:
            rest = self._without(aside)
            piece, outcome = self._run_closed(rest) if aside else (self.graph, self.whole)
            if not outcome.ok and (not rest or not self.backend.attempt(piece, timeout=self.timeout).ok):
                return
            if outcome.ok:
                gaps = (
                    differences(outcome.value, self.expected.values, self.setup.tolerance)
                    if aside
                    else self.ends
                )
                if not (error := self._hidden_error(gaps, aside)):
                    return
                fails, hints = self._gives_error(error), []
            else:
                fails = self._fails_like(fingerprint(self.backend, outcome, piece))
                named = {node.output for node in self.backend.suspects(piece, outcome)}
                hints = [node for node in rest if node.output in named]
            slow = outcome.status in ("timeout", "memory")
            group = shrink(rest, fails, hints, limit=_MAX_SLOW_GROUP if slow else None) if fails(rest) else []
            if not group:
                if outcome.ok:
                    self.faults.append(
                        Fault([messages.untraced(worst(gaps.values()))], [], self, error=error)
                    )
                return
            self._blame_group(group)
            aside.update(group)

    def _blame_group(self, group: list[Node]) -> None:
        outcome = self._run_closed(group)[1]
        if outcome.ok:
            gap = worst(differences(outcome.value, self.expected.values, self.setup.tolerance).values())
            self._blame(Fault(messages.wrong_together(group, gap), group, self, error=gap.error), "wrong")
        else:
            self._blame(Fault(messages.failure(group, self.backend, outcome), group, self, outcome), "failed")

    def _hidden_error(self, gaps: dict[Value, Difference], aside: set[Node]) -> float:
        """The largest of `gaps` that goes away when every tensor is exposed; 0 if there is none."""
        if not (off := self._beyond(gaps)):
            return 0.0
        exposed = self.gaps
        if self.marks:
            exposed = differences(self._trace(aside).values, self.expected.values, self.setup.tolerance)
        hidden = [v for v in off if v not in exposed or exposed[v].error * noise.JUMP < min(gaps[v].error, 1)]
        return max((gaps[value].error for value in hidden), default=0.0)

    def _run_closed(self, nodes: list[Node]) -> tuple[Graph, Outcome]:
        progress.report(f"Running {len(nodes):,} nodes with nothing exposed")
        known = self.expected.values
        excerpt = self.excerpts.closed(self.excerpts.ready(nodes, known), known, static=False)
        return excerpt.graph, excerpt.run(self.backend, self.timeout)

    def _fails_like(self, failure: str) -> Callable[[list[Node]], bool]:
        def fails(nodes: list[Node]) -> bool:
            piece, outcome = self._run_closed(nodes)
            return not outcome.ok and fingerprint(self.backend, outcome, piece) == failure

        return fails

    def _gives_error(self, error: float) -> Callable[[list[Node]], bool]:
        return lambda nodes: self.shows(self._run_closed(nodes)[1], error)

    def shows(self, outcome: Outcome, error: float) -> bool:
        """Whether the run of an excerpt is off by about `error` or more."""
        gaps = differences(outcome.value if outcome.ok else {}, self.expected.values, self.setup.tolerance)
        return any(not gap.ok and gap.error * noise.JUMP >= min(error, 1) for gap in gaps.values())

    def _look_inside(self, owner: Node) -> list[Fault]:
        """The faults in the first pass through a node's body that shows any."""

        def results(piece: Any, feeds: dict[str, Any]) -> Any:
            return run_reference(piece.graph, feeds, timeout=self.timeout).outputs

        for piece, feeds in bodies.passes(self.excerpts, owner, self.expected.values, results):
            graph = piece.graph
            if len(feeds) < len(graph.inputs) or not self.backend.attempt(graph, timeout=self.timeout).ok:
                break
            whole = self.backend.run(graph, feeds, timeout=self.timeout)
            faults = [f for f in Investigation(graph, feeds, self.setup, whole).run().faults if f.nodes]
            if faults:
                return [
                    replace(f, findings=[_moved(p, piece.origins[p.output or ""]) for p in f.findings])
                    for f in faults
                ]
        return []


def _moved(problem: Problem, node: Node) -> Problem:
    return node.problem(problem.stage, problem.cause, problem.message, problem.detail)
