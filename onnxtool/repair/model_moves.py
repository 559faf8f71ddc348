"""The moves for faults of a model as a whole: its names, order, versions and declarations."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from onnx import GraphProto

from onnxtool.diagnose.check.model_faults import mend_versions
from onnxtool.experiment.fault import Fault
from onnxtool.graph import mend, walk
from onnxtool.graph.analysis.validation import onnx_objection
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import standard
from onnxtool.graph.types import is_tensor, shape_of, with_plain_sizes
from onnxtool.repair.judge import Judge
from onnxtool.rewrite.moves import USUAL_OPSET, Move, to_opset
from onnxtool.rewrite.tensor import Declined

CHECKER = "onnx's checker"  # the fingerprint of a fault that only it minds

SORT = Move("sort", "Sort the nodes, so that each comes after those that it reads.", whole=mend.sorted_nodes)


def relabelled(graph: Graph, *, opset: int | None = None, ir_version: int | None = None) -> Graph:
    edited = graph.edit()
    edited.proto.ir_version = ir_version or edited.proto.ir_version
    for entry in edited.proto.opset_import:
        if opset and not standard(entry.domain):
            entry.version = opset
    return edited


def _imports_in_use(graph: Graph) -> Graph:
    edited = graph.edit()
    used = {node.domain for node in graph.nodes} | {""}
    del edited.proto.opset_import[:]
    for domain in sorted(used):
        if domain or domain in graph.opsets:  # the standard's opset cannot be guessed
            edited.proto.opset_import.add(domain=domain, version=graph.opsets.get(domain, 1))
    return graph if edited.opsets == graph.opsets else edited


def _undeclared(graph: Graph) -> Graph:
    edited = graph.edit()
    for body in walk.graphs(edited.proto):
        del body.value_info[:]
    return edited


def _declared(graph: Graph) -> Graph:
    edited = graph.edit()
    for body in walk.graphs(edited.proto):
        if isinstance(body, GraphProto):
            body.name = body.name or "graph"
    for info, value in zip(edited.proto.graph.output, graph.outputs, strict=True):
        vague = value.declared is None or (is_tensor(value.declared) and shape_of(value.declared) is None)
        if vague and value in graph.types:
            info.type.CopyFrom(with_plain_sizes(graph.types[value]))
    return edited


def _without_dead_nodes(graph: Graph) -> Graph:
    twin = graph.edit()
    live = twin.live
    for scope in reversed(twin.index.scopes):
        for position, node in reversed(list(enumerate(scope.nodes))):
            if node not in live and not scope.in_function:
                del scope.proto.node[position]
    return graph.derive(twin.proto)


RENAME = Move("rename", "Give each node and tensor a name of its own.", whole=mend.unique_names)
UNDECLARE = Move("undeclare", "Remove the declared types of inner tensors.", whole=_undeclared)
PRUNE = Move("prune", "Remove the nodes that no output depends on.", whole=_without_dead_nodes)


def moves(judge: Judge, graph: Graph, fault: Fault) -> Iterator[Move]:
    now = graph.opsets.get("", 0)
    if fault.remedy:
        yield fault.remedy
    elif fault.cause == "order":
        yield SORT
    elif fault.cause == "name":
        yield RENAME
        yield Move("rename sizes", "Take commas and colons out of sizes' names.", whole=mend.plain_size_names)
    elif fault.cause in ("ir-version", "opset"):
        accepted = graph if judge.backend.predicts else mend_versions(judge.trials, graph)[0]
        if fault.cause == "ir-version":
            version = accepted.proto.ir_version
            change = f"Change the IR version from {graph.proto.ir_version} to {version}."
            yield Move("ir-version", change, whole=partial(relabelled, ir_version=version))
            return
        yield Move("imports", "Import the opsets of just the domains in use.", whole=_imports_in_use)
        if (opset := accepted.opsets.get("", now)) != now:
            yield to_opset(now, opset)
        elif now < USUAL_OPSET:
            yield to_opset(now, USUAL_OPSET)
    elif fault.stage != "numbers" and fault.cause not in ("cycle", "weights"):
        yield Move("declare", "Fill in the graph's name and the types of its outputs.", whole=_declared)
        yield UNDECLARE
        yield to_opset(now, max(now, USUAL_OPSET))  # which also writes out local functions


def confirm(judge: Judge, graph: Graph, fault: Fault) -> None:
    """Decline unless `graph` is rid of the fault."""
    if fault.cause == "order" or fault.remedy:
        return
    if fault.fingerprint == CHECKER:
        stays = bool(onnx_objection(graph))
    else:
        left = (other for other in judge.refusals(graph) if not other.nodes)
        stays = any((other.cause, other.fingerprint) == (fault.cause, fault.fingerprint) for other in left)
    if stays or fault.stage == "run":
        raise Declined("the model fails all the same")
