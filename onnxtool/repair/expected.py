"""The numbers that a rewritten model must give: the original's, on a reference."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.references import as_typed
from onnxtool.core import progress
from onnxtool.core.errors import ModelError
from onnxtool.core.process import Outcome
from onnxtool.diagnose.compare import not_finite
from onnxtool.diagnose.compare.outputs import OutputTest
from onnxtool.experiment.closeness import Difference, is_all_nan, worst
from onnxtool.experiment.excerpt import Excerpts
from onnxtool.experiment.scores import Metric, passes
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.trace import PATIENCE, trace_reference
from onnxtool.experiment.trials import Trials
from onnxtool.graph import mend
from onnxtool.graph.cut import ancestors, cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import shape_of

Outputs = dict[str, Any]

_MAX_DOUBLED = 1 << 22  # elements of the inputs


class Expected:
    """A model with inputs. Its outputs and inner values are computed when first needed."""

    def __init__(self, graph: Graph, feeds: Feeds, setup: Setup, metric: Metric | None = None) -> None:
        # The references are shown the plainest form: each minds other things.
        graph = mend.sorted_nodes(graph)
        if graph.proto.functions:
            with contextlib.suppress(ModelError):
                graph = mend.inlined(graph)
        self.graph = mend.unique_names(graph)
        self.feeds, self.setup, self.runners = feeds, setup, setup.references
        self.failures: dict[str, str] = {}  # why a reference could not run the model
        self.metric = metric
        self.others: list[Expected] = []  # the same model with the other samples
        self._tests: dict[tuple[Backend, str | None], OutputTest] = {}
        self._answers: dict[Backend, Outputs | None] = {}

    @classmethod
    def of(cls, setup: Setup) -> Expected:
        """The user's model with all its samples, and the user's test."""
        first, *others = (cls(setup.graph, feeds, setup, setup.metric) for feeds in setup.samples)
        first.others = others
        return first

    @property
    def each(self) -> list[Expected]:
        return [self, *self.others]

    @cached_property
    def excerpts(self) -> Excerpts:
        return Excerpts(self.graph)

    @property
    def random(self) -> list[Node]:
        return sorted(self.excerpts.random, key=lambda node: node.id)

    def run(self, graph: Graph, trials: Trials) -> Outcome:
        """Run the model or a rewrite of it. What random nodes give is fed in, the same each time."""
        drawn = [value.name for node in self.random for value in self.excerpts.results(node)]
        values = [graph.main.values[name] for name in drawn if name in graph.main.values]
        feeds = dict(self.feeds)
        if values and all(self.value(value.name) is not None for value in values):
            piece = cut(graph, ancestors(graph.outputs, values), outputs=graph.outputs)
            graph = piece.graph
            feeds = {name: feeds[name] if name in feeds else self.value(name) for name in piece.inputs}
        with progress.unlogged():
            return trials.run(graph, feeds)

    def run_each(self, graph: Graph, trials: Trials) -> list[Outcome]:
        """`run` for each sample."""
        if self.random:
            return [expected.run(graph, trials) for expected in self.each]
        with progress.unlogged():
            return trials.run_each(graph, [expected.feeds for expected in self.each])

    def _answer(self, runner: Backend, *, hurried: bool = False) -> Outputs | None:
        if runner not in self._answers:
            trials = self.setup.trials.on(runner)
            outcome = self.run(self.graph, trials.within(PATIENCE) if hurried else trials)
            self._answers[runner] = None
            if outcome.ok:
                by_value = {value: outcome.value.get(value.name) for value in self.graph.outputs}
                typed = as_typed(runner, by_value, self.graph)
                self._answers[runner] = {value.name: item for value, item in typed.items()}
            else:
                self.failures[runner.name] = runner.reason(outcome)
        return self._answers[runner]

    @cached_property
    def first(self) -> tuple[str, Outputs] | None:
        """The name of the first reference that can run the model, and its outputs."""
        for runner in self.runners:
            if (outputs := self._answer(runner)) is not None:
                return runner.name, outputs
        # Each may lack an op that the other has.
        if len(self.runners) > 1 and all(value in self._values for value in self.graph.outputs):
            name = " and ".join(runner.name for runner in self.runners) + ", node by node"
            return name, {value.name: self._values[value] for value in self.graph.outputs}
        return None

    @property
    def all_nan(self) -> list[str]:
        """The outputs that hold nothing but NaN."""
        outputs = self.first[1] if self.first else {}
        return [name for name, y in outputs.items() if is_all_nan(y)]

    @property
    def is_finite(self) -> bool:
        return not (self.first and not_finite.count(self.first[1]))

    @cached_property
    def doubled(self) -> Expected | None:
        """The same data repeated along the open axes, or along those of size 1, if the model takes that."""
        working = next((runner for runner in self.runners if self._answers.get(runner) is not None), None)
        arrays = {name: x for name, x in self.feeds.items() if isinstance(x, np.ndarray)}
        tried = [{name: [1] * x.ndim for name, x in arrays.items()}]
        for longest in (math.inf, 1):
            repeats = {}
            for name, x in arrays.items():
                dims = shape_of(self.graph.main.values[name].declared) or x.shape
                pairs = zip(dims, x.shape, strict=True)
                repeats[name] = [1 + (not isinstance(dim, int) and size <= longest) for dim, size in pairs]
            elements = sum(x.size * math.prod(repeats[name]) for name, x in arrays.items())
            if repeats in tried or elements > _MAX_DOUBLED:
                continue
            tried.append(repeats)
            feeds = dict(self.feeds) | {
                name: np.tile(x, repeats[name]) for name, x in arrays.items() if x.ndim
            }
            other = Expected(self.graph, feeds, self.setup)
            if other._answer(working) if working else other.first:
                return other
        return None

    @cached_property
    def _values(self) -> Mapping[Any, Any]:
        inputs = {value: self.feeds[value.name] for value in self.graph.inputs}
        runners = sorted(self.runners, key=lambda runner: runner.name in self.failures)
        with progress.unlogged():
            return trace_reference(
                self.excerpts, inputs, self.setup.trials, runners, pinned={}, impatient=False
            ).values

    def value(self, name: str) -> Any:
        """What the main graph's tensor of this name holds; None if that is not known."""
        if name in self.feeds:
            return self.feeds[name]
        value = self.graph.main.values.get(name)
        return self._values.get(value) if value else None

    def gap(
        self, actual: Outputs, backend: Backend, floor: float, precision: str | None, *, closely: bool = False
    ) -> tuple[str, Difference]:
        """How far `actual` is from the first reference, or from another one if it agrees with that.

        `floor` is the error that lossy steps explain, and `precision` the format of the run. The `backend`
        may have a tolerance of its own.
        """
        assert self.first
        name, outputs = self.first
        if (backend, precision) not in self._tests:
            self._tests[backend, precision] = OutputTest(self.setup.to(backend), self.excerpts, precision)
        test = self._tests[backend, precision]
        if not (gap := self._gap(actual, outputs, floor, test, closely)).ok:
            for runner in self.runners:
                other = self._answer(runner, hurried=True)
                if (
                    other is not None
                    and other is not outputs
                    and (second := self._gap(actual, other, floor, test, closely)).ok
                ):
                    return f"{runner.name} ({name} disagrees)", second
        return name, gap

    def _gap(
        self, actual: Outputs, expected: Outputs, floor: float, test: OutputTest, closely: bool
    ) -> Difference:
        floor = floor if self.setup.given_tolerance is None else 0.0
        gaps = test.gaps(actual, expected, self.feeds, closely=closely, floor=floor)
        gap = worst(gaps.values())
        if not self.metric:
            return gap
        if passes(self.metric, actual, expected):
            return replace(gap, tolerance=max(gap.tolerance, gap.error))
        return replace(gap, tolerance=-1.0, mismatch=f"{gap}, which fails your metric")
