"""A verb's options, checked once: the model, its sizes and inputs, the backend, references and limits."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.catalog import resolve
from onnxtool.backends.references import evaluator_first, references
from onnxtool.core.errors import InputError, ModelError
from onnxtool.core.limits import Limits, in_bytes
from onnxtool.core.result import Result, interruptible
from onnxtool.core.worker import TIMEOUT
from onnxtool.experiment.closeness import onnx_dtype
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.inputs.coverage import Untested, untested
from onnxtool.experiment.inputs.given import given_samples
from onnxtool.experiment.inputs.seeded import Recipe
from onnxtool.experiment.inputs.workable import Sampler, redrawn, runs_well
from onnxtool.experiment.scores import Metric
from onnxtool.experiment.trials import Trials
from onnxtool.graph.analysis.validation import unreadable_weights
from onnxtool.graph.graph import Graph
from onnxtool.graph.sizes import Shapes, symbols, with_shapes
from onnxtool.graph.types import is_float, static_shape
from onnxtool.model import Model, load


class Setup:
    """`model` is the user's own, and `graph` is what the backend gets: that model with the given sizes."""

    def __init__(
        self,
        model: Any,
        backend: Any,
        *,
        shapes: Shapes | None = None,
        inputs: Any = None,
        seed: int = 0,
        reference: Any = None,
        tolerance: float | None = None,
        metric: Metric | None = None,
        timeout: float | None = TIMEOUT,
        memory: int | str | None = None,
    ) -> None:
        limits = Limits(timeout, in_bytes(memory) if isinstance(memory, str) else memory)
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"`seed` is a whole number from 0 up, not {seed!r}.")
        if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
            raise InputError(f"`tolerance` is a share of the largest value, such as 0.01, not {tolerance!r}.")
        if metric is not None and not callable(metric):
            raise InputError(
                f"`metric` is a function of the actual and the expected outputs, not {metric!r}."
            )
        self.metric: Metric | None = metric
        self.model: Model = load(model)
        self.graph: Graph = with_shapes(self.model.graph, shapes) if shapes else self.model.graph
        self.trials: Trials = Trials(resolve(backend, self.graph), limits)
        self.given_inputs: Any = inputs
        self.given_reference: Any = reference
        self.seed: int = int(seed)
        self.given_tolerance: float | None = None if tolerance is None else float(tolerance)
        self.notes: list[str] = []  # on how the inputs were made up
        if reference is not None:
            _ = self.references  # a wrong one is refused before the work, not after

    @property
    def backend(self) -> Backend:
        return self.trials.backend

    @property
    def tolerance(self) -> float | None:
        """The user's tolerance, else the one that the backend states, else None: the types decide."""
        return self.backend.tolerance if self.given_tolerance is None else self.given_tolerance

    @cached_property
    def references(self) -> list[Backend]:
        return references(self.given_reference, self.graph)

    @cached_property
    def samples(self) -> list[dict[str, Any]]:
        """At least one. Each has a value for every input: the user's, and made-up ones for the rest."""
        samplers = self._samplers
        samples = [sample for each in samplers for sample in each.samples(varied=len(samplers) == 1)]
        self.notes = [note for sampler in samplers for note in sampler.notes]
        return samples

    @cached_property
    def _samplers(self) -> list[Sampler]:
        given = given_samples(self.graph, self.given_inputs)
        return [
            Sampler(self.graph, sample, self.seed, self._usual_references, self._stand_in) for sample in given
        ]

    @cached_property
    def _usual_references(self) -> list[Trials]:
        return [self.trials.on(reference) for reference in references(None, self.graph)]

    @property
    def _stand_in(self) -> Trials | None:
        """The backend, if it has the usual reference's kernels and nothing else would run that reference."""
        return self.trials if evaluator_first(self.backend, self.graph) else None

    @cached_property
    def untested(self) -> Untested:
        """What the samples do not reach."""
        if self._stand_in and runs_well(self.graph, self.samples, self._stand_in):
            return untested(self.graph, self.samples, [self._stand_in])
        return untested(self.graph, self.samples, self._usual_references)

    @property
    def inconclusive(self) -> list[Fault]:
        """A row for the outputs that made-up inputs leave blank, since any backend would match those."""
        if not self.untested.blank or len(self._samplers[0].given) == len(self.graph.inputs):
            return []
        messages = (
            f"On made-up inputs {name} is {holds}, which tests nothing. Pass `inputs`."
            for name, holds in self.untested.blank.items()
        )
        return [Fault("numbers", "unknown", message) for message in messages]

    def redrawn(self) -> Iterator[dict[str, Any]]:
        """Samples of the first one's shapes, with other numbers in place of even the user's floats."""
        arrays = {name: x for name, x in self.feeds.items() if isinstance(x, np.ndarray)}
        given = self._samplers[0].given
        kept = {n: x for n, x in given.items() if n not in arrays or not is_float(onnx_dtype(x.dtype))}
        sizes = {(name, axis): size for name, x in arrays.items() for axis, size in enumerate(x.shape)}
        return redrawn(self.graph, kept, Recipe(self.seed, sizes))

    @property
    def feeds(self) -> dict[str, Any]:
        """The first sample."""
        return self.samples[0]

    def about(self, graph: Graph, feeds: Feeds | None = None, *more: Feeds) -> Setup:
        """The same options for a piece or a rewrite of the model, with its own samples."""
        twin = copy.copy(self)
        twin.model, twin.graph, twin.notes = Model(graph), graph, []
        twin.untested = Untested()
        twin.metric = None  # it is about the outputs of the whole model
        twin.samples = [dict(sample or {}) for sample in (feeds, *more)]
        return twin

    def of_original(self, original: Any, shapes: Shapes | None) -> Setup:
        """The same options for the model that this one was converted from, at the sizes that this one has."""
        twin = copy.copy(self)
        twin.model = load(original)
        twin.graph, twin.notes = twin.model.graph, []
        named = {value.name: value for value in self.graph.inputs}
        fixed = {
            value.name: shape
            for value in twin.graph.inputs
            if value.name in named
            and static_shape(value.declared) is None
            and (shape := static_shape(named[value.name].declared)) is not None
        }
        known = {*symbols(twin.graph), *(value.name for value in twin.graph.inputs)}
        if sizes := {name: size for name, size in (shapes or {}).items() if name in known} | fixed:
            twin.graph = with_shapes(twin.graph, sizes)
        for cached in ("samples", "_samplers", "untested", "references", "_usual_references"):
            vars(twin).pop(cached, None)
        twin.demand_weights("run")
        return twin

    def on(self, backend: Backend, feeds: Feeds) -> Setup:
        """The same model and options, for one sample on this backend."""
        twin = copy.copy(self)
        twin.trials, twin.samples = self.trials.on(backend), [dict(feeds)]
        return twin

    def to(self, backend: Backend) -> Setup:
        """The same model, options and samples for this backend."""
        if backend is self.backend:
            return self
        twin = self.on(backend, self.feeds)
        twin.samples, twin.notes = self.samples, self.notes
        return twin

    def at(self, shapes: Shapes) -> Setup:
        """The same options with more sizes fixed. The samples are made anew."""
        twin = copy.copy(self)
        twin.graph = with_shapes(self.graph, shapes)
        for cached in ("samples", "_samplers", "untested"):
            vars(twin).pop(cached, None)
        return twin

    def within(self, seconds: float) -> Setup:
        twin = copy.copy(self)
        twin.trials = self.trials.within(seconds)
        return twin

    def demand_weights(self, purpose: str) -> None:
        if lost := next(iter(unreadable_weights(self.graph)), None):
            raise ModelError(f"{self.model.name} cannot {purpose} without its weights. {lost.message}")

    @contextlib.contextmanager
    def doing(self, verb: str, so_far: Callable[[], Result]) -> Iterator[None]:
        """Around a verb's work. If that is stopped, `so_far` gives what it had found."""
        trials, job = self.trials, (verb, self.graph.key)
        trials.memory.start(trials.key, job)
        with interruptible(so_far):
            yield
        trials.memory.finish(trials.key, job)
