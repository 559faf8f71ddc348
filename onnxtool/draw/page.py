"""One HTML file that needs no network and no Python: pictures, tables and the node panel.

A browser cannot lay out, so each group that is closed in one picture gets a picture of its own.
"""

from __future__ import annotations

import copy
import json
from typing import TYPE_CHECKING, Any

from onnxtool.core import progress
from onnxtool.core.problems import problems_table
from onnxtool.core.sharing import shareable, without_paths
from onnxtool.draw import facts, svg
from onnxtool.draw.frontend import shell
from onnxtool.draw.picture import Picture
from onnxtool.draw.rows import table_data
from onnxtool.draw.scene import Scene
from onnxtool.draw.search import words
from onnxtool.graph import tables
from onnxtool.graph.analysis.validation import faults

if TYPE_CHECKING:
    from onnxtool.draw.view import View

MAX_PICTURES = 120
INNER_BOXES = 150
MAX_DETAILED_NODES = 20_000


def page(view: View, title: str) -> str:
    graph, view = view.graph, copy.copy(view)
    view.around = None  # a page has the whole model, and starts at the selected node
    view.findings = list(dict.fromkeys([*faults(graph), *view.findings]))
    nodes = [
        facts.node_facts(graph, view.types, node, view.marks.get(node, ()), remarks=False)
        for node in graph.nodes[:MAX_DETAILED_NODES]
    ]
    docs = {node["doc"]["title"]: node["doc"] for node in nodes if node["doc"]}
    for node in nodes:
        node["doc"] = node["doc"] and node["doc"]["title"]  # stored once, not once a node
        del node["title"], node["name"]  # `graph_data` has them
    problems = problems_table(view.findings)[["node", "op", "cause", "name", "message"]]
    data = {
        "title": title,
        "caption": view.caption(),
        "selected": view.selected and view.selected.id,
        "graph": graph_data(view),
        "model": facts.model_facts(graph, view.types, remarks=False),
        "nodes": nodes,
        "docs": docs,
        "tables": {
            "Problems": table_data(problems, wrap="message", kinds=("op", "cause")),
            "Ops": table_data(tables.ops(graph)),
            "Weights": table_data(tables.weights(graph)[["name", "dtype", "shape", "bytes"]]),
        },
    }
    return document("page.js", data, svg.render(view.picture()))


def document(script: str, data: dict[str, Any], fallback: str) -> str:
    """A page in which `script` shows `data`. `fallback` is safe HTML for a browser without scripts."""
    data, fallback = shareable(data), without_paths(fallback)
    stored = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # no name can end the script
    body = f'<noscript>{fallback}</noscript><script type="application/json" id="data">{stored}</script>'
    return "".join(shell(data["title"], "page.css", script, [body]))


def graph_data(view: View) -> dict[str, Any]:
    """The pictures by the key of their group, each node's picture and its box there, and what to search."""
    pictures: dict[str, Any] = {}
    places: dict[int, list[str]] = {}
    queue: list[tuple[str, str | None, Picture]] = [("", None, view.picture())]
    for key, outer, picture in queue:
        progress.report("drawing", len(pictures), len(queue))
        label = view.folding.tree.label(picture.scene.folding.root) if key else view.graph.name
        drawn = {"svg": svg.render(picture, standalone=False), "legend": picture.legend}
        pictures[key] = drawn | {"label": label, "outer": outer}
        places |= {node.id: [key, box.key] for node, box in picture.scene.box_of.items()}
        for box in picture.cards:
            if box.group and len(box.members) > 1 and len(queue) < MAX_PICTURES:
                inner = copy.copy(view.folding)
                inner.enter(box.group, INNER_BOXES)
                queue.append((box.key, key, Picture(Scene(inner), view.types, view.marks, view.overlay)))
    return {"pictures": pictures, "places": places, "nodes": [list(words(node)) for node in view.graph.nodes]}
