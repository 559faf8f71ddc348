"""Has OpenVINO read a model, and names the nodes that stop it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from xml.sax.saxutils import quoteattr

from onnxtool.backends.openvino.backend import OpenVino
from onnxtool.backends.openvino.driver import core
from onnxtool.backends.openvino.nodes import Origin, locate, origins, walk
from onnxtool.core import worker
from onnxtool.core.problems import Cause, Problem
from onnxtool.core.process import Outcome
from onnxtool.graph.analysis.validation import faults
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.openvino.ir_edit import reader_lacks

_NO_RULE, _REFUSED = "ONNXFrameworkNode", "NotSupportedONNXNode"
_GAP = "NullNode"  # OpenVINO's stand-in for an omitted input, which is no fault
_ONE_LAYER = """<net version="11"><layers>
    <layer id="0" name="a" type={} version={}><output><port id="0" precision="FP32"/></output></layer>
    <layer id="1" name="b" type="Result" version="opset1"><input><port id="0"/></input></layer>
    </layers><edges><edge from-layer="0" from-port="0" to-layer="1" to-port="0"/></edges></net>"""


def problem(item: Origin, node: Node | None, cause: Cause, message: str, detail: str = "") -> Problem:
    if node:
        return node.problem("convert", cause, message, detail)
    return Problem(stage="convert", cause=cause, message=f"{item.name} ({item.op}): {message}", detail=detail)


def failure(outcome: Outcome, doing: str) -> Problem:
    cause: Cause = "crash" if outcome.status == "crash" else "unknown"
    message = f"OpenVINO cannot {doing}: {OpenVino().reason(outcome)}"
    return Problem(stage="convert", cause=cause, message=message, detail=outcome.text)


def survey(graph: Graph, refusal: Callable[[Origin], str | None]) -> list[Problem]:
    """The nodes that OpenVINO cannot read, and those made of an extension op that has a `refusal`."""
    if not (read := worker.call(_inventory, graph, timeout=None)).ok:
        whole = failure(read, "read the model")
        return [*(_unknown_layers(graph, whole.message) or [whole]), *faults(graph)]
    listed, said = read.value
    found: dict[Any, Problem] = {}
    for item, node in zip(listed, locate(graph, listed), strict=True):
        op = node.op if node else item.op
        if item.op == _NO_RULE:
            row = problem(item, node, "op", f"OpenVINO has no rule for {op}.")
        elif item.op == _REFUSED:
            row = problem(item, node, *_refusal(said, op))
        elif item.is_extension and item.op != _GAP and (message := refusal(item)):
            row = problem(item, node, "op", message)
        else:
            continue
        found.setdefault(node or item, row)
    if said and not found:
        return [failure(Outcome("error", message=said), "read the model"), *faults(graph)]
    return sorted(found.values(), key=lambda row: -1 if row.node is None else row.node)


def _unknown_layers(graph: Graph, said: str) -> list[Problem]:
    """The IR reader stops at the first op that it lacks and names no layer, so each op is asked for alone."""
    if not reader_lacks(said):
        return []
    outcome = worker.call(_lacking, {(node.op, node.domain) for node in graph.nodes})
    return [
        node.problem("convert", "op", f"This OpenVINO has no op {node.op} of version {node.domain!r}.", said)
        for node in graph.nodes
        if outcome.ok and (node.op, node.domain) in outcome.value
    ]


def _lacking(kinds: set[tuple[str, str]]) -> set[tuple[str, str]]:
    from openvino.utils.node_factory import NodeFactory

    lacking = set()
    for op, version in kinds:
        try:
            NodeFactory(version).create(op)
        except RuntimeError:  # the reader has the last word, since it knows older spellings too
            try:
                core().read_model(_ONE_LAYER.format(quoteattr(op), quoteattr(version)).encode())
            except RuntimeError as error:
                if reader_lacks(str(error)):
                    lacking.add((op, version))
    return lacking


def _refusal(said: str, op: str) -> tuple[Cause, str, str]:
    """The cause, message and detail that an op's own block in a conversion error gives."""
    block = re.search(rf"(?s)-- (\S+\.)?{re.escape(op)}(-\d+)? with a .*?(?=\n-- |\nSummary:|\Z)", said)
    detail = block[0] if block else said
    backend, outcome = OpenVino(), Outcome("error", message=detail)
    message = f"OpenVINO's rule for {op} refuses this node: {backend.reason(outcome)}"
    return backend.stated_cause(outcome), message, detail


def _inventory(graph: Graph) -> tuple[list[Origin], str]:
    """The model's nodes and, if OpenVINO reads it only in part, its error."""
    from openvino.frontend import FrontEndManager

    with graph.on_disk() as path:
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
