"""A picture as DOT, for Graphviz and other tools to lay out in their own way."""

from __future__ import annotations

from typing import Any

import graphviz

from onnxtool.core import worker
from onnxtool.core.display import count
from onnxtool.draw import palette
from onnxtool.draw.groups import Group
from onnxtool.draw.picture import Picture
from onnxtool.draw.scene import Box


class Digraph(graphviz.Digraph):
    """A `graphviz.Digraph` that a notebook can show where no `dot` program is installed."""

    def _repr_mimebundle_(self, *_: Any, **__: Any) -> dict[str, str]:
        return {
            "image/svg+xml": worker.value(
                _draw, self.source, failure="Graphviz failed", timeout=60, lane="layout"
            )
        }


def _draw(source: str) -> str:
    import pygraphviz

    with pygraphviz.AGraph(string=source) as graph:
        return graph.draw(format="svg", prog="dot").decode()


def digraph(picture: Picture) -> Digraph:
    font = {"fontname": "Helvetica", "fontsize": "11"}
    graph = Digraph(
        "model",
        graph_attr=font | {"newrank": "true", "labeljust": "l"},
        node_attr=font | {"shape": "box", "style": "rounded,filled"},
        edge_attr=font | {"fontsize": "9", "color": palette.LINE, "fontcolor": palette.QUIET},
    )
    if picture.caption:
        graph.graph_attr.update(label=_label(*(text for text, _ in picture.caption)), labelloc="t")
    inside = picture.contents()

    def fill(target: graphviz.Digraph, frame: Group | None) -> None:
        for item in inside[frame]:
            if isinstance(item, Box):
                _node(target, picture, item)
            else:
                cluster = graphviz.Digraph(f"cluster_{item.key}")
                cluster.attr(
                    label=_label(picture.writer.frame_title(item)), style="rounded", color=palette.LINE
                )
                fill(cluster, item)
                target.subgraph(cluster)

    fill(graph, None)
    for link in picture.scene.links:
        text = picture.writer.type_label(picture.writer.types.get(next(iter(link.values))))
        graph.edge(link.source.key, link.target.key, _label(text) if text else None)
    return graph


def _node(graph: graphviz.Digraph, picture: Picture, box: Box) -> None:
    card, look = picture.cards[box], picture.looks[box]
    tone = palette.BAD if look.problems else look.tone
    inside = count(look.problems, "problem") if box.group and look.problems else ""
    lines = [card.title, card.note, *(" ".join(row) for row in card.rows), *card.reasons, inside, look.badge]
    shape = "folder" if box.group else None if box.members else "ellipse"
    graph.node(
        box.key,
        _label(*filter(None, lines)),
        color=tone,
        fillcolor=palette.tint(tone, look.tint),
        shape=shape,
    )


def _label(*lines: str) -> str:
    # Graphviz reads backslash escapes and HTML entities even in a plain label.
    return graphviz.nohtml("\\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in lines))
