"""The two ways to measure a mixture of a converted model and its original."""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import numpy as np

from onnxtool.core import progress
from onnxtool.core.process import Outcome
from onnxtool.experiment.failure import short_reason
from onnxtool.experiment.trials import Trials
from onnxtool.graph.graph import Graph
from onnxtool.precision.accuracy import Accuracy, Standard
from onnxtool.precision.halves import as_hardware
from onnxtool.precision.mixing import SWITCHES, Substitutes, mixed, switched
from onnxtool.precision.samples import Ends, Samples, Tensors, batches
from onnxtool.precision.sites import Site, Sites

Kept = Collection[Site]  # the sites that are as in the original

_QUICK = 6e11  # multiply-accumulates that a CPU does in about a quarter of a minute
_COMPILE = 15  # compiles that take as long as all the quick runs
_OVERHEAD = 3e6  # what it costs, in those, to pass a site


class Meter:
    """Measures whole models against the original."""

    def __init__(self, samples: Samples, standard: Standard, ends: Ends) -> None:
        self.samples, self.standard, self.ends = samples, standard, ends

    def measure(self, graph: Graph, trials: Trials, which: Iterable[int]) -> Accuracy:
        accuracy = Accuracy(self.standard)
        for batch in batches(which, self.samples.batch):
            feeds = [self.ends.feeds(self.samples.feeds(sample)) for sample in batch]
            for sample, outcome in zip(batch, trials.run_each(graph, feeds, patient=False), strict=True):
                self.add(accuracy, sample, outcome, trials, self.ends.results(outcome.value or {}))
        return accuracy

    def add(
        self, accuracy: Accuracy, sample: int, outcome: Outcome, trials: Trials, results: Tensors
    ) -> None:
        if outcome.ok:
            accuracy.add(sample, results, self.samples.expected(sample))
        else:
            accuracy.failure = outcome
            accuracy.spoil(sample, f"it fails to run ({short_reason(trials.backend, outcome)})")


class Bench(abc.ABC):
    affordable: int  # how many runs are quick
    at_once: int  # how many mixtures are hardly dearer to measure than one

    def __init__(self, sites: Sites, meter: Meter, substitutes: Substitutes) -> None:
        self.sites, self.meter, self.substitutes = sites, meter, substitutes

    @abc.abstractmethod
    def measure(
        self, mixtures: Sequence[Kept], which: Sequence[int], *, brief: bool = False
    ) -> list[Accuracy]:
        """If `brief`, a mixture that is sure to fail need not be run on the other samples."""


class Switchboard(Bench):
    """Runs all mixtures as one switched model, on the reference."""

    def __init__(
        self, sites: Sites, meter: Meter, substitutes: Substitutes, trials: Trials, macs: int
    ) -> None:
        super().__init__(sites, meter, substitutes)
        self.trials = trials
        self.affordable = max(1, int(_QUICK / (macs + _OVERHEAD * (len(sites.order) + 1))))
        self.at_once = 1 if self.affordable < 200 else 3
        self._fatal = Counter[int]()  # how often each sample has decided that a mixture fails

    @cached_property
    def graph(self) -> Graph:
        return switched(self.sites, self.substitutes)

    def measure(
        self, mixtures: Sequence[Kept], which: Sequence[int], *, brief: bool = False
    ) -> list[Accuracy]:
        samples, found = self.meter.samples, [Accuracy(self.meter.standard) for _ in mixtures]
        switches = [np.array([site not in kept for site in self.sites.changed], bool) for kept in mixtures]
        which = sorted(which, key=lambda sample: -self._fatal[sample])
        # Each stage costs a compile, which a few quick runs are not worth.
        staged = brief and len(mixtures) * len(which) * _COMPILE > self.affordable
        for some in filter(None, (which[:1], which[1:4], which[4:]) if staged else (which,)):
            alive = [place for place, so_far in enumerate(found) if not so_far.is_doomed(len(which))]
            runs = [(sample, place) for sample in some for place in alive]
            for batch in batches(runs, min(samples.batch * 8, self.affordable)):
                given = {sample: samples.feeds(sample) for sample in dict(batch)}
                feeds = [given[sample] | {SWITCHES: switches[place]} for sample, place in batch]
                outcomes = self.trials.run_each(self.graph, feeds, patient=False)
                for (sample, place), outcome in zip(batch, outcomes, strict=True):
                    doomed = found[place].is_doomed(len(which))
                    self.meter.add(found[place], sample, outcome, self.trials, outcome.value)
                    self._fatal[sample] += found[place].is_doomed(len(which)) and not doomed
        return found


class Builder(Bench):
    """Builds each mixture, and runs it on each of the `runners`. The worst of them counts."""

    affordable, at_once = 48, 1

    def __init__(
        self, sites: Sites, meter: Meter, substitutes: Substitutes, runners: Sequence[Runner]
    ) -> None:
        super().__init__(sites, meter, substitutes)
        self.runners = runners

    def measure(
        self, mixtures: Sequence[Kept], which: Sequence[int], *, brief: bool = False
    ) -> list[Accuracy]:
        return [self._measure(kept, which) for kept in mixtures]

    def _measure(self, kept: Kept, which: Sequence[int]) -> Accuracy:
        found = []
        for runner in self.runners:
            progress.checkpoint()
            graph = mixed(self.sites, kept, self.substitutes, as_hardware=runner.emulates)
            found.append(self.meter.measure(graph, runner.trials, which))
            if not found[-1].ok:
                break
        return worst(found)


class Runner:
    """A backend with a say in the verdict. One that `emulates` gets models that round as hardware does."""

    def __init__(self, trials: Trials, *, emulates: bool = False) -> None:
        self.trials, self.emulates = trials, emulates

    def measure(self, meter: Meter, graph: Graph, which: Iterable[int]) -> Accuracy:
        return meter.measure(as_hardware(graph) if self.emulates else graph, self.trials, which)


def worst(accuracies: Iterable[Accuracy]) -> Accuracy:
    return max(accuracies, key=lambda accuracy: (not accuracy.ok, accuracy.noise))
