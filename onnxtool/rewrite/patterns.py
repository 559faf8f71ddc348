"""Finds the nodes that are rewritten together: those of a pattern, or those that a kind of tensor links."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from onnx import TypeProto

from onnxtool.core.errors import InputError
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value

Types = Mapping[Value, TypeProto]
Found = dict[Node, list[Node]]  # each node to rewrite, with the nodes that a test of that needs
Reach = Callable[[Graph, Types, Collection[Node]], Found]  # from the nodes at fault


class Pattern(NamedTuple):
    """`Where(IsNaN(Softmax))` is a Where that reads an IsNaN that reads a Softmax. `A|B` is either op."""

    ops: tuple[str, ...]
    sources: tuple[Pattern, ...] = ()

    def match(self, node: Node) -> list[Node]:
        """The nodes of the pattern that ends in `node`; empty if it is not there."""
        if node.op not in self.ops or node.function:
            return []
        producers = [v.producer for v in node.inputs if v and v.producer and v.scope is node.scope]
        parts = [next(filter(None, map(source.match, producers)), []) for source in self.sources]
        return [node, *(inner for part in parts for inner in part)] if all(parts) else []

    def reach(self, graph: Graph, types: Types, nodes: Collection[Node]) -> Found:
        faulty = set(nodes)
        return {node: found for node in graph.nodes if not faulty.isdisjoint(found := self.match(node))}


@functools.cache
def pattern(text: str) -> Pattern:
    def read(term: ast.expr) -> Pattern:
        match term:
            case ast.Name(op):
                return Pattern((op,))
            case ast.Call(ast.Name(op), sources, []):
                return Pattern((op,), tuple(map(read, sources)))
            case ast.BinOp(left, ast.BitOr(), right) if not read(left).sources:
                return Pattern(read(left).ops + read(right).ops, read(right).sources)
        raise SyntaxError

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError:
        raise InputError(f"A rule's pattern is written as in 'Relu(Add|Sub(Conv))', not {text!r}.") from None


def closure(start: Iterable[Node], neighbours: Callable[[Node], Iterable[Node | None]]) -> list[Node]:
    found = list(dict.fromkeys(start))
    seen = set(found)
    for node in found:  # grows
        for other in neighbours(node):
            if other and other not in seen and other.scope is node.scope:
                seen.add(other)
                found.append(other)
    return found


def linking(wanted: Callable[[TypeProto | None], bool]) -> Reach:
    """Reaches the nodes that tensors of a `wanted` type link to those at fault."""

    def reach(graph: Graph, types: Types, nodes: Collection[Node]) -> Found:
        def links(node: Node) -> list[Value]:
            plain = not (node.bodies or node.function or node.is_constant)
            return [v for v in (*node.reads, *node.writes) if plain and wanted(types.get(v))]

        def neighbours(node: Node) -> list[Node]:
            computed = [v for v in links(node) if v.constant is None]
            return [other for v in computed for other in (v.producer, *v.consumers) if other and links(other)]

        return {node: [node] for node in closure(filter(links, nodes), neighbours)}

    return reach
