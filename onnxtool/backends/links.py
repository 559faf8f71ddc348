"""Finds the node that a line of a log is about."""

from __future__ import annotations

import re
from collections.abc import Iterator

from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

MAX_LINE = 4000  # characters; the rest of a longer line is data
MAX_FAULTS = 2000
_END = 2 << 20

FAULT = re.compile(
    r"error|fail|fatal|assert|abort|exception|invalid|illegal|un(?:supported|known|implemented|able)"
    r"|not (?:yet |currently )?(?:supported|implemented)|cannot|can't|can not|could not"
    r"|\bno \w[\w ]{0,40} found",
    re.IGNORECASE,
)
_NO_FAULT = re.compile(r"(?i)\b(?:0|no|without) (?:error|fail)\w*|\b(?:error|fail)\w* ?[:=] ?0\b(?![:.\w])")
_FRAME = re.compile(r'(?m)^  File ".*", line \d+.*(?:\n    .*)*')  # of a Python traceback
_MILD = re.compile(r"(?i)(?<![\w/.])(?:warning|warn|info|debug|note|remark)(?::|\]| [-|])|^\W*[WI]\]? ")
_MARKED = [
    re.compile(pattern)
    for pattern in (
        r"'([^']+)'",
        r'"([^"]+)"',
        r"`([^`]+)`",
        r"\(([^()]+)\)",
        r"\[([^][]+)\]",
        r"<Node\(\w+\): (.*?)>",
        r"(?i)\b(?:node name|node|name|layer)(?: *[:=] *| +)([^\s,;'\"()]*[^\s,;:.'\"()])",
    )
]
_WORD = re.compile(r"[^\s'\"`(),;<>\[\]{}=]+")
# A bare `x`, `output` or `12` in a sentence is far more often a word than a name.
_PLAIN = re.compile(r"[A-Za-z]+|[\d.]+")


class Linker:
    """Links a line by a node's name, by the name of its output, or by an op that only one node has."""

    def __init__(self, graph: Graph) -> None:
        self._named: dict[str, list[Node]] = {}
        self._values = {value.name: value for value in reversed(graph.index.values)}
        self.by_op: dict[str, list[Node]] = {}
        for node in graph.nodes:
            self._named.setdefault(node.name, []).append(node)
            self.by_op.setdefault(node.op, []).append(node)

    def ops(self, line: str) -> list[str]:
        """The model's ops that a line mentions."""
        return [word for word in dict.fromkeys(re.findall(r"\w+", line[:MAX_LINE])) if word in self.by_op]

    def __call__(self, line: str) -> Node | None:
        line = line[:MAX_LINE]
        words = list(_candidates(line))
        # An op inside a name, as in `/block/Add_1`, is no mention of that op.
        rest = line
        for word in words:
            if word not in self.by_op and (word in self._named or word in self._values):
                rest = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", " ", rest)
        ops = self.ops(rest)
        values = [self._values[word] for word in words if word in self._values]
        writers = [[value.producer] for value in values if value.producer]
        groups = [self._named[word] for word in words if word in self._named] + writers
        for group in groups + [value.consumers for value in values]:
            if len(fitting := [node for node in group if node.op in ops]) == 1:
                return fitting[0]
        if len(ops) == 1 and len(self.by_op[ops[0]]) == 1 and FAULT.search(line):
            return self.by_op[ops[0]][0]
        return next((group[0] for group in groups if len(group) == 1), None)


def _candidates(line: str) -> Iterator[str]:
    for pattern in _MARKED:
        yield from pattern.findall(line)
    for word in _WORD.findall(line):
        yield from (form for form in (word, word.rstrip(".:!")) if form and not _PLAIN.fullmatch(form))


def ends(log: str) -> str:
    """A log without the middle, if it is huge. A fault comes first or last."""
    return log if len(log) <= 2 * _END else f"{log[:_END]}\n{log[-_END:]}"


def faulting_lines(outcome: Outcome) -> list[str]:
    """The distinct lines of a failure that speak of a fault; a chatty log names healthy nodes too."""
    logged = dict.fromkeys(line[:MAX_LINE] for line in _FRAME.sub("", ends(outcome.log)).splitlines())
    faults = [line for line in filter(FAULT.search, logged) if FAULT.search(_NO_FAULT.sub("", line))]
    grave = [line for line in faults if not _MILD.search(FAULT.split(line, maxsplit=1)[0])]
    said = outcome.message.splitlines() if outcome.exit_code is None and outcome.status == "error" else []
    return [*said, *(grave or faults)][:MAX_FAULTS]


def mentioned(graph: Graph, outcome: Outcome) -> list[Node]:
    """The nodes whose name, or whose output's name, is a word of a failure."""
    words = set(re.findall(r"[^\s'\"(),<>]+", outcome.text[-100_000:]))
    words |= {word.rstrip(".:") for word in words}
    return [node for node in graph.nodes if node.name in words or node.output in words]
