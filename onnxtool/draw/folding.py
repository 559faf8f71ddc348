"""Which groups are open, and so what a picture shows."""

from __future__ import annotations

from collections.abc import Iterable

from onnxtool.core import collector
from onnxtool.draw.groups import Group, Tree
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

MAX_BOXES = 400  # Graphviz's time grows steeply above this
WHOLE_BELOW = 60  # a model of fewer boxes starts with everything open
MAIN_PARTS = 4
STORY_BOXES = 64
MAX_NEIGHBORS = 60


class Folding:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        with collector.paused():
            self.tree = Tree(graph)
        self.root = self.tree.root
        self.opened: dict[Group, None] = {}  # the least recently used first
        self.pinned: set[Node] = set()  # constants that get a box of their own
        if self.root.weight <= WHOLE_BELOW:
            self.unfold(MAX_BOXES)
        self._open_main_parts()
        self._first = list(self.opened)

    def _open_main_parts(self) -> None:
        """Open the large groups while there are few, and any that is nearly all of the one around it."""
        while closed := [group for group in self.closed() if not _lent(group)]:
            few = len(closed) < MAIN_PARTS
            large = [
                group
                for group in closed
                if group.weight > self.root.weight / 3
                and (few or group.weight > (group.parent or group).weight * 0.9)
                and self.boxes() + _cost(group) <= STORY_BOXES
            ]
            if not large:
                break
            for group in large:
                self._open(group)

    def reset(self) -> None:
        """Go back to the first picture."""
        self.opened.clear()
        for group in self._first:
            self._open(group)

    def shown(self) -> list[Group]:
        """The root, then the open groups that no closed one hides."""
        found = [self.root]
        for group in found:
            found += [child for child in group.groups if child in self.opened and child.parent is group]
        return found

    def closed(self) -> list[Group]:
        """The groups that are drawn as one box."""
        return [child for group in self.shown() for child in group.groups if child not in self.opened]

    def boxes(self) -> int:
        return sum(len(group.children) - 1 for group in self.shown()) + 1

    def open(self, group: Group) -> None:
        """Open a group and those around it. If the picture grows too large, the oldest others close."""
        path = list(group.chain())
        for outer in path[-2::-1]:
            self._open(outer)
        spare = [other for other in self.opened if other not in path and other.parent is not group]
        for other in spare:
            if self.boxes() <= MAX_BOXES:
                break
            del self.opened[other]

    def _open(self, group: Group) -> None:
        self.opened.pop(group, None)
        self.opened[group] = None
        for body in group.groups if group.owner else ():
            if body.parent is not group and body.parent:
                self.close(body.parent)  # a function is drawn once, under the call that was opened last
                body.parent = group
            self.opened[body] = None

    def close(self, group: Group) -> None:
        self.opened.pop(group, None)

    def unfold(self, boxes: int) -> None:
        """Open level after level, for as long as the picture has at most this many boxes."""
        room = min(boxes, MAX_BOXES) - self.boxes()
        queue = self.closed()
        for group in queue:
            if _cost(group) <= room and not _lent(group):
                room -= _cost(group)
                self._open(group)
                queue += [g for body in group.groups for g in body.groups] if group.owner else group.groups

    def enter(self, group: Group, boxes: int) -> None:
        """Show one group alone, as unfolded as this many boxes allow."""
        self.root = group
        self.opened = {body: None for body in group.groups if group.owner and body.parent is group}
        self.unfold(boxes)

    def reveal(self, node: Node) -> None:
        """Give a node a box in the picture."""
        home = self.tree.home[node]
        self.open(home.parent if home.owner is node and home.parent else home)

    def reveal_some(self, nodes: Iterable[Node], boxes: int) -> None:
        """Reveal nodes until the picture has this many boxes."""
        for node in nodes:
            self.reveal(node)
            if self.boxes() >= boxes:
                break

    def neighbors(self, node: Node, steps: int) -> list[Node]:
        """A node and those up to `steps` before or after it, the nearest first."""
        found = {node: None}
        above, below = [node], [node]
        for _ in range(steps):
            above = [v.producer for n in above for v in n.reads if v.producer and not self.tree.stored(v)]
            below = [self.tree.host.get(r, r) for n in below for v in n.writes for r in v.consumers]
            above, below = (list(dict.fromkeys(side))[: MAX_NEIGHBORS // 2] for side in (above, below))
            found |= dict.fromkeys(above + below)
        return list(found)[:MAX_NEIGHBORS]


def _lent(group: Group) -> bool:
    """Whether this is a call whose function is drawn under another call."""
    return any(body.parent is not group for body in group.groups)


def _cost(group: Group) -> int:
    """How many more boxes there are once a group is open."""
    return sum(len(body.children) for body in group.groups) if group.owner else len(group.children) - 1
