"""Finds the least that brings a converted model's outputs back: ranges to mend, and sites to keep wide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from onnxtool.core import progress
from onnxtool.graph.graph import Graph
from onnxtool.precision.accuracy import Accuracy
from onnxtool.precision.benches import Bench, Builder, Runner
from onnxtool.precision.causes import Cause
from onnxtool.precision.mixing import mixed
from onnxtool.precision.ranges import Range, joined, misfitting
from onnxtool.precision.ranking import Effect, fewest, measured, ranked
from onnxtool.precision.sites import Site
from onnxtool.precision.study import Study

_SEARCHED = 16  # samples; more would only slow the search, and test its result better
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
        search = _Search(study, searched)
        found, held = search.run(), [sample for fold in folds for sample in fold]
        tested = list(searched)
        for fold in folds:
            progress.report("Testing on the samples that were held back")
            tested += fold
            while found and (seen := search.objection(tested, [s for s in fold if s in held])):
                unseen = (sample for sample in seen.noises if sample in held)
                worst = sorted(unseen, key=lambda sample: -seen.noises[sample])[:_SEARCHED]
                held = [sample for sample in held if sample not in worst]
                found = bool(worst) and search.take_on(worst)
        if not found:
            return Recovery(study.converted, study.accuracy, hopeless=True)
        wide = {effect.site for effect in search.kept}
        return Recovery(
            mixed(study.sites, wide, joined(search.ranges)),
            search.measure(study.samples.all),
            list(map(search.explained, search.kept)),
            [each for each in search.ranges if not wide.issuperset(each.sites)],
            search.measure(held) if held else None,
        )


def _divided(samples: list[int]) -> tuple[list[int], list[list[int]]]:
    """The samples to search with, and two folds to test on. If one fails, it joins the search.

    `samples` has the worst first. Both kinds are drawn evenly from it, so that they are equally hard.
    """
    count = min(_SEARCHED, max(1, len(samples) * 3 // 4))
    searched = [samples[place * len(samples) // count] for place in range(count)]
    held = [sample for sample in samples if sample not in searched]
    return searched, list(filter(None, (held[0::2], held[1::2])))


class _Search:
    """On the reference first, which is quick. The backend is searched only if it then disagrees."""

    def __init__(self, study: Study, samples: list[int]) -> None:
        self.study, self.samples, self.sites = study, samples, study.sites
        self.effects: list[Effect] = []
        self.kept: list[Effect] = []
        self.ranges: list[Range] = []
        self.for_backend: set[Site] = set()  # those that are kept though the reference does without

    def measure(self, which: Sequence[int]) -> Accuracy:
        """What was found, on the backend."""
        judge = self.study.builder(joined(self.ranges))
        return judge.measure([{effect.site for effect in self.kept}], which)[0]

    def explained(self, effect: Effect) -> Effect:
        """With the reason why it is kept, where the converted model's own formats would give another."""
        if effect.site in self.for_backend:
            return replace(effect, cause=Cause("backend", "its kernels lose more here than the reference's"))
        if any(effect.site in each.sites for each in self.ranges):
            return replace(effect, cause=Cause("rounding", "it loses too much even in a range that fits"))
        return effect

    def objection(self, tested: list[int], unseen: list[int]) -> Accuracy | None:
        """What fails: all the samples, or the `unseen` ones, for which the rest could cover up."""
        if not (seen := self.measure(tested)).ok:
            return seen
        return seen if unseen and (seen := self.measure(unseen)).is_bad else None

    def run(self) -> bool:
        """Returns whether anything makes the outputs pass."""
        effects = ranked(self.study.bench, self.sites.changed, self.samples)
        ranges, self.effects = self._better_ranges(effects)
        self.ranges = (fewest(ranges, self._ranges_suffice, 1, 1) if ranges else None) or []
        if self.ranges and self.measure(self.samples).ok:
            return True
        self.ranges = ranges
        return self._keep_more(self.effects)

    def take_on(self, samples: list[int]) -> bool:
        """Go on until these samples pass too. The nodes that the others need stay."""
        self.samples = both = [*samples, *self.samples]
        if not (self._keep_for(samples) if self.kept else self.run()):
            return False
        if self.measure(samples).is_bad:
            self.samples = samples
            self._keep_more([effect for effect in self.effects if effect not in self.kept])
            self.samples = both
        return True

    def _keep_for(self, samples: list[int]) -> bool:
        rest = [effect for effect in self.effects if effect not in self.kept]
        found = measured(
            self._bench(self.ranges), [effect.site for effect in rest], samples[:1], only_bad=True
        )
        bad = {effect.site: effect for effect in found if effect.accuracy.is_bad}
        self.effects = [*self.kept, *bad.values(), *(effect for effect in rest if effect.site not in bad)]
        return self._keep_more(self.effects[len(self.kept) :])

    def _keep_more(self, effects: list[Effect]) -> bool:
        bench = self._bench(self.ranges)
        self.kept += self._fewest(bench, effects, sum(effect.accuracy.is_bad for effect in effects)) or []
        # A backend's kernels may lose more than the reference's. Ranking on it would take many minutes.
        for runner in self.study.verdicts:
            alone = Builder(self.sites, self.study.meter, joined(self.ranges), [runner])
            if not self._passes(alone, [self.kept])[0]:
                more = self._fewest(alone, [effect for effect in effects if effect not in self.kept], 1)
                if more is None:
                    return False
                self.kept += more
                self.for_backend.update(effect.site for effect in more if not runner.emulates)
        return True

    def _bench(self, ranges: Sequence[Range]) -> Bench:
        if not ranges:
            return self.study.bench
        on_backend = isinstance(self.study.bench, Builder)
        return (self.study.builder if on_backend else self.study.switchboard)(joined(ranges))

    def _passes(self, bench: Bench, choices: list[list[Effect]]) -> list[bool]:
        mixtures = [{effect.site for effect in choice} for choice in choices]
        return [accuracy.ok for accuracy in bench.measure(mixtures, self.samples, brief=True)]

    def _fewest(self, bench: Bench, effects: list[Effect], guess: int) -> list[Effect] | None:
        """Beside those that are kept already."""

        def suffice(choices: list[list[Effect]]) -> list[bool]:
            return self._passes(bench, [[*self.kept, *choice] for choice in choices])

        return fewest(effects, suffice, bench.at_once, guess)

    def _ranges_suffice(self, choices: list[list[Range]]) -> list[bool]:
        runners = [Runner(self.study.reference, emulates=True)]
        benches = (Builder(self.sites, self.study.meter, joined(choice), runners) for choice in choices)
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
