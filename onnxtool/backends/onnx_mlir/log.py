"""Reads onnx-mlir's messages and IR. The messages seldom name a node; the IR names all."""

from __future__ import annotations

import re
from collections.abc import Iterable

from onnx import defs

from onnxtool.backends.links import FAULT, MAX_LINE, ends
from onnxtool.graph import schemas
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

DUMP_FLAGS = (
    "--mlir-print-ir-after-failure",
    "--mlir-print-debuginfo",
    "--mlir-print-local-scope",
    "--mlir-elide-elementsattrs-if-larger=16",
)
NEWEST_OPSET = 22  # an op that ONNX added later is imported as `onnx.Custom`

_DUMP = re.compile(r"(?m)^// -+// IR Dump (.*)")
_NO_FAULT = re.compile(r"\s*$|\[\d+/\d+\] |Warning|\w+: WARNING|Constants in the model exceed|\$ ")
_NAME = re.compile(r'(?:onnx_node_name = |\bloc\((?:"onnx\.\w+"\()?)"((?:[^"\\]|\\.)*)"')
_OP = re.compile(r"(?:\bonnx\.|^Warning: ONNX )([A-Z]\w*?)(?:V\d+)?(?:(?<=Custom)is|\b)")
_ONNX_OPERATION = re.compile(r'\s*(?:%\S+ = )?"?onnx\.(?!(?:NoValue|Constant|EntryPoint|Return|Yield)\b)')
_POINTER = re.compile(r"onnxtool: .* \(node (\d+)\)$")
_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional


class Reader:
    """Call it with a line to get the node that the line is about, if that can be only one."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self._by_name: dict[str, list[Node]] = {}
        self._by_op: dict[str, list[Node]] = {}
        for node in graph.nodes:
            self._by_name.setdefault(node.name, []).append(node)
            history = schemas.versions(node.op, node.domain)
            custom = not node.function and (not history or history[0].since_version > NEWEST_OPSET)
            # The placeholder for an omitted input takes the blame for the op that would have used it.
            for op in [node.op] + ["Custom"] * custom + ["NoValue"] * _omits_input(node):
                self._by_op.setdefault(op, []).append(node)

    def __call__(self, line: str) -> Node | None:
        candidates = self.candidates(line)
        return candidates[0] if len(candidates) == 1 else None

    def candidates(self, line: str) -> list[Node]:
        line = line.rstrip()
        line = line if len(line) <= MAX_LINE else line[: MAX_LINE // 2] + line[-MAX_LINE // 2 :]
        if pointer := _POINTER.match(line):
            return self._nodes[int(pointer[1]) :][:1]
        op = match[1] if (match := _OP.search(line)) else "Custom" if line == "not ranked" else ""
        of_op = self._by_op.get(op, []) if op != "NoValue" or FAULT.search(line) else []
        for name in _NAME.findall(line):
            if name and (named := self._by_name.get(_unescaped(name))):
                return [node for node in named if node.op == op] or named
        return of_op

    def at_fault(self, log: str) -> list[Node]:
        """The nodes that the messages of a failure identify."""
        lines = faults(log)
        # These two follow from any other fault, so they count only when they stand alone.
        direct = [line for line in lines if line != "not ranked" and "onnx.NoValue" not in line]
        return self._all(direct if any(map(self.candidates, direct)) else lines)

    def left_over(self, lines: Iterable[str]) -> list[Node]:
        """The nodes that lowered IR still holds as ONNX ops."""
        return self._all(filter(_ONNX_OPERATION.match, lines))

    def in_dump(self, log: str) -> list[Node]:
        """The nodes that the IR at the point of a failure shows to be at fault."""
        if not (dump := _DUMP.search(log)):
            return []
        lines = log[dump.end() :].splitlines()
        if "llvm" in dump[1].lower():
            return self.left_over(lines)
        # Before lowering, every op is still there; the first whose result has no rank is where it went wrong.
        unranked = (line for line in lines if "tensor<*x" in line.rpartition(" -> ")[2])
        return self._all([next(filter(_ONNX_OPERATION.match, unranked), "")])

    def _all(self, lines: Iterable[str]) -> list[Node]:
        return list(dict.fromkeys(filter(None, map(self, lines))))


def faults(log: str) -> list[str]:
    """The distinct lines that are neither progress, nor a warning, nor a dump. They bear no severity."""
    messages = log[: dump.start()] if (dump := _DUMP.search(log)) else log
    return [line for line in dict.fromkeys(ends(messages).splitlines()) if not _NO_FAULT.match(line)]


def pointer(node: Node, text: str) -> str:
    """A line of our own for the log, which links to `node`."""
    return f"onnxtool: {text} {node.op} {node.label!r} (node {node.id})"


def _unescaped(name: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if match[1] else match[2]

    return re.sub(rb"\\(?:([0-9A-F]{2})|(.))", byte, name.encode()).decode(errors="replace")


def _omits_input(node: Node) -> bool:
    schema = schemas.schema_of(node)
    absent = schema.inputs[len(node.inputs) :] if schema else []
    return None in node.inputs or any(formal.option == _OPTIONAL for formal in absent)
