"""Finds nodes by name, op or tensor. offline.js does the same for a page, and a test compares the two."""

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
        self._texts = [
            "\n".join([name, op, *made, *read]) for name, op, made, read in map(words, graph.nodes)
        ]

    def find(self, query: str) -> list[Node]:
        """`op:Conv` is that very op and `re:…` a regular expression. Anything else is a piece of a name, op
        or tensor in any letter case, and is tried as a regular expression if nothing holds it.
        """
        query = query.strip()
        if query.startswith("op:"):
            op = query[3:].strip().lower()
            return [node for node in self._nodes if node.op.lower() == op]
        if query.startswith("re:"):
            return self._matching(query[3:].strip())
        piece = query.lower()
        found = [
            n for n, text in zip(self._nodes, self._texts, strict=True) if piece and piece in text.lower()
        ]
        if not found and _SPECIAL.search(query):
            return self._matching(query)
        return sorted(found, key=lambda node: piece not in (node.name.lower(), node.op.lower()))

    def _matching(self, pattern: str) -> list[Node]:
        # In the worker, since a pattern can backtrack for hours and nothing in the kernel could stop it.
        outcome = worker.call(_match, pattern, self._texts, timeout=REGEX_SECONDS, lane="search")
        if not outcome.ok:
            raise InputError(f"Not a usable regular expression: {outcome.message}.")
        return [self._nodes[number] for number in outcome.value]


def words(node: Node) -> tuple[str, str, list[str], list[str]]:
    """Its name, op, outputs, and what it reads that no node makes. Any other tensor is found at its maker."""
    read = [value.name for value in node.inputs if value and not value.producer]
    return node.name, node.op, [value.name for value in node.writes], read


def _match(pattern: str, texts: list[str]) -> list[int]:
    found = re.compile(pattern, re.IGNORECASE | re.MULTILINE).search
    return [number for number, text in enumerate(texts) if found(text)]
