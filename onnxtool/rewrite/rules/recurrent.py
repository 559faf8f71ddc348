"""RNN, GRU and LSTM, a time step at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules.base import cut, flipped, moved, rules
from onnxtool.rewrite.tensor import Call, Tensor, element_type

MAX_STEPS = 256
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# How many of alpha and beta each activation takes.
_PARAMETERS = dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), 0)
_PARAMETERS |= {
    "LeakyRelu": 1,
    "ThresholdedRelu": 1,
    "Elu": 1,
    "HardSigmoid": 2,
    "Affine": 2,
    "ScaledTanh": 2,
}

Activation = Callable[[Tensor], Tensor]


def _activations(node: Call, op: Builder, directions: int) -> Iterator[Activation]:
    known = {name.lower(): name for name in _PARAMETERS}
    lists = {key: iter(node.get(f"activation_{key}", [])) for key in ("alpha", "beta")}

    def activate(name: str, settings: dict[str, Any], x: Tensor) -> Tensor:
        if name == "Affine":
            return x * settings["alpha"] + settings["beta"]
        if name == "ScaledTanh":
            return op.Tanh(x * settings["beta"]) * settings["alpha"]
        return op.node(name, x, **settings)

    for given in node["activations"] or _USUAL[node.op] * directions:
        name = known.get(given.lower()) or node.decline(f"it has the unknown activation {given}")
        settings = {key: next(lists[key], None) for key in list(lists)[: _PARAMETERS[name]]}
        if None in settings.values() and name not in ("LeakyRelu", "HardSigmoid"):
            node.decline(f"it lacks the parameters of {name}, and runtimes disagree on their defaults")
        yield partial(activate, name, settings)


class _Direction:
    """One pass over the sequence. What does not depend on the state is computed for all steps at once."""

    def __init__(self, node: Call, op: Builder, x: Tensor, index: int, activations: list[Activation]) -> None:
        self.node, self.op, self.activations = node, op, activations
        self.backward = bool(index) or node["direction"] == "reverse"
        self.steps, self.lengths = op.size(x, 0), node.input(4)
        weights, recurrent, bias, self.peepholes = (
            node.input(i) and op.Gather(node.input(i), index) for i in (1, 2, 3, 7)
        )
        self.size = size = node["hidden_size"] or recurrent.length(1)
        width = _GATES[node.op] * size
        self.recurrent = op.Transpose(recurrent, perm=[1, 0])
        self.driven = x @ op.Transpose(weights, perm=[1, 0])
        self.late_bias = None
        if bias:
            self.driven += cut(op, bias, 0, 0, width)
            self.late_bias = cut(op, bias, 0, width, 2 * width)
        if bias and not node["linear_before_reset"]:
            self.driven, self.late_bias = self.driven + self.late_bias, None
        if node.op == "GRU" and not node["linear_before_reset"]:
            self.recurrent, self.candidate = op.Split(self.recurrent, [2 * size, size], axis=1, outputs=2)
        zeros = partial(op.Expand, op.constant(0, x.dtype), op.vector(op.size(x, 1), size))
        given = map(node.input, (5, 6) if node.op == "LSTM" else (5,))
        self.start = [op.Gather(s, index, axis=node.get("layout", 0)) if s else zeros() for s in given]

    def turn(self, number: Tensor, states: list[Tensor]) -> list[Tensor]:
        """The states after a step, and then its output."""
        op, time = self.op, self.steps - 1 - number if self.backward else number
        step: Any = {"RNN": self._rnn, "GRU": self._gru, "LSTM": self._lstm}[self.node.op]
        new = step(op.Gather(self.driven, time), *states)
        if not self.lengths:
            return [*new, new[0]]
        live = op.Unsqueeze(op.cast(self.lengths, np.int64) > time, [1])
        return [*(op.Where(live, a, b) for a, b in zip(new, states, strict=True)), op.Where(live, new[0], 0)]

    def _gate(self, which: int, x: Tensor) -> Tensor:
        limit = self.node["clip"]
        return self.activations[which](x if limit is None else self.op.Clip(x, -limit, limit))

    def _split(self, x: Tensor, count: int) -> list[Tensor]:
        return self.op.Split(x, [self.size] * count, axis=-1, outputs=count)

    def _rnn(self, driven: Tensor, h: Tensor) -> list[Tensor]:
        return [self._gate(0, driven + h @ self.recurrent)]

    def _gru(self, driven: Tensor, h: Tensor) -> list[Tensor]:
        late = self.node["linear_before_reset"]
        echo = h @ self.recurrent + self.late_bias if self.late_bias else h @ self.recurrent
        inputs, echoes = self._split(driven, 3), self._split(echo, 3 if late else 2)
        update, reset = (self._gate(0, inputs[i] + echoes[i]) for i in range(2))
        new = self._gate(1, inputs[2] + (reset * echoes[2] if late else (reset * h) @ self.candidate))
        return [(1 - update) * new + update * h]

    def _lstm(self, driven: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        *gates, new = self._split(driven + h @ self.recurrent, 4)  # input, output, forget
        peepholes = self.peepholes and self._split(self.peepholes, 3)

        def gate(position: int, cell: Tensor) -> Tensor:
            return self._gate(
                0, gates[position] + peepholes[position] * cell if peepholes else gates[position]
            )

        admit = gate(0, c)
        c = (1 - admit if self.node["input_forget"] else gate(2, c)) * c + admit * self._gate(1, new)
        return [gate(1, c) * self.activations[2](c), c]


def _recurrence(node: Call, op: Builder, run: Callable[[_Direction], list[Tensor]]) -> list[Any]:
    """`run` gives a direction's last states, and then its outputs in the order of its turns."""
    x = moved(op, node.inputs[0], 0, 1, 3) if node["layout"] else node.inputs[0]
    count, each = 1 + (node["direction"] == "bidirectional"), len(_USUAL[node.op])
    activations, passes = list(_activations(node, op, count)), []
    for index in range(count):
        direction = _Direction(node, op, x, index, activations[index * each :])
        *states, y = run(direction)
        if direction.lengths:  # an empty sequence gives zeros, not its initial state
            states = [op.Where(op.Unsqueeze(direction.lengths > 0, [1]), state, 0) for state in states]
        y = op.Unsqueeze(flipped(op, y, 0) if direction.backward else y, [1])
        passes.append([y, *(op.Unsqueeze(state, [0]) for state in states)])
    y, *states = (op.Concat(*parts, axis=0 if i else 1) for i, parts in enumerate(zip(*passes, strict=True)))
    if node["layout"]:
        return [moved(op, y, 2, 0, 4), *(moved(op, state, 0, 1, 3) for state in states)]
    return [y, *states]


@rules.register(*_GATES, since=7)
def steps_in_loop(node: Call, op: Builder) -> list[Any]:
    """A Loop over the time steps."""

    def run(direction: _Direction) -> list[Tensor]:
        def body(number: Tensor, going: Tensor, *states: Tensor) -> list[Tensor]:
            return [going, *direction.turn(op.Reshape(number, []), list(states))]

        scalars = [helper.make_tensor_type_proto(kind, []) for kind in (TensorProto.INT64, TensorProto.BOOL)]
        state = helper.make_tensor_type_proto(element_type(node.inputs[0].dtype), [None, direction.size])
        graph = op.body(body, *scalars, *[state] * len(direction.start))
        return op.Loop(direction.steps, True, *direction.start, body=graph, outputs=len(direction.start) + 1)

    return _recurrence(node, op, run)


@rules.register(*_GATES, since=7)
def unroll_steps(node: Call, op: Builder) -> list[Any]:
    """Write each time step out."""
    steps = node.inputs[0].shape[node.get("layout", 0)]
    if not isinstance(steps, int):
        node.decline("the length of its sequence is open, and must be fixed with `shapes`")
    if not 0 < steps <= MAX_STEPS:
        node.decline(f"it does not take from 1 to {MAX_STEPS} steps")

    def run(direction: _Direction) -> list[Tensor]:
        states, rows = direction.start, []
        for number in range(steps):
            *states, y = direction.turn(op.constant(number), states)
            rows.append(op.Unsqueeze(y, [0]))
        return [*states, op.Concat(*rows, axis=0)]

    return _recurrence(node, op, run)
