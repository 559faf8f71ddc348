"""The two pictures of a diff."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from onnxtool.draw import palette
from onnxtool.draw.overlay import Overlay
from onnxtool.draw.view import View
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

if TYPE_CHECKING:
    import pandas as pd

# Red is kept for problems.
TONES = {"added": "#2aa58b", "removed": "#c469c0", "changed": "#d9a021", "same": palette.NEUTRAL}
BOXES = 30  # groups with changes are opened until a picture has this many boxes


class _Changes(Overlay):
    def of(self, nodes: Iterable[Node]) -> list[Any]:
        """A group that is changed only in part must not look changed as a whole."""
        nodes = list(nodes)
        found = super().of(nodes)
        return found + ["same"] * (len(nodes) - len(found)) if found else []


def paint(view: View, changes: pd.DataFrame, side: str) -> None:
    """Colour the picture of the model "before" or "after", and open the way to its first changes."""
    rows = changes.dropna(subset=f"node_{side}")
    kinds = {view.graph.nodes[i]: kind for i, kind in zip(rows[f"node_{side}"], rows.change, strict=True)}
    # A constant is drawn inside its reader, which must not look removed because the constant is.
    hosts = view.folding.tree.host
    kinds = {node: kind for node, kind in kinds.items() if node not in hosts or kind == "changed"}
    view.overlay = _Changes(view.graph, {node.id: kind for node, kind in kinds.items()}, "")
    view.overlay.numeric = False
    view.overlay.tones = {kind: tone for kind, tone in TONES.items() if kind in ("same", *kinds.values())}
    view.folding.reveal_some(kinds, BOXES)


def counterparts(graph: Graph, twins: Mapping[int, int]) -> dict[int, int]:
    """For each node that the other model lacks, its place there: the twin of its nearest neighbour."""
    found = dict(twins)
    queue = [node for node in graph.nodes if node.id in twins and not node.is_constant]
    for node in queue:  # grows
        readers = [reader for value in node.writes for reader in value.consumers]
        makers = [value.producer for value in node.reads if value.producer]
        for other in (*readers, *makers, *node.inner()):
            if other.id not in found:
                found[other.id] = found[node.id]
                queue.append(other)
    return {node: twin for node, twin in found.items() if node not in twins}


def listing(changes: pd.DataFrame) -> tuple[pd.DataFrame, list[tuple[int | None, int | None]]]:
    """The changes as they are shown beside the pictures, and each row's node before and after."""
    ids = changes[["node_before", "node_after"]].astype(object)
    nodes = list(ids.where(ids.notna(), None).itertuples(index=False, name=None))
    said = (changes["item"] + ": ").where(~changes.aspect.isin(["node", "weight", "type"]), "")
    said += changes.before
    said += (" → " + changes.after).where((changes.before != "") & (changes.after != ""), changes.after)
    names = changes.name.fillna(changes["item"])
    return changes[["change", "op", "aspect"]].assign(difference=said, name=names), nodes
