"""Finds the least that brings a converted model's outputs back: ranges to mend, and sites to keep wide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from onnxtool.core import progress
from onnxtool.graph.graph import Graph
from onnxtool.precision.accuracy import Accuracy
from onnxtool.precision.benches import Bench, Builder, Runner
from onnxtool.precision.mixing import Substitutes, mixed
from onnxtool.precision.ranges import Range, misfitting
from onnxtool.precision.ranking import Effect, fewest, measured, ranked
from onnxtool.precision.sites import Site
from onnxtool.precision.study import Study

_SEARCHED = 16  # samples; more would only slow the search, and test its result better
_NEXT = 8
_GAIN = 1.25  # a new range counts if the noise of its sites falls this much: about a decibel


@dataclass
class Recovery:
    """`accuracy` is measured on all samples, and `held_back` on those that had no part in the search."""

    graph: Graph
    accuracy: Accuracy
    kept: list[Effect] = field(default_factory=list)
    ranges: list[Range] = field(default_factory=list)
    held_back: Accuracy | None = None
    hopeless: bool = False  # even the original's nodes everywhere would not do


def recover(study: Study) -> Recovery:
    if study.accuracy.ok or not study.is_traceable:
        return Recovery(study.converted, study.accuracy)
    with progress.unlogged():
        searched, folds = _divided(study.worst_first(study.samples.all))
        while True:
            if (found := _Search(study, searched).run()) is None:
                return Recovery(study.converted, study.accuracy, hopeless=True)
            kept, ranges = found
            judge, sites = study.builder(_joined(ranges)), {effect.site for effect in kept}
            progress.report("Testing on the samples that were held back")
            tests = ((fold, judge.measure([sites], fold)[0]) for fold in folds)
            if not (failed := next(((fold, seen) for fold, seen in tests if not seen.ok), None)):
                break
            fold, seen = failed
            worst = sorted(fold, key=lambda sample: -seen.noises[sample])[:_SEARCHED]
            searched = [*worst, *searched]
            folds = list(filter(None, ([s for s in each if s not in worst] for each in folds)))
        held = [sample for fold in folds for sample in fold]
        return Recovery(
            mixed(study.sites, sites, judge.substitutes),
            judge.measure([sites], study.samples.all)[0],
            kept,
            ranges,
            judge.measure([sites], held)[0] if held else None,
        )


def _divided(samples: list[int]) -> tuple[list[int], list[list[int]]]:
    """The samples to search with, and two folds to test on. If one fails, it joins the search.

    `samples` has the worst first. Both kinds are drawn evenly from it, so that they are equally hard.
    """
    count = min(_SEARCHED, max(1, len(samples) * 3 // 4))
    searched = [samples[place * len(samples) // count] for place in range(count)]
    held = [sample for sample in samples if sample not in searched]
    return searched, list(filter(None, (held[0::2], held[1::2])))


def _joined(ranges: Sequence[Range]) -> Substitutes:
    return {place: array for each in ranges for place, array in each.substitutes.items()}


class _Search:
    """On the reference first, which is quick. The backend is searched only if it then disagrees."""

    def __init__(self, study: Study, samples: list[int]) -> None:
        self.study, self.samples, self.sites = study, samples, study.sites

    def run(self) -> tuple[list[Effect], list[Range]] | None:
        study, bench = self.study, self.study.bench
        effects = self._rank(bench, self.sites.changed)
        ranges, effects = self._better_ranges(effects)
        enough = fewest(ranges, self._ranges_suffice, 1, 1) if ranges else None
        if enough and self._passes(study.builder(_joined(enough)), [[]])[0]:
            return [], enough
        kept = self._fewest(self._bench(ranges), effects)
        judge = study.builder(_joined(ranges))
        if kept is None or not self._passes(judge, [kept])[0]:
            kept = self._more(judge, kept or [], effects)
        if kept is None:
            return None
        wide = {effect.site for effect in kept}
        return kept, [each for each in ranges if not wide.issuperset(each.sites)]

    def _more(self, judge: Builder, kept: list[Effect], effects: list[Effect]) -> list[Effect] | None:
        """What the backend needs besides. Ranking on it is slow, so the reference's next few go first."""

        def suffice(choices: list[list[Effect]]) -> list[bool]:
            return self._passes(judge, [[*kept, *choice] for choice in choices])

        rest = [effect for effect in effects if effect not in kept]
        more = fewest(rest[:_NEXT], suffice, 1, 1)
        if more is None and suffice([rest])[0]:
            more = fewest(self._rank(judge, [effect.site for effect in rest]), suffice, 1, 1)
        return None if more is None else [*kept, *more]

    def _bench(self, ranges: Sequence[Range]) -> Bench:
        if not ranges:
            return self.study.bench
        on_backend = isinstance(self.study.bench, Builder)
        return (self.study.builder if on_backend else self.study.switchboard)(_joined(ranges))

    def _rank(self, bench: Bench, sites: Sequence[Site]) -> list[Effect]:
        return ranked(bench, sites, self.samples)

    def _passes(self, bench: Bench, choices: list[list[Effect]]) -> list[bool]:
        mixtures = [{effect.site for effect in choice} for choice in choices]
        return [accuracy.ok for accuracy in bench.measure(mixtures, self.samples, brief=True)]

    def _fewest(self, bench: Bench, effects: list[Effect]) -> list[Effect] | None:
        guess = sum(effect.accuracy.is_bad for effect in effects)
        return fewest(effects, lambda choices: self._passes(bench, choices), bench.at_once, guess)

    def _ranges_suffice(self, choices: list[list[Range]]) -> list[bool]:
        runners = [Runner(self.study.reference, emulates=True)]
        benches = (Builder(self.sites, self.study.meter, _joined(choice), runners) for choice in choices)
        return [self._passes(bench, [[]])[0] for bench in benches]

    def _better_ranges(self, effects: list[Effect]) -> tuple[list[Range], list[Effect]]:
        """The new ranges that were measured to help, the best first, and the ranking with them in place."""
        progress.report("Measuring the ranges")
        old = {effect.site: effect for effect in effects}
        ranges = misfitting(self.sites, old, self.study.samples, self.samples)
        if not ranges:
            return [], effects
        touched = {site for each in ranges for site in each.sites}
        bench = self._bench(ranges)
        new: dict[Site, Effect] = {}
        # On the same samples as before, or the figures could not be compared.
        for which in {tuple(old[site].accuracy.noises) for site in touched}:
            some = [site for site in old if site in touched and tuple(old[site].accuracy.noises) == which]
            new |= {effect.site: effect for effect in measured(bench, some, which)}

        def noise(each: Range, effects: dict[Site, Effect]) -> float:
            return sum(effects[site].noise for site in each.sites)

        better = [each for each in ranges if noise(each, new) * _GAIN < noise(each, old)]
        better.sort(key=lambda each: noise(each, new) - noise(each, old))
        old |= {site: new[site] for each in better for site in each.sites}
        return better, sorted(old.values(), key=lambda effect: effect.rank)
