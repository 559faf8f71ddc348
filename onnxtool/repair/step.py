"""One change to a model, and the table of them."""

from __future__ import annotations

import html
import pkgutil
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from onnxtool.core.display import count, html_card, printable
from onnxtool.graph.cut import cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.model import Model

if TYPE_CHECKING:
    import pandas as pd

    from onnxtool.repair.edit import Edit
    from onnxtool.repair.means import Move

COLUMNS = ["rule", "op", "nodes", "where", "change", "why", "lossy", "caveat"]
_SHOWN_NODES = 3


@dataclass(frozen=True, repr=False)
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
    move: Move = field(compare=False)
    precisions: tuple[str, ...] = ()
    added: frozenset[str] = frozenset()
    kind: Hashable = None

    @classmethod
    def of(cls, graph: Graph, edit: Edit, move: Move, nodes: list[Node], why: str) -> Step:
        old = {value.name for value in graph.index.values}
        added = frozenset(v.name for node in edit.graph.nodes for v in node.writes if v.name not in old)
        replaced = [graph.nodes[id_] for id_ in edit.replaced]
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
    def where(self) -> str:
        labels = [self.before.graph.nodes[id_].label for id_ in self.nodes]
        return ", ".join(labels[:_SHOWN_NODES]) + (", …" if labels[_SHOWN_NODES:] else "")

    def close_up(self) -> tuple[Model, Model]:
        """The first changed node with its neighbours, before and after."""
        return close_up([self])

    def explore(self) -> Any:
        """A widget with the pictures before and after."""
        return pkgutil.resolve_name("onnxtool.widgets.steps:pictures")([self])

    def __repr__(self) -> str:
        return printable(f"<Step {self.rule}{f' on {self.where}' * bool(self.nodes)}: {self.change}>")

    def _repr_html_(self) -> str:
        sides = "".join(
            f'<div style="overflow:auto"><i>{title}</i><br>{model.svg()}</div>'
            for title, model in zip(("before", "after"), self.close_up(), strict=True)
        )
        words = (f"<div>{html.escape(text)}</div>" for text in (self.why, self.caveat))
        return html_card(self.change, *words, f'<div style="display:flex;gap:2em">{sides}</div>')


def close_up(steps: list[Step]) -> tuple[Model, Model]:
    """What consecutive steps make of their first node. Without a node, the whole models."""
    before, after = steps[0].before, steps[-1].after
    if not steps[0].nodes:
        return before, after
    node = before.graph.nodes[steps[0].nodes[0]]
    readers = [reader for value in node.writes for reader in value.consumers[:_SHOWN_NODES]]
    around = {node, *readers, *(v.producer for v in node.reads if v.producer)}
    names = {near.output for near in around}
    old = {value.name for value in before.graph.index.values}
    twins = [n for n in after.graph.nodes if n.scope.path == node.scope.path and n.output in names]
    found = set(twins)
    stack = [
        n for n in after.graph.nodes if n.scope.path == node.scope.path and names & {v.name for v in n.writes}
    ]
    stack += [
        v.producer for n in twins for v in n.reads if v.producer and v.name in {w.name for w in node.writes}
    ]
    for twin in stack:  # grows by the new nodes behind each
        found.add(twin)
        stack += [
            v.producer for v in twin.reads if v.name not in old and v.producer and v.producer not in found
        ]
    return _piece(before.graph, around), _piece(after.graph, found)


def _piece(graph: Graph, nodes: Iterable[Node]) -> Model:
    return Model(cut(graph, {inner for node in nodes for inner in (node, *node.inner())}).graph)


def steps_table(steps: Iterable[Step]) -> pd.DataFrame:
    import pandas as pd

    rows = [(s.rule, s.op, len(s.nodes), s.where, s.change, s.why, s.lossy, s.caveat) for s in steps]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"nodes": int, "lossy": bool})
