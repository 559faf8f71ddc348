"""Finds which tensor of the original each tensor of a converted model stands for.

Both models are stripped to the nodes that compute, and paired as `diff` pairs them. A pair of nodes suggests
that its results match, and its operands too. Where a tool has fused or split nodes the two disagree, and the
values of one run decide. Those cannot decide alone: behind an overflow or a bad scale, none is right.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from onnx import helper

from onnxtool.experiment.closeness import onnx_dtype
from onnxtool.experiment.values import Values
from onnxtool.graph.analysis.constants import known_before_running
from onnxtool.graph.content import Content
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.pairing import pair
from onnxtool.graph.types import is_float
from onnxtool.precision.accuracy import decibels
from onnxtool.precision.coding import Coding, float_form, is_unscaled, recoded
from onnxtool.precision.halves import dtype_in

CLAMPS = ("Relu", "Clip")  # quantizers drop these, since their own range has the same effect
_FOLDED = (*CLAMPS, "BatchNormalization", "Add", "Dropout")  # what tools fold into the node before
_ALIKE = 15.0  # decibels, from which two tensors are the same by their values alone
_STRUCTURE = 6.0  # by so many decibels must another tensor be closer, to win against the structure


class Side:
    """A model with the values of one run, which are known by name."""

    def __init__(self, graph: Graph, values: Values, names: Mapping[str, Any], *, converted: bool) -> None:
        self.graph, self._values, self._names = graph, values, names
        self.stored = known_before_running(graph, lambda value: False)
        self.nodes = [node for node in graph.order if node in graph.live]
        self.source: dict[Value, Value] = {}  # for a recoded tensor, the one that was computed or fed
        for node in self.nodes:
            if (read := recoded(node, self.dtype)) and (
                converted or self.dtype(read) == self.dtype(node.writes[0])
            ):
                self.source[node.writes[0]] = self.root(read)

    def root(self, value: Value) -> Value:
        return self.source.get(value, value)

    def has(self, value: Value) -> bool:
        return self._names.get(value.name) in self._values

    def value(self, value: Value) -> Any:
        if value.constant is not None:
            return self.graph.array(value)
        return self._values.get(self._names.get(value.name))

    def shape(self, value: Value) -> tuple[int, ...] | None:
        return (
            getattr(self._values.outline(self._names[value.name]), "shape", None) if self.has(value) else None
        )

    def dtype(self, value: Value) -> int:
        if value.scope is not self.graph.main or self.shape(value) is None:
            return dtype_in(self.graph, value)
        return onnx_dtype(self._values.outline(self._names[value.name]).dtype)

    def coding(self, value: Value) -> Coding | None:
        return Coding.of(value, self.dtype)

    def is_legible(self, value: Value) -> bool:
        """Whether it holds real numbers, or codes with a stored scale."""
        return not is_unscaled(value) and (is_float(self.dtype(value)) or bool(self.coding(value)))

    def real(self, value: Value) -> Any:
        """Its numbers, whatever their format."""
        item = self.value(value)
        if isinstance(item, np.ndarray) and (coding := self.coding(value)):
            return item if (real := coding.decode(self.graph, item)) is None else real
        return item

    def operands(self, node: Node) -> list[Value]:
        """What a node reads, but for weights, scales and zero points."""
        return [value for value in node.reads if value not in self.stored and value not in self._dynamic]

    @cached_property
    def _dynamic(self) -> set[Value]:
        """The scales and zero points that are computed while running."""
        found: set[Value] = set()
        for node in self.nodes:
            if node.op == "DynamicQuantizeLinear":
                found.update(node.writes[1:])
            elif not found.isdisjoint(node.reads) and all(v in found or v in self.stored for v in node.reads):
                found.update(node.writes)
        return found

    @cached_property
    def computing(self) -> list[Node]:
        return [node for node in self.nodes if self.operands(node) and node.writes[0] not in self.source]

    def skeleton(self) -> Graph:
        """A node for each of `computing`, with its op in floats and the shape of its result."""
        nodes = [
            helper.make_node(
                f"{float_form(node)} of {len(self.operands(node))}",  # a bias is no residual sum
                [self.root(value).name for value in self.operands(node)],
                [value.name for value in node.writes],
                node.name,
                shape=str(self.shape(node.writes[0])),
            )
            for node in self.computing
        ]
        ends = ([self.root(value).name for value in side] for side in (self.graph.inputs, self.graph.outputs))
        inputs, outputs = ([helper.make_empty_tensor_value_info(name) for name in names] for names in ends)
        return OnnxGraph.of(helper.make_model(helper.make_graph(nodes, "skeleton", inputs, outputs)))


def link(converted: Side, original: Side, ends: Mapping[Value, Value]) -> dict[Value, Value]:
    """For the root of each matched tensor, the original's. `ends` pairs the inputs and outputs."""
    return _Linker(converted, original).run(ends)


class _Linker:
    def __init__(self, own: Side, theirs: Side) -> None:
        self.own, self.theirs = own, theirs
        paired = pair(*(Content(side.skeleton(), weights=False) for side in (own, theirs))).nodes
        self.nodes = {own.computing[a.id]: theirs.computing[b.id] for a, b in paired.items()}
        self.paired = {*self.nodes, *self.nodes.values()}
        # The last format of a tensor is the one that its readers get.
        self.last = {root: value for value, root in own.source.items() if own.is_legible(value)}

    def run(self, ends: Mapping[Value, Value]) -> dict[Value, Value]:
        links = {self.own.root(a): self.theirs.root(b) for a, b in ends.items()}
        read, written = dict.fromkeys(self._by_readers()), dict.fromkeys(self._by_writers())
        roots = {value.name: self.theirs.root(value) for node in self.theirs.nodes for value in node.writes}
        values = (value for node in self.own.nodes for value in node.writes if value not in self.own.stored)
        named = dict.fromkeys((self.own.root(v), roots[v.name]) for v in values if v.name in roots)
        # Names count if the tool has kept them: another export numbers its tensors anew.
        names_hold = 2 * len(named.keys() & written.keys()) > len(written)
        disputed = {value for both in read for value in both}
        scores = {}
        for a, b in filter(self._can_match, read | written | named):
            sure = self._has_same_writer(a, b) if (a, b) in read else disputed.isdisjoint((a, b))
            sure = (sure and ((a, b) in read or (a, b) in written)) or (names_hold and (a, b) in named)
            closeness = self._closeness(a, b)
            if sure or closeness >= _ALIKE:
                scores[a, b] = closeness + _STRUCTURE * sure + ((a, b) in read) / 10
        taken = set(links.values())
        for a, b in sorted(scores, key=lambda both: -scores[both]):
            if a not in links and b not in taken:
                links[a] = b
                taken.add(b)
        return links

    def _by_readers(self) -> Iterator[tuple[Value, Value]]:
        for node, twin in self.nodes.items():
            ours, theirs = self.own.operands(node), self.theirs.operands(twin)
            if len(ours) == len(theirs):
                yield from zip(map(self.own.root, ours), map(self.theirs.root, theirs), strict=True)

    def _by_writers(self) -> Iterator[tuple[Value, Value]]:
        for node, twin in self.nodes.items():
            yield from zip(node.writes, twin.writes, strict=False)

    def _can_match(self, both: tuple[Value, Value]) -> bool:
        a, b = self.last.get(both[0], both[0]), both[1]
        if (shape := self.theirs.shape(b)) is None or b in self.theirs.stored:
            return False
        if self.own.has(a) and self.own.shape(a) != shape:  # it has no value behind a node that fails
            return False
        return (
            self.own.is_legible(a)
            if is_float(self.theirs.dtype(b))
            else self.own.dtype(a) == self.theirs.dtype(b)
        )

    def _has_same_writer(self, a: Value, b: Value) -> bool:
        """But for the nodes that one side has folded into that writer."""
        a, b = self._unfolded(self.own, a, ("Add",)), self._unfolded(self.theirs, b, _FOLDED)
        return a.producer is not None and self.nodes.get(a.producer) is b.producer

    def _unfolded(self, side: Side, value: Value, ops: tuple[str, ...]) -> Value:
        while (node := value.producer) and node not in self.paired and float_form(node) in ops:
            if len(operands := side.operands(node)) != 1:
                break
            value = side.root(operands[0])
        return value

    def _closeness(self, a: Value, b: Value) -> float:
        actual = self.own.real(self.last.get(a, a))
        return 0.0 if actual is None else float(np.clip(snr(actual, self.theirs.value(b)), 0, 60))


def snr(actual: Any, expected: Any) -> float:
    """In decibels, where the original's numbers are finite."""
    if expected.dtype.kind in "OSUT":
        return np.inf if np.array_equal(actual, expected) else -np.inf
    with np.errstate(all="ignore"):
        wanted = np.nan_to_num(expected.astype(np.float32).ravel(), posinf=0, neginf=0)
        gaps = np.where(np.isfinite(expected).ravel(), actual.astype(np.float32).ravel() - wanted, 0)
        top = np.abs(wanted).max(initial=0) or 1.0
        noise = np.sum((gaps / top) ** 2) / (np.sum((wanted / top) ** 2) or 1.0)
    return decibels(float(noise)) if np.isfinite(noise) else -np.inf
