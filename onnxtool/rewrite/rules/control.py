"""If, Loop and Scan."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxtool.graph import walk
from onnxtool.graph.types import dtype_of, shape_of
from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import cut, flipped, moved, rules
from onnxtool.rewrite.tensor import Call, Tensor

MAX_TURNS = 64


@rules.register("If")
def taken_branch(node: Call, op: Builder) -> list[Tensor]:
    """Keep only the branch that is always taken."""
    return op.inline(node["then_branch" if node.inputs[0].value.item() else "else_branch"])


@rules.register("If")
def both_branches(node: Call, op: Builder) -> list[Tensor]:
    """Compute both branches, and choose with Where."""
    pairs = list(zip(op.inline(node["then_branch"]), op.inline(node["else_branch"]), strict=True))
    if any(a.shape != b.shape or None in a.shape for a, b in pairs):
        node.decline("the branches may give different shapes")
    node.warn("The branch that is not taken runs too, and must not fail.")
    return [op.Where(op.Reshape(node.inputs[0], []), a, b) for a, b in pairs]


class _Scan:
    def __init__(self, node: Call, op: Builder) -> None:
        self.node, self.op = node, op
        count = node["num_scan_inputs"]
        self.states, self.scanned = node.inputs[:-count], node.inputs[-count:]
        self.axes = node["scan_input_axes"] or [0] * count
        self.backwards = node["scan_input_directions"] or [0] * count
        self.length = op.size(self.scanned[0], self.axes[0])

    def turn(self, number: Tensor, states: list[Tensor]) -> list[Tensor]:
        slices = [
            self.op.Gather(x, self.length - 1 - number if backward else number, axis=axis)
            for x, axis, backward in zip(self.scanned, self.axes, self.backwards, strict=True)
        ]
        return self.op.inline(self.node["body"], *states, *slices)

    def finish(self, results: list[Any]) -> list[Any]:
        count = len(self.states)
        for position, y in enumerate(results[count:]):
            if y and self.node.get("scan_output_directions", [0] * len(results))[position]:
                y = flipped(self.op, y, 0)
            if y and (axis := self.node.get("scan_output_axes", [0] * len(results))[position]):
                y = moved(self.op, y, 0, axis, self.node.outputs[count + position].rank)
            results[count + position] = y
        return results


@rules.register("Scan", since=9)
def scan_as_loop(node: Call, op: Builder) -> list[Any]:
    """A Loop that gathers each slice."""
    scan = _Scan(node, op)

    def body(number: Tensor, going: Tensor, *states: Tensor) -> list[Tensor]:
        return [going, *scan.turn(op.Reshape(number, []), list(states))]

    scalars = [helper.make_tensor_type_proto(dtype, []) for dtype in (TensorProto.INT64, TensorProto.BOOL)]
    graph = op.body(body, *scalars, *(x.type for x in scan.states))
    results = op.Loop(scan.length, True, *scan.states, body=graph, outputs=len(graph.output) - 1)
    return scan.finish(results if isinstance(results, list) else [results])


def _no_rows(node: Call, op: Builder, stacked: Tensor) -> Tensor:
    if any(node.get("scan_output_axes", [])):
        node.decline("it takes no turn, and stacks its results along an inner axis")
    sizes = [0, *map(stacked.length, range(1, stacked.rank))]
    return op.empty(Tensor(op, "", helper.make_tensor_type_proto(dtype_of(stacked.type), sizes)))


def _unrolled(node: Call, op: Builder, turns: int, states: list[Tensor], turn: Any) -> list[Tensor]:
    if turns > MAX_TURNS:
        node.decline(f"it takes more than {MAX_TURNS} turns")
    if turns < 1:
        return states + [y and _no_rows(node, op, y) for y in node.outputs[len(states) :]]
    rows = []
    for number in range(turns):
        results = turn(op.constant(number), states)
        states = results[: len(states)]
        rows.append(results[len(states) :])
    return states + [
        op.Concat(*(op.Unsqueeze(y, [0]) for y in column), axis=0) for column in zip(*rows, strict=True)
    ]


@rules.register("Scan", since=9)
def unroll_scan(node: Call, op: Builder) -> list[Any]:
    """Write the body out once for each turn."""
    scan = _Scan(node, op)
    return scan.finish(_unrolled(node, op, scan.scanned[0].length(scan.axes[0]), scan.states, scan.turn))


@rules.register("Loop")
def unroll_loop(node: Call, op: Builder) -> list[Tensor]:
    """Write the body out once for each turn."""
    turns, condition, body = node.input(0), node.input(1), node["body"]
    if not turns or (condition and not condition.value.all()):
        node.decline("it has no fixed number of turns")

    def turn(number: Tensor, states: list[Tensor]) -> list[Tensor]:
        start = [
            op.constant(np.reshape(value, [1] * len(shape_of(formal.type) or ())))
            for value, formal in zip((number.value, np.array(True)), body.input, strict=False)
        ]
        going, *results = op.inline(body, *start, *states)
        # Without a condition the standard ignores the body's, but ONNX Runtime obeys it.
        if not (going.is_constant and going.value.all()):
            node.decline("it may stop early")
        return results

    return _unrolled(node, op, int(turns.value.item()), node.inputs[2:], turn)


@rules.register("Loop")
def start_with_a_row(node: Call, op: Builder) -> list[Any]:
    """Start a list that the body only appends to with one row, not empty, and cut that off afterwards."""
    body, inputs, axes = node["body"], list(node.inputs), {}
    for position, x in enumerate(node.inputs[2:]):
        name, result = body.input[position + 2].name, body.output[position + 1].name
        users = [inner for inner in walk.nodes(body) if {name, result} & {*inner.input}]
        if len(users) != 1 or (users[0].op_type, users[0].output[:]) != ("Concat", [result]):
            continue
        axis, ends = users[0].attribute[0].i, [info.name for info in body.output]
        appends = users[0].input[0] == name and name not in (*users[0].input[1:], *ends)
        if appends and ends.count(result) == 1 and x.length(axis) == 0:
            shape = [x.length(each) for each in range(x.rank)]
            shape[axis] = 1
            inputs[position + 2], axes[position] = op.constant(np.zeros(shape), x.dtype), axis
    if not axes:
        node.decline("it grows no list that starts empty")
    results = op.emit(node.changed(inputs))
    return [cut(op, y, axes[i], 1, 2**31 - 1) if y and i in axes else y for i, y in enumerate(results)]
