"""A model as a tree of groups, none of which has more children than a picture can show well."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from onnxtool.draw import names, topology
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope, Value, in_order

MAX_CHILDREN = 48
MIN_NAMED = 3  # a smaller scope is not worth a click
TIDY_ABOVE = 150  # in a group of this many nodes, those left loose between its scopes are folded too
MAX_CALL_DEPTH = 8

# Ops that only get a stored weight ready. Like Constant, they are drawn as a line in its consumer.
_PREPARING = {"Cast", "Constant", "ConstantOfShape", "Convert", "DequantizeLinear", "Identity"}
_PREPARING |= {"Reshape", "Squeeze", "Transpose", "Unsqueeze"}


@dataclass(eq=False, slots=True, repr=False)
class Group:
    """A name scope, a stretch of the wiring, a body (`scope`), or a node with its bodies (`owner`)."""

    key: str
    label: str
    children: list[Node | Group]
    nodes: list[Node]  # those in it that belong to the same graph as its siblings
    weight: int
    named: bool = False
    scope: Scope | None = None
    owner: Node | None = None
    parent: Group | None = None  # for a function, the call that was opened last
    groups: list[Group] = field(default_factory=list)

    def chain(self) -> Iterator[Group]:
        """This group, then those around it."""
        group: Group | None = self
        while group:
            yield group
            group = group.parent

    def __repr__(self) -> str:
        return f"<Group {self.label!r}>"


Item = Node | Group


class Tree:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.groups: dict[str, Group] = {}
        self.home: dict[Node, Group] = {}
        self.host: dict[Node, Node] = {}  # a node that is drawn as a line -> the node in whose box
        self.guests: dict[Node, list[Node]] = {}
        self._needs: dict[Node, list[Node]] = {}
        self._bodies: dict[Scope, Group | None] = {}
        self._orders = {scope: in_order(scope) for scope in graph.index.scopes}
        self._absorb()
        self.root = self._body(graph.main, 0)
        functions = [scope for scope in graph.index.scopes[1:] if scope.owner is None]
        for function in [self._bodies.get(scope) or self._body(scope, 0) for scope in functions]:
            if function.parent is None:  # nothing calls it, or only from too deep
                self._adopt(self.root, function)
        if len(self.root.children) > MAX_CHILDREN:
            self.regroup(self.root, [[child] for child in self._fold(self.root.children)])

    def regroup(self, group: Group, runs: Iterable[Sequence[Item]]) -> None:
        """Give a group new children: one for each run of items."""
        group.children, group.groups = [], []
        for run in runs:
            self._adopt(group, run[0] if len(run) == 1 else self._group("", list(run)))

    def body(self, scope: Scope) -> Group:
        group = self._bodies[scope]
        assert group
        return group

    def members(self, group: Group) -> list[Node]:
        """Every node in a group. A function counts under one of its calls only."""
        found: list[Node] = []
        stack = [group]
        while stack:
            group = stack.pop()
            for child in group.children:
                if isinstance(child, Node):
                    found.append(child)
                    found += self.guests.get(child, ())
                elif child.parent is group:
                    stack.append(child)
        return found

    def _absorb(self) -> None:
        ends = {value for scope in self._orders for value in scope.outputs}
        static: dict[Node, None] = {}

        def known(value: Value) -> bool:
            return value.producer in static if value.producer else value.initializer is not None

        for order in self._orders.values():
            for node in order:
                if (
                    node.op in _PREPARING
                    and not (node.bodies or node.function)
                    and all(map(known, node.reads))
                ):
                    writes = node.writes
                    if len(writes) == 1 and writes[0].consumers and writes[0] not in ends:
                        static[node] = None
        for node in reversed(static):
            reader = node.writes[0].consumers[0]
            self.host[node] = self.host.get(reader, reader)
            self.guests.setdefault(self.host[node], []).append(node)

    def _group(self, label: str, children: list[Item], **facts: object) -> Group:
        nodes = [node for child in children for node in _nodes(child)]
        group = Group(f"g{len(self.groups)}", label, [], nodes, 0, **facts)  # type: ignore[arg-type]
        self.groups[group.key] = group
        for child in children:
            self._adopt(group, child)
        group.weight = sum(1 if isinstance(child, Node) else child.weight for child in children)
        return group

    def _adopt(self, group: Group, child: Item) -> None:
        group.children.append(child)
        if isinstance(child, Node):
            for node in (child, *self.guests.get(child, ())):
                self.home[node] = group
        else:
            group.groups.append(child)
            if child.parent is None or not child.scope or child.parent.owner is None:
                child.parent = group

    def _body(self, scope: Scope, depth: int) -> Group:
        self._bodies[scope] = None  # under way: a function that calls itself must not hold itself
        nodes = [node for node in self._orders[scope] if node not in self.host]
        for node in nodes:  # only earlier nodes count, which cuts the cycles of a damaged model
            self._needs[node] = [v.producer for v in node.reads if v.producer in self._needs and v.producer]
        items = {node: self._call(node, depth) for node in nodes if node.bodies or node.function}
        children = self._scoped(nodes, names.paths(nodes), 0, items)
        label = scope.path.rpartition("/")[2] if scope.owner else scope.path
        self._bodies[scope] = group = self._group(label, children, scope=scope, named=True)
        group.nodes = []
        return group

    def _call(self, node: Node, depth: int) -> Item:
        bodies: list[Item] = [self._body(body, depth + 1) for body in node.bodies]
        if node.function and node.function not in self._bodies and depth < MAX_CALL_DEPTH:
            self._body(node.function, depth + 1)
        if node.function and (function := self._bodies.get(node.function)):
            bodies.append(function)
        return self._group(node.op, [*bodies, node], owner=node) if bodies else node

    def _scoped(
        self, nodes: list[Node], paths: dict[Node, names.Path], depth: int, calls: dict[Node, Item]
    ) -> list[Item]:
        """The children of the name scope at `depth` that holds `nodes`."""
        keys: list[Hashable] = [paths[node][depth] if len(paths[node]) > depth else node for node in nodes]
        if not any(isinstance(key, str) for key in keys):
            return self._fold([calls.get(node, node) for node in nodes])
        items: list[Item] = []
        for part in topology.convex_parts(keys, self._wiring(nodes)):
            inside, label = [nodes[place] for place in part], keys[part[0]]
            if not isinstance(label, str) or len(inside) < MIN_NAMED:
                items += [calls.get(node, node) for node in inside]
                continue
            children = self._scoped(inside, paths, depth + 1, calls)
            if len(children) == 1 and isinstance(only := children[0], Group):
                only.label = f"{label}/{only.label}"
                items.append(only)
            else:
                items.append(self._group(label, children, named=True))
        return self._fold(self._tidied(self._ordered(items)) if len(nodes) > TIDY_ABOVE else items)

    def _tidied(self, items: list[Item]) -> list[Item]:
        loose = [isinstance(item, Node) or None for item in items]
        spans = topology.runs(loose, least=topology.MIN_RUN)
        return self._wrap(
            items, [span for span in spans if len(span) < len(items) * 0.8 or len(span) < TIDY_ABOVE]
        )

    def _wiring(self, items: list[Node] | list[Item]) -> list[list[int]]:
        places = {node: place for place, item in enumerate(items) for node in _nodes(item)}
        return [
            [p for n in _nodes(item) for b in self._needs[n] if (p := places.get(b, place)) != place]
            for place, item in enumerate(items)
        ]

    def _ordered(self, items: list[Item]) -> list[Item]:
        return [items[place] for place in topology.depth_first(self._wiring(items))]

    def _fold(self, items: list[Item]) -> list[Item]:
        """Few enough items: blocks become groups, then repeated blocks, then whatever lies side by side."""
        if len(items) <= MAX_CHILDREN:
            return items
        many = len(items) > TIDY_ABOVE
        items = self._ordered(items)
        # A block that is nearly everything would only put the same problem one click deeper.
        blocks = topology.blocks(self._wiring(items))
        items = self._wrap(items, [block for block in blocks if len(block) < len(items) * 0.8])
        if len(items) > MAX_CHILDREN // 2:
            items = self._wrap(items, topology.runs([_kind(item) for item in items], least=3))
        if many and len(items) > MAX_CHILDREN // 2:
            items = self._tidied(items)
        if len(items) > MAX_CHILDREN:
            items = self._wrap(items, topology.windows(self._wiring(items)))
        return items

    def _wrap(self, items: list[Item], spans: list[range]) -> list[Item]:
        wrapped: list[Item] = []
        done = 0
        for span in spans:
            group = self._group("", self._fold(items[span.start : span.stop]))
            wrapped += [*items[done : span.start], group]
            done = span.stop
        return wrapped + items[done:]

    def label(self, group: Group) -> str:
        """A group's name. One that the wiring made is called after its weights, or else its contents."""
        if not group.label:
            weights = (_origin(value) for node in group.nodes for value in node.reads if self.stored(value))
            stem = names.common_stem([value.name for value in weights if value.initializer is not None])
            named = [child.label for child in group.groups if child.named]
            if named:
                group.label = " … ".join(dict.fromkeys([named[0], named[-1]]))
            elif stem and not any(outer.named and outer.parent for outer in group.chain()):
                group.label = stem
            else:
                group.label = " … ".join(node.op for node in group.nodes[:1] + group.nodes[1:][-1:])
                if len(group.groups) == len(group.children) and len(set(map(_kind, group.groups))) == 1:
                    group.label = f"{len(group.groups)} × {self.label(group.groups[0])}"
        return group.label

    def stored(self, value: Value) -> bool:
        """Whether a value is drawn as a line in its consumers."""
        return value.producer in self.host if value.producer else value.initializer is not None


def _nodes(item: Item) -> list[Node]:
    return [item] if isinstance(item, Node) else item.nodes


def _origin(value: Value) -> Value:
    while value.producer and value.producer.reads:
        value = value.producer.reads[0]
    return value


def _kind(item: Item) -> Hashable:
    """What repeated blocks have in common."""
    if isinstance(item, Node) or item.scope:
        return None
    return frozenset(Counter(node.op for node in item.nodes).items())
