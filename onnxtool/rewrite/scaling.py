"""Keeps a model's tensors within the range of float16, by carrying the large ones at a power of two less.

Sums, products, powers and norms commute with such a factor, so no result changes. Any other node gets its
inputs at their true size.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.io.stash import Stash
from onnxtool.graph.types import dtype_of
from onnxtool.rewrite.names import Names
from onnxtool.rewrite.tensor import Declined

Peaks = Callable[[Value], float]  # the largest magnitude that a tensor was seen to have; 0 if unknown

_TOP = 14  # tensors stay below this power of two, which leaves a factor of four for other inputs
_SUMS = {"Add", "Sub", "Sum", "Mean", "Max", "Min", "Concat", "Where"}
_LINEAR = set(
    """Identity Cast Reshape Transpose Squeeze Unsqueeze Flatten Slice Split Gather Expand Tile Relu LeakyRelu
    Neg Abs ReduceMean ReduceSum ReduceMax ReduceMin ReduceL1 ReduceL2 MaxPool AveragePool GlobalAveragePool
    GlobalMaxPool""".split()  # noqa: SIM905
)
_PRODUCTS = {"Mul", "MatMul", "Gemm", "Conv", "ConvTranspose"}
_POWERS = {"Sqrt": 0.5, "Reciprocal": -1.0}
_NORMS = {f"{kind}Normalization" for kind in ("Layer", "RMS", "SimplifiedLayer", "Instance", "Group")}


def in_range(graph: Graph, peaks: Peaks) -> Graph:
    scaler = _Scaler(graph, peaks)
    for node in graph.order:
        scaler.add(node)
    if not scaler.changed:
        raise Declined("no tensor is too large for float16")
    return scaler.finish()


class _Scaler:
    """A tensor at the exponent `e` is held as its true value over `2 ** e`."""

    def __init__(self, graph: Graph, peaks: Peaks) -> None:
        self.graph, self.peaks, self.stash = graph, peaks, Stash(graph)
        self.names = Names(value.name for value in graph.index.values)
        self.made = GraphProto()
        self.exponents: dict[Value, int] = {}  # at which each tensor is computed
        self.forms: dict[tuple[Value, int], str] = {}
        self.changed = False

    def add(self, node: Node) -> None:
        floats = [slot for slot, value in enumerate(node.inputs) if value and self._is_float(value)]
        scalable = floats and not node.domain and all(map(self._is_float, node.writes))
        wanted, exponent = (self._plan(node, floats) if scalable else None) or ({}, 0)
        proto = NodeProto()
        proto.CopyFrom(node.proto)
        for captured in node.captures:
            self._at(captured, 0)
        for slot, value in enumerate(node.inputs):
            if value:
                only_measured = node.op in ("Shape", "Size")
                proto.input[slot] = self._at(
                    value, self._held(value) if only_measured else wanted.get(slot, 0)
                )
        if node.op in _NORMS and wanted.get(0):
            epsilon = next((a.f for a in proto.attribute if a.name == "epsilon"), 1e-5)
            rest = [a for a in node.proto.attribute if a.name != "epsilon"]
            del proto.attribute[:]
            proto.attribute.extend([*rest, helper.make_attribute("epsilon", epsilon / 4.0 ** wanted[0])])
        for position, value in enumerate(node.outputs):
            if value and exponent:
                self.exponents[value] = exponent
                proto.output[position] = self.forms[value, exponent] = self.names.new(f"{value.name}_scaled")
        self.made.node.append(proto)
        for value in node.writes:
            if exponent < 0 and 2**-4 <= self.peaks(value) <= 2**_TOP:  # as behind a norm: no need to go on
                self._at(value, 0)
                del self.exponents[value]

    def _plan(self, node: Node, floats: list[int]) -> tuple[dict[int, int], int] | None:
        """The exponents at which a node should take its inputs, and that of its results."""
        held = {slot: self._held(node.inputs[slot]) for slot in floats}  # type: ignore[arg-type]
        least = max(map(self._least, node.writes))
        if node.op in _SUMS or (node.op in _LINEAR and floats == [0]):
            computed = (held[slot] for slot in floats if node.inputs[slot].constant is None)  # type: ignore[union-attr]
            exponent = max(least, max(computed, default=0))
            return dict.fromkeys(floats, exponent), exponent
        if node.op in _PRODUCTS and floats[:2] == [0, 1]:
            weight = next((s for s in (1, 0) if node.inputs[s].constant is not None), 0)  # type: ignore[union-attr]
            held[weight] += max(least - held[0] - held[1], 0)
            return held | {2: held[0] + held[1]}, held[0] + held[1]
        if node.op == "Div":
            held[0] += max(least - held[0] + held[1], 0)
            return held, held[0] - held[1]
        if power := self._power(node):
            exponent = max(held[0], math.ceil(least / power)) if power > 0 else held[0]
            exponent += exponent * power % 1 != 0
            return {0: exponent}, round(exponent * power)
        if node.op in _NORMS and len(node.writes) == 1 and node.inputs[0]:
            # A device may square the numbers in float16 too.
            return {0: max(held[0], self._least(node.inputs[0]) + _TOP // 2, 0)}, 0
        return None

    def _power(self, node: Node) -> float | None:
        if node.op == "Pow" and node.reads[1].constant is not None:
            power = self.graph.array(node.reads[1])
            return float(power.flat[0]) if power.size == 1 and power.flat[0] * 2 % 1 == 0 else None
        return _POWERS.get(node.op)

    def _is_float(self, value: Value) -> bool:
        stored = value.constant
        dtype = stored.data_type if isinstance(stored, TensorProto) else dtype_of(self.graph.types.get(value))
        return dtype == TensorProto.FLOAT

    def _held(self, value: Value) -> int:
        return self.exponents.get(value, 0)

    def _least(self, value: Value) -> int:
        """The least exponent at which it fits. It is negative for a tensor that has room to spare."""
        return math.ceil(math.log2(self.peaks(value) or 1)) - _TOP

    def _at(self, value: Value, exponent: int) -> str:
        """The name of a tensor at this exponent, which is made if need be."""
        held = self._held(value)
        if exponent == held == 0:
            return value.name
        if (value, exponent) not in self.forms:
            self.changed = True
            name = self.names.new(f"{value.name}_scaled") if exponent else value.name
            if value.constant is not None:
                self.made.initializer.append(
                    self.stash.put(np.ldexp(self.graph.array(value), -exponent), name)
                )
            else:
                self._multiply(self.forms.get((value, held), value.name), held - exponent, name)
            self.forms[value, exponent] = name
        return self.forms[value, exponent]

    def _multiply(self, source: str, power: int, target: str) -> None:
        """In steps, since the factor must fit float16 too."""
        while power:
            step = max(-_TOP, min(power, _TOP))
            power -= step
            factor, result = self.names.new("factor"), self.names.new(target) if power else target
            self.made.initializer.append(self.stash.put(np.array(2.0**step, np.float32), factor))
            self.made.node.append(helper.make_node("Mul", [source, factor], [result]))
            source = result

    def finish(self) -> Graph:
        for value in self.graph.outputs:
            self._at(value, 0)
        model = self.graph.edit().proto
        main, model.ir_version = model.graph, max(model.ir_version, 4)
        read = {name for node in self.made.node for name in node.input}
        read |= {
            v.name for v in (*self.graph.outputs, *(v for n in self.graph.main.nodes for v in n.captures))
        }
        read |= {info.name for info in main.input}
        written = {name for node in self.made.node for name in node.output}
        kept = GraphProto(
            node=(node for node in self.made.node if node.op_type != "Constant" or node.output[0] in read),
            initializer=(
                tensor for tensor in (*main.initializer, *self.made.initializer) if tensor.name in read
            ),
            value_info=(info for info in main.value_info if info.name in written),
        )
        for field in ("node", "initializer", "value_info"):
            main.ClearField(field)
        main.MergeFrom(kept)
        return self.stash.graph(model)
