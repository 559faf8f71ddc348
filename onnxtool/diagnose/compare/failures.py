"""Finds the nodes that compile, but stop a run."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare import messages
from onnxtool.diagnose.compare.excerpt import Excerpts
from onnxtool.diagnose.compare.reference_panel import Panel
from onnxtool.diagnose.compare.run_cause import run_cause
from onnxtool.diagnose.compare.trace import Trace
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.shrink import shrink
from onnxtool.experiment.trials import Trials
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value

_MAX_SLOW_GROUP = 25  # more nodes than this do not hang together: the model is just slow


@dataclass
class Failures:
    """`whole` is the run of the untouched model, and `expected` the reference's trace."""

    trials: Trials
    excerpts: Excerpts
    panel: Panel
    whole: Outcome
    expected: Trace

    def alone(
        self, actual: Trace, refused: Collection[Node], disputed: Callable[[Node], list[Value]]
    ) -> Iterator[Fault]:
        """The nodes that fail by themselves. `disputed` gives the inputs on which the two sides differ."""
        backend = self.trials.backend
        for node in self.excerpts.nodes:
            objection = self.panel.objection(self.expected.failures.get(node, {}))
            outcome = actual.failures.get(node, {}).get(backend)
            if objection and node not in refused and (outcome or not disputed(node)):
                yield messages.impossible(node, *objection, None if self.whole.ok else outcome)
            elif outcome and not self.whole.ok:
                # The whole model compiled, so a piece that does not is the doing of the cut.
                piece = self.excerpts.exposed([node], ChainMap(self.expected.values, actual.values))
                if self.trials.compile(piece.graph).ok:
                    fault = messages.failure([node], backend, outcome)
                    if fault.cause == "unknown":
                        fault = replace(fault, cause=run_cause(piece, self.trials))
                    yield fault

    def together(self, nodes: list[Node], graph: Graph, outcome: Outcome) -> Fault | None:
        """The fewest of `nodes` that fail as `graph`, which holds them all, did with `outcome`."""
        if not nodes or not self.trials.compile(graph).ok:
            return None
        failure = self.trials.fingerprint(outcome, graph)

        def fails(some: list[Node]) -> bool:
            piece, result = self._run(some)
            return self.trials.fails_like(result, piece, failure)

        named = {node.output for node in self.trials.named(graph, outcome)}
        hints = [node for node in nodes if node.output in named]
        limit = _MAX_SLOW_GROUP if outcome.status in ("timeout", "memory") else None
        group = shrink(nodes, fails, hints, limit=limit) if fails(nodes) else []
        return messages.failure(group, self.trials.backend, self._run(group)[1]) if group else None

    def of_the_whole(self) -> Fault:
        """What is left to say if no piece fails."""
        return messages.failure_of_the_whole(self.trials.backend, self.whole)

    def _run(self, nodes: list[Node]) -> tuple[Graph, Outcome]:
        return self.excerpts.run_closed(nodes, self.expected.values, self.trials)
