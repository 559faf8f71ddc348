"""What became of each node in a compiled model: its kernel, its device, and what it was fused with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from onnxtool.graph.analysis.constants import constant_nodes
from onnxtool.graph.graph import Graph

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["node", "name", "op", "fate", "kernel", "kernel_op", "device"]


@dataclass(frozen=True)
class Place:
    """A kernel of the compiled model, and the ids of the nodes whose work it does."""

    kernel: str
    op: str
    device: str
    nodes: tuple[int, ...]


def placement_table(graph: Graph, places: Iterable[Place]) -> pd.DataFrame:
    """A row per node. Its `fate` is `kept`, `fused`, `folded` (into a constant) or `removed`."""
    import pandas as pd

    homes: dict[int, Place] = {}
    # A node that became several kernels is listed with the one that it shares with most others.
    for place in sorted(places, key=lambda place: -len(place.nodes)):
        for number in place.nodes:
            homes.setdefault(number, place)
    sizes = Counter(map(id, homes.values()))
    foldable = constant_nodes(graph)
    rows: list[tuple[object, ...]] = []
    for node in graph.nodes if homes else ():
        outermost = node.outermost
        if node.scope.in_function:
            continue  # it lands once for each call
        if home := homes.get(outermost.id):
            fate = "fused" if sizes[id(home)] > 1 and outermost is node else "kept"
            rows.append((node.id, node.name, node.op, fate, home.kernel, home.op, home.device))
        else:
            fate = "folded" if outermost in foldable and outermost in graph.live else "removed"
            rows.append((node.id, node.name, node.op, fate, None, None, None))
    return pd.DataFrame(rows, columns=COLUMNS)
