"""The nodes of a converted model, ranked by what narrowing each does to the outputs."""

from __future__ import annotations

import html
import math
from typing import TYPE_CHECKING, Any

import ipywidgets as w

from onnxtool.core.display import count
from onnxtool.experiment.closeness import percent
from onnxtool.graph.index import Node
from onnxtool.widgets.tabs import NodeTable, Page

if TYPE_CHECKING:
    from onnxtool.diagnose.compare.result import NumbersResult

_SHARE = "% of harm"
_HINT = "Each node was measured while it alone was narrow. Click on one to see why it loses accuracy."


def is_ranked(result: NumbersResult) -> bool:
    """Whether it has a ranking that is worth the runs."""
    lossy = any(problem.cause == "precision" for problem in result.findings)
    return (result.original is not None or lossy) and not result.sensitivity.empty


class RankingPage(Page):
    def __init__(self) -> None:
        self.table = NodeTable(bar=_SHARE).add_class("ot-ranking")
        self.detail = w.HTML().add_class("ot-reason").add_class("mathjax_ignore")
        self._rows: list[Any] = []
        super().__init__([self.table, self.detail], linked=[self.table])
        self.table.observe(self._explain, "selected")

    def show(self, result: NumbersResult) -> None:
        ranking, nodes = result.sensitivity, result.model.graph.nodes
        layers = {node.label: node for node in nodes}
        self._rows = list(ranking.itertuples())
        shown = ranking.assign(
            op=[_subject(nodes[row.node], layers.get(row.layer)) for row in self._rows],
            **{_SHARE: (ranking["share"] * 100).round(1)},
        )
        self.table.show(shown[["op", _SHARE, "cause", "layer"]], ranking["node"].tolist())
        self._explain()

    def _explain(self, _change: object = None) -> None:
        if self.table.selected is None:
            self.detail.value = f"<p>{_HINT}</p>"
            return
        row = self._rows[self.table.selected]
        place = ", ".join(part for part in (row.layer, row.source) if isinstance(part, str))
        alone = "From that alone" if row.among == 1 else f"Together with {count(row.among - 1, 'other node')}"
        harm = "are ruined"
        if math.isfinite(row.error):
            harm = (
                f"are off by up to {percent(row.error)} ({row.snr:.1f} dB)" if row.error else "do not change"
            )
        said = f"{row.reason[:1].upper()}{row.reason[1:]}. {alone}, the outputs {harm}."
        self.detail.value = f"<b>{html.escape(place)}</b><p>{html.escape(said)}</p>"


def _subject(node: Node, layer: Node | None) -> str:
    """Quantizers all look alike, so they are named after their layers."""
    if layer is None or layer.label == node.label:
        return node.op
    return f"{layer.op} {'output' if node.reads and node.reads[0].constant is None else 'weight'}"
