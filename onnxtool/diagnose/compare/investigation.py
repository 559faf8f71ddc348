"""Finds the nodes that fail at run time or give wrong numbers.

The untouched model is the judge: if its outputs are right, nothing else is run. Otherwise:

1. Both sides give every tensor. A node that stops the backend on the way is at fault.
2. Each node whose result is off runs again on the reference's inputs. If it is still off, that reaches an
   output, and the other references do not side with the backend, it is wrong.
3. Error that no wrong node explains is noise. Where it jumps, on the reference too, that node is reported.
4. The rest of the model then runs with nothing exposed, so that the backend fuses it as usual. While
   that fails, it is narrowed down to the nodes that fail only together.
"""

from __future__ import annotations

from collections import ChainMap
from dataclasses import replace

from onnxtool.core import progress
from onnxtool.diagnose.compare import bodies, messages, noise, not_finite
from onnxtool.diagnose.compare.combinations import wrong_together
from onnxtool.diagnose.compare.evidence import Evidence
from onnxtool.diagnose.compare.failures import Failures
from onnxtool.diagnose.compare.outputs import OutputTest
from onnxtool.diagnose.compare.precision import losses
from onnxtool.diagnose.compare.smallest import smallest_run
from onnxtool.diagnose.compare.wrong_nodes import wrong_nodes
from onnxtool.experiment.closeness import JUMP, Difference, worst
from onnxtool.experiment.excerpt import Excerpts
from onnxtool.experiment.failing_piece import FailingPiece
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.trace import Trace
from onnxtool.graph.index import Node, Value


class Investigation(Evidence):
    """Turns the evidence of one sample into `faults`."""

    traced = True  # whether inner tensors can be compared

    def passes(self, answer: Trace | None, *, closely: bool = True) -> bool:
        """Whether the outputs are right by the reference's `answer`, with no look at any node."""
        if not self.whole.ok or answer is None or (closely and self.excerpts.random):
            return False
        self.expected, self.actual = answer, Trace(runners=dict.fromkeys(self.excerpts.nodes, self.backend))
        self.ends = self.judged(self.whole.value, self.judgeable(), closely=closely)
        if self.setup.metric:
            return bool(self.metric_passes())
        spoilt = closely and any(not_finite.count(answer.values[value]) for value in self.ends)
        return not spoilt and worst(self.ends.values()).ok

    def look_inside(self) -> Investigation:
        """Fetch every tensor of both sides, if the verdict did not need them."""
        if self.traced and not self.looked_inside:
            with progress.unlogged():
                if not self.faults:  # or `blame_precision` has fetched these
                    self.expected = self.panel.trace(self.excerpts, self.inputs)
                self.actual = self.backend_trace(self.refused)
            self.gaps = self.differences(self.actual.values)
            self.looked_inside = True
        return self

    def adopt(self, exact: Investigation) -> None:
        """Take over what was learnt of the references in `exact`, the run in the model's own types."""
        self.panel.pinned, self.notes, self.ends = (
            exact.panel.pinned,
            exact.notes if self.traced else [],
            exact.ends | self.ends,
        )

    def blame_precision(self, exact: Investigation) -> None:
        """The outputs are off, though they are right in `exact`, the run in the model's own types."""
        assert self.precision
        off = {value: self.ends[value] for value in self.beyond(self.ends)} or self.ends
        self.parts = any(gap.small for gap in off.values())
        if not self.traced:
            self.faults = [messages.narrow_throughout(list(off), self.precision, 0, worst(off.values()))]
            return
        self.expected = (
            exact.expected if exact.looked_inside else self.panel.trace(self.excerpts, self.inputs)
        )
        self._blame_losses(off)

    def run(self, *, brief: bool = False) -> Investigation:
        """If `brief`, only faults are wanted, so the backend's tensors are fetched only if there is one."""
        self.expected, self.actual, self.ends, self.looked_inside = Trace(), Trace(), {}, True
        if self.steppable or not brief:
            self.expected = self.panel.trace(self.excerpts, self.inputs)
        if not self.steppable or (brief and self.refused and self.looks_healthy()):
            return self
        if self.compiles and not self.looks_healthy() and (fault := self._failures.of_declarations()):
            self.faults, self.actual = [fault], self.backend_trace(())
            self.measure()
            return self
        while True:
            self.actual = self.backend_trace(self.refused)
            self.measure()
            self.faults, self.marks = [], {}
            pinned = len(self.panel.pinned)
            for found in wrong_nodes(self):
                self._blame(*found)
            if len(self.panel.pinned) == pinned:
                break
            # All that follows an outvoted reference has changed.
            self.expected = self.panel.trace(self.excerpts, self.inputs)
        if self.metric_passes():
            self.faults, self.marks = [], {}
            return self
        self._find_not_finite()
        wrong = set(self.marks)
        for fault in self._failures.alone(self.actual, self.refused, self.disputed):
            self._blame(fault, "failed")
        if not (self._find_rounding() if self.precision else self._find_amplifiers(wrong)):
            self._find_combinations()
        if not self.faults and self.compiles and not self.whole.ok:
            self.faults.append(self._failures.of_the_whole())
        if not self.faults and not self.not_finite and self.metric_passes() is False:
            self.faults.append(messages.fails_metric(worst(self.ends.values())))
        return self

    @property
    def _failures(self) -> Failures:
        return Failures(self.trials, self.excerpts, self.panel, self.whole, self.expected)

    def _blame(self, fault: Fault, mark: str) -> None:
        self.marks.update(dict.fromkeys(fault.nodes, mark))
        inner = self._faults_inside(fault.nodes[0]) if len(fault.nodes) == 1 else []
        self.faults += inner or [self._with_piece(fault) if fault.nodes else fault]

    def _with_piece(self, fault: Fault) -> Fault:
        def find_piece() -> FailingPiece | None:
            guilty = {node for node, mark in self.marks.items() if mark != "precision"}  # losses add up
            others = (guilty | self.refused | self.excerpts.random) - set(fault.nodes)
            # The untouched model's words come first: with fixed sizes, a backend may object in another way.
            alone = self.compiles and not self.whole.ok and len(self.faults) == 1
            whole = self.trials.fingerprint(self.whole, self.graph) if alone else None
            return smallest_run(
                traced, self.setup, self.excerpts, self.expected, others, whole, self.tolerance, self.parts
            )

        failure = self.trials.fingerprint(fault.outcome, self.graph) if fault.outcome else ""
        traced = replace(fault, fingerprint=failure, find_piece=find_piece)
        return traced

    def _find_not_finite(self) -> None:
        known = self.expected.values
        for node, output in not_finite.origins(self.excerpts, known).items():
            actual = self.whole.value.get(output.name) if self.whole.ok else self.actual.values.get(output)
            fault = messages.not_finite(
                node,
                output,
                not_finite.overflown_type(node, known),
                shared=bool(not_finite.count(actual)),
                made_up=self.setup.given_inputs is None,
            )
            self.not_finite.append(fault)
            self.marks.setdefault(node, "overflow")

    def _find_amplifiers(self, wrong: set[Node]) -> bool:
        """Returns whether noise explains the outputs, which leaves no way to see a further fault."""
        exposed = {
            v: self.gaps[v] for v in self.beyond(self.ends) if v in self.gaps and v in self.graph.outputs
        }
        ends = [v for v in self.beyond(exposed) if exposed[v].error * JUMP >= min(self.ends[v].error, 1)]
        found, unexplained = noise.amplifiers(self.excerpts, self.gaps, ends, wrong)
        if not (found or unexplained):
            return False
        if any(map(self._errs_unprovoked, self.excerpts.nodes)) or not all(map(self._amplifies, found)):
            self.fuses_exposed = True
            return False
        for amplifier in found:
            self.faults.append(self._with_piece(messages.amplifier(amplifier)))
            self.marks.update(dict.fromkeys([amplifier.node, *amplifier.beside], "ill-conditioned"))
        if unexplained:
            gap = worst(self.ends[value] for value in unexplained)
            self.faults.append(messages.drift(unexplained, gap))
        return True

    def _errs_unprovoked(self, node: Node) -> bool:
        """Whether a node that is right alone is far off among the others, though its inputs are exact."""
        if any(self.gaps[value].error for value in node.reads if value in self.gaps):
            return False
        right = (value for value in node.writes if value in self.own_gaps and self.own_gaps[value].ok)
        return any(self.gaps[value].error > self.gaps[value].tolerance * JUMP for value in right)

    def _amplifies(self, amplifier: noise.Amplifier) -> bool:
        """Whether the reference's result jumps too, if it is given the backend's inputs."""
        node, noisy = amplifier.node, ChainMap(self.actual.values, self.expected.values)
        results = self.panel.run(self.excerpts, node, noisy, self.expected.runners[node])
        swing = worst(self.differences(results or {}).values())
        return not results or swing.error * JUMP >= min(amplifier.after.error, 1)

    def _find_rounding(self) -> bool:
        """Returns whether the backend's narrow format explains the outputs, as measured on the reference."""
        off = {value: self.ends[value] for value in self.beyond(self.ends) if value in self.graph.outputs}
        if not off or self.marks:
            return False
        expected = {value.name: self.expected.values[value] for value in off}
        if explained := self.test.rounding_explains(off, expected, self.setup.feeds):
            self._blame_losses(off)
        return explained

    def _blame_losses(self, off: dict[Value, Difference]) -> None:
        assert self.precision
        for fault in losses(
            self.excerpts, self.trials, self.expected.values, off, self.precision, self.effect
        ):
            self.marks.update(dict.fromkeys(fault.nodes, "precision"))
            self.faults.append(self._with_piece(fault))

    def _find_combinations(self) -> None:
        aside = {*self.marks, *self.refused, *self.excerpts.random}
        if self.whole.ok and not self.excerpts.random and not self.beyond(self.ends):
            return
        while True:
            rest = self.without(aside)
            piece, outcome = self.run_closed(rest) if aside else (self.graph, self.whole)
            if outcome.ok:
                fault = wrong_together(self, rest, outcome, aside)
            else:
                fault = self._failures.together(rest, piece, outcome)
            if not fault:
                return
            self._blame(fault, "wrong" if outcome.ok else "failed")
            if not fault.nodes:
                return
            aside.update(fault.nodes)

    def _faults_inside(self, owner: Node) -> list[Fault]:
        def investigate(setup: Setup) -> list[Fault]:
            test = OutputTest(setup, Excerpts(setup.graph), self.precision)
            return Investigation(setup, test, self.trials.run(setup.graph, setup.feeds)).run().faults

        return bodies.faults_inside(self.setup, self.excerpts, owner, self.expected.values, investigate)
