"""A number or a category for each node, turned into colours and short labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, Literal

from onnxtool.core.errors import InputError
from onnxtool.draw import palette
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value

Combine = Literal["max", "sum"]


class Overlay:
    """`values` is a Series or a dict, by node id or by node name. A closed group gets their `combine`.

    If a Series has `attrs["borders"]`, the links from one category to another are marked. Its
    `attrs["label"]` turns a number into text, and `attrs["linear"]` rules out a log scale.
    """

    def __init__(self, graph: Graph, values: Any, title: str, combine: Combine = "max") -> None:
        import pandas as pd

        if combine not in ("max", "sum"):
            raise InputError(f'`combine` is "max" or "sum", not {combine!r}.')
        if not isinstance(values, pd.Series | Mapping):
            raise InputError(f"Colour by a pandas Series or a dict, not by a {type(values).__name__}.")
        given = pd.Series(values)
        series = given.dropna().infer_objects()
        self.title = title or str(series.name or "")
        if pd.api.types.is_timedelta64_dtype(series):  # as a profiler gives them
            series, self.title = series.dt.total_seconds(), f"{self.title} (s)".strip()
        attrs = getattr(values, "attrs", {})
        self.label: Callable[[float], str] = attrs.get("label", short_number)
        self.linear = bool(attrs.get("linear"))
        self._combine = sum if combine == "sum" else max
        self.numeric = series.empty or pd.api.types.is_any_real_numeric_dtype(series)
        self.tones: dict[str, str] = {}
        if not self.numeric:
            series = series.astype(str)
            common = series.value_counts().index[: len(palette.CATEGORIES)]
            self.tones = dict(zip(sorted(common), palette.CATEGORIES, strict=False))
        named: dict[str, list[Node]] = {}
        for node in graph.nodes if not pd.api.types.is_integer_dtype(series.index) else ():
            named.setdefault(node.label, []).append(node)

        def nodes_of(key: Any) -> list[Node]:
            if isinstance(key, Integral | float) and key in range(len(graph.nodes)):
                return [graph.nodes[int(key)]]
            if key not in named:
                raise InputError(f"{graph.name} has no node {key!r}. Index the values by node id or name.")
            return named[key]

        missing = given.index[given.isna()].dropna().tolist() if combine == "sum" else []
        self.unknown = {node for key in missing for node in nodes_of(key)}  # these leave a sum incomplete
        self.values: dict[Node, Any] = {}
        for key, value in zip(series.index.tolist(), series.tolist(), strict=True):
            for node in nodes_of(key):
                again = self.numeric and node in self.values
                self.values[node] = self._combine([self.values[node], value]) if again else value
        self.crossings = _crossings(graph, self.values) if attrs.get("borders") else {}

    def of(self, nodes: Iterable[Node]) -> list[Any]:
        return [self.values[node] for node in nodes if node in self.values]

    def number(self, nodes: Iterable[Node]) -> float | None:
        found = self.of(nodes)
        return self._combine(found) if found else None


def _crossings(graph: Graph, kinds: Mapping[Node, Any]) -> dict[Value, set[Node]]:
    """Each tensor's readers that are of another kind than its maker. A node of no kind passes that on."""
    made_by: dict[Value, Any] = {}
    found: dict[Value, set[Node]] = {}
    for node in graph.order:
        sources = {value: made_by[value] for value in node.reads if made_by.get(value) is not None}
        kind = kinds.get(node, next(iter(sources.values()), None))
        made_by |= dict.fromkeys(node.writes, kind)
        for value, source in sources.items():
            if source != kind and node in kinds:
                found.setdefault(value, set()).add(node)
    return found


class Scale:
    """Maps the numbers of one picture onto 0 to 1, by their logarithms if they span a wide range."""

    def __init__(self, numbers: Iterable[float], *, linear: bool = False) -> None:
        finite = [number for number in numbers if math.isfinite(number)]
        self.low, self.high = min(finite, default=0), max(finite, default=0)
        self.low = min(self.low, 0) if linear else self.low
        least = min((number for number in finite if number > 0), default=math.inf)
        self.logarithmic = not linear and self.low >= 0 and self.high > least * 100
        self._floor = max(least / 2, math.ulp(0)) if self.logarithmic else min(self.low, 0)

    def level(self, number: float) -> float:
        if not math.isfinite(number) or number <= self._floor:
            return float(number > self._floor)
        if self.logarithmic:
            return (math.log(number) - math.log(self._floor)) / (math.log(self.high) - math.log(self._floor))
        unit = max(self.high, -self._floor)  # or the differences could overflow
        return (number / unit - self._floor / unit) / (self.high / unit - self._floor / unit)


def short_number(number: float) -> str:
    for limit, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if limit * 0.9995 <= abs(number) < limit * 999.5:
            return f"{number / limit:.3g} {prefix}"
    return f"{number:.3g}"
