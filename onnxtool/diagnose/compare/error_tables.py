"""The tables of a comparison: the error of every tensor, and a look at values."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxtool.diagnose.compare.investigation import Investigation
from onnxtool.experiment.closeness import onnx_dtype
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import dtype_name, shape_text

if TYPE_CHECKING:
    import pandas as pd

_NUMBERS = ["error", "absolute", "own_error", "tolerance"]
_COLUMNS = ["node", "name", "op", "tensor", "dtype", "shape", *_NUMBERS, "verdict"]


def errors(scene: Investigation) -> pd.DataFrame:
    import pandas as pd

    scene.look_inside()
    rows = []
    for node in scene.excerpts.nodes:
        for value in scene.excerpts.results(node):
            gap, own = scene.ends.get(value) or scene.gaps.get(value), scene.own_gaps.get(value)
            if gap is None and not scene.traced:
                continue
            numbers = [math.nan] * 4
            if gap:
                numbers = [
                    gap.error,
                    gap.absolute,
                    own.error if own else math.nan,
                    scene.allowance(value, gap),
                ]
            kind = (
                _kind(scene.expected.values.outline(value)) if value in scene.expected.values else ("", None)
            )
            rows.append(
                [node.id, node.name, node.op, value.name, *kind, *numbers, _verdict(scene, node, value)]
            )
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"node": int} | dict.fromkeys(_NUMBERS, float))


def _verdict(scene: Investigation, node: Node, value: Value) -> str:
    gap = scene.ends.get(value) or scene.gaps.get(value)
    if node in scene.marks:
        return scene.marks[node]
    if node in scene.refused:
        return "refused"
    if node in scene.excerpts.random:
        return "random"
    if gap is None or scene.expected.runners.get(node) not in scene.panel.runners:
        return "unchecked"
    return "ok" if gap.error <= scene.allowance(value, gap) else "off"


def _kind(item: Any) -> tuple[str, tuple[int, ...] | None]:
    if hasattr(item, "dtype"):
        return dtype_name(onnx_dtype(item.dtype)), tuple(item.shape)
    if isinstance(item, list):
        return "sequence", (len(item),)
    return "map" if isinstance(item, Mapping) else "none", None


def _real(item: Any) -> np.ndarray[Any, Any] | None:
    """An array as float64, if it holds real numbers."""
    if not isinstance(item, np.ndarray) or item.dtype.kind in "OSUTc":
        return None
    with np.errstate(all="ignore"):
        return item.astype(np.float64)


def described(items: Mapping[str, Any], title: str = "input") -> pd.DataFrame:
    """A row per value: its type, shape and range."""
    import pandas as pd

    rows = []
    for name, item in items.items():
        dtype, shape = _kind(item)
        numbers = _real(item)
        finite = np.empty(0) if numbers is None else numbers[np.isfinite(numbers)]
        low, high = (finite.min(), finite.max()) if finite.size else (math.nan, math.nan)
        spell = "{:.0f}" if dtype.startswith(("int", "uint", "bool")) else "{:.4g}"
        words = [" to ".join(dict.fromkeys(map(spell.format, (low, high))))] if finite.size else []
        if numbers is not None and numbers.size > finite.size:
            words.append(f"{numbers.size - finite.size:,} not finite")
        rows.append((name, dtype, shape_text(shape), ", ".join(words)))
    return pd.DataFrame(rows, columns=[title, "dtype", "shape", "values"])


def elements(actual: Any, expected: Any, limit: int) -> pd.DataFrame:
    """The elements of a tensor on both sides, those that differ most first."""
    import pandas as pd

    def flat(item: Any) -> np.ndarray[Any, Any]:
        if isinstance(item, np.ndarray):
            return item.ravel()
        parts = list(item.items()) if isinstance(item, Mapping) else [] if item is None else item
        return np.array([" ".join(str(part).split())[:200] for part in parts], object)

    def cells(items: np.ndarray[Any, Any]) -> list[Any]:
        return [str(items[i]) if i < items.size else "" for i in order]

    got, wanted = flat(actual), flat(expected)
    order, gaps = np.arange(min(limit, max(got.size, wanted.size))), None
    left, right = _real(got), _real(wanted)
    if left is not None and right is not None and np.shape(actual) == np.shape(expected):
        with np.errstate(all="ignore"):
            same = (left == right) | (np.isnan(left) & np.isnan(right))
            gaps = np.where(same, 0, np.nan_to_num(np.abs(left - right), nan=np.inf, posinf=np.inf))
        if gaps.size > limit and gaps.any():
            order = np.sort(np.argpartition(-gaps, limit)[:limit])
        order = order[np.argsort(-gaps[order], kind="stable")]
    larger = actual if got.size > wanted.size else expected
    shape = larger.shape if isinstance(larger, np.ndarray) else (max(got.size, wanted.size),)
    return pd.DataFrame(
        {
            "index": [str(list(map(int, np.unravel_index(i, shape)))) for i in order],
            "backend": cells(got),
            "reference": cells(wanted),
            "difference": math.nan if gaps is None else gaps[order],
        }
    )
