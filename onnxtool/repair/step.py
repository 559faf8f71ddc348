"""One change to a model, and the table of them."""

from __future__ import annotations

import base64
import html
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from onnxtool.core.display import count, html_card, printable
from onnxtool.diagnose.diff.picture import paint
from onnxtool.diagnose.diff.verb import Diff, diff
from onnxtool.draw import svg
from onnxtool.draw.view import View
from onnxtool.experiment.closeness import type_tolerance
from onnxtool.graph.cut import cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import DTYPES
from onnxtool.model import Model

if TYPE_CHECKING:
    import pandas as pd

    from onnxtool.repair.expected import Expected
    from onnxtool.rewrite.edit import Edit
    from onnxtool.rewrite.moves import Move

COLUMNS = ["rule", "op", "nodes", "where", "change", "why", "lossy", "caveat"]
_SHOWN_NODES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """What was changed and why, with the whole model `before` and `after`."""

    rule: str
    op: str
    nodes: tuple[int, ...]  # ids in `before`
    change: str
    why: str
    caveat: str
    before: Model
    after: Model
    # The rest serves the search.
    move: Move
    precisions: tuple[str, ...] = ()
    added: frozenset[str] = frozenset()
    kind: Hashable = None
    expected: Expected | None = None  # the numbers from here on, if the step fixes sizes

    @classmethod
    def of(cls, graph: Graph, edit: Edit, move: Move, nodes: list[Node], why: str) -> Step:
        old = {value.name for value in graph.index.values}
        added = frozenset(v.name for node in edit.graph.nodes for v in node.writes if v.name not in old)
        replaced = [graph.nodes[id_] for id_ in edit.replaced]
        if move.reach:  # those that it rewrote besides the one at fault are its business too
            added |= {node.output or "" for node in replaced}
        change = move.change
        if move.opset and replaced:
            change += f" That rewrites {count(len(replaced), 'node')}."
        return cls(
            move.name,
            ", ".join(dict.fromkeys(node.op for node in replaced or nodes)),
            tuple(node.id for node in replaced or nodes),
            change,
            why,
            " ".join(dict.fromkeys(caveat for caveat, _ in edit.caveats)),
            Model(graph),
            Model(edit.graph),
            move,
            tuple(dtype for _, dtype in edit.caveats if dtype),
            added,
        )

    @property
    def lossy(self) -> bool:
        """Whether the step loses precision or range."""
        return bool(self.precisions)

    @property
    def loss(self) -> tuple[bool, float]:
        """Whether it is lossy, and the error that this explains."""
        return self.lossy, max((type_tolerance(DTYPES[dtype]) for dtype in self.precisions), default=0.0)

    @property
    def where(self) -> str:
        labels = [self.before.graph.nodes[id_].label for id_ in self.nodes]
        return ", ".join(labels[:_SHOWN_NODES]) + (", …" if labels[_SHOWN_NODES:] else "")

    def explore(self) -> Any:
        """A widget with the changed place before and after."""
        return close_up([self]).explore()

    def __repr__(self) -> str:
        return printable(f"<Step {self.rule}{f' on {self.where}' * bool(self.nodes)}: {self.change}>")

    def _repr_html_(self) -> str:
        words = (f"<div>{html.escape(text)}</div>" for text in (self.why, self.caveat))
        return html_card(self.change, *words, pictures([self]))


def close_up(steps: list[Step]) -> Diff:
    """What consecutive steps make of their first node, with its neighbours. Without a node, of the model."""
    before, after = steps[0].before.graph, steps[-1].after.graph
    if not steps[0].nodes:
        return diff(Model(before), Model(after), weights=False)
    node = before.nodes[steps[0].nodes[0]]
    readers = [reader for value in node.writes for reader in value.consumers[:_SHOWN_NODES]]
    around = {node, *readers, *(value.producer for value in node.reads if value.producer)}
    names = {value.name for near in around for value in near.writes}
    old = {value.name for value in before.index.values}
    stack = [twin for twin in after.nodes if twin.scope.path == node.scope.path and twin.output in names]
    found = set(stack)
    for twin in stack:  # grows by the new nodes behind those that stand for the old one
        if twin.output not in old or any(value.name == twin.output for value in node.writes):
            fresh = {value.producer for value in twin.reads if value.name not in old and value.producer}
            stack += fresh - found
            found |= fresh
    return diff(_piece(before, around), _piece(after, found), weights=False)


def pictures(steps: list[Step]) -> str:
    """The close-up before and after, side by side, as HTML."""
    changes, figures = close_up(steps), []
    for side in ("before", "after"):
        view = View(getattr(changes, side).graph)
        paint(view, changes.changes, side)
        data = base64.b64encode(svg.render(view.picture()).encode()).decode()
        figures.append(
            f'<figure style="flex:1;min-width:0;margin:0;text-align:center"><figcaption>{side}</figcaption>'
            f'<img style="max-width:100%" alt="The graph {side}" src="data:image/svg+xml;base64,{data}">'
            "</figure>"
        )
    return f'<div class="ot-sides" style="display:flex;gap:8px;max-width:760px">{"".join(figures)}</div>'


def _piece(graph: Graph, nodes: Iterable[Node]) -> Model:
    return Model(cut(graph, {inner for node in nodes for inner in (node, *node.inner())}).graph)


def steps_table(steps: Iterable[Step]) -> pd.DataFrame:
    import pandas as pd

    rows = [(s.rule, s.op, len(s.nodes), s.where, s.change, s.why, s.lossy, s.caveat) for s in steps]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"nodes": int, "lossy": bool})
