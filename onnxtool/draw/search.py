"""Finds nodes by name, op or tensor."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from onnxtool.core import worker
from onnxtool.core.errors import InputError

if TYPE_CHECKING:  # the worker imports this module, and has no use for onnx
    from onnxtool.graph.graph import Graph
    from onnxtool.graph.index import Node

REGEX_SECONDS = 10.0
_SPECIAL = re.compile(r"[\\^$*+?|\[({]")


class Search:
    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self._texts = ["\n".join([n.name, n.op, *n.proto.output, *_weights(n)]) for n in graph.nodes]

    def find(self, query: str) -> list[Node]:
        """`op:Conv` is that very op and `re:…` a regular expression. Anything else is a piece of a name, op
        or tensor in any letter case, and is tried as a regular expression if nothing holds it.
        """
        query = query.strip()
        if query.startswith("op:"):
            op = query[3:].strip().casefold()
            return [node for node in self._nodes if node.op.casefold() == op]
        if query.startswith("re:"):
            return self._matching(query[3:].strip())
        piece = query.casefold()
        found = [
            n for n, text in zip(self._nodes, self._texts, strict=True) if piece and piece in text.casefold()
        ]
        if not found and _SPECIAL.search(query):
            return self._matching(query)
        return sorted(found, key=lambda node: piece not in (node.name.casefold(), node.op.casefold()))

    def _matching(self, pattern: str) -> list[Node]:
        # In the worker, since a pattern can backtrack for hours and nothing in the kernel could stop it.
        outcome = worker.call(_match, pattern, self._texts, timeout=REGEX_SECONDS, lane="search")
        if not outcome.ok:
            raise InputError(f"Not a usable regular expression: {outcome.message}.")
        return [self._nodes[number] for number in outcome.value]


def _weights(node: Node) -> list[str]:
    """The tensors that it reads and no node makes. Any other is found at its maker."""
    return [value.name for value in node.inputs if value and not value.producer]


def _match(pattern: str, texts: list[str]) -> list[int]:
    found = re.compile(pattern, re.IGNORECASE | re.MULTILINE).search
    return [number for number, text in enumerate(texts) if found(text)]
