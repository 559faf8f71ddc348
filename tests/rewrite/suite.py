"""The node suite as a judge of rules and of `fix`, for tests and benchmarks."""

from functools import partial

import numpy as np
import onnx
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.backends.references import references
from onnxtool.experiment.closeness import difference
from onnxtool.repair.state import State
from onnxtool.rewrite import edit, moves
from onnxtool.rewrite.tensor import Declined
from tests.support import trials

_ORDINARY = {"bool", "float16", "float", "double"} | {
    f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)
}


def is_ordinary(case):
    """Whether all inputs and outputs are tensors of the types that numpy has."""
    ends = [*case.model.graph.input, *case.model.graph.output]
    return all(
        onnx.TensorProto.DataType.Name(end.type.tensor_type.elem_type).lower() in _ORDINARY for end in ends
    )


def data(case):
    """The inputs and the expected outputs, by name."""

    def named(infos, items):
        arrays = (
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in items
        )
        return {info.name: array for info, array in zip(infos, arrays, strict=False)}

    inputs, outputs = case.data_sets[0]
    return named(case.model.graph.input, inputs), named(case.model.graph.output, outputs)


def frozen(case):
    """The model with all inputs but the first stored as weights, as real models have them."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version = max(model.ir_version, 4)
    inputs = data(case)[0]
    model.graph.initializer.extend(
        numpy_helper.from_array(inputs[i.name], i.name) for i in model.graph.input[1:]
    )
    del model.graph.input[1:]
    return model


def rewritten(model, rule):
    """The edit that a rule makes of the model's last node. Raises `Declined`."""
    state = State(ot.load(model).graph, None)
    nodes = state.graph.main.nodes[-1:]
    return edit.rewrite(state.graph, state.facts, nodes, rule, partial(moves.fallbacks, ot.rules))


def jointly(model, name, op):
    """The edit that a move for several nodes makes when the first node of `op` is at fault."""
    state = State(ot.load(model).graph, None)
    known = (*moves.joint_moves(ot.rules, "unknown"), *moves.steadying(ot.rules, narrow=True))
    move = next(move for some in known for move in some if move.name == name)
    nodes = move.reach(state.graph, state.types, [next(node for node in state.graph.nodes if node.op == op)])
    if not nodes:
        raise Declined("it reaches no node")
    return edit.rewrite(state.graph, state.facts, nodes, move.rule, partial(moves.fallbacks, ot.rules))


def mistake(graph, inputs, expected, tolerance=None):
    """How `graph` differs from what is expected on every reference; empty if one of them agrees."""
    said = []
    for runner in references():
        outcome = trials(runner).run(graph, {value.name: inputs[value.name] for value in graph.inputs})
        if outcome.ok and (gap := difference(outcome.value, expected, tolerance=tolerance)).ok:
            return ""
        said.append(f"{runner.name}: {gap if outcome.ok else runner.reason(outcome)}")
    return "; ".join(said)


def cases_of(entry, suite):
    """The one-node cases that a registered rule is for."""
    for name, case in suite.items():
        nodes = case.model.graph.node
        if len(nodes) == 1 and (nodes[0].op_type, nodes[0].domain) == (entry.op, entry.domain):
            opsets = {item.domain: item.version for item in case.model.opset_import}
            if opsets[entry.domain] >= entry.since and is_ordinary(case):
                yield name, case
