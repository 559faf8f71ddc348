"""The errors of a comparison as a plot: tensors in running order, against error on a log scale.

Horizontal places are percentages, so the plot takes any width without stretching its text.
"""

from __future__ import annotations

import html
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxtool.core.display import count, printable
from onnxtool.experiment.closeness import percent

if TYPE_CHECKING:
    import pandas as pd

HEIGHT = 150
_TOP, _FLOOR, _ZERO = 24, 124, 140  # the heights of the largest error, the smallest, and none at all
_LOWEST, _HIGHEST = -8, 0  # powers of ten
_MAX_DOTS = 500
_MAX_LABELS = 4
_BLUE, _AMBER, _RED, _GREY = "#3b7ddd", "#d98a1b", "#e5484d", "#8a8f98"
_GUILTY = ("wrong", "ill-conditioned", "precision", "overflow", "failed", "refused")


class Point(NamedTuple):
    x: float  # per cent of the width
    y: float  # pixels from the top
    node: int
    tensor: str
    op: str
    verdict: str
    text: str


def points(errors: pd.DataFrame) -> list[Point]:
    """A point per row of `errors`."""

    def text(row: Any) -> str:
        size = "not compared" if math.isnan(row.error) else "differs in kind" if math.isinf(row.error) else ""
        size = size or f"off by {percent(row.error)}"
        fused = " only when fused" * (row.verdict == "wrong" and row.error <= row.tolerance)
        return printable(f"{row.op} → {row.tensor}: {size} ({row.verdict}{fused})")

    return [
        Point(
            round(100 * (i + 0.5) / len(errors), 3),
            _height(r.error),
            r.node,
            r.tensor,
            r.op,
            r.verdict,
            text(r),
        )
        for i, r in enumerate(errors.itertuples())
    ]


def _height(error: float) -> float:
    if not error > 0:
        return _ZERO
    share = (min(max(math.log10(error), _LOWEST), _HIGHEST) - _LOWEST) / (_HIGHEST - _LOWEST)
    return round(_FLOOR - share * (_FLOOR - _TOP), 1)


def svg(errors: pd.DataFrame) -> str:
    """The plot as HTML that needs no script; empty if no tensor was compared."""
    if errors["error"].isna().all():
        return ""
    every = points(errors)
    size = math.ceil(len(every) / _MAX_DOTS)
    # Where there are more tensors than pixels, the worst of each few stands for them.
    runs = [range(start, min(start + size, len(every))) for start in range(0, len(every), size)]
    shown = [min((every[i] for i in run), key=lambda point: point.y) for run in runs]
    limits = errors["tolerance"].where(errors["tolerance"] > 0).ffill().bfill().dropna().tolist()
    steps = " ".join(
        f"{100 * edge / len(every):.2f},{_height(max(limits[run.start : run.stop]))}"
        for run in (runs if limits else ())
        for edge in (run.start, run.stop)
    )
    parts = [
        *_grid(),
        f'<svg width="100%" height="{HEIGHT}" viewBox="0 0 100 {HEIGHT}" preserveAspectRatio="none">'
        f'<polyline points="{steps}" fill="none" stroke="{_AMBER}" stroke-dasharray="5 4" '
        'vector-effect="non-scaling-stroke"/></svg>',
        *(_dot(point, 4 if len(every) < 60 else 2.2) for point in shown if point.verdict not in _GUILTY),
        *_culprits([point for point in every if point.verdict in _GUILTY]),
    ]
    key = {"- - tolerance": _AMBER, "● within": _BLUE, "● beyond": _AMBER, "◉ at fault": _RED}
    legend = "".join(f'<span style="color:{color}">{text}</span>' for text, color in key.items())
    return (
        f'<div style="padding:2px 14px 0 56px;max-width:1100px;font-size:11px"><svg width="100%" '
        f'height="{HEIGHT}" role="img" aria-label="The error of each tensor" fill="currentColor" '
        f'style="overflow:visible;display:block;height:{HEIGHT}px">{"".join(parts)}</svg>'
        '<div style="display:flex;flex-wrap:wrap;gap:0 12px"><span style="margin-right:auto;opacity:.7">'
        f"{count(len(every), 'tensor')} →</span>{legend}</div></div>"
    )


def _grid() -> list[str]:
    levels = {"≥ 100%": 1, "1%": 1e-2, "0.01%": 1e-4, "1e-6": 1e-6, "≤ 1e-8": 1e-8, "equal": 0}
    return [
        f'<line x2="100%" y1="{_height(level)}" y2="{_height(level)}" stroke="currentColor" opacity=".13"/>'
        f'<text x="-7" y="{_height(level) + 4}" text-anchor="end" opacity=".7">{label}</text>'
        for label, level in levels.items()
    ]


def _dot(point: Point, radius: float, look: str = "") -> str:
    color = {"ok": _BLUE, "off": _AMBER}.get(point.verdict, _RED if point.verdict in _GUILTY else _GREY)
    look = look or f'fill="{color}" fill-opacity=".85"'
    return (
        f'<circle cx="{point.x}%" cy="{point.y}" r="{radius}" {look}>'
        f"<title>{html.escape(point.text)}</title></circle>"
    )


def _culprits(guilty: list[Point]) -> list[str]:
    parts, labelled = [], [-100.0]
    for point in guilty[:_MAX_DOTS]:
        parts += [_dot(point, 3.5), _dot(point, 7, f'fill="none" stroke="{_RED}" stroke-width="1.5"')]
        if len(labelled) <= _MAX_LABELS and point.x - labelled[-1] > 18:
            labelled.append(point.x)
            anchor = "start" if point.x < 20 else "end" if point.x > 80 else "middle"
            parts.append(
                f'<text x="{point.x}%" y="{point.y - 12}" text-anchor="{anchor}" fill="{_RED}" '
                f'font-weight="600">{html.escape(printable(point.op[:30]))}: {point.verdict}</text>'
            )
    return parts
