"""Leads from the nodes of an `openvino.Model` back to those of the model that it was read from."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from onnxtool.backends.openvino import driver
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

_STANDARD = re.compile(r"opset(\d+)")


@dataclass(frozen=True)
class Origin:
    """What is known of an OpenVINO node outside the worker."""

    name: str
    op: str
    version: str
    tensors: tuple[tuple[str, ...], ...]  # the names of each output
    reader: int | None = None  # the position, in the same list, of a node that reads it

    @property
    def key(self) -> tuple[str, str, int | None]:
        return handler_key(self.op, self.version)

    @property
    def is_extension(self) -> bool:
        return bool(self.key[1])


def handler_key(op: str, version: str) -> tuple[str, str, int | None]:
    """The standard opsets are one domain. Any other version, such as `extension`, is a domain of its own."""
    standard = _STANDARD.fullmatch(version)
    return (op, "", int(standard[1])) if standard else (op, version, None)


def origin(node: Any) -> Origin:
    return origins([node])[0]


def bodies(node: Any) -> list[Any]:
    if node.get_type_name() == "If":
        return [node.get_function(0), node.get_function(1)]
    return [node.get_function()] if hasattr(node, "get_function") else []


def walk(model: Any) -> Iterator[Any]:
    """Every node of an `openvino.Model`, each after those it reads and after those in its bodies."""
    for node in model.get_ordered_ops():
        for body in bodies(node):
            yield from walk(body)
        yield node


def origins(nodes: Sequence[Any]) -> list[Origin]:
    return [Origin(**facts) for facts in driver.operations(list(nodes))]


def locate(graph: Graph, listed: Sequence[Origin]) -> list[Node | None]:
    """The node of `graph` that each OpenVINO node stands for, or is a part of."""
    known: defaultdict[str, deque[Node]] = defaultdict(deque)
    for node in graph.nodes:
        # From ONNX only the names of tensors carry over, and only to the last node of a decomposition.
        for name in [node.name] if graph.format == "openvino" else [value.name for value in node.writes]:
            known[name].append(node)
    found: list[Node | None] = []
    for item in listed:
        names = [item.name] if graph.format == "openvino" else [n for port in item.tensors for n in port]
        takers = [] if item.op in ("Parameter", "Result") else [known[n] for n in names if known[n]]
        # An Identity leaves its name on the tensor before it, so the earliest node is the one that made it.
        queue = min(takers, key=lambda queue: queue[0].id, default=None)
        found.append(queue.popleft() if queue else None)
    for position, item in reversed(list(enumerate(listed))):
        if not found[position] and item.op != "Parameter" and item.reader is not None:
            found[position] = found[item.reader]
    return found
