"""What one picture holds: boxes, the frames of open groups, and the links between boxes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from onnxtool.draw import topology
from onnxtool.draw.folding import Folding
from onnxtool.draw.groups import Group
from onnxtool.graph.index import Node, Scope, Value

LONG_LINK = 20  # ranks. Longer links cost Graphviz the most, and nobody can follow them.
MANY_ENDS = 12
MAX_LINKS = 900

Kind = Literal["node", "group", "input", "output", "from", "to"]


@dataclass(eq=False, slots=True)
class Box:
    """A "from" or "to" box is a stub: it stands for far-away nodes, and leads to the first of them."""

    key: str
    kind: Kind
    frame: Group | None
    node: Node | None = None
    group: Group | None = None
    members: list[Node] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Link:
    source: Box
    target: Box
    values: dict[Value, None] = field(default_factory=dict)


class Scene:
    """The open groups under `folding.root`, or else just the nodes in `only`."""

    def __init__(self, folding: Folding, only: list[Node] | None = None) -> None:
        self.folding = folding
        self.tree = folding.tree
        self.boxes: dict[str, Box] = {}
        self.box_of: dict[Node, Box] = {}
        self.frames: list[Group] = []
        self._links: dict[tuple[Box, Box], Link] = {}
        self._frame_of: dict[Scope, Group | None] = {}
        self._whole = only is None and folding.root is self.tree.root
        if only is None:
            self._place_groups()
        for node in only or ():
            self._place(node, None)
        self._connect()
        self._merge_ends()
        self._cut_long_links()
        self.links = list(self._links.values())

    def _add(self, box: Box) -> Box:
        return self.boxes.setdefault(box.key, box)

    def _place_groups(self) -> None:
        shown = self.folding.shown()
        self.frames = shown[1:]
        for group in shown:
            frame = None if group is shown[0] else group
            if group.scope:
                self._frame_of[group.scope] = frame
            for child in group.children:
                if isinstance(child, Node):
                    self._place(child, frame)
                elif child not in self.folding.opened:
                    members = self.tree.members(child)
                    box = self._add(Box(child.key, "group", frame, child.owner, child, members))
                    self.box_of |= dict.fromkeys(members, box)

    def _place(self, node: Node, frame: Group | None) -> None:
        box = self.box_of[node] = self._add(Box(f"n{node.id}", "node", frame, node, members=[node]))
        for guest in self.tree.guests.get(node, ()):
            if guest in self.folding.pinned or guest in self.box_of:
                self._place(guest, frame)
            else:
                box.members.append(guest)
                self.box_of[guest] = box

    def _link(self, source: Box, target: Box, value: Value) -> None:
        if source is not target:
            if (source, target) not in self._links:
                self._links[source, target] = Link(source, target)
            self._links[source, target].values[value] = None

    def _stub(self, kind: Kind, beside: Box, value: Value, far: Node | None) -> None:
        stub = self._add(Box(f"{kind}-{beside.key}", kind, beside.frame, far))
        if value not in stub.values[:100]:
            stub.values.append(value)
        self._link(*((stub, beside) if kind == "from" else (beside, stub)), value)

    def _entry(self, value: Value) -> Box:
        return self._add(Box(f"v{value.id}", "input", self._frame_of.get(value.scope), values=[value]))

    def _feed(self, value: Value, target: Box) -> None:
        source = self.box_of.get(value.producer) if value.producer else None
        if source is target:
            return
        if self.tree.stored(value) and not (source and source.node is value.producer):
            return  # a line in the target's box
        if source:
            self._link(source, target, value)
        elif value.producer:
            self._stub("from", target, value, value.producer)
        elif target.kind != "group" or value.scope in self._frame_of or not self._hides(target, value.scope):
            self._link(self._entry(value), target, value)

    def _hides(self, box: Box, scope: Scope) -> bool:
        """Whether a whole body or function lies in a closed group."""
        return any(group is box.group for group in self.tree.body(scope).chain())

    def _connect(self) -> None:
        graph = self.tree.graph
        for value in graph.inputs if self._whole else ():
            self._entry(value)
        for node, box in self.box_of.items():
            through = dict(self._arguments(node)) if box.kind == "node" else {}
            for place, read in enumerate(node.inputs):
                if read:
                    self._feed(read, self._entry(through[place]) if place in through else box)
            if box.kind == "node" and not self._is_open(node):
                for value in node.captures:
                    self._feed(value, box)
            for value in () if self._whole or node in self.tree.host else node.writes:
                for reader in value.consumers:
                    if reader not in self.box_of and not (node.scope is not reader.scope and box.group):
                        self._stub("to", box, value, reader)
        for scope, frame in self._frame_of.items():
            if frame and frame.parent and frame.parent.owner:
                for value in scope.outputs:
                    self._feed(value, self.box_of[frame.parent.owner])
        for value in graph.outputs:
            if self._whole or value.producer in self.box_of:
                self._feed(value, self._add(Box(f"o{value.id}", "output", None, values=[value])))

    def _is_open(self, node: Node) -> bool:
        return bool(node.bodies) and node.bodies[0] in self._frame_of

    def _arguments(self, node: Node) -> Iterator[tuple[int, Value]]:
        """The inputs of an open call that go straight to an input of its body."""
        scope = node.function or (node.bodies[0] if node.op in ("Loop", "Scan") and node.bodies else None)
        frame = self._frame_of.get(scope) if scope else None
        if scope and frame and frame.parent and frame.parent.owner is node:
            skipped = 2 if node.op == "Loop" and not node.function else 0  # the count and the condition
            yield from list(enumerate(scope.inputs))[skipped:]

    def _merge_ends(self) -> None:
        """With many inputs or outputs, such as a cache's, those wired alike share a box."""
        ends = [box for box in self.boxes.values() if box.kind in ("input", "output")]
        if len(ends) <= MANY_ENDS:
            return
        partners: dict[Box, set[Box]] = {box: set() for box in self.boxes.values()}
        for source, target in self._links:
            partners[source].add(target)
            partners[target].add(source)
        firsts: dict[object, Box] = {}
        merged: dict[Box, Box] = {}
        for box in ends:
            inner = frozenset(other for other in partners[box] if other.kind not in ("input", "output"))
            first = firsts.setdefault((box.kind, box.frame, inner if len(ends) < 200 else None), box)
            if first is not box:
                first.values += box.values
                merged[box] = first
                del self.boxes[box.key]
        links, self._links = self._links, {}
        for (source, target), link in links.items():
            for value in link.values:
                self._link(merged.get(source, source), merged.get(target, target), value)

    def _cut_long_links(self) -> None:
        places = {box: place for place, box in enumerate(self.boxes.values())}
        rank = topology.ranks(len(places), ((places[a], places[b]) for a, b in self._links))

        def span(link: Link) -> int:
            return abs(rank[places[link.target]] - rank[places[link.source]])

        for number, link in enumerate(sorted(self._links.values(), key=span)):
            if span(link) > LONG_LINK or number >= MAX_LINKS:
                del self._links[link.source, link.target]
                for value in link.values:
                    self._stub("from", link.target, value, value.producer)
