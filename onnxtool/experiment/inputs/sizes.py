"""Chooses the open sizes of made-up inputs, and other sizes to try where a model fails at those."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from onnx import TypeProto

from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import Dim, dtype_of, is_float, shape_of, static_shape

# Sizes by the role of an axis, or by an input's name and axis. A role in place of a size means "as that".
Choice = Mapping[Any, Any]

LENGTH, SAMPLES = 8, 16_000
# A "signal" is the last axis of floats, such as frames or features. A "length" is any other axis.
_USUAL = {
    "batch": 1,
    "channels": 3,
    "side": 64,
    "audio": SAMPLES,
    "signal": LENGTH,
    "length": LENGTH,
    "past": LENGTH,
}
_SIDES = (224, 256, 384, 512, 640, 32, 28)
_SIGNALS = (512, 3000, 128)
_LENGTHS = (64, 512, 4, 2)  # no more, since attention grows with the square
_HINTS = 6


class Sizes:
    """The shape of each input. Axes of one name get one size, which a `given` input may have set."""

    def __init__(self, graph: Graph, given: Mapping[str, Any], choice: Choice) -> None:
        self.graph, self.choice = graph, {**_USUAL, **choice}
        self.named: dict[str, int] = {}
        for value in graph.inputs:
            actual = getattr(given.get(value.name), "shape", ())
            for dim, size in zip(shape_of(value.declared) or (), actual, strict=False):
                if isinstance(dim, str):
                    self.named.setdefault(dim, size)
        self._size_the_mask()
        self.shapes = {value.name: self._shape(value) for value in graph.inputs if value.name not in given}
        self.elements = sum(map(math.prod, self.shapes.values()))

    def _size_the_mask(self) -> None:
        """A decoder's mask covers the cached tokens and the new ones, whatever its length is called."""

        def find(pattern: str, axis: int) -> tuple[Value, Dim, int] | None:
            for value in self.graph.inputs:
                dims = _dims(value)
                if len(dims) >= max(axis + 1, -axis) and re.search(pattern, f"{value.name} {dims[axis]}"):
                    return value, dims[axis], axis % len(dims)
            return None

        mask, new = find("^attention_mask ", -1), find("^(input_ids|inputs_embeds) ", 1)
        cache = find(r"^(?!.*encoder).*\bpast", -2)
        if mask and new and cache and isinstance(mask[1], str) and mask[1] not in (new[1], cache[1]):
            self.named.setdefault(mask[1], self._size(*new) + self._size(*cache))

    def _shape(self, value: Value) -> tuple[int, ...]:
        return tuple(self._size(value, dim, axis) for axis, dim in enumerate(_dims(value)))

    def _size(self, value: Value, dim: Dim, axis: int) -> int:
        if isinstance(dim, int):
            return dim
        if dim in self.named:
            return self.named[dim]
        if dim and "+" in dim:  # such as "past_length + length"
            terms = [term.strip() for term in dim.split("+")]
            return sum(self._size(value, int(t) if t.isdecimal() else t, axis) for t in terms)
        role = _role(value, dim or "", axis)
        size = self.choice.get((value.name, axis), self.choice[role])
        if role == "channels":
            size = _channels(value) or size
        number = int(self.choice.get(size, size))
        return self.named.setdefault(dim, number) if dim else number


def alternatives(graph: Graph) -> Iterator[Choice]:
    """The likeliest first. Exporters leave sizes open that a table or a dense layer has in fact fixed."""
    yield {"past": 0}
    hints = {}
    for value in graph.inputs:
        roles = {
            i: _role(value, dim or "", i) for i, dim in enumerate(_dims(value)) if not isinstance(dim, int)
        }
        if axes := [axis for axis, role in roles.items() if role in ("signal", "length", "audio")]:
            hints[value.name, axes[-1]] = list(dict.fromkeys(_hints(graph, value, roles[axes[-1]])))
    yield from ({"side": side} for side in _SIDES)
    for rank in range(_HINTS):
        yield {place: found[min(rank, len(found) - 1)] for place, found in hints.items() if found}
    yield from ({"signal": size, "audio": size} for size in _SIGNALS)
    if all((_channels(value) or 1) <= 2 for value in graph.inputs):  # a waveform, not a spectrogram
        yield {"signal": SAMPLES}
    yield from ({"signal": size, "length": size} for size in _LENGTHS)
    # An inner axis without a telling name may be the batch.
    yield from ({"signal": size, "length": "batch"} for size in (LENGTH, *_SIGNALS))


def _tensor_in(type_: TypeProto | None) -> TypeProto | None:
    """The type of the tensors that a sequence or an optional holds."""
    kind = type_.WhichOneof("value") if type_ is not None else None
    return _tensor_in(getattr(type_, kind).elem_type) if kind in ("optional_type", "sequence_type") else type_


def _dims(value: Value) -> tuple[Dim, ...]:
    dims = shape_of(_tensor_in(value.declared))
    return (1, None) if dims is None else dims


def _role(value: Value, name: str, axis: int) -> str:
    word, dims = name.lower(), _dims(value)
    last = axis == len(dims) - 1
    if "batch" in word or (axis == 0 and not last and not re.search("seq|len|time", word)):
        return "batch"
    if (len(dims), axis, name) == (3, 1, "") and re.fullmatch(r"(?i)(.*state|[hc])[_\d]*(in)?", value.name):
        return "batch"  # the state of a recurrent network, whose layers come first
    if last and re.search("sample|audio|wave", f"{word} {value.name.lower()}"):
        return "audio"
    if axis == 1 and _channels(value):
        return "channels"
    if "past" in word:
        return "past"
    if len(dims) < 4 or re.search("seq|len", word):
        return "signal" if last and is_float(dtype_of(value.declared)) else "length"
    return "channels" if "channel" in word or (axis == 1 and dims[-1] not in (1, 3)) else "side"


def _channels(value: Value) -> int | None:
    """How many channels a Conv takes that reads `value` as it is."""
    same = [value, *(v for node in value.consumers if node.op == "Cast" for v in node.writes)]
    for node in (node for each in same for node in each.consumers):
        if node.op == "Conv" and node.inputs[1:] and node.inputs[0] in same and node.inputs[1]:
            weight = node.inputs[1].constant
            groups = next((a.i for a in node.proto.attribute if a.name == "group"), 1)
            return weight.dims[1] * groups if weight is not None and weight.dims[1:] else None
    return None


def _hints(graph: Graph, start: Value, role: str) -> Iterator[int]:
    """The sizes that the first nodes behind an input speak of."""
    nodes, largest = list(start.consumers), max(_LENGTHS if role == "length" else [1 << 20])
    for node in itertools.islice(nodes, 32):
        yield from (size for size in _spoken_of(graph, node) if 1 < size <= largest)
        nodes += (later for value in node.writes for later in value.consumers if later not in nodes)


def _spoken_of(graph: Graph, node: Node) -> Iterator[int]:
    lists = {a.name: a.ints or a.floats for a in node.proto.attribute}
    if features := lists.get("nodes_featureids"):
        yield int(max(features)) + 1
    for name in ("scale", "offset", "imputed_value_floats", "coefficients"):
        if numbers := lists.get(name):
            yield len(numbers) // (len(lists.get("intercepts", ())) or 1)
    if (vectors := lists.get("support_vectors")) and (counts := lists.get("vectors_per_class")):
        yield len(vectors) // int(sum(counts) or 1)
    for value in node.reads:
        if value.constant is None or node.op == "Conv":
            continue
        if node.op == "Reshape" and value is not node.inputs[0]:
            sizes = [int(size) for size in graph.array(value).flat if size > 0]
            yield from (*sizes, math.prod(sizes))
        elif node.op != "Gather":
            yield from static_shape(graph.types.get(value)) or ()
