"""Finds the nodes that compile, but stop a run."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnxtool.backends.base import Backend
from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare import messages
from onnxtool.diagnose.compare.declarations import misdeclared
from onnxtool.diagnose.compare.reference_panel import Panel
from onnxtool.diagnose.compare.run_cause import run_cause
from onnxtool.experiment.excerpt import Excerpts
from onnxtool.experiment.failure import own_words, short_reason
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.shrink import shrink
from onnxtool.experiment.trace import Trace
from onnxtool.experiment.trials import Trials
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import shape_text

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
            outcome = actual.failures.get(node, {}).get(backend)
            objection = self._objection(node, shared=bool(outcome) and not self.whole.ok)
            if objection and node not in refused and (outcome or not disputed(node)):
                yield self._impossible(node, *objection, None if self.whole.ok else outcome)
            elif outcome and not self.whole.ok:
                # The whole model compiled, so a piece that does not is the doing of the cut.
                piece = self.excerpts.exposed([node], ChainMap(self.expected.values, actual.values))
                if self.trials.compile(piece.graph).ok:
                    fault = messages.failure([node], backend, outcome)
                    if fault.cause == "unknown":
                        fault = replace(fault, cause=run_cause(piece, self.trials))
                    yield fault

    def _objection(self, node: Node, *, shared: bool) -> tuple[Backend, Outcome] | None:
        """A reference's failure on a node, if none can compute it though they all have the op.

        Whatever their words, that is so if the backend `shared` the failure and they all load the node.
        """
        failures, runners = self.expected.failures.get(node, {}), self.panel.runners
        if (stated := self.panel.objection(failures)) or not shared:
            return stated
        if any(runner not in failures or failures[runner].status != "error" for runner in runners):
            return None
        if any("NotImplementedError" in failures[runner].text for runner in runners):
            return None
        # With sizes as open as in the model, or the loading would already fail on them.
        piece = self.excerpts.closed([node], self.expected.values, static=False).graph
        if all(self.trials.on(runner).compile(piece).ok for runner in runners):
            return runners[0], failures[runners[0]]
        return None

    def _impossible(
        self, node: Node, reference: Backend, objection: Outcome, failure: Outcome | None
    ) -> Fault:
        """`failure` is the backend's own, and None if it answers."""
        backend, known = self.trials.backend, self.expected.values
        fate = (
            "fails on the references too"
            if failure
            else "fails on the references, though the backend answers"
        )
        if failure and failure.status == "error" and any(map(self.panel.is_kin, self.panel.runners)):
            reference, objection = backend, failure  # the same complaint, in the words that the user has seen
        reason = short_reason(reference, objection)
        message = f"{node.op} {fate}, so the model or its inputs are at fault: {reason}."
        arrays = {v.name: x for v in node.reads if isinstance(x := known.get(v), np.ndarray)}
        if empty := [name for name, x in arrays.items() if not x.size]:
            shape = node.inputs[-1] if node.op == "Reshape" else None
            inferred = shape and -1 in (known[shape] if shape in known else self.excerpts.graph.array(shape))
            message += f" {empty[0]} is empty{', so the size for -1 is undefined' if inferred else ''}."
        elif len(arrays) > 1 and node.op != "Reshape":
            sizes = (f"{name} ({shape_text(x.shape)})" for name, x in arrays.items())
            message += f" It is given {messages.listed(sizes)}."
        detail = own_words(failure or objection)
        return Fault("run", "shape", message, [node], detail, outcome=failure, impossible=True)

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

    def of_declarations(self) -> Fault | None:
        """A fault of the sizes that the model declares, for which any node could be blamed."""
        return misdeclared(self.excerpts.graph, self.trials, self.whole, self.expected.values)

    def of_the_whole(self) -> Fault:
        """What is left to say if no piece fails."""
        return messages.failure_of_the_whole(self.trials.backend, self.whole)

    def _run(self, nodes: list[Node]) -> tuple[Graph, Outcome]:
        return self.excerpts.run_closed(nodes, self.expected.values, self.trials)
