"""The samples for a whole model. What is made up is tried on a reference, so that it tests something."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtool.core import progress
from onnxtool.core.process import Outcome
from onnxtool.experiment.inputs.coverage import blank_outputs
from onnxtool.experiment.inputs.seeded import SPANS, Recipe, completed
from onnxtool.experiment.inputs.sizes import Sizes, alternatives
from onnxtool.experiment.trials import Trials
from onnxtool.graph.graph import Graph
from onnxtool.graph.types import shape_text

Sample = dict[str, Any]

_MAX_FURTHER = 1 << 24  # elements in a sample that is not the first
_MAX_FLIPS = 4
_PATIENCE = 30.0  # seconds for a sample that is only a guess


class Sampler:
    """Completes what the user has `given`. `notes` tell where that did not go the usual way.

    Samples that run well on the `stand_in` need no reference. Its failures may be its own, and do not count.
    """

    def __init__(
        self, graph: Graph, given: Sample, seed: int, references: list[Trials], stand_in: Trials | None
    ) -> None:
        self.graph, self.given, self.references, self.stand_in = graph, given, references, stand_in
        self.recipe = Recipe(seed)
        self.notes: list[str] = []

    def samples(self, *, varied: bool) -> list[Sample]:
        """If `varied`, the first is followed by those with other booleans, a batch of 2 or other numbers."""
        first = self._make(self.recipe)
        if len(first) == len(self.given):
            return [first]
        with progress.unlogged():
            progress.report("Trying the made-up inputs")
            further = self._further(first) if varied else []
            samples = [first, *map(self._make, further)]
            if self.stand_in and runs_well(self.graph, samples, self.stand_in):
                return samples
            outcomes = self._run(samples)
            if self._mend_first(outcomes[0]):
                further = self._further(first) if varied else []
                samples = [self._make(recipe) for recipe in (self.recipe, *further)]
                outcomes = self._run(samples)
            if not outcomes[0].ok:
                return samples
            for position, recipe in enumerate(further, 1):
                if not outcomes[position].ok:
                    samples[position] = self._instead_of(recipe, samples[position])
            samples = [sample for sample in samples if sample]
            return samples + (self._livelier(outcomes) if varied else [])

    def _make(self, recipe: Recipe) -> Sample:
        return completed(self.graph, self.given, recipe)

    def _sizes(self, recipe: Recipe) -> Sizes:
        return Sizes(self.graph, self.given, recipe.sizes)

    def _run(self, samples: list[Sample]) -> list[Outcome]:
        """On the first reference that compiles the model."""
        outcomes = self.references[0].hold_each(self.graph, samples)
        if outcomes[0].ok or not self.references[1:] or self.references[0].compile(self.graph).ok:
            return outcomes
        self.references = [reference.within(_PATIENCE) for reference in self.references[1:]]
        return self._run(samples)

    def _try(self, sample: Sample) -> Outcome:
        return self.references[0].within(_PATIENCE).run(self.graph, sample)

    def _further(self, first: Sample) -> list[Recipe]:
        true = [
            name
            for name, x in first.items()
            if name not in self.given and isinstance(x, np.ndarray) and x.dtype == bool and x.size and x.all()
        ]
        flips = dict.fromkeys(map(frozenset, [true, *([name] for name in true[:_MAX_FLIPS])]))
        recipes = [replace(self.recipe, cleared=names) for names in flips if names]
        pair = replace(self.recipe, sizes={**self.recipe.sizes, "batch": 2})
        if self._sizes(pair).shapes != self._sizes(self.recipe).shapes:
            recipes.append(pair)
        affordable = [recipe for recipe in recipes if self._sizes(recipe).elements <= _MAX_FURTHER]
        if affordable != recipes:
            self.notes.append("The inputs are too large to try a batch of 2 or other booleans as well.")
        return affordable

    def _resizings(self, recipe: Recipe) -> Iterator[Recipe]:
        tried = [self._sizes(recipe).shapes]
        for choice in alternatives(self.graph):
            other = replace(recipe, sizes={**recipe.sizes, **choice})
            sizes = self._sizes(other)
            if sizes.shapes not in tried and sizes.elements <= _MAX_FURTHER:
                tried.append(sizes.shapes)
                yield other

    def _resized(self, recipe: Recipe) -> Recipe | None:
        for other in self._resizings(recipe):
            progress.report("Looking for sizes at which the model runs")
            outcome = self._try(self._make(other))
            if outcome.status in ("ok", "timeout", "memory"):
                return other if outcome.ok else None
        return None

    def _mend_first(self, outcome: Outcome) -> bool:
        """Change the recipe if the reference fails on it, or makes NaN of it. Returns whether it did."""
        if outcome.ok:
            positive = replace(self.recipe, span=SPANS[1])
            if not _has_nan(outcome) or not (again := self._try(self._make(positive))).ok or _has_nan(again):
                return False
            self.recipe = positive
            self.notes.append(
                "Negative inputs give NaN even on the reference, so positive ones were made up."
            )
            return True
        if outcome.status not in ("error", "crash") or not self.references[0].compile(self.graph).ok:
            return False
        if not (other := self._resized(self.recipe)):
            if any(self._resizings(self.recipe)):
                self.notes.append("The sizes are made up, and no others that were tried run. Pass `inputs`.")
            return False
        before, after = self._sizes(self.recipe).shapes, self._sizes(other).shapes
        name = next(name for name in before if before[name] != after[name])
        self.recipe = other
        self.notes.append(
            f"The model leaves sizes of {name} open, but fails at {shape_text(before[name])} even on the "
            f"reference. It was given {shape_text(after[name])}."
        )
        return True

    def _instead_of(self, recipe: Recipe, failing: Sample) -> Sample:
        """What to use for a further sample on which the reference fails; empty if nothing."""
        if not recipe.cleared:
            tied = self._make(replace(recipe, sizes={**recipe.sizes, "length": "batch"}))
            if self._try(tied).ok:
                return tied
            self.notes.append(
                "The batch is open, but at 2 the model fails even on the reference. If you only run it at 1, "
                "say so with `shapes`."
            )
            return failing
        # Another branch may want other sizes, as a decoder's first step wants an empty cache.
        if other := self._resized(recipe):
            return self._make(other)
        if not any(self._resizings(recipe)):
            return failing
        names = ", ".join(sorted(recipe.cleared))
        self.notes.append(f"No sizes were found at which the reference runs with False in {names}.")
        return {}

    def _livelier(self, outcomes: list[Outcome]) -> list[Sample]:
        """Samples that put numbers into the outputs that are blank so far."""
        blank, found = blank_outputs(self.graph, outcomes).keys(), []
        if not blank:
            return []
        for sample in redrawn(self.graph, self.given, self.recipe):
            if not (outcome := self._try(sample)).ok or _has_nan(outcome):
                continue
            outcomes = [*outcomes, outcome]
            if (left := blank_outputs(self.graph, outcomes).keys()) < blank:
                found.append(sample)
                blank = left
            if not blank:
                break
        return found


def redrawn(graph: Graph, given: Sample, recipe: Recipe) -> Iterator[Sample]:
    """Samples with other ranges of numbers, and with padded masks."""
    sizes = Sizes(graph, given, recipe.sizes)
    masks = frozenset(name for name in sizes.shapes if "mask" in name.lower())
    if 0 < sizes.elements <= _MAX_FURTHER:
        for draw, span in enumerate(SPANS[1:], 1):
            yield completed(graph, given, Recipe(recipe.seed + draw, recipe.sizes, span, masks))


def runs_well(graph: Graph, samples: list[Sample], trials: Trials) -> bool:
    """Whether every sample runs, with no NaN, and no output stays blank."""
    outcomes = trials.hold_each(graph, samples)
    return all(each.ok and not _has_nan(each) for each in outcomes) and not blank_outputs(graph, outcomes)


def _has_nan(outcome: Outcome) -> bool:
    return any(isinstance(y, np.ndarray) and (y != y).any() for y in outcome.value.values())
