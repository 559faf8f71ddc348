"""Finds the nodes that fail at run time or give wrong numbers.

The untouched model is the judge: if its outputs are right, nothing else is run. Otherwise:

1. Both sides give every tensor. A node that stops the backend on the way is at fault.
2. Each node whose result is off runs again on the reference's inputs. If it is still off, that reaches an
   output, and the other references do not side with the backend, it is wrong.
3. Error that no wrong node explains is noise, and the place where it jumps is reported.
4. The rest of the model then runs with nothing exposed, so that the backend fuses it as usual. While
   that fails, it is narrowed down to the nodes that fail only together.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property

from onnxtool.backends.references import as_typed
from onnxtool.core import progress
from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare import bodies, messages, noise, not_finite
from onnxtool.diagnose.compare.excerpt import Excerpts, Known
from onnxtool.diagnose.compare.failures import Failures
from onnxtool.diagnose.compare.outputs import Outputs, OutputTest, passes
from onnxtool.diagnose.compare.precision import losses
from onnxtool.diagnose.compare.reference_panel import Panel
from onnxtool.diagnose.compare.smallest import smallest_run
from onnxtool.diagnose.compare.trace import Trace, differences, trace_apart, trace_backend
from onnxtool.diagnose.compare.values import Values
from onnxtool.experiment.closeness import JUMP, Difference, worst
from onnxtool.experiment.failing_piece import FailingPiece
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.shrink import shrink
from onnxtool.graph.cut import ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value

_ENOUGH_ALIKE = 4  # once so many nodes of an op were seen to spoil the outputs, the others are taken to
_HIDDEN = 3.0  # an error that shrinks this much when every tensor is exposed is that of a fusion


class Investigation:
    """One sample on one backend. `whole` is the run of the untouched model, and `test` that of its outputs.

    `refusals` are `check`'s faults, if it did not compile.
    """

    traced = True  # whether inner tensors can be compared

    def __init__(
        self, setup: Setup, test: OutputTest, whole: Outcome, refusals: Collection[Fault] = ()
    ) -> None:
        self.setup, self.test, self.whole = setup, test, whole
        self.graph, self.trials, self.backend = setup.graph, setup.trials, setup.backend
        self.excerpts, self.panel = test.excerpts, Panel(setup)
        self.precision, self.tolerance = test.precision, test.tolerance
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
        self.marks: dict[Node, str] = {}
        self.not_finite: list[Fault] = []  # the model's own faults, which the reference shares
        self.looked_inside = False  # whether `expected`, `actual` and `gaps` have every tensor
        self._parts = False  # whether inner tensors are measured part by part, as a small part is off
        self._reached: Counter[str] = Counter()

    def passes(self, answer: Trace | None, *, closely: bool = True) -> bool:
        """Whether the outputs are right by the reference's `answer`, with no look at any node."""
        if not self.whole.ok or answer is None or (closely and self.excerpts.random):
            return False
        self.expected, self.actual = answer, Trace(runners=dict.fromkeys(self.excerpts.nodes, self.backend))
        self.ends = self._judged(self.whole.value, self._judgeable(), closely=closely)
        if self.setup.metric:
            return bool(self._metric_passes())
        spoilt = closely and any(not_finite.count(answer.values[value]) for value in self.ends)
        return not spoilt and worst(self.ends.values()).ok

    def look_inside(self) -> Investigation:
        """Fetch every tensor of both sides, if the verdict did not need them."""
        if self.traced and not self.looked_inside:
            with progress.unlogged():
                if not self.faults:  # or `blame_precision` has fetched these
                    self.expected = self.panel.trace(self.excerpts, self.inputs)
                self.actual = self._trace(self.refused)
            self.gaps = self._differences(self.actual.values)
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
        off = {value: self.ends[value] for value in self._beyond(self.ends)} or self.ends
        self._parts = any(gap.small for gap in off.values())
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
        if self._steppable or not brief:
            self.expected = self.panel.trace(self.excerpts, self.inputs)
        if not self._steppable or (brief and self.refused and self._looks_healthy()):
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
        if self._metric_passes():
            self.faults, self.marks = [], {}
            return self
        self._find_not_finite()
        wrong = set(self.marks)
        for fault in self._failures.alone(self.actual, self.refused, self._disputed):
            self._blame(fault, "failed")
        if not (self._find_rounding() if self.precision else self._find_amplifiers(wrong)):
            self._find_combinations()
        if not self.faults and self.compiles and not self.whole.ok:
            self.faults.append(self._failures.of_the_whole())
        if not self.faults and not self.not_finite and self._metric_passes() is False:
            self.faults.append(messages.fails_metric(worst(self.ends.values())))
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
        outcome = self._rest if self.refused else self.whole
        if not outcome.ok or any(map(self.panel.objection, self.expected.failures.values())):
            return False
        gaps = (
            self._differences(outcome.value)
            if self.refused
            else self._judged(outcome.value, self._judgeable())
        )
        return worst(gaps.values()).ok

    def _differences(self, actual: Known) -> dict[Value, Difference]:
        return differences(actual, self.expected.values, self.tolerance, self._parts)

    def _judgeable(self) -> list[Value]:
        """The outputs that the reference gave, and that no random node feeds."""
        chance: set[Value] = set()
        for node in self.excerpts.nodes if self.excerpts.random else []:
            if node in self.excerpts.random or not chance.isdisjoint(node.reads):
                chance.update(node.writes)
        return [v for v in self.graph.outputs if v in self.expected.values and v not in chance]

    def _judged(
        self, actual: Outputs, outputs: list[Value], *, closely: bool = False
    ) -> dict[Value, Difference]:
        expected = {value.name: self.expected.values[value] for value in outputs}
        return self.test.gaps(actual, expected, self.setup.feeds, closely=closely)

    def _metric_passes(self) -> bool | None:
        """None if the user gave none, or there are no outputs to give it."""
        known, outputs = self.expected.values, self.graph.outputs
        if not (self.setup.metric and self.whole.ok and all(value in known for value in outputs)):
            return None
        return passes(self.setup.metric, self.whole.value, {value.name: known[value] for value in outputs})

    def _trace(self, skip: Collection[Node]) -> Trace:
        skip = {*skip, *self.excerpts.random}
        known = self.expected.values
        return trace_backend(self.excerpts, self.inputs, self.trials, known, skip=skip)

    def _measure(self) -> None:
        outputs = self._judged(self.whole.value, self._judgeable()) if self.whole.ok else {}
        self._parts = any(gap.small and not gap.ok for gap in outputs.values())
        self.gaps = self._differences(self.actual.values)
        # Stepping over a node hides the error before it, so its inputs are judged as well.
        stepped = [node for node in self.excerpts.nodes if node not in self.actual.runners]
        hidden = [
            v for node in stepped if not self.whole.ok or node in self.excerpts.random for v in node.reads
        ]
        self.ends = {v: self.gaps[v] for v in (*self.graph.outputs, *hidden) if v in self.gaps}
        self.ends = {
            v: replace(gap, tolerance=self._ceiling(v, gap)) for v, gap in self.ends.items()
        } | outputs

    def _ceiling(self, value: Value, gap: Difference) -> float:
        return max(gap.tolerance, self.test.ceilings.get(value, 0.0))

    def allowance(self, value: Value, gap: Difference) -> float:
        """What rounding was measured to explain at an output, and the most that it can elsewhere."""
        return gap.tolerance if self.ends.get(value) is gap else self._ceiling(value, gap)

    def _beyond(self, gaps: dict[Value, Difference]) -> list[Value]:
        return [value for value, gap in gaps.items() if gap.error > self.allowance(value, gap)]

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
                traced, self.setup, self.excerpts, self.expected, others, whole, self.tolerance, self._parts
            )

        failure = self.trials.fingerprint(fault.outcome, self.graph) if fault.outcome else ""
        traced = replace(fault, fingerprint=failure, find_piece=find_piece)
        return traced

    def _disputed(self, node: Node) -> list[Value]:
        return [value for value in node.reads if value in self.gaps and not self.gaps[value].ok]

    def _is_off(self, value: Value, gap: Difference) -> bool:
        """By its own type: a wrong node counts even if the rounding elsewhere is as large."""
        return not gap.ok or gap.error > self.gaps.get(value, gap).tolerance

    def _find_wrong_nodes(self) -> None:
        # A reference that is wrong about one node may go on to fail on the next, and give no outputs.
        stuck = [value for node in self.expected.failures for value in self._disputed(node)]
        before = ancestors([*stuck, *(value for value, gap in self.ends.items() if self._is_off(value, gap))])
        suspects = [
            node
            for node in self.excerpts.nodes
            if node in before and any(v in self.gaps and not self.gaps[v].ok for v in node.writes)
        ]
        known = self.expected.values
        own = trace_apart(self.excerpts, suspects, self.trials, known)
        self.own_gaps = self._differences(own)
        for node in suspects:
            gaps = {value: self.own_gaps[value] for value in node.writes if value in self.own_gaps}
            off = [g for v, g in gaps.items() if not g.ok and not noise.is_tie(node, own[v], known[v], g)]
            if off and node not in self.panel.pinned and self.expected.runners[node] is not self.backend:
                progress.report(f"Asking the other references about {node.label}")
                if stuck or self._reaches(node, own, worst(off)):
                    self._judge(node, worst(off), own)

    def _effect(self, node: Node, own: Known) -> dict[Value, Difference]:
        """The gaps at the ends if the reference goes on from this node's `own` results."""
        known = ChainMap({value: own[value] for value in node.writes if value in own}, self.expected.values)
        spoilt, after = set(node.writes), []
        for later in self.excerpts.nodes:
            if later in self.expected.runners and not spoilt.isdisjoint(later.reads):
                after.append(later)
                spoilt.update(later.writes)
        ends = [value for value in self.ends if value in spoilt]
        results = {value: known[value] for value in ends if value.producer is node}
        if rest := [value for value in ends if value not in results]:
            excerpt = self.excerpts.closed(after, known, outputs=rest)
            runner = self.expected.runners[node]
            if not (outcome := excerpt.run(self.trials.on(runner))).ok:
                return {value: self.ends[value] for value in ends}  # nothing clears the node
            results |= as_typed(runner, outcome.value, self.graph)
        return self._differences(results)

    def _reaches(self, node: Node, own: Known, gap: Difference) -> bool:
        """Whether a node's error shows at the ends. A Where may discard it, for one."""
        if self._reached[node.op] >= _ENOUGH_ALIKE and not gap.small:
            return True
        effect = self._effect(node, own)
        if gap.small:
            return any(not self.ends[v].ok and g.error > self.ends[v].tolerance for v, g in effect.items())
        reaches = any(found.error * JUMP > found.tolerance for found in effect.values())
        self._reached[node.op] += reaches
        return reaches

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

    def _judge(self, node: Node, gap: Difference, own: Values) -> None:
        reference = self.expected.runners[node]
        if noise.is_reordered(node, own, self.expected.values):
            self.panel.pinned[node] = self.backend
            self.notes.append(messages.free_order(node))
            return
        if self._is_touchy(node, gap):
            if self._beyond(self.ends) and self.precision:
                self._blame(messages.too_narrow(node, self.precision, gap), "precision")
            elif self._beyond(self.ends):
                self._blame(messages.touchy(node, gap), "ill-conditioned")
            return
        opinions = self.panel.ask(self.excerpts, node, self.expected, own, self.tolerance, self._parts)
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
        if self.precision:
            moved = noise.narrowed(self.excerpts, node, known, self.precision)
        else:
            moved = {} if gap.mismatch else noise.shaken(self.excerpts, node, known)
        if not moved:
            return False
        results = self.panel.run(self.excerpts, node, ChainMap(moved, known), self.expected.runners[node])
        if self.precision:
            results = results and noise.rounded(results, self.precision)
        swing = worst(differences(results or {}, known, 0.0, self._parts).values())
        if swing.mismatch:
            return bool(self.precision)  # its inputs or results do not fit the format
        return swing.error * JUMP >= gap.error and swing.error > gap.tolerance / JUMP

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

    def _find_rounding(self) -> bool:
        """Returns whether the backend's narrow format explains the outputs, as measured on the reference."""
        off = {value: self.ends[value] for value in self._beyond(self.ends) if value in self.graph.outputs}
        if not off or self.marks:
            return False
        expected = {value.name: self.expected.values[value] for value in off}
        if explained := self.test.rounding_explains(off, expected, self.setup.feeds):
            self._blame_losses(off)
        return explained

    def _blame_losses(self, off: dict[Value, Difference]) -> None:
        assert self.precision
        for fault in losses(
            self.excerpts, self.trials, self.expected.values, off, self.precision, self._effect
        ):
            self.marks.update(dict.fromkeys(fault.nodes, "precision"))
            self.faults.append(self._with_piece(fault))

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
        gaps = self._differences(outcome.value) if aside else self.ends
        if not (error := self._hidden_error(gaps, aside)):
            return None
        fails = self._gives_error(error, max(gaps[value].tolerance for value in self._beyond(gaps)))
        if not (group := shrink(nodes, fails, []) if fails(nodes) else []):
            return messages.untraced(worst(gaps.values()))
        gaps = self._differences(self._run_closed(group)[1].value)
        return messages.wrong_together(group, worst(gaps.values()))

    def _hidden_error(self, gaps: dict[Value, Difference], aside: set[Node]) -> float:
        """The largest of `gaps` that goes away when every tensor is exposed; 0 if there is none."""
        if not (off := self._beyond(gaps)):
            return 0.0
        if self.precision and not self.marks:  # no node is wrong alone, and rounding does not explain it
            return max(gaps[value].error for value in off)
        exposed = self.gaps
        if self.marks:
            exposed = self._differences(self._trace(aside).values)
        hidden = [v for v in off if v not in exposed or exposed[v].error * _HIDDEN < min(gaps[v].error, 1)]
        return max((gaps[value].error for value in hidden), default=0.0)

    def _run_closed(self, nodes: list[Node]) -> tuple[Graph, Outcome]:
        return self.excerpts.run_closed(nodes, self.expected.values, self.trials)

    def _gives_error(self, error: float, explained: float) -> Callable[[list[Node]], bool]:
        """The test of whether some nodes are off by about `error`, and by more than rounding explains."""

        def fails(nodes: list[Node]) -> bool:
            outcome = self._run_closed(nodes)[1]
            gaps = self._differences(outcome.value if outcome.ok else {}).values()
            return any(not g.ok and g.error > explained and g.error * JUMP >= min(error, 1) for g in gaps)

        return fails

    def _faults_inside(self, owner: Node) -> list[Fault]:
        def investigate(setup: Setup) -> list[Fault]:
            test = OutputTest(setup, Excerpts(setup.graph), self.precision)
            return Investigation(setup, test, self.trials.run(setup.graph, setup.feeds)).run().faults

        return bodies.faults_inside(self.setup, self.excerpts, owner, self.expected.values, investigate)
