"""The values that a backend and its references gave for one sample, and how far apart they are."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from onnxtool.backends.references import as_typed
from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare.outputs import Outputs, OutputTest
from onnxtool.diagnose.compare.reference_panel import Panel
from onnxtool.experiment.closeness import Difference, worst
from onnxtool.experiment.excerpt import Known
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.scores import passes
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.trace import Trace, differences, trace_backend
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value


class Evidence:
    """One sample on one backend. `whole` is the run of the untouched model, and `test` that of its outputs.

    `refusals` are `check`'s faults, if it did not compile.
    """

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
        self.steppable = all(fault.nodes or fault.cause in ("name", "order") for fault in refusals)
        self.notes: list[str] = []
        self.faults: list[Fault] = []
        self.expected, self.actual = Trace(), Trace()
        self.gaps: dict[Value, Difference] = {}  # with every tensor exposed
        self.own_gaps: dict[Value, Difference] = {}  # each node on the reference's inputs
        self.ends: dict[Value, Difference] = {}  # where the model is judged
        self.marks: dict[Node, str] = {}
        self.not_finite: list[Fault] = []  # the model's own faults, which the reference shares
        self.looked_inside = False  # whether `expected`, `actual` and `gaps` have every tensor
        self.fuses_exposed = False  # whether nodes go wrong together even with every tensor exposed
        self.parts = False  # whether inner tensors are measured part by part, as a small part is off

    def without(self, aside: Collection[Node]) -> list[Node]:
        return [node for node in self.graph.order if node not in aside and not node.is_constant]

    def run_closed(self, nodes: list[Node]) -> tuple[Graph, Outcome]:
        return self.excerpts.run_closed(nodes, self.expected.values, self.trials)

    @cached_property
    def _rest(self) -> Outcome:
        return self.run_closed(self.without(self.refused))[1]

    def unreferenced(self) -> list[Node]:
        """The nodes whose results no reference gave."""
        return [n for n in self.excerpts.nodes if not self.panel.is_reference(self.expected.runners.get(n))]

    def looks_healthy(self) -> bool:
        """Whether all that compiles runs and gives the reference's numbers."""
        outcome = self._rest if self.refused else self.whole
        if not outcome.ok or any(map(self.panel.objection, self.expected.failures.values())):
            return False
        gaps = (
            self.differences(outcome.value) if self.refused else self.judged(outcome.value, self.judgeable())
        )
        return worst(gaps.values()).ok

    def differences(self, actual: Known) -> dict[Value, Difference]:
        return differences(actual, self.expected.values, self.tolerance, self.parts)

    def judgeable(self) -> list[Value]:
        """The outputs that the reference gave, and that no random node feeds."""
        chance: set[Value] = set()
        for node in self.excerpts.nodes if self.excerpts.random else []:
            if node in self.excerpts.random or not chance.isdisjoint(node.reads):
                chance.update(node.writes)
        return [v for v in self.graph.outputs if v in self.expected.values and v not in chance]

    def judged(
        self, actual: Outputs, outputs: list[Value], *, closely: bool = False
    ) -> dict[Value, Difference]:
        expected = {value.name: self.expected.values[value] for value in outputs}
        return self.test.gaps(actual, expected, self.setup.feeds, closely=closely)

    def metric_passes(self) -> bool | None:
        """None if the user gave none, or there are no outputs to give it."""
        known, outputs = self.expected.values, self.graph.outputs
        if not (self.setup.metric and self.whole.ok and all(value in known for value in outputs)):
            return None
        return passes(self.setup.metric, self.whole.value, {value.name: known[value] for value in outputs})

    def backend_trace(self, skip: Collection[Node]) -> Trace:
        skip = {*skip, *self.excerpts.random}
        known = self.expected.values
        return trace_backend(self.excerpts, self.inputs, self.trials, known, skip=skip)

    def measure(self) -> None:
        outputs = self.judged(self.whole.value, self.judgeable()) if self.whole.ok else {}
        self.parts = any(gap.small and not gap.ok for gap in outputs.values())
        self.gaps = self.differences(self.actual.values)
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

    def beyond(self, gaps: dict[Value, Difference]) -> list[Value]:
        return [value for value, gap in gaps.items() if gap.error > self.allowance(value, gap)]

    def disputed(self, node: Node) -> list[Value]:
        return [value for value in node.reads if value in self.gaps and not self.gaps[value].ok]

    def effect(self, node: Node, own: Known) -> dict[Value, Difference]:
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
        return self.differences(results)
