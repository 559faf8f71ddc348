"""Tells whether two failures are the same one."""

import re

from onnxtool.backends.base import Backend
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph

_SCRATCH = re.compile(r"[^\s'\"(]*[/\\]onnxtool-[\w/\\-]*[/\\](?=[\w-]+\.\w)")
_VOLATILE = re.compile(r"0x[0-9a-f]+|\[[^][]*\]|\{[^{}]*\}|\d+", re.IGNORECASE)
_NAMED = re.compile(r"\bname(: *\S+| '[^']*')", re.IGNORECASE)  # also one that the backend made up
_MAX_DETAIL = 20_000


def fingerprint(backend: Backend, outcome: Outcome, graph: Graph) -> str:
    """A failure less what changes from one piece of a model to the next: names, sizes and places."""
    if outcome.status != "error":
        return f"{outcome.status} {outcome.message}" if outcome.status == "crash" else outcome.status
    text = _NAMED.sub("name", _SCRATCH.sub("", backend.reason(outcome)[:2000]))
    ops = {node.op for node in graph.nodes}
    names = {node.name for node in graph.nodes} | {value.name for value in graph.index.values}
    for name in sorted((name for name in names - ops if name and name in text), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])[^\s'\"),]*", "", text)
    return _VOLATILE.sub("", text)


def own_words(outcome: Outcome) -> str:
    """What the backend said, without our temporary folders, and of a long log only the ends."""
    text = outcome.text
    if len(text) > _MAX_DETAIL:
        text = f"{text[: _MAX_DETAIL // 2]}\n…\n{text[-_MAX_DETAIL // 2 :]}"
    return _SCRATCH.sub("", text)


def short_reason(backend: Backend, outcome: Outcome) -> str:
    """The backend's reason, cut to fit into a sentence."""
    text = " ".join(_SCRATCH.sub("", backend.reason(outcome)[:2000]).split()).rstrip(".")
    return text if len(text) <= 200 else f"{text[:200]}…"
