"""The colours that results give the picture."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxtool.draw.overlay import Combine

if TYPE_CHECKING:
    import pandas as pd

    from onnxtool.diagnose.compare.result import NumbersResult


class Colors(NamedTuple):
    """An entry of "Colour by". With `choose`, the picture takes it at once."""

    title: str
    values: Any
    choose: bool = True
    combine: Combine = "max"


def shares(title: str, values: pd.Series) -> Colors:
    """For parts of a whole. The many tiny ones get no label."""
    values = values.copy()
    values.attrs = {"linear": True, "label": lambda share: "" if 0 < share < 1e-3 else _percent(share)}
    return Colors(title, values, combine="sum")


def errors(result: NumbersResult) -> Colors:
    values = result.node_errors
    values.attrs = {"label": _percent}
    return Colors("error", values)


def effects(result: NumbersResult) -> Colors:
    return shares("share of the harm", result.node_effects)


def _percent(share: float) -> str:
    from onnxtool.experiment.closeness import percent

    return percent(share) if math.isfinite(share) else "∞"
