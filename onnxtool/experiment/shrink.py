"""Narrows a failing set of nodes down to one from which no node can be dropped."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from onnxtool.graph.index import Node

Fails = Callable[[list[Node]], bool]

_HINTS_TRIED = 4
_NEAR = 24


def neighbours(node: Node) -> Iterator[Node]:
    yield from (value.producer for value in node.reads if value.producer and not value.producer.is_constant)
    yield from (reader for value in node.writes for reader in value.consumers)
    if node.scope.owner:
        yield node.scope.owner
    yield from (inner for body in node.bodies for inner in body.nodes)


def nearest(start: Node, among: Container[Node], limit: int) -> set[Node]:
    """`start` and the nodes of `among` closest to it, `limit` in all."""
    found, queue = {start}, deque([start])
    while queue:
        for other in neighbours(queue.popleft()):
            if len(found) >= limit:
                return found
            if other in among and other not in found:
                found.add(other)
                queue.append(other)
    return found


def shrink(
    nodes: Sequence[Node], fails: Fails, hints: Iterable[Node] = (), *, limit: int | None = None
) -> list[Node]:
    """A minimal part of `nodes` that still `fails`. They must fail as a whole, and be in running order.

    Faults are local, so it looks around each hint first; failing that, it bisects for the first node at
    which the model fails and looks around that. If no more than `limit` nodes will do, it returns none.
    """
    members = set(nodes)
    for hint in [hint for hint in hints if hint in members][:_HINTS_TRIED]:
        if found := _around(hint, nodes, fails, _NEAR):
            return minimal(found, fails)
    low, high = 0, len(nodes)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fails(list(nodes[:middle])) else (middle, high)
    prefix = list(nodes[:high])
    if prefix and (found := _around(prefix[-1], prefix, fails, limit or high)):
        return minimal(found, fails)
    return [] if limit and high > limit else minimal(prefix, fails)


def _around(centre: Node, nodes: Sequence[Node], fails: Fails, limit: int) -> list[Node]:
    members, size = set(nodes), 1
    while True:
        near = nearest(centre, members, min(size, limit))
        chosen = [node for node in nodes if node in near]
        if fails(chosen):
            return chosen
        if size >= limit or len(near) < size:
            return []
        size *= 5


def minimal(nodes: list[Node], fails: Fails) -> list[Node]:
    """Drop ever smaller runs of nodes for as long as the rest fails."""
    run = max(len(nodes) // 2, 1)
    while True:
        start, before = 0, len(nodes)
        while start < len(nodes):
            rest = nodes[:start] + nodes[start + run :]
            if rest and fails(rest):
                nodes = rest
            else:
                start += run
        if run == 1 and len(nodes) == before:
            return nodes
        run = max(run // 2, 1)
