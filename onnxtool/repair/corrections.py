"""The moves for a node whose op is fine, and that the file stores, names or declares in a wrong way."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial

from onnx import TensorProto, helper

from onnxtool.core import progress
from onnxtool.core.registry import Registry
from onnxtool.diagnose.check.cause import misdeclared
from onnxtool.experiment.fault import Fault, rows_of
from onnxtool.graph import mend, schemas
from onnxtool.graph.analysis.validation import fitting_opset
from onnxtool.graph.cut import ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.io.weights import is_small_and_external
from onnxtool.graph.types import dtype_name, dtype_of
from onnxtool.repair import demand
from onnxtool.repair.judge import Judge
from onnxtool.repair.model_moves import RENAME, UNDECLARE
from onnxtool.repair.options import Stale
from onnxtool.repair.recipe import applied
from onnxtool.repair.state import State, Task
from onnxtool.repair.step import Step
from onnxtool.rewrite.moves import Move, fold, to_opset
from onnxtool.rewrite.tensor import Declined

_EMBED = Move("embed", "Store small tensors inside the model, not as external data.", whole=mend.embedded)
_FOLD_SIZES = Move("fold", "Store the constants from which the sizes of the inputs follow.", fold)


def corrected(
    judge: Judge,
    rules: Registry,
    state: State,
    task: Task,
    guilty: list[Node],
    avoid: set[int],
    stale: bool,
    reasons: dict[str, str],
) -> Step | None:
    """The first move that rids the whole model of the fault, and leaves the nodes' ops as they are."""
    options = [pair for pair in _corrections(state, task.fault, guilty) if pair[0].opset not in avoid]
    if task.fault.cause == "shape" and (feeders := _shape_feeders(state, guilty)):
        # Folding helps only where we know sizes that the backend does not.
        with progress.unlogged():
            alone = judge.trials.compile(state.cut(guilty[:1]).graph, small=True)
        options += [(_FOLD_SIZES, feeders)] if alone.ok else []
    if options and stale:
        raise Stale
    for move, nodes in options:
        try:
            step = applied(rules, state, move, nodes, task.fault.message)
            demand.fault_gone(judge, step.after.graph, task)
            if _guilty(judge, step.after.graph) - _guilty(judge, state.graph) and move is UNDECLARE:
                raise Declined("the nodes after it rely on what is declared")
        except Declined as reason:
            reasons[move.name] = str(reason)
        else:
            return step
    return None


def _guilty(judge: Judge, graph: Graph) -> set[str | None]:
    with progress.unlogged():
        return {row.output for row in rows_of(judge.refusals(graph))}


def _corrections(state: State, fault: Fault, nodes: list[Node]) -> Iterator[tuple[Move, list[Node]]]:
    """What to try before any rewrite, each with the nodes that it changes. `nodes` all have the `fault`."""
    node, now = nodes[0], nodes[0].opset or 0
    stored = (value.constant for value in node.reads if isinstance(value.constant, TensorProto))
    if fault.cause == "name":
        yield RENAME, nodes
    if fault.cause == "constant" and any(map(is_small_and_external, stored)):
        yield _EMBED, nodes
    if schemas.schema_of(node) and not node.domain and (opset := fitting_opset(node) or 0) > now:
        yield to_opset(now, opset), nodes
    if node.op == "If" and fault.cause == "invalid":
        yield (
            Move("capture", "Drop the branches' inputs.", whole=partial(_without_branch_inputs, nodes)),
            nodes,
        )
    if fault.cause in ("dtype", "shape") and misdeclared(state.cut([node]).graph):
        yield UNDECLARE, nodes
        if fault.cause == "dtype" and (dtype := dtype_of(node.writes[0].declared)):
            how = "Cast the result"
            if node.op == "Cast":  # a conversion to another type leaves them all behind, whatever they read
                how = f"Set to={TensorProto.DataType.Name(dtype)}"
                nodes = [other for other in state.graph.nodes if _cast(other) == _cast(node)]
            change = f"{how}, since the output is declared {dtype_name(dtype)}."
            yield Move("retype", change, whole=partial(_as_declared, nodes)), nodes


def _cast(node: Node) -> Hashable:
    """The op, the type that it casts to, and the one that is declared."""
    to = [attribute.i for attribute in node.proto.attribute if attribute.name == "to"]
    return node.op, *to, *(dtype_of(value.declared) for value in node.writes)


def _without_branch_inputs(nodes: list[Node], graph: Graph) -> Graph:
    twin = graph.edit()
    for body in (body for node in nodes for body in twin.nodes[node.id].bodies):
        for value in body.inputs:
            outside = any(value.name in scope.values for scope in list(body.chain())[1:])
            if value.consumers and value.initializer is None and not outside:
                raise Declined(f"nothing around the branch is called {value.name}")
        body.proto.ClearField("input")
    return graph.derive(twin.proto)


def _as_declared(nodes: list[Node], graph: Graph) -> Graph:
    twin = graph.edit()
    for node in reversed([twin.nodes[node.id] for node in nodes]):
        value = node.writes[0]
        if not (dtype := dtype_of(value.declared)):
            continue
        if node.op == "Cast":
            next(attribute for attribute in node.proto.attribute if attribute.name == "to").i = dtype
        else:
            node.proto.output[node.outputs.index(value)] = name = f"{value.name}__{value.id}"
            cast = helper.make_node("Cast", [name], [value.name], to=dtype)
            node.scope.proto.node.insert(node.scope.nodes.index(node) + 1, cast)
    return graph.derive(twin.proto)


def _shape_feeders(state: State, nodes: list[Node]) -> list[Node]:
    """The nodes before `nodes` that apply a computed constant, such as a shape, to data."""
    known = state.constants.keys()
    feeders = ancestors(value for node in nodes for value in node.reads)
    return [node for node in feeders if not node.bodies and known & node.reads and set(node.writes) - known]
