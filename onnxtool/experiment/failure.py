"""A backend's failure: whether it is the same as another, and how to quote it."""

import re

from onnxtool.backends.base import Backend
from onnxtool.core.problems import Cause
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph

_SCRATCH = re.compile(r"(?<![^\s'\"(])[^\s'\"(]*[/\\]onnxtool-[\w/\\-]*[/\\](?=[\w-]+\.\w)")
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
    # Pieces rename what they lift out of a body, which leaves underscores where the name stood.
    return _VOLATILE.sub("", text).replace("_", "")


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


def abnormal(outcome: Outcome, subject: str) -> tuple[Cause, str]:
    """The cause of a crash or a passed limit, and a sentence on it."""
    if was_killed(outcome):
        return "crash", f"The backend was killed on {subject}: from outside, or for lack of memory."
    if outcome.status == "crash":
        return "crash", f"The backend crashes on {subject} ({outcome.message})."
    if outcome.status == "timeout":
        return "timeout", f"The backend does not finish on {subject} ({outcome.message})."
    return "memory", f"The backend runs out of memory on {subject} ({outcome.message})."


def was_killed(outcome: Outcome) -> bool:
    """No program sends itself SIGKILL."""
    return outcome.status == "crash" and outcome.exit_code == -9
