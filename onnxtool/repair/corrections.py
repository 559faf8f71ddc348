"""The moves for a node whose op is fine, and that the file stores, names or declares in a wrong way."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial

from onnx import TensorProto, helper

from onnxtool.diagnose.check.cause import misdeclared
from onnxtool.experiment.fault import Fault
from onnxtool.graph import mend, schemas
from onnxtool.graph.analysis.validation import fitting_opset
from onnxtool.graph.cut import ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.io.weights import is_small_and_external
from onnxtool.graph.types import dtype_name, dtype_of
from onnxtool.repair.model_moves import RENAME, UNDECLARE
from onnxtool.repair.state import State
from onnxtool.rewrite.moves import Move, fold, to_opset
from onnxtool.rewrite.tensor import Declined

_EMBED = Move("embed", "Store small tensors inside the model, not as external data.", whole=mend.embedded)
FOLD_SIZES = Move("fold", "Store the constants from which the sizes of the inputs follow.", fold)


def corrections(state: State, fault: Fault, nodes: list[Node]) -> Iterator[tuple[Move, list[Node]]]:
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


def shape_feeders(state: State, nodes: list[Node]) -> list[Node]:
    """The nodes before `nodes` that apply a computed constant, such as a shape, to data."""
    known = state.constants.keys()
    feeders = ancestors(value for node in nodes for value in node.reads)
    return [node for node in feeders if not node.bodies and known & node.reads and set(node.writes) - known]
