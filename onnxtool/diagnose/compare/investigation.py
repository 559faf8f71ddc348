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
from dataclasses import replace
from functools import cached_property

from onnxtool.core import progress
from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare import bodies, messages, noise
from onnxtool.diagnose.compare.excerpt import Excerpts
from onnxtool.diagnose.compare.failures import Failures
from onnxtool.diagnose.compare.reference_panel import Panel
from onnxtool.diagnose.compare.smallest import smallest_run
from onnxtool.diagnose.compare.trace import Trace, differences, trace_apart, trace_backend
from onnxtool.diagnose.compare.values import Values
from onnxtool.experiment.closeness import JUMP, Difference, difference, worst
from onnxtool.experiment.failing_piece import FailingPiece
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.shrink import shrink
from onnxtool.graph.cut import ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value


class Investigation:
    """`whole` is the run of the untouched model. `refusals` are `check`'s faults, if it did not compile."""

    traced = True  # whether inner tensors are compared

    def __init__(self, setup: Setup, whole: Outcome, refusals: Collection[Fault] = ()) -> None:
        self.setup, self.whole = setup, whole
        self.graph, self.trials, self.backend = setup.graph, setup.trials, setup.backend
        self.excerpts, self.panel = Excerpts(self.graph), Panel(setup)
        self.inputs = {value: setup.feeds[value.name] for value in self.graph.inputs}
        self.inputs |= {v: self.graph.array(v) for v in self.graph.outputs if v.constant is not None}
        self.compiles = not refusals
        self.refused = {node.outermost for fault in refusals for node in fault.nodes}
        # A fault of the whole model is in every piece too, unless it lies in the names or the order.
        self._steppable = all(fault.nodes or fault.cause in ("name", "order") for fault in refusals)
        self.notes: list[str] = []
        self.faults: list[Fault] = []
        self.expected, self.actual = Trace(), Trace()
        self.gaps: dict[Value, Difference] = {}  # with every tensor exposed
        self.own_gaps: dict[Value, Difference] = {}  # each node on the reference's inputs
        self.ends: dict[Value, Difference] = {}  # where the model is judged
        self.allowed: dict[Value, float] = {}
        self.marks: dict[Node, str] = {}

    def run(self, *, brief: bool = False) -> Investigation:
        """If `brief`, only faults are wanted, so the backend's tensors are fetched only if there is one."""
        if self._steppable or not brief:
            self.expected = self.panel.trace(self.excerpts, self.inputs)
        if not self._steppable or (brief and self._looks_healthy()):
            return self
        if self.compiles and not self._looks_healthy() and (fault := self._failures.of_declarations()):
            self.faults, self.actual = [fault], self._trace(())
            self._measure()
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
        for fault in self._failures.alone(self.actual, self.refused, self._disputed):
            self._blame(fault, "failed")
        if not self._find_amplifiers(wrong):
            self._find_combinations()
        if not self.faults and self.compiles and not self.whole.ok:
            self.faults.append(self._failures.of_the_whole())
        return self

    @property
    def _failures(self) -> Failures:
        return Failures(self.trials, self.excerpts, self.panel, self.whole, self.expected)

    def _without(self, aside: Collection[Node]) -> list[Node]:
        return [node for node in self.graph.order if node not in aside and not node.is_constant]

    @cached_property
    def _rest(self) -> Outcome:
        return self._run_closed(self._without(self.refused))[1]

    def unreferenced(self) -> list[Node]:
        """The nodes whose results no reference gave."""
        return [n for n in self.excerpts.nodes if not self.panel.is_reference(self.expected.runners.get(n))]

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
        return trace_backend(self.excerpts, self.inputs, self.trials, known, skip=skip)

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
        self.faults += inner or [self._with_piece(fault) if fault.nodes else fault]

    def _with_piece(self, fault: Fault) -> Fault:
        def find_piece() -> FailingPiece | None:
            others = (self.marks.keys() | self.refused | self.excerpts.random) - set(fault.nodes)
            # The untouched model's words come first: with fixed sizes, a backend may object in another way.
            alone = self.compiles and not self.whole.ok and len(self.faults) == 1
            whole = self.trials.fingerprint(self.whole, self.graph) if alone else None
            return smallest_run(traced, self.setup, self.excerpts, self.expected, others, whole)

        failure = self.trials.fingerprint(fault.outcome, self.graph) if fault.outcome else ""
        traced = replace(fault, fingerprint=failure, find_piece=find_piece)
        return traced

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
        own = trace_apart(self.excerpts, suspects, self.trials, known)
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
                self._blame(messages.touchy(node, gap), "ill-conditioned")
            return
        opinions = self.panel.ask(self.excerpts, node, self.expected, own, self.setup.tolerance)
        better = self.panel.outvoting(opinions)
        if note := messages.disagreement(node, self.backend, reference, opinions, outvoted=bool(better)):
            self.notes.append(note)
        if better:
            self.panel.pinned[node] = better
        else:
            judges = [reference, *opinions.with_reference]
            overflows = any(
                noise.overflows(own[v], self.expected.values[v]) for v in self.excerpts.results(node)
            )
            output = next(value for value in node.writes if self.own_gaps.get(value) is gap)
            fed_nan = bool(gap.mismatch) and noise.reads_nan(node, self.expected.values)
            fault = messages.wrong(node, output, gap, judges, overflows=overflows, fed_nan=fed_nan)
            self._blame(fault, "wrong")

    def _is_touchy(self, node: Node, gap: Difference) -> bool:
        """Whether the reference itself moves this much when its inputs are rounded another way."""
        known = self.expected.values
        moved = {} if gap.mismatch else noise.shaken(self.excerpts, node, known)
        if not moved:
            return False
        results = self.panel.run(self.excerpts, node, ChainMap(moved, known), self.expected.runners[node])
        swing = worst(differences(results or {}, known, 0.0).values())
        return not swing.mismatch and swing.error * JUMP >= gap.error and swing.error > gap.tolerance / JUMP

    def _find_amplifiers(self, wrong: set[Node]) -> bool:
        """Returns whether noise explains the outputs, which leaves no way to see a further fault."""
        exposed = {
            v: self.gaps[v] for v in self._beyond(self.ends) if v in self.gaps and v in self.graph.outputs
        }
        ends = [v for v in self._beyond(exposed) if exposed[v].error * JUMP >= min(self.ends[v].error, 1)]
        found, unexplained = noise.amplifiers(self.excerpts, self.gaps, ends, wrong)
        for amplifier in found:
            self.faults.append(self._with_piece(messages.amplifier(amplifier)))
            self.marks.update(dict.fromkeys([amplifier.node, *amplifier.beside], "ill-conditioned"))
        if unexplained:
            gap = worst(self.ends[value] for value in unexplained)
            self.faults.append(messages.drift(unexplained, gap))
        return bool(found or unexplained)

    def _find_combinations(self) -> None:
        aside = {*self.marks, *self.refused, *self.excerpts.random}
        if self.whole.ok and not self.excerpts.random and not self._beyond(self.ends):
            return
        while True:
            rest = self._without(aside)
            piece, outcome = self._run_closed(rest) if aside else (self.graph, self.whole)
            if outcome.ok:
                fault = self._wrong_together(rest, outcome, aside)
            else:
                fault = self._failures.together(rest, piece, outcome)
            if not fault:
                return
            self._blame(fault, "wrong" if outcome.ok else "failed")
            if not fault.nodes:
                return
            aside.update(fault.nodes)

    def _wrong_together(self, nodes: list[Node], outcome: Outcome, aside: set[Node]) -> Fault | None:
        known, tolerance = self.expected.values, self.setup.tolerance
        gaps = differences(outcome.value, known, tolerance) if aside else self.ends
        if not (error := self._hidden_error(gaps, aside)):
            return None
        fails = self._gives_error(error)
        if not (group := shrink(nodes, fails, []) if fails(nodes) else []):
            return messages.untraced(worst(gaps.values()))
        gaps = differences(self._run_closed(group)[1].value, known, tolerance)
        return messages.wrong_together(group, worst(gaps.values()))

    def _hidden_error(self, gaps: dict[Value, Difference], aside: set[Node]) -> float:
        """The largest of `gaps` that goes away when every tensor is exposed; 0 if there is none."""
        if not (off := self._beyond(gaps)):
            return 0.0
        exposed = self.gaps
        if self.marks:
            exposed = differences(self._trace(aside).values, self.expected.values, self.setup.tolerance)
        hidden = [v for v in off if v not in exposed or exposed[v].error * JUMP < min(gaps[v].error, 1)]
        return max((gaps[value].error for value in hidden), default=0.0)

    def _run_closed(self, nodes: list[Node]) -> tuple[Graph, Outcome]:
        return self.excerpts.run_closed(nodes, self.expected.values, self.trials)

    def _gives_error(self, error: float) -> Callable[[list[Node]], bool]:
        return lambda nodes: self._shows(self._run_closed(nodes)[1], error)

    def _shows(self, outcome: Outcome, error: float) -> bool:
        """Whether the run of an excerpt is off by about `error` or more."""
        gaps = differences(outcome.value if outcome.ok else {}, self.expected.values, self.setup.tolerance)
        return any(not gap.ok and gap.error * JUMP >= min(error, 1) for gap in gaps.values())

    def _look_inside(self, owner: Node) -> list[Fault]:
        def investigate(setup: Setup) -> list[Fault]:
            return Investigation(setup, self.trials.run(setup.graph, setup.feeds)).run().faults

        return bodies.faults_inside(self.setup, self.excerpts, owner, self.expected.values, investigate)
