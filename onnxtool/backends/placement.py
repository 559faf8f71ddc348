"""What became of each node in a compiled model: its kernel, its device, and what it was fused with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from onnxtool.core.display import count
from onnxtool.core.problems import Problem
from onnxtool.graph.analysis.constants import constant_nodes, known_before_running
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.sizes import open_sizes
from onnxtool.graph.types import dtype_of, is_float, shape_of

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["node", "name", "op", "fate", "kernel", "kernel_op", "device", "left", "piece", "border", "reason"]
_NO_ARITHMETIC = ("Identity", "Dropout", "Cast", "Convert", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


@dataclass(frozen=True)
class Place:
    """A kernel of the compiled model, and the ids of the nodes whose work it does, if those are known."""

    kernel: str
    op: str
    device: str
    nodes: tuple[int, ...]
    reason: str = ""  # the backend's words on why the accelerator did not take it
    piece: int | None = None  # where the backend compiles subgraphs, the number of this kernel's
    on_purpose: bool = False  # the backend is set up to keep it off the accelerator


P = TypeVar("P", bound=Place)


class Placement:
    """Where the nodes of `graph` run. The `accelerator`, if there is one, should take them all.

    Each node with work to do is in one of `on_device`, `left` and `on_purpose`. The rest were folded into
    constants, removed, or merged into a node that is left.
    """

    def __init__(self, graph: Graph, places: Iterable[Place], accelerator: str = "") -> None:
        self.graph, self.accelerator, self.places = graph, accelerator, list(places)
        self.homes: dict[Node, Place] = {}
        # A node that became several kernels is listed with one that fell back, else with the largest.
        for place in sorted(self.places, key=lambda place: (self._takes(place), -len(place.nodes))):
            for number in place.nodes:
                self.homes.setdefault(graph.nodes[number], place)
        placed = sorted(self.homes, key=lambda node: node.id)
        away = [node for node in placed if not self._takes(self.homes[node])]
        self.on_device = [node for node in placed if self._takes(self.homes[node])]
        self.on_purpose = [n for n in away if self.homes[n].on_purpose or n in self._shape_arithmetic]
        # Where a kernel still is one of our nodes, what the backend merged into it is not to blame.
        heads = {self.homes[node]: node for node in away if node.label == self.homes[node].kernel}
        excused = set(self.on_purpose)
        self.left = [n for n in away if n not in excused and heads.get(self.homes[n], n) is n]
        self._strays = [p for p in self.places if not (p.nodes or p.on_purpose or self._takes(p))]

    def _takes(self, place: Place) -> bool:
        return self.accelerator in ("", place.device)

    @cached_property
    def _shape_arithmetic(self) -> set[Node]:
        known = known_before_running(self.graph, sized=lambda value: True)
        away = (node for node, home in self.homes.items() if not self._takes(home))
        # Types take long to infer, so they are asked for last.
        derived = [node for node in away if known.issuperset(node.writes) and node.op != "DequantizeLinear"]
        types = self.graph.types if derived else {}
        return {n for n in derived if all(len(shape_of(types.get(v)) or ()) <= 1 for v in n.writes)}

    @property
    def ok(self) -> bool:
        return not (self.left or self._strays)

    @property
    def share(self) -> float:
        """The nodes on the device, among those that should be."""
        return len(self.on_device) / (len(self.on_device) + len(self.left)) if self.left else 1.0

    @cached_property
    def pieces(self) -> dict[Node, int]:
        """For each node on the device, the number, from 1, of the subgraph that it runs in."""
        found = {node: self.homes[node].piece for node in self.on_device}
        if None in found.values():  # a piece then lasts until the data must come back from a fallback
            turns: dict[Node, int] = {}
            left = set(self.left)
            for node in self.graph.order:
                before = [value.producer for value in node.reads if value.producer in turns]
                turn = max((turns[other] for other in before if other), default=0)
                turns[node] = turn | 1 if node in left else turn + turn % 2 if node in found else turn
            found = {node: turns.get(node.outermost, 0) for node in found}
        numbers = {key: number for number, key in enumerate(sorted({n or 0 for n in found.values()}), 1)}
        return {node: numbers[key or 0] for node, key in found.items()}

    @property
    def piece_count(self) -> int:
        """Those that hold only nodes of the backend's own making count too."""
        own = {place.piece for place in self.places if self._takes(place)}
        return len(own if None not in own else set(self.pieces.values()))

    @cached_property
    def borders(self) -> set[Node]:
        """The nodes that read from, or write for, a node on another device."""
        sources: dict[Node, set[Node]] = {}  # the nearest nodes before it that have a kernel
        found = set()
        for node in self.graph.order:
            producers = (value.producer for value in node.reads if value.producer)
            sources[node] = {s for p in producers for s in ({p} if p in self.homes else sources.get(p, ()))}
            if home := self.homes.get(node):
                foreign = {other for other in sources[node] if self.homes[other].device != home.device}
                found |= foreign and {node, *foreign}
        return found

    def __str__(self) -> str:
        taken, nodes = len(self.on_device), len(self.on_device) + len(self.left)
        if not taken:
            return f"none of {count(nodes, 'node')} on the device" if nodes else "no node has work to do"
        share = f"{taken:,} of {nodes:,} nodes ({100 * taken // nodes}%)" if self.left else "every node"
        return f"{share} on the device, in {count(self.piece_count, 'piece')}"

    def rows(self) -> list[Problem]:
        """What fell back, with the backend's reasons. Only experiments can tell the causes."""
        found = []
        for node in self.left:
            home = self.homes[node]
            fused = f", as a part of {home.op}" if home.op != node.op else ""
            said = f": {home.reason.rstrip('.')}" if home.reason else ""
            message = f"{node.op} is left to {device_name(home.device)}{fused}{said}."
            found.append(node.problem("placement", "unknown", message, home.reason))
        for place in self._strays:
            message = f"The backend leaves its own {place.op} {place.kernel} to {device_name(place.device)}."
            found.append(Problem(stage="placement", cause="unknown", message=message, detail=place.reason))
        return found

    def notes(self) -> list[str]:
        if not self.on_purpose:
            return []
        ops = ", ".join(dict.fromkeys(node.op for node in self.on_purpose))
        return [
            f"Not counted: {count(len(self.on_purpose), 'node')} off the device, which only work out shapes "
            f"or which the backend keeps there on purpose ({ops})."
        ]

    def table(self) -> pd.DataFrame:
        """A row per node. Its `fate` is `kept`, `fused`, `folded` (into a constant) or `removed`."""
        import pandas as pd

        graph, left = self.graph, set(self.left)
        sizes = Counter(map(id, self.homes.values()))
        foldable = constant_nodes(graph) if self.homes else set()
        rows: list[tuple[object, ...]] = []
        # A node of a function lands once for each call, so the calls stand for it.
        for node in [node for node in graph.nodes if self.homes and not node.scope.in_function]:
            seat = node if node in self.homes else node.outermost
            if home := self.homes.get(seat):
                fate = "fused" if sizes[id(home)] > 1 and seat is node else "kept"
                where = seat in left, self.pieces.get(seat), node in self.borders, home.reason
                rows.append((node.id, node.name, node.op, fate, home.kernel, home.op, home.device, *where))
            else:
                fate = "folded" if seat in foldable and seat in graph.live else "removed"
                rows.append((node.id, node.name, node.op, fate, None, None, None, False, None, False, ""))
        return pd.DataFrame(rows, columns=COLUMNS).astype({"left": bool, "piece": "Int64", "border": bool})

    def records(self) -> list[dict[str, Any]]:
        table = self.table().astype(object)
        return table.where(table.notna(), None).to_dict("records")


def with_absorbed(graph: Graph, places: list[P]) -> list[P]:
    """Add the nodes that a pattern swallowed without a trace, as MVN does those of a layer norm.

    Arithmetic that has no kernel of its own, and is not constant, is done by the kernel that it feeds.
    """
    homes = {number: position for position, place in enumerate(places) for number in place.nodes}
    members = [list(place.nodes) for place in places]
    constant = constant_nodes(graph)
    for node in reversed(graph.order):
        if node.id in homes or node in constant or node.op in _NO_ARITHMETIC:
            continue
        floats = (value for value in node.writes if is_float(dtype_of(graph.types.get(value))))
        if fed := [homes[other.id] for value in floats for other in value.consumers if other.id in homes]:
            homes[node.id] = fed[0]
            members[fed[0]].append(node.id)
    return [replace(place, nodes=tuple(sorted(ids))) for place, ids in zip(places, members, strict=True)]


def device_name(device: str) -> str:
    return "the CPU" if device.startswith("CPU") else device


def open_sizes_row(graph: Graph) -> Problem:
    """The one problem of a model with open sizes on a device that needs them fixed."""
    message = f"The device takes only fixed sizes, and these are open: {', '.join(open_sizes(graph))}. "
    return Problem(stage="placement", cause="shape", message=f"{message}Fix them with `shapes`.")
