"""The two pictures of a diff."""

from __future__ import annotations

import base64
import html
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from onnxtool.core.display import html_card, html_table
from onnxtool.draw import palette, svg
from onnxtool.draw.overlay import Overlay
from onnxtool.draw.view import View
from onnxtool.graph.index import Node

if TYPE_CHECKING:
    from onnxtool.diagnose.diff import Diff

# Red is kept for problems.
TONES = {"added": "#2aa58b", "removed": "#c469c0", "changed": "#d9a021", "same": palette.NEUTRAL}
BOXES = 30  # groups with changes are opened until a picture has this many boxes
_MAX_ROWS = 20_000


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


def page(diff: Diff) -> str:
    """One HTML file with both pictures and the table. It has no script, and needs no network."""
    figures = []
    for side, model in (("before", diff.before), ("after", diff.after)):
        view = View(model.graph)
        paint(view, diff, side)
        data = base64.b64encode(svg.render(view.picture()).encode()).decode()
        figures.append(
            f"<figure><figcaption>{side.title()}: {html.escape(model.title)}</figcaption>"
            f'<img alt="The graph {side}" src="data:image/svg+xml;base64,{data}"></figure>'
        )
    card = html_card(
        diff.headline,
        *(f"<div>{html.escape(note)}</div>" for note in diff.notes),
        f"<main>{''.join(figures)}</main>",
        html_table(diff.summary),
        html_table(diff.changes, rows=_MAX_ROWS),
    )
    style = (
        "main{display:flex;gap:16px;margin:12px 0}figure{flex:1;min-width:0;margin:0;max-height:80vh;"
        "overflow:auto;padding:8px;border:1px solid #ddd}img{max-width:100%}td,th{padding:2px 8px}"
    )
    title = html.escape(diff.headline)
    return f'<!doctype html>\n<meta charset="utf-8"><title>{title}</title><style>{style}</style>{card}\n'
