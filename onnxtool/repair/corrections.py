"""The moves for a node whose op is fine, and that the file stores, names or declares in a wrong way."""

from __future__ import annotations

from collections.abc import Iterator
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

FOLD_SIZES = Move("fold", "Store the constants from which the sizes of the inputs follow.", fold)


def corrections(state: State, fault: Fault, nodes: list[Node]) -> Iterator[Move]:
    """What to try before any rewrite. `nodes` are alike, and each has the `fault`."""
    node = nodes[0]
    if fault.cause == "name":
        yield RENAME
    stored = (value.constant for value in node.reads if isinstance(value.constant, TensorProto))
    if fault.cause == "constant" and any(map(is_small_and_external, stored)):
        yield Move(
            "embed", "Store small tensors inside the model, not as external data.", whole=mend.embedded
        )
    if (
        schemas.schema_of(node)
        and not node.domain
        and (opset := fitting_opset(node) or 0) > (node.opset or 0)
    ):
        yield to_opset(node.opset or 0, opset)
    if node.op == "If" and fault.cause == "invalid":
        yield Move(
            "capture", "Drop the inputs of the branches.", whole=partial(_without_branch_inputs, nodes)
        )
    if fault.cause in ("dtype", "shape") and misdeclared(state.cut([node]).graph):
        yield UNDECLARE
        if fault.cause == "dtype" and (dtype := dtype_of(node.writes[0].declared)):
            how = f"Set to={TensorProto.DataType.Name(dtype)}" if node.op == "Cast" else "Cast the result"
            change = f"{how}, since the output is declared {dtype_name(dtype)}."
            yield Move("retype", change, whole=partial(_as_declared, nodes))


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
