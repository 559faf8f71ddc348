"""Pairs the nodes of two graphs.

Nodes that are unmistakable, by their names or by their weights, are paired first. From there the pairing
spreads along the edges, surest steps first, and steps over nodes that were put in or taken out. Names can
lie, as when an exporter numbers them, so it is done with and without them, and the better result is kept.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeVar

from onnxtool.core import progress
from onnxtool.graph import walk
from onnxtool.graph.content import Content
from onnxtool.graph.index import Node, Scope, Value, in_order

T = TypeVar("T")

_MAX_GAP = 5  # how many steps away the next pair may lie
_REACH = 16  # nodes looked at behind each unpaired neighbour
_TELLING = 4  # elements; a weight of this size is unlikely to be somewhere else by chance


@dataclass
class Pairs:
    """What each thing of the first graph is in the second."""

    nodes: dict[Node, Node] = field(default_factory=dict)
    inputs: dict[Value, Value] = field(default_factory=dict)
    # Scopes, each with the pairs of its outputs by position.
    scopes: list[tuple[Scope, Scope, dict[int, int]]] = field(default_factory=list)


@dataclass(eq=False, slots=True, repr=False)
class _Vertex:
    """A node other than a Constant, or an input or output of a scope."""

    item: Any
    op: Hashable
    name: str
    output: str | None = None
    content: int = 0
    has_weight: bool = False
    # Its sources, then its readers, each with the positions that the edge joins.
    sides: tuple[list[tuple[Hashable, _Vertex]], ...] = field(default_factory=lambda: ([], []))
    above: int = 0  # a hash of all that leads to it
    below: int = 0  # and of all that follows it


def pair(before: Content, after: Content) -> Pairs:
    pairs = Pairs()
    functions = {scope.path: scope for scope in after.graph.index.scopes if scope.owner is None}
    todo = [(s, functions[s.path]) for s in before.graph.index.scopes if not s.owner and s.path in functions]
    for one, other in todo:  # grows as bodies are found
        nodes, outputs = {}, {}
        for a, b in _best(_vertices(one, before), _vertices(other, after)).items():
            if isinstance(a.item, Node):
                nodes[a.item] = b.item
            elif isinstance(a.item, Value):
                pairs.inputs[a.item] = b.item
            else:
                outputs[a.item] = b.item
        pairs.nodes |= nodes
        pairs.scopes.append((one, other, outputs))
        for node, twin in nodes.items():
            bodies = _bodies(twin)
            todo += [(body, bodies[name]) for name, body in _bodies(node).items() if name in bodies]
    _pair_constants(pairs, before, after)
    return pairs


def _bodies(node: Node) -> dict[str, Scope]:
    return {name: body for (name, _), body in zip(walk.bodies(node.proto), node.bodies, strict=True)}


def _pair_constants(pairs: Pairs, before: Content, after: Content) -> None:
    """Constants go with their readers, and what is left by value or by name."""
    taken = set(pairs.nodes.values())

    def join(found: Iterable[tuple[Node, Node]]) -> None:
        for a, b in found:
            if a not in pairs.nodes and b not in taken:
                pairs.nodes[a] = b
                taken.add(b)

    read = [
        (a, b) for node, twin in pairs.nodes.items() for a, b in zip(node.inputs, twin.inputs, strict=False)
    ]
    read += [(one.outputs[i], other.outputs[j]) for one, other, ends in pairs.scopes for i, j in ends.items()]
    made = [
        (before.stored(a) != after.stored(b), a.producer, b.producer)
        for a, b in read
        if a and b and a.producer and b.producer and a.producer.is_constant and b.producer.is_constant
    ]
    join((a, b) for _, a, b in sorted(made, key=lambda item: item[0]))

    def data(node: Node) -> Hashable:
        return tuple(map((before if node in firsts else after).stored, node.outputs))

    firsts = set(before.graph.nodes)
    for one, other, _ in pairs.scopes:
        for key in (data, attrgetter("output")):
            left = [node for node in one.nodes if node.is_constant and node not in pairs.nodes]
            right = [node for node in other.nodes if node.is_constant and node not in taken]
            join(_alike(left, right, key, unique=False))


def _alike(
    left: Iterable[T], right: Iterable[T], key: Callable[[T], Hashable], *, unique: bool = True
) -> list[tuple[T, T]]:
    """The pairs with equal keys, other than None. Unless they must be `unique`, rivals pair in order."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = {}
    for side, items in enumerate((left, right)):
        for item in items:
            if (its := key(item)) is not None:
                groups.setdefault(its, ([], []))[side].append(item)
    sure = (group for group in groups.values() if not unique or len(group[0]) == len(group[1]) == 1)
    return [found for group in sure for found in zip(*group, strict=False)]


def _vertices(scope: Scope, content: Content) -> list[_Vertex]:
    """A scope's vertices, each after its sources."""
    fed = [value for value in scope.inputs if value.initializer is None]
    found = [
        _Vertex(value, "input", value.name, content=hash(("input", place))) for place, value in enumerate(fed)
    ]
    writers = {value: (0, vertex) for value, vertex in zip(fed, found, strict=True)}
    reads: list[tuple[_Vertex, Iterable[tuple[int, Value | None]]]] = []
    for node in in_order(scope):
        if not node.is_constant:
            stored = (value.constant for value in node.inputs if value)
            heavy = any(tensor is not None and math.prod(tensor.dims) >= _TELLING for tensor in stored)
            found.append(_Vertex(node, content.op(node), node.name, node.output, content.digest(node), heavy))
            writers |= {value: (place, found[-1]) for place, value in enumerate(node.outputs) if value}
            reads.append(
                (
                    found[-1],
                    [*enumerate(node.inputs), *((len(node.inputs), value) for value in node.captures)],
                )
            )
    for place, value in enumerate(scope.outputs):
        found.append(_Vertex(place, "output", value.name, content=hash(("output", place))))
        reads.append((found[-1], [(0, value)]))
    for vertex, inputs in reads:
        for place, read in inputs:
            if read in writers:
                position, writer = writers[read]
                vertex.sides[0].append(((position, place), writer))
                writer.sides[1].append(((position, place), vertex))
    for vertex in found:
        vertex.above = hash((vertex.content, *sorted(hash((s, x.above)) for s, x in vertex.sides[0])))
    for vertex in reversed(found):
        vertex.below = hash((vertex.content, *sorted(hash((s, x.below)) for s, x in vertex.sides[1])))
    return found


def _best(left: list[_Vertex], right: list[_Vertex]) -> dict[_Vertex, _Vertex]:
    by_names = _Matcher(left, right).run(names_first=True)
    if not (cost := _cost(by_names, len(left) + len(right))):
        return by_names
    by_structure = _Matcher(left, right).run(names_first=False)
    return by_structure if _cost(by_structure, len(left) + len(right)) < cost else by_names


def _cost(twins: dict[_Vertex, _Vertex], total: int) -> int:
    """About how many changes a pairing would report."""
    cost = total - 2 * len(twins)
    for a, b in twins.items():
        moved = {(slot, twins.get(x)) for slot, x in a.sides[0]} != set(b.sides[0])
        cost += moved + (a.content != b.content and isinstance(a.item, Node))
    return cost


Edge = tuple[Hashable, _Vertex]


class _Matcher:
    def __init__(self, left: list[_Vertex], right: list[_Vertex]) -> None:
        self.left, self.right = left, right
        self.twins: dict[_Vertex, _Vertex] = {}
        self.paired: set[_Vertex] = set()
        self.steps = (self._sure_step, self._likely_step, self._long_step)
        self.waiting: list[deque[tuple[_Vertex, _Vertex]]] = [deque() for _ in self.steps]

    def run(self, *, names_first: bool) -> dict[_Vertex, _Vertex]:
        if names_first:
            self._by_names()
        self._anchor(lambda v: (v.above, v.below))
        self._anchor(lambda v: v.content if v.has_weight else None)
        # Inputs and outputs keep their places, unless their names say otherwise.
        if names_first or _ends(self.left) != _ends(self.right):
            self._anchor(lambda v: None if isinstance(v.item, Node) else (v.op, v.name))
        self._anchor(lambda v: None if isinstance(v.item, Node) else v.content)
        self._spread()
        self._by_names()
        self._spread()
        for key in map(attrgetter, ("above", "below")):  # parts that hang on nothing paired
            for a, b in _alike(self._free(self.left), self._free(self.right), key, unique=False):
                self._join([(a, b)])
                self._spread()
        return self.twins

    def _by_names(self) -> None:
        self._anchor(lambda v: (v.op, v.name, v.output))
        self._anchor(lambda v: (v.op, v.name) if v.name else None)
        self._anchor(lambda v: (v.op, v.output) if v.output else None)

    def _free(self, vertices: Iterable[_Vertex]) -> Iterator[_Vertex]:
        return (vertex for vertex in vertices if vertex not in self.paired)

    def _anchor(self, key: Callable[[_Vertex], Hashable]) -> None:
        progress.report("Pairing nodes")
        self._join(_alike(self._free(self.left), self._free(self.right), key))

    def _join(self, found: Iterable[tuple[_Vertex, _Vertex]]) -> bool:
        before = len(self.twins)
        for a, b in found:
            if a.op == b.op and a not in self.paired and b not in self.paired:
                self.twins[a] = b
                self.paired.update((a, b))
                for queue in self.waiting:
                    queue.append((a, b))
        return len(self.twins) > before

    def _spread(self) -> None:
        """Take a doubtful step only when no surer one is left anywhere."""
        while (level := next((i for i, queue in enumerate(self.waiting) if queue), None)) is not None:
            a, b = self.waiting[level].popleft()
            for side in (0, 1):
                left = [edge for edge in a.sides[side] if edge[1] not in self.paired]
                right = [edge for edge in b.sides[side] if edge[1] not in self.paired]
                if left and right and self.steps[level](left, right, side) and level:
                    self.waiting[level].append((a, b))
                    break

    def _along(
        self, left: list[Edge], right: list[Edge], key: Callable[[_Vertex], Hashable], *, unique: bool = True
    ) -> bool:
        found = _alike(left, right, lambda edge: (edge[0], key(edge[1])), unique=unique)
        return self._join((a[1], b[1]) for a, b in found)

    def _sure_step(self, left: list[Edge], right: list[Edge], side: int) -> bool:
        return self._along(left, right, lambda v: v.content)

    def _likely_step(self, left: list[Edge], right: list[Edge], side: int) -> bool:
        return (
            self._along(left, right, lambda v: (v.above, v.below), unique=False)
            or self._along(left, right, lambda v: v.below if side else v.above)
            or self._along(left, right, lambda v: v.content)
            or self._along(left, right, lambda v: v.above if side else v.below)
            or self._along(left, right, lambda v: (v.content, *sorted(x.content for _, x in v.sides[side])))
            or self._along(left, right, lambda v: v.op)
        )

    def _long_step(self, left: list[Edge], right: list[Edge], side: int) -> bool:
        """Pair the nearest nodes of one op, behind those that only one graph has."""
        ours, theirs = self._reach(left, side), self._reach(right, side)
        found = _alike(ours, theirs, lambda v: v.content, unique=False)
        found += _alike(ours, theirs, lambda v: v.op, unique=False)
        costs = [
            2 * max(ours[a], theirs[b]) + min(ours[a], theirs[b]) + (a.content != b.content) for a, b in found
        ]
        best = min(costs, default=0)
        return self._join(twins for twins, cost in zip(found, costs, strict=True) if cost == best)

    def _reach(self, edges: list[Edge], side: int) -> dict[_Vertex, int]:
        """The unpaired nodes in one direction, nearest first, each with its distance."""
        distances = {vertex: 1 for _, vertex in edges}
        queue = deque(distances)
        while queue and len(distances) < _REACH * len(edges) and distances[queue[0]] < _MAX_GAP:
            vertex = queue.popleft()
            for _, other in vertex.sides[side][:_REACH]:
                if other not in self.paired and other not in distances:
                    distances[other] = distances[vertex] + 1
                    queue.append(other)
        return distances


def _ends(vertices: list[_Vertex]) -> int:
    return sum(not isinstance(vertex.item, Node) for vertex in vertices)
