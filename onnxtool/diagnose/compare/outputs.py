"""Says whether a model's outputs are right: each part at its own scale, less what rounding explains."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from onnxtool.backends.base import Feeds
from onnxtool.diagnose.compare import noise, rounding
from onnxtool.experiment.closeness import Difference, difference, format_tolerance
from onnxtool.experiment.excerpt import Excerpts
from onnxtool.experiment.scores import is_joined
from onnxtool.experiment.setup import Setup
from onnxtool.graph.index import Value

Outputs = Mapping[str, Any]

_MANY = 1000  # one draw of the noise tells its size in an output of so many numbers


class OutputTest:
    """The test of one model's outputs, as a backend computes them in `precision`.

    `cleared` says that the backend has passed in the model's own types, so that only rounding is left.
    """

    def __init__(
        self, setup: Setup, excerpts: Excerpts, precision: str | None = None, *, cleared: bool = False
    ) -> None:
        self.setup, self.excerpts, self.precision, self.cleared = setup, excerpts, precision, cleared
        self.tolerance = setup.tolerance
        self._shaken = cache(partial(rounding.shaken_model, excerpts, precision))
        self._all_parts = self.tolerance is None and not cleared
        if self.tolerance is None and precision:
            self.tolerance = format_tolerance(precision)

    @cached_property
    def ceilings(self) -> dict[Value, float]:
        """The most that rounding can excuse in each value."""
        return noise.ceilings(self.excerpts) if self.setup.tolerance is None else {}

    def gaps(
        self, actual: Outputs, expected: Outputs, feeds: Feeds, *, closely: bool = False, floor: float = 0.0
    ) -> dict[Value, Difference]:
        """A gap for each of the `expected` outputs. `floor` is a tolerance for all that have a finer one.

        If `closely`, the error must also be no larger on average than the noise of a few flipped roundings.
        That is for a verdict without a look at the nodes.
        """

        def gap(value: Value, **noise: Any) -> Difference:
            parts = is_joined(value) or (self._all_parts and not floor)
            pair = actual.get(value.name), expected[value.name]
            return difference(*pair, tolerance=self.tolerance, floor=floor, parts=parts, **noise)

        graph = self.excerpts.graph
        gaps = {value: gap(value) for value in graph.outputs if value.name in expected}
        excusable = [v for v, found in gaps.items() if not found.ok and self._is_excusable(v, found)]
        if not excusable:
            return gaps
        drawn = self._draws(feeds, [expected[value.name] for value in excusable], closely)
        for value in excusable:
            got, wanted = actual[value.name], expected[value.name]
            others = [outputs[value.name] for outputs in drawn]
            ceiling = max(self.ceilings.get(value, 0.0), gaps[value].tolerance)
            if others and isinstance(wanted, np.ndarray):
                if not closely or _spread([got], wanted) <= _spread(others, wanted):
                    gaps[value] = gap(value, shaken=others, ceiling=ceiling)
            elif not closely:
                gaps[value] = replace(gaps[value], tolerance=ceiling)
        return gaps

    def rounding_explains(self, off: Mapping[Value, Difference], expected: Outputs, feeds: Feeds) -> bool:
        """Whether other roundings move these outputs about as far, or nothing says that they do not."""
        drawn = self._draws(feeds, [])
        return not drawn or all(
            any(
                difference(outputs[value.name], expected[value.name], parts=gap.small).error * 3 >= gap.error
                for outputs in drawn
            )
            for value, gap in off.items()
        )

    def _draws(self, feeds: Feeds, outputs: list[Any], closely: bool = False) -> list[dict[str, Any]]:
        if self.excerpts.graph.format != "onnx" or self.excerpts.random:
            return []
        large = outputs and all(getattr(item, "size", 0) >= _MANY for item in outputs)
        shaken = self._shaken(rounding.FEW_FLIPS if closely else rounding.MANY_FLIPS)
        return rounding.draws(shaken, feeds, 1 if large else 4, self.setup.trials, self.setup.references)

    def _is_excusable(self, value: Value, gap: Difference) -> bool:
        # Scores beside boxes that a narrow format has ruined are ruined, even if rounding explains it.
        if self.precision and is_joined(value):
            return gap.error <= self.ceilings.get(value, 0.0)
        return gap.small or (gap.overall or gap.error) <= self.ceilings.get(value, 0.0)


def _spread(results: list[Any], expected: Any) -> float:
    with np.errstate(all="ignore"):
        wanted = expected.astype(float)
        gaps = np.nan_to_num([np.abs(np.asarray(item, float) - wanted) for item in results], posinf=0)
        return float(np.mean(gaps**2))
