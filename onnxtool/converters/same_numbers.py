"""Tests a converted ONNX model against its source."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np

from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.references import Unoptimized
from onnxtool.converters.job import ConversionError, Job
from onnxtool.core import progress
from onnxtool.core.display import count
from onnxtool.core.problems import Problem
from onnxtool.experiment.closeness import difference, percent, type_tolerance, worst
from onnxtool.experiment.failure import short_reason
from onnxtool.experiment.inputs.seeded import Unseeded
from onnxtool.experiment.setup import Setup
from onnxtool.graph import mend
from onnxtool.graph.analysis.constants import is_random
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import DTYPES

Inputs = Annotated[
    Any,
    "an .npz file, a folder of them or a test-data folder, on which the result is tested against its source",
]
Outputs = dict[str, Any]


class _Untested(Exception):
    """Its message says why."""


def demand_same_numbers(job: Job, converted: Graph, inputs: Any, narrowed: Iterable[str] = ()) -> None:
    """Raise `ConversionError` if the outputs differ. `narrowed` names the types that lossy steps cast to."""
    progress.report("Testing the result against its source")
    tolerance = max((type_tolerance(DTYPES[dtype]) for dtype in narrowed), default=None)
    try:
        with progress.unlogged():
            _Comparison(job, converted, inputs, tolerance).run()
    except (_Untested, Unseeded) as reason:
        job.untested = "its numbers were not tested"
        job.notes.append(str(reason))


class _Comparison:
    def __init__(self, job: Job, converted: Graph, inputs: Any, tolerance: float | None) -> None:
        self.job, self.tolerance = job, tolerance
        self.setup = Setup(job.model, Unoptimized(), inputs=inputs)
        self.source, self.converted = (
            mend.unique_names(mend.sorted_nodes(graph)) for graph in (job.model.graph, converted)
        )
        self.random: set[Value] = set()  # what differs from run to run
        for node in self.source.order:
            if is_random(self.source, node) or not self.random.isdisjoint(node.reads):
                self.random.update(node.writes)

    def run(self) -> None:
        gaps, told = [], set()
        for feeds in self.setup.samples:
            runners, expected, actual = self._run_both(self.source, self.converted, feeds)
            for value in self.source.outputs:
                if value in self.random:
                    continue
                gaps.append(
                    difference(actual.get(value.name), expected[value.name], tolerance=self.tolerance)
                )
                if not gaps[-1].ok:
                    message = (
                        f"After the conversion, the output {value.name} differs ({gaps[-1]} on {runners})."
                    )
                    raise ConversionError([self._blamed(message, feeds)])
                if not _only_nan(expected[value.name]):
                    told.add(value.name)
        silent = [value.name for value in self.source.outputs if value.name not in told]
        why = f"The output {silent[0]} is random, or only NaN for these inputs." if silent else ""
        if not told:
            raise _Untested(why)
        if silent:
            self.job.untested = f"the numbers of {count(len(silent), 'output')} were not tested"
            self.job.notes.append(why)
        size = f"off by {percent(error)}" if (error := worst(gaps).error) else "exactly"
        data = "made-up" if self.setup.given_inputs is None else "your"
        self.job.notes.append(
            f"Tested: on {runners}, the outputs match the source's for {data} inputs ({size})."
        )

    def _run_both(self, source: Graph, converted: Graph, feeds: Feeds) -> tuple[str, Outputs, Outputs]:
        """On one reference if any runs both, since each has its own errors."""
        ran: tuple[dict[Backend, Outputs], dict[Backend, Outputs]] = {}, {}
        failures: tuple[list[str], list[str]] = [], []
        for runner in self.setup.references:
            for graph, results, said in zip((source, converted), ran, failures, strict=True):
                own = {value.name: feeds[value.name] for value in graph.inputs}
                if (outcome := self.setup.trials.on(runner).run(graph, own)).ok:
                    results[runner] = outcome.value
                else:
                    said.append(f"{runner.name}: {short_reason(runner, outcome)}")
            if all(runner in results for results in ran):
                return runner.name, ran[0][runner], ran[1][runner]
        for what, results, said in zip(("source", "result"), ran, failures, strict=True):
            if not results:
                raise _Untested(f"No reference can run the {what} on these inputs ({'; '.join(said)}).")
        (first, expected), (second, actual) = (next(iter(results.items())) for results in ran)
        return f"{first.name} and {second.name}", expected, actual

    def _blamed(self, message: str, feeds: Feeds) -> Problem:
        """On the first node whose result differs, if the references can show that."""
        there = self.converted.main.values
        nodes = [n for n in self.source.order if n.output in there and self.random.isdisjoint(n.writes)]
        try:
            exposed = (_exposing(graph, nodes) for graph in (self.source, self.converted))
            _, expected, actual = self._run_both(next(exposed), next(exposed), feeds)
        except _Untested:
            nodes = []
        for name in (node.output or "" for node in nodes):
            guilty = self.job.model.graph.main.values[name].producer
            if guilty and not difference(actual.get(name), expected[name], tolerance=self.tolerance).ok:
                return guilty.problem("convert", "wrong-result", message)
        return Problem(stage="convert", cause="wrong-result", message=message)


def _exposing(graph: Graph, nodes: list[Node]) -> Graph:
    edited = graph.edit()
    for name in {node.output for node in nodes} - {value.name for value in graph.outputs}:
        edited.proto.graph.output.add(name=name)
    return edited


def _only_nan(item: Any) -> bool:
    return isinstance(item, np.ndarray) and bool(item.size) and bool((item != item).all())
