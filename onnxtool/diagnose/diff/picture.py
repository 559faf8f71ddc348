"""The two pictures of a diff."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from onnxtool.draw import palette
from onnxtool.draw.overlay import Overlay
from onnxtool.draw.page import document, graph_data
from onnxtool.draw.rows import table_data
from onnxtool.draw.view import View
from onnxtool.graph.index import Node

if TYPE_CHECKING:
    import pandas as pd

    from onnxtool.diagnose.diff.verb import Diff

# Red is kept for problems.
TONES = {"added": "#2aa58b", "removed": "#c469c0", "changed": "#d9a021", "same": palette.NEUTRAL}
BOXES = 30  # groups with changes are opened until a picture has this many boxes


class _Changes(Overlay):
    def of(self, nodes: Iterable[Node]) -> list[Any]:
        """A group that is changed only in part must not look changed as a whole."""
        nodes = list(nodes)
        found = super().of(nodes)
        return found + ["same"] * (len(nodes) - len(found)) if found else []


def paint(view: View, diff: Diff, side: str) -> None:
    """Colour the picture of the model "before" or "after", and open the way to its first changes."""
    rows = diff.changes.dropna(subset=f"node_{side}")
    kinds = {view.graph.nodes[i]: kind for i, kind in zip(rows[f"node_{side}"], rows.change, strict=True)}
    # A constant is drawn inside its reader, which must not look removed because the constant is.
    hosts = view.folding.tree.host
    kinds = {node: kind for node, kind in kinds.items() if node not in hosts or kind == "changed"}
    view.overlay = _Changes(view.graph, {node.id: kind for node, kind in kinds.items()}, "")
    view.overlay.numeric = False
    view.overlay.tones = {kind: tone for kind, tone in TONES.items() if kind in ("same", *kinds.values())}
    view.folding.reveal_some(kinds, BOXES)


def listing(diff: Diff) -> tuple[pd.DataFrame, list[tuple[int | None, int | None]]]:
    """The changes as they are shown beside the pictures, and each row's node before and after."""
    changes = diff.changes
    ids = changes[["node_before", "node_after"]].astype(object)
    nodes = list(ids.where(ids.notna(), None).itertuples(index=False, name=None))
    said = (changes["item"] + ": ").where(~changes.aspect.isin(["node", "weight", "type"]), "")
    said += changes.before
    said += (" → " + changes.after).where((changes.before != "") & (changes.after != ""), changes.after)
    names = changes.name.fillna(changes["item"])
    return changes[["change", "op", "aspect"]].assign(difference=said, name=names), nodes


def page(diff: Diff) -> str:
    """One HTML file with both pictures and the table, linked. It needs no network."""
    sides = []
    for side, model in (("before", diff.before), ("after", diff.after)):
        view = View(model.graph)
        paint(view, diff, side)
        sides.append(graph_data(view) | {"title": model.title})
    table, rows = listing(diff)
    data = {
        "title": diff.headline,
        "notes": diff.notes,
        "sides": sides,
        "table": table_data(table, kinds=("change", "op")),
        "rows": rows,
        "pairs": list(diff.pairs.items()),
    }
    return document("diff_page.js", data, diff._repr_html_())
