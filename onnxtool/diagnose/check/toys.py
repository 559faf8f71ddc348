"""Tiny made-up models, which tell what a backend minds whatever the nodes are."""

from onnx import ModelProto, TensorProto, TypeProto, helper

from onnxtool.core.process import Outcome
from onnxtool.experiment.trials import Trials
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.types import dtype_of, is_tensor

_PLAIN_OPS = ("Relu", "Identity", "Neg")


def toy_model(
    op: str = "Relu",
    *,
    ir_version: int = 7,
    opsets: dict[str, int] | None = None,
    type_: TypeProto | None = None,
) -> ModelProto:
    """Two nodes of one op in a row: `x`, then `y`, then `z`."""
    type_ = type_ or helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    nodes = [helper.make_node(op, ["x"], ["y"], "first"), helper.make_node(op, ["y"], ["z"], "second")]
    graph = helper.make_graph(
        nodes, "toy", [helper.make_value_info("x", type_)], [helper.make_value_info("z", type_)]
    )
    imports = [helper.make_opsetid(*item) for item in ({"": 13} | (opsets or {})).items()]
    return helper.make_model(graph, ir_version=ir_version, opset_imports=imports)


def try_toy(trials: Trials, model: ModelProto) -> Outcome:
    return trials.compile(OnnxGraph.of(model), small=True)


def plain_op(trials: Trials) -> str | None:
    """An op that the backend takes, to build toy models from."""
    return next((op for op in _PLAIN_OPS if try_toy(trials, toy_model(op)).ok), None)


def passes_through(trials: Trials, type_: TypeProto | None) -> bool:
    """Whether the backend takes a sequence, map or optional as a model's input and output at all."""
    if is_tensor(type_) and dtype_of(type_):
        return True
    # An Identity is dropped unseen, and a sequence of fixed shapes may then pass for a tensor.
    op = "SequenceErase" if type_ and is_tensor(type_.sequence_type.elem_type) else "Identity"
    return try_toy(trials, toy_model(op, ir_version=8, opsets={"": 16}, type_=type_)).ok


def expands_functions(trials: Trials) -> bool:
    op = plain_op(trials) or "Relu"
    toy: ModelProto = toy_model(op, ir_version=8, opsets={"local": 1})
    body = [helper.make_node(op, ["a"], ["b"])]
    toy.functions.append(helper.make_function("local", "Step", ["a"], ["b"], body, toy.opset_import[:1]))
    toy.graph.node[0].op_type, toy.graph.node[0].domain = "Step", "local"
    return try_toy(trials, toy).ok
