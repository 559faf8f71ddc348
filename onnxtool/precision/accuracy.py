"""How far a model's outputs are from the original's, over any number of samples, and whether that will do."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxtool.core.display import count
from onnxtool.core.process import Outcome
from onnxtool.experiment.closeness import difference, percent
from onnxtool.experiment.scales import scales
from onnxtool.experiment.scores import Metric, class_axis, is_joined, passes
from onnxtool.graph.index import Value

Outputs = Mapping[str, Any]

DECIBELS = 20.0
AGREEMENT = 0.95
TOLERANCES = {"float32": 1e-3, "float16": 1e-2, "bfloat16": 5e-2}  # a quantized model is allowed outliers
_TIE = 0.005  # two scores are tied if they are closer than this share of their row's span


@dataclass(frozen=True)
class Standard:
    """What the outputs must meet. The user's `metric`, or their `tolerance`, is the whole of it."""

    outputs: Sequence[Value]  # of the original
    tolerance: float | None = None
    metric: Metric | None = None
    is_default: bool = True

    def __str__(self) -> str:
        if self.metric:
            return "your `metric`, on every sample"
        parts = [f"an error of at most {percent(self.tolerance)}"] if self.tolerance is not None else []
        if self.is_default:
            parts += [f"at least {DECIBELS:g} dB", f"{AGREEMENT:.0%} of any top-1 choices"]
        return ", ".join(parts)


@dataclass
class Accuracy:
    """Running totals. Small parts of a joined output, such as scores beside boxes, count on their own."""

    standard: Standard
    samples: int = 0
    error: float = 0.0  # the largest, as a share of the largest value
    mismatch: str = ""  # NaN, another shape, or a failure to run
    failure: Outcome | None = None  # of a run
    choices: int = 0
    differing: int = 0
    ties: int = 0  # among the differing
    refused: int = 0  # samples that fail the metric
    noises: dict[int, float] = field(default_factory=dict)  # of each sample, as a share of its signal
    _signal: Counter[Any] = field(default_factory=Counter)
    _noise: Counter[Any] = field(default_factory=Counter)

    def add(self, sample: int, actual: Outputs, expected: Outputs) -> None:
        self.samples += 1
        self.noises[sample] = 0.0
        if self.standard.metric and not passes(self.standard.metric, actual, expected):
            self.refused += 1
        for value in self.standard.outputs:
            got, wanted = _flat(actual.get(value.name)), _flat(expected[value.name])
            if (
                isinstance(wanted, np.ndarray)
                and wanted.dtype.kind not in "fV"
                and np.shape(got) == wanted.shape
            ):
                self.choices += wanted.size  # labels and indices
                self.differing += int(np.count_nonzero(got != wanted))
                continue
            gap = difference(got, wanted, parts=is_joined(value))
            self.error = max(self.error, gap.error)
            if gap.mismatch:
                self.spoil(sample, f"{value.name} has {gap.mismatch.removesuffix(' on the backend only')}")
            elif isinstance(wanted, np.ndarray):
                self._add_numbers(sample, value, np.asarray(got, np.float64), wanted.astype(np.float64))
            else:
                self._count(sample, value, 1.0, gap.error**2)

    def spoil(self, sample: int, why: str) -> None:
        self.mismatch, self.error, self.noises[sample] = self.mismatch or why, math.inf, math.inf

    def _add_numbers(self, sample: int, value: Value, got: Any, wanted: Any) -> None:
        whole = scales(wanted, False)
        counted = np.isfinite(wanted) & (whole <= np.min(whole))  # a mask's numbers would drown the rest
        small = counted & (scales(wanted, True) < whole) if is_joined(value) else np.zeros_like(counted)
        parts = [counted & ~small, small] if wanted[small].any() else [counted]
        for level, part in enumerate(parts):
            signal, noise = np.sum(wanted[part] ** 2), np.sum((got[part] - wanted[part]) ** 2)
            self._count(sample, (value, level), float(signal), float(noise))
        if (axis := class_axis(value, wanted)) is not None:
            chosen = np.take_along_axis(wanted, got.argmax(axis, keepdims=True), axis)
            behind = wanted.max(axis, keepdims=True) - chosen
            differs = got.argmax(axis, keepdims=True) != wanted.argmax(axis, keepdims=True)
            span = np.ptp(np.where(counted, wanted, wanted.max(axis, keepdims=True)), axis, keepdims=True)
            self.choices += differs.size
            self.differing += int(differs.sum())
            self.ties += int((differs & (behind <= _TIE * span)).sum())

    def _count(self, sample: int, part: Any, signal: float, noise: float) -> None:
        self._signal[part] += signal  # type: ignore[assignment]
        self._noise[part] += noise  # type: ignore[assignment]
        self.noises[sample] = max(self.noises[sample], _share(noise, signal))

    @property
    def noise(self) -> float:
        """Its power as a share of the signal's, in the worst output. Independent causes add up in it."""
        if self.mismatch:
            return math.inf
        shares = [_share(self._noise[part], signal) for part, signal in self._signal.items()]
        return max(shares, default=self.differing / (self.choices or 1))

    @property
    def snr(self) -> float:
        return decibels(self.noise)

    @property
    def agreement(self) -> float | None:
        return 1 - self.differing / self.choices if self.choices else None

    @property
    def is_lost(self) -> bool:
        """Whether it fails whatever further samples give."""
        if self.standard.metric:
            return bool(self.refused or self.failure)
        tolerance = self.standard.tolerance
        exact = not self._signal and not self.standard.is_default  # then labels are all there is to judge
        too_far = tolerance is not None and self.error > tolerance
        return bool(self.mismatch) or too_far or (exact and self.differing > 0)

    def is_doomed(self, samples: int) -> bool:
        """Whether it will fail on so many samples like those so far, however good the rest are."""
        allowed = (1 - AGREEMENT) * self.choices * samples / (self.samples or 1)
        return self.is_lost or (self.standard.is_default and self.differing - self.ties > allowed + 1e-9)

    @property
    def ok(self) -> bool:
        if self.is_lost or not self.standard.is_default:
            return not self.is_lost
        close = not self._signal or self.snr >= DECIBELS
        return close and self.differing - self.ties <= (1 - AGREEMENT) * self.choices + 1e-9

    @property
    def is_bad(self) -> bool:
        """Whether it fails beyond chance. Of a few top-1 choices, any noise can tip one."""
        if self.choices * (1 - AGREEMENT) >= 1 or not self._signal:
            return not self.ok
        return self.is_lost or (self.standard.is_default and self.snr < DECIBELS)

    def __str__(self) -> str:
        if self.mismatch:
            return self.mismatch
        parts = [f"{self.snr:.1f} dB", f"off by up to {percent(self.error)}"] if self.error else []
        if self.choices:
            parts.append(f"{self.choices - self.differing:,} of {count(self.choices, 'top-1 choice')} kept")
        if self.refused:
            parts.append(f"your metric fails on {self.refused:,} of {count(self.samples, 'sample')}")
        return ", ".join(parts) or "the same numbers"


def decibels(noise: float) -> float:
    return -10 * math.log10(noise) if noise else math.inf


def _share(noise: float, signal: float) -> float:
    return noise / signal if signal else noise


def _flat(item: Any) -> Any:
    """A classifier's list of maps from label to score, as an array."""
    if isinstance(item, list) and item and all(isinstance(row, Mapping) for row in item):
        return np.array([[row[key] for key in sorted(row)] for row in item], np.float32)
    return np.asarray(item) if isinstance(item, np.generic) else item
