"""The nodes of a converted model, ranked by what narrowing each does to the outputs."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import ipywidgets as w

from onnxtool.core.display import count
from onnxtool.draw.names import path_of
from onnxtool.experiment.closeness import percent
from onnxtool.graph.graph import Graph
from onnxtool.widgets.tabs import NodeTable, Page

if TYPE_CHECKING:
    import pandas as pd

    from onnxtool.diagnose.compare.result import NumbersResult

_SHARE = "% harm"
_SHOWN_KEPT = 5
_HINT = "Each node was measured while it alone was narrow. Click on one to see why it loses accuracy."


def is_ranked(result: NumbersResult) -> bool:
    """Whether it has a ranking that is worth the runs."""
    lossy = any(problem.cause == "precision" for problem in result.findings)
    return (lossy or (result.ok and result.original is not None)) and not result.sensitivity.empty


class RankingPage(Page):
    def __init__(self) -> None:
        self.table = NodeTable(bar=_SHARE).add_class("ot-ranking")
        self.detail = w.HTML().add_class("ot-explanation").add_class("mathjax_ignore")
        self._rows: list[Any] = []
        super().__init__([self.table, self.detail], linked=[self.table])
        self.table.observe(self._explain, "selected")

    def show(self, result: NumbersResult) -> None:
        ranking = result.sensitivity
        self._rows = list(ranking.itertuples())
        shown = ranking.assign(
            op=_subjects(ranking, result.model.graph),
            layer=_modules(ranking["layer"], result.model.graph),
            **{_SHARE: (ranking["share"] * 100).round(1)},
        )
        self.table.show(shown[["op", _SHARE, "cause", "layer"]], ranking["node"].tolist())
        self._explain()

    def _explain(self, _change: object = None) -> None:
        if self.table.selected is None:
            self.detail.value = _HINT
            return
        row = self._rows[self.table.selected]
        place = ", ".join(part for part in (row.layer, row.source) if isinstance(part, str))
        alone = "From that alone" if row.among == 1 else f"Together with {count(row.among - 1, 'other node')}"
        harm = "are ruined"
        if math.isfinite(row.error):
            harm = (
                f"are off by up to {percent(row.error)} ({row.snr:.1f} dB)" if row.error else "do not change"
            )
        said = f"{row.reason}. {alone}, the outputs {harm}."
        self.detail.value = f"<b>{html.escape(place)}</b>: {html.escape(said)}"


def kept_html(result: Any) -> str:
    """For a result of `fix`: the nodes that went back to the original's, and why."""
    if (kept := getattr(result, "kept", None)) is None or kept.empty:
        return ""
    lines = [
        f"<div><b>{html.escape(subject)}</b> {html.escape(f'{row.layer}: {row.reason}')}</div>"
        for subject, row in zip(
            _subjects(kept, result.history[-1].before.graph), kept.itertuples(), strict=True
        )
    ]
    first, rest = "".join(lines[:_SHOWN_KEPT]), lines[_SHOWN_KEPT:]
    return (
        f"{first}<details><summary>{len(rest):,} more</summary>{''.join(rest)}</details>" if rest else first
    )


def _subjects(ranking: pd.DataFrame, graph: Graph) -> list[str]:
    """The op of each row. Quantizers all look alike, so they are named after their layers."""
    layers = {node.label: node for node in graph.nodes}

    def subject(number: int, name: str, label: str) -> str:
        node = layers.get(name) or graph.nodes[number]
        if (layer := layers.get(label, node)) is node:
            return node.op
        return f"{layer.op} {'output' if node.reads and node.reads[0].constant is None else 'weight'}"

    return list(map(subject, ranking["node"], ranking["name"], ranking["layer"]))


def _modules(labels: Iterable[str], graph: Graph) -> list[str]:
    """Each layer's scope, if it has one: the end of its name is the same in every block."""
    nodes = {node.label: node for node in graph.nodes}
    return [".".join((label in nodes and path_of(nodes[label])) or [label]) for label in labels]
