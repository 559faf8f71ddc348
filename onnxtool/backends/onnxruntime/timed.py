"""Leads from the kernels in ONNX Runtime's profile back to the nodes of the model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnxtool.backends.landmarks import members_of
from onnxtool.backends.onnxruntime import fusions
from onnxtool.backends.placement import Place
from onnxtool.backends.timings import Kernel, prefixed, with_epilogues
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

# The runtime adds these by itself, so they are a node's work only if that node has the same op.
_OVERHEAD = ("ReorderInput", "ReorderOutput", "MemcpyToHost", "MemcpyFromHost", "Transpose", "Cast")
_BLOCKED = re.compile(r"(.*?)(?:_bn|_mul)?_nchwc")  # a kernel in the CPU's own layout is named after a tensor


class Origins:
    """`after` is the model `before`, optimised as far as it keeps the names of its tensors."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self._after = after
        self._ours, self._theirs = prefixed(before, "/"), prefixed(after, "/")
        self._members = members_of(before, after)
        self._unnamed = [node for node in after.main.nodes if not node.name]

    def of(self, name: str, op: str = "") -> tuple[int, ...]:
        """The ids of a kernel's nodes. Ask in the order in which the kernels ran."""
        kernel = self._find(name, op)
        nodes = self._members.get(kernel) if kernel else None
        if nodes is None:  # such as a node in a body
            nodes = [node] if (node := self._ours(name) or self._ours(fusions.COPY.sub("", name))) else []
        if op in _OVERHEAD and not any(node.op in (op, f"{op}Like") or node.function for node in nodes):
            return ()
        return tuple(node.id for node in nodes)

    def _find(self, name: str, op: str) -> Node | None:
        stem = fusions.COPY.sub("", name)
        if (found := self._theirs(name)) and found.name == name:
            return found
        if (blocked := _BLOCKED.fullmatch(stem)) and blocked[1] in self._after.main.values:
            return self._after.main.values[blocked[1]].producer
        if re.fullmatch(rf"{re.escape(op)}_\d+", name):  # unnamed: it comes from the expansion of a function
            found = next((node for node in self._unnamed if node.op == op), None)
            self._unnamed = [node for node in self._unnamed if node is not found]
            return found
        return self._theirs(stem)


def mapped(
    graph: Graph, origins: Origins, rows: Sequence[dict[str, Any]], places: Sequence[Place]
) -> list[Kernel]:
    """`rows` are the driver's, and `places` tell the nodes of the subgraphs that a provider compiled."""
    pieces: dict[int, list[int]] = {}
    for place in places:
        if place.piece is not None and place.device != fusions.CPU:
            pieces.setdefault(place.piece, []).extend(place.nodes)
    # A compiled subgraph is a new node, so these are numbered in the order of the pieces.
    compiled = sorted((row["index"], row["name"]) for row in rows if row["name"].startswith(row["device"]))
    numbers = dict(zip((name for _, name in compiled), sorted(pieces), strict=False))
    kernels: dict[str, Kernel] = {}
    found = []
    for row in rows:
        piece = numbers.get(row["name"])
        ids = origins.of(row["name"], row["op"]) if piece is None else tuple(sorted(pieces[piece]))
        op = row["op"] if piece is None else "compiled subgraph"
        kernel = Kernel(row["name"], op, row["device"], ids, piece=piece, seconds=row["seconds"])
        kernels[row["name"]] = kernel
        found.append((kernel, row["within"]))
    # What runs in a body, and is no node of it, counts with the node that owns the body.
    owned = [k if k.nodes or not outer else replace(k, nodes=kernels[outer].nodes) for k, outer in found]
    return with_epilogues(graph, owned)
