"""Ranks sites by what each does to the outputs when it alone is narrow, and finds the fewest to keep wide."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TypeVar

import numpy as np

from onnxtool.core import progress
from onnxtool.precision.accuracy import Accuracy
from onnxtool.precision.benches import Bench
from onnxtool.precision.causes import Cause
from onnxtool.precision.samples import batches
from onnxtool.precision.sites import Site

T = TypeVar("T")
Suffice = Callable[[list[list[T]]], list[bool]]

_SAMPLES = 4  # the most that a ranking uses
_LOOKED_AT = 16  # further samples
_PARTS = 4  # into which a group is split
_HARMLESS = 1e-7  # noise, as a share of the signal: 70 dB
_DWARFED = 1e-5  # noise, as a share of the worst group's


@dataclass(frozen=True, eq=False)
class Effect:
    site: Site
    accuracy: Accuracy
    among: int = 1  # more, if it was measured only together with others: then its own effect is at most this
    cause: Cause | None = None  # if it is not to be read from the site

    @property
    def noise(self) -> float:
        return self.accuracy.noise / self.among

    @property
    def rank(self) -> tuple[bool, float]:
        return not self.accuracy.is_bad, -self.noise


def ranked(bench: Bench, sites: Sequence[Site], samples: Sequence[int]) -> list[Effect]:
    """The most harmful first. `samples` has the worst first, and as many are used as is quick."""
    used = list(samples[: min(_SAMPLES, max(1, bench.affordable // (len(sites) or 1)))])
    effects = {effect.site: effect for effect in measured(bench, sites, used)}
    # A node may overflow or clip on other samples only. Those still fail once the guilty are out of the way.
    for _ in range(_SAMPLES):
        innocent = [site for site in sites if not effects[site].accuracy.is_bad]
        others = [sample for sample in samples if sample not in used][:_LOOKED_AT]
        if not others or not innocent:
            break
        (rest,) = bench.measure([set(bench.sites.changed).difference(innocent)], others)
        used.append(max(others, key=rest.noises.__getitem__))
        found = measured(bench, innocent, used[-1:], only_bad=True) if rest.is_bad else []
        if not (found := [effect for effect in found if effect.accuracy.is_bad]):
            break
        effects |= {effect.site: effect for effect in found}
    return sorted((effects[site] for site in sites), key=lambda effect: effect.rank)


def measured(
    bench: Bench, sites: Sequence[Site], which: Sequence[int], *, only_bad: bool = False
) -> list[Effect]:
    """Where a run for each site would take too long, they are measured in groups, and the worst are split."""
    everything = frozenset(bench.sites.changed)
    fresh = [[site] for site in sites] if len(sites) <= bench.affordable and not only_bad else _split(sites)
    groups: list[tuple[Sequence[Site], Accuracy]] = []
    runs = 0
    while fresh:
        progress.report("Measuring the effect of each node", sum(len(g) == 1 for g, _ in groups), len(sites))
        groups += zip(fresh, bench.measure([everything.difference(g) for g in fresh], which), strict=True)
        groups.sort(key=lambda pair: (not pair[1].is_bad, -pair[1].noise))
        runs += len(fresh)
        harmless = math.inf if only_bad else max(_HARMLESS, min(groups[0][1].noise, 1) * _DWARFED)
        wide = [pair for pair in groups if pair[0][1:] and (pair[1].noise > harmless or pair[1].is_bad)]
        # A group that fails by itself is split whatever that costs: it may hold a guilty node.
        room = max(3 * bench.affordable - runs, 0) // _PARTS
        chosen = {id(pair) for place, pair in enumerate(wide) if place < room / 2 or pair[1].is_bad}
        fresh = [part for pair in wide if id(pair) in chosen for part in _split(pair[0])]
        groups = [pair for pair in groups if id(pair) not in chosen]
    return [Effect(site, accuracy, len(group)) for group, accuracy in groups for site in group]


def _split(sites: Sequence[Site]) -> list[list[Site]]:
    size = -(-len(sites) // _PARTS)
    return [list(sites[start : start + size]) for start in range(0, len(sites), size)]


def fewest(measures: Sequence[T], suffice: Suffice[T], at_once: int, guess: int = 0) -> list[T] | None:
    """Some of `measures` that suffice, and of which none can be left out. None if even all do not.

    The most promising come first, and `guess` of them are likely to be enough. `suffice` tests several
    choices in one call, best `at_once` of them.
    """
    if not suffice([list(measures)])[0]:
        return None
    progress.report("Looking for the fewest nodes to keep")
    end = _least(len(measures), lambda ends: suffice([list(measures[:end]) for end in ends]), at_once, guess)
    chosen = list(measures[:end])
    # A node that does harm only beside another ranks low, and has brought along many that are not needed.
    size = (end - guess) // _PARTS
    while size > 1:
        extra = chosen[guess:-1]
        chosen = _without_spare(chosen, list(batches(extra, size)), suffice, at_once)
        size = min(size, len(chosen) - guess) // _PARTS
    return _without_spare(chosen, [[each] for each in chosen], suffice, at_once)


def _without_spare(chosen: list[T], doubted: list[list[T]], suffice: Suffice[T], at_once: int) -> list[T]:
    """Leave out as many of the `doubted` groups as can go, the last first."""

    def without(groups: list[list[T]]) -> list[T]:
        gone = {each for group in groups for each in group}
        return [each for each in chosen if each not in gone]

    def staying(counts: list[int]) -> list[bool]:
        return suffice([without(doubted[count:]) for count in counts])

    while doubted:
        progress.report("Leaving out each node in turn", len(chosen) - len(doubted), len(chosen))
        doubted = list(compress(doubted, suffice([without([group]) for group in doubted])))
        if doubted:
            stay = _least(len(doubted) - 1, staying, at_once, 0)
            chosen, doubted = without(doubted[stay:]), doubted[:stay]
    return chosen


def _least(count: int, passes: Callable[[list[int]], list[bool]], at_once: int, guess: int) -> int:
    """The least number that passes, as `count` does."""
    low, high, tried = -1, count, [guess] if guess < count else []
    while high - low > 1:
        spread = np.linspace(low, high, at_once + 2)[1:-1].round().astype(int).tolist()
        tried = tried or sorted(set(spread) - {low, high})
        results = dict(zip(tried, passes(tried), strict=True))
        high = min([high, *compress(results, results.values())])
        low, tried = max([low, *(number for number in results if number < high)]), []
    return high
