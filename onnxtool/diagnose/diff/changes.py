"""Lists what differs between two graphs whose nodes have been paired."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from onnx import TypeProto

from onnxtool.graph import text
from onnxtool.graph.content import Content
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope, Value
from onnxtool.graph.pairing import Pairs
from onnxtool.graph.types import dtype_of, is_tensor, shape_of, type_text

Aspect = Literal["node", "attribute", "weight", "type", "input", "output", "opset"]
_BLOCK = 1 << 20  # elements of two weights that are subtracted at a time


@dataclass(frozen=True, kw_only=True)
class Change:
    """A row of `changes`. One that belongs to the whole model has no node."""

    change: Literal["added", "removed", "changed"] = "changed"
    node_before: int | None = None
    node_after: int | None = None
    name: str | None = None
    op: str | None = None
    aspect: Aspect
    item: str = ""
    before: str = ""
    after: str = ""


def changes(before: Content, after: Content, pairs: Pairs) -> list[Change]:
    return list(_Comparison(before, after, pairs).run())


class _Comparison:
    def __init__(self, before: Content, after: Content, pairs: Pairs) -> None:
        self.before, self.after, self.pairs = before, after, pairs
        self.kept = set(pairs.nodes.values())
        self.values = dict(pairs.inputs)
        for node, twin in pairs.nodes.items():
            self.values |= {a: b for a, b in zip(node.outputs, twin.outputs, strict=False) if a and b}
        self.known = set(self.values.values())
        self._gaps: dict[tuple[Value, Value], str] = {}

    def run(self) -> Iterator[Change]:
        first, second = self.before.graph, self.after.graph
        for domain in first.opsets if first.format == second.format == "onnx" else ():
            if (old := first.opsets[domain]) != (new := second.opsets.get(domain, old)):
                yield Change(aspect="opset", item=domain or "ai.onnx", before=str(old), after=str(new))
        for one, other, outputs in self.pairs.scopes:
            rows = self._ends(one, other, outputs)
            yield from self._of(one.owner, other.owner, rows) if one.owner and other.owner else rows
        found = [row for node in first.nodes for row in self._node(node)]
        found += [
            Change(
                change="added",
                node_after=node.id,
                name=node.label,
                op=node.op,
                aspect="node",
                after=_call_text(second, node),
            )
            for node in second.nodes
            if node not in self.kept
        ]
        # An added node follows the last older one before it, so that a rewrite reads as one.
        older = {twin.id: node.id for node, twin in self.pairs.nodes.items()}
        places: dict[int | None, float] = {}
        last = -1
        for node in second.nodes:
            last = older.get(node.id, last)
            places[node.id] = last + 0.5
        yield from sorted(
            found, key=lambda r: places[r.node_after] if r.node_before is None else r.node_before
        )

    def _node(self, node: Node) -> Iterator[Change]:
        if twin := self.pairs.nodes.get(node):
            yield from self._of(node, twin, self._differences(node, twin))
        else:
            line = _call_text(self.before.graph, node)
            yield Change(
                change="removed", node_before=node.id, name=node.label, op=node.op, aspect="node", before=line
            )

    @staticmethod
    def _of(node: Node, twin: Node, rows: Iterator[Change]) -> Iterator[Change]:
        for row in rows:
            yield replace(
                row, change="changed", node_before=node.id, node_after=twin.id, name=twin.label, op=twin.op
            )

    def _differences(self, node: Node, twin: Node) -> Iterator[Change]:
        if node.domain != twin.domain:
            yield Change(aspect="opset", before=node.domain, after=twin.domain)
        old, new = self.before.attributes(node), self.after.attributes(twin)
        stated = old | new
        old, new = self.before.defaults(node) | old, self.after.defaults(twin) | new
        own = []
        if differing := [name for name in stated if old.get(name) != new.get(name)]:
            texts = (
                text.attribute_texts(self.before.graph, node),
                text.attribute_texts(self.after.graph, twin),
            )
            for name in differing:
                was, now = (side.get(name, "(not set)") for side in texts)
                now += ", other values" * (was == now)
                own.append(Change(aspect="attribute", item=name, before=was, after=now))
        read = list(itertools.zip_longest(node.inputs, twin.inputs))
        for place, (a, b) in enumerate(read):
            own += self._source("input", place, a, b)
        yield from own
        # A new shape spreads to every node that follows, so it is listed only where nothing explains it.
        explained = bool(own) or any(self._retyped(a, b, sizes=True) for a, b in read if a and b)
        for place, (a, b) in enumerate(itertools.zip_longest(node.outputs, twin.outputs)):
            if a and b and node.is_constant:
                yield from self._weight(a, b)
            elif a and b and self._retyped(a, b, sizes=not explained):
                yield self._type_change(a, b)
            elif bool(a) != bool(b):
                yield Change(aspect="output", item=f"output {place}", before=_name(a), after=_name(b))

    def _source(self, aspect: Aspect, place: int, a: Value | None, b: Value | None) -> Iterator[Change]:
        """Where a value comes from. If a node was put in or taken out there, that node's row says it."""
        if a and b:
            if self.before.stored(a) and self.after.stored(b):
                if not (a.producer and self.values.get(a) is b):  # a Constant has a row of its own
                    yield from self._weight(a, b)
                return
            gone = _only_here(a, self.values, self.pairs.nodes)
            fresh = _only_here(b, self.known, self.kept)
            if gone or fresh or self.values.get(a) is b or (a.is_missing and b.is_missing):
                return
        if a or b:
            yield Change(aspect=aspect, item=f"{aspect} {place}", before=_name(a), after=_name(b))

    def _weight(self, a: Value, b: Value) -> Iterator[Change]:
        old, new = self.before.stored(a), self.after.stored(b)
        if old and new and (old[0] != new[0] or (old[1] and new[1] and old != new)):
            assert a.constant is not None and b.constant is not None
            was = text.tensor_text(self.before.graph, a.constant)
            now = text.tensor_text(self.after.graph, b.constant)
            if old[0] == new[0] and (was == now or new[0] in (was, now)):
                now += f", {self._gap(a, b)}"
            yield Change(aspect="weight", item=b.name, before=was, after=now)

    def _gap(self, a: Value, b: Value) -> str:
        if (a, b) not in self._gaps:
            self._gaps[a, b] = _gap(self.before.graph.array(a).ravel(), self.after.graph.array(b).ravel())
        return self._gaps[a, b]

    def _types(self, a: Value, b: Value) -> tuple[TypeProto | None, TypeProto | None]:
        return self.before.graph.types.get(a), self.after.graph.types.get(b)

    def _retyped(self, a: Value, b: Value, *, sizes: bool) -> bool:
        """Whether two types contradict each other. What is unknown on one side contradicts nothing."""
        old, new = self._types(a, b)
        if not (is_tensor(old) and is_tensor(new)):
            kinds = type_text(old, shape=False), type_text(new, shape=False)
            return kinds[0] != kinds[1] and "?" not in "".join(kinds)
        if dtype_of(old) and dtype_of(new) and dtype_of(old) != dtype_of(new):
            return True
        was, now = shape_of(old), shape_of(new)
        if not sizes or was is None or now is None:
            return False
        numbers = (
            x != y for x, y in zip(was, now, strict=False) if isinstance(x, int) and isinstance(y, int)
        )
        return len(was) != len(now) or any(numbers)

    def _type_change(self, a: Value, b: Value) -> Change:
        old, new = map(type_text, self._types(a, b))
        return Change(aspect="type", item=b.name, before=old, after=new)

    def _ends(self, one: Scope, other: Scope, outputs: dict[int, int]) -> Iterator[Change]:
        for a in one.inputs:
            if b := self.pairs.inputs.get(a):
                old, new = self._types(a, b)
                if not one.owner and (
                    self._retyped(a, b, sizes=True) or _fixed_sizes(old) != _fixed_sizes(new)
                ):
                    yield self._type_change(a, b)
            elif a.initializer is None:
                yield Change(change="removed", aspect="input", item=a.name, before=type_text(a.declared))
        for b in other.inputs:
            if b not in self.known and b.initializer is None:
                yield Change(change="added", aspect="input", item=b.name, after=type_text(b.declared))
        for place, a in enumerate(one.outputs):
            if place not in outputs:
                yield Change(change="removed", aspect="output", item=a.name, before=type_text(a.declared))
                continue
            b = other.outputs[outputs[place]]
            yield from self._source("output", place, a, b)
            if not one.owner and self.values.get(a) is not b and self._retyped(a, b, sizes=True):
                yield self._type_change(a, b)
        for place in sorted(set(range(len(other.outputs))) - set(outputs.values())):
            b = other.outputs[place]
            yield Change(change="added", aspect="output", item=b.name, after=type_text(b.declared))


def _only_here(value: Value, values: Container[Value], nodes: Container[Node]) -> bool:
    """Whether an input or a node that has no partner gives `value`."""
    if value.constant is not None or value.is_missing:
        return False
    return value not in values and value.producer not in nodes


def _call_text(graph: Graph, node: Node) -> str:
    """For instance `Gemm(float32[1,8], float32[4,8]) {transB=1}`."""
    inputs = ", ".join(type_text(graph.types.get(value)) if value else "_" for value in node.inputs)
    settings = ", ".join(map("=".join, text.attribute_texts(graph, node).items()))
    return f"{node.op}({inputs})" + (f" {{{settings}}}" if settings else "")


def _name(value: Value | None) -> str:
    return value.name if value else "(none)"


def _fixed_sizes(type_: TypeProto | None) -> list[int | None]:
    return [dim if isinstance(dim, int) else None for dim in shape_of(type_) or ()]


def _gap(old: np.ndarray, new: np.ndarray) -> str:
    """How far apart two flat arrays of one type are."""
    differing, largest = 0, 0.0
    for start in range(0, old.size, _BLOCK):
        a, b = old[start : start + _BLOCK], new[start : start + _BLOCK]
        with np.errstate(all="ignore"):
            unequal = (a != b) & ((a == a) | (b == b))  # NaN on both sides is no change
            differing += int(unequal.sum())
            if old.dtype.kind not in "OUc":
                gaps = np.abs(a[unequal].astype(np.float64) - b[unequal].astype(np.float64))
                largest = float(np.max(gaps, initial=largest))
    return f"{differing:,} of {old.size:,} values differ" + (f" by up to {largest:.3g}" if largest else "")
