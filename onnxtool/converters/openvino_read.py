"""Has OpenVINO read a model, and leads from its nodes back to those of the source."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnxtool.backends.openvino import OpenVino, core
from onnxtool.converters.job import ConversionError
from onnxtool.core import worker
from onnxtool.core.problems import Cause, Problem
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.write import on_disk

_STANDARD = re.compile(r"opset(\d+)")
_NO_RULE, _REFUSED = "ONNXFrameworkNode", "NotSupportedONNXNode"
_GAP = "NullNode"  # OpenVINO's stand-in for an omitted input, which is no fault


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
    tensors = tuple(tuple(sorted(port.get_names())) for port in node.outputs())
    return Origin(node.get_friendly_name(), node.get_type_name(), node.get_type_info().version_id, tensors)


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
    readers: dict[int, int] = {}
    for position, node in enumerate(nodes):
        for port in node.input_values():
            readers.setdefault(port.get_node().get_instance_id(), position)
    return [replace(origin(node), reader=readers.get(node.get_instance_id())) for node in nodes]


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


def problem(item: Origin, node: Node | None, cause: Cause, message: str, detail: str = "") -> Problem:
    if node:
        return node.problem("convert", cause, message, detail)
    return Problem(stage="convert", cause=cause, message=f"{item.name} ({item.op}): {message}", detail=detail)


def call(function: Callable[..., Any], *args: Any, doing: str) -> Any:
    """Run a job in the worker. OpenVINO's refusal, or its crash, is a problem of the whole model."""
    outcome = worker.call(function, *args, timeout=None)
    if not outcome.ok:
        cause: Cause = "crash" if outcome.status == "crash" else "unknown"
        message = f"OpenVINO cannot {doing}: {OpenVino().reason(outcome)}"
        raise ConversionError([Problem(stage="convert", cause=cause, message=message, detail=outcome.text)])
    return outcome.value


def survey(graph: Graph, refusal: Callable[[Origin], str | None]) -> list[Problem]:
    """The nodes that OpenVINO cannot read, and those made of an extension op that has a `refusal`."""
    try:
        listed, said = call(_inventory, graph, doing="read the model")
    except ConversionError as error:
        return error.findings
    found: dict[Any, Problem] = {}
    for item, node in zip(listed, locate(graph, listed), strict=True):
        op = node.op if node else item.op
        if item.op == _NO_RULE:
            row = problem(item, node, "op", f"OpenVINO has no rule for {op}.")
        elif item.op == _REFUSED:
            reason = _reason(said, op)
            cause = next(
                (cause for pattern, cause in OpenVino.causes if re.search(pattern, reason)), "unknown"
            )
            row = problem(item, node, cause, f"OpenVINO's rule for {op} refuses this node: {reason}", said)
        elif item.is_extension and item.op != _GAP and (message := refusal(item)):
            row = problem(item, node, "op", message)
        else:
            continue
        found.setdefault(node or item, row)
    if said and not found:
        message = f"OpenVINO cannot read the model: {OpenVino().reason(Outcome('error', message=said))}"
        return [Problem(stage="convert", cause="unknown", message=message, detail=said)]
    return sorted(found.values(), key=lambda row: -1 if row.node is None else row.node)


def _reason(said: str, op: str) -> str:
    """The last words of an op's own block in a conversion error."""
    block = re.search(
        rf"(?s)-- (\S+\.)?{re.escape(op)}(-\d+)? with a message:.*?(?=\n-- |\nSummary:|\Z)", said
    )
    return OpenVino().reason(Outcome("error", message=block[0] if block else said))


def _inventory(graph: Graph) -> tuple[list[Origin], str]:
    """The model's nodes and, if OpenVINO reads it only in part, its error."""
    from openvino.frontend import FrontEndManager

    with on_disk(graph) as path:
        try:
            return origins(list(walk(core().read_model(path)))), ""
        except RuntimeError as error:
            if graph.format != "onnx":
                raise
            said = str(error)
        frontend = FrontEndManager().load_by_framework("onnx")
        try:
            loaded = frontend.load(str(path))  # must outlive the nodes, which point into it
            nodes = list(walk(frontend.convert_partially(loaded)))
            excused = _starved(nodes)
            listed = zip(nodes, origins(nodes), strict=True)
            return [replace(o, op=_GAP) if n.get_instance_id() in excused else o for n, o in listed], said
        except Exception:  # the frontend has many error types, and the first error said it better
            return [], said


def _starved(nodes: list[Any]) -> set[int]:
    """The refused nodes that may lack only the rank or type which an earlier refusal left unknown."""
    unknown: set[int] = set()
    starved = set()
    for node in nodes:
        behind = any(
            port.get_node().get_instance_id() in unknown
            and (port.get_partial_shape().is_dynamic or port.get_element_type().is_dynamic())
            for port in node.input_values()
        )
        if behind or node.get_type_name() in (_NO_RULE, _REFUSED):
            unknown.add(node.get_instance_id())
        if behind and node.get_type_name() == _REFUSED:
            starved.add(node.get_instance_id())
    return starved
