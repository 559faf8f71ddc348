"""Positions from Graphviz, which runs in the worker: it can crash, and it ignores interrupts.

Graphviz sees sizes and no text, so no name can confuse it and no font is needed.
"""

from __future__ import annotations

import contextlib
import functools
import json
import threading
from dataclasses import dataclass
from typing import Any

from onnxtool.core import worker
from onnxtool.core.errors import OnnxToolError

Point = tuple[float, float]
Rectangle = tuple[float, float, float, float]  # left, top, width, height

TIMEOUT = 10.0
FRAME_HEAD = 14
GAP = 26  # between boxes, across and down
_SPACING = (
    f"nodesep={GAP / 72:.2f}; ranksep={GAP / 72:.2f}; "
    'node [shape=box fixedsize=true label=""]; edge [arrowsize=0.55];'
)
# Each is tried if the one before it fails or takes too long.
_EFFORTS = ("newrank=true; nslimit=8; mclimit=0.7;", "nslimit=1; nslimit1=1; mclimit=0.1; splines=line;")

_lock = threading.Lock()  # a second layout waits for the warm worker and does not start another


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    places: dict[str, Rectangle]  # of boxes and frames
    curves: dict[int, list[Point]]  # by link: the control points of cubic Béziers, then the arrow's tip


def warm_up() -> None:
    """Start the worker now, while the caller imports and reads."""

    def start() -> None:
        with contextlib.suppress(OnnxToolError):  # the real layout will report it
            lay_out("")

    threading.Thread(target=start, name="onnxtool-layout", daemon=True).start()


def box(key: str, width: float, height: float) -> str:
    return f'"{key}" [width={width / 72:.3f} height={height / 72:.3f}];'


def frame(key: str, width: float, inside: list[str]) -> str:
    cell = f'<td fixedsize="true" width="{width:.0f}" height="{FRAME_HEAD}"></td>'
    head = f'<table border="0" cellspacing="0" cellpadding="0"><tr>{cell}</tr></table>'
    return f'subgraph "cluster{key}" {{ margin=14; label=<{head}>; {" ".join(inside)} }}'


def link(number: int, source: str, target: str, weight: int) -> str:
    return f'"{source}" -> "{target}" [id={number} weight={weight}];'


@functools.lru_cache(32)
def lay_out(statements: str) -> Layout:
    """Place what `box`, `frame` and `link` describe."""
    for effort in _EFFORTS:
        with _lock:
            dot = f"digraph {{ {_SPACING} {effort} {statements} }}"
            outcome = worker.call(_run, dot, timeout=TIMEOUT, lane="layout")
        if outcome.ok:
            return outcome.value
    raise OnnxToolError(f"Graphviz could not lay out the picture ({outcome.message}). Close some groups.")


def _run(dot: str) -> Layout:
    import pygraphviz

    with pygraphviz.AGraph(string=dot) as graph:
        return _read(json.loads(graph.draw(format="json0", prog="dot"), strict=False))


def _read(drawn: dict[str, Any]) -> Layout:
    def numbers(text: str) -> list[float]:
        return [float(number) for number in text.split(",")]

    _, _, width, height = numbers(drawn["bb"])
    places: dict[str, Rectangle] = {}
    for item in drawn.get("objects", []):
        if "bb" in item:
            left, bottom, right, top = numbers(item["bb"])
            places[item["name"].removeprefix("cluster")] = (left, height - top, right - left, top - bottom)
        elif "pos" in item:
            (x, y), w, h = numbers(item["pos"]), float(item["width"]) * 72, float(item["height"]) * 72
            places[item["name"]] = (x - w / 2, height - y - h / 2, w, h)
    curves = {}
    for edge in drawn.get("edges", []):
        if edge.get("pos", "").startswith("e,"):
            tip, *points = ((x, height - y) for x, y in map(numbers, edge["pos"][2:].split()))
            curves[int(edge["id"])] = [*points, tip]
    return Layout(width, height, places, curves)
