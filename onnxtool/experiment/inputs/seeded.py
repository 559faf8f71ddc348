"""Made-up inputs that a model is likely to accept, chosen by what reads them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from onnxtool.core.errors import InputError
from onnxtool.graph import schemas
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import (
    DTYPES,
    Dim,
    bits,
    dtype_name,
    dtype_of,
    is_float,
    shape_of,
    static_shape,
    type_of,
    type_text,
)

MAX_ELEMENTS = 1 << 28

_LENGTH, _SIDE, _CHANNELS, _SAMPLES = 8, 64, 3, 16_000
# Ops whose output holds the numbers of their first input, and those that mix in other inputs.
_PASSING = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_JOINING = {"Concat", "Where"}
_DOMAINS = {
    **dict.fromkeys(("Log", "Sqrt", "Pow", "Reciprocal", "ReduceLogSum"), (0.5, 1.5)),
    **dict.fromkeys(("Acos", "Asin", "Atanh", "Bernoulli"), (0.1, 0.9)),
    "Acosh": (1.5, 3.0),
}
_WORDS = np.array(["one", "two", "three", "four", "five"], object)


class Unseeded(InputError):
    """No value can be made up for an input."""


def completed(graph: Graph, given: Mapping[str, Any], seed: int, side: int | None = None) -> dict[str, Any]:
    """`given`, and a value for each other input, with sizes that agree with those of the given ones.

    `side` is for the open sides of an image, and the open length of a spectrogram.
    """
    maker = _Maker(graph, given, side)
    return {
        value.name: given[value.name]
        if value.name in given
        else maker.make(value, value.declared, np.random.default_rng([seed, position]))
        for position, value in enumerate(graph.inputs)
    }


def free_images(graph: Graph, given: Mapping[str, Any]) -> dict[str, int]:
    """The rank of each input whose made-up shape depends on `side`."""
    small, large = _Maker(graph, given, 1), _Maker(graph, given, 2)
    shapes = {v.name: (small.shape(v, v.declared), large.shape(v, v.declared)) for v in graph.inputs}
    return {name: len(one) for name, (one, other) in shapes.items() if one != other and name not in given}


class _Maker:
    def __init__(self, graph: Graph, given: Mapping[str, Any], side: int | None) -> None:
        self.graph, self.side = graph, side
        self.sizes: dict[str, int] = {}
        for value in graph.inputs:
            actual = getattr(given.get(value.name), "shape", ())
            for dim, size in zip(shape_of(value.declared) or (), actual, strict=False):
                if isinstance(dim, str):
                    self.sizes.setdefault(dim, size)
        self._size_the_mask()

    def _size_the_mask(self) -> None:
        """A decoder's mask covers the cached tokens and the new ones, whatever its length is called."""

        def find(pattern: str, axis: int) -> tuple[Value, Dim, int, tuple[Dim, ...]] | None:
            for value in self.graph.inputs:
                dims = shape_of(value.declared) or ()
                if re.match(pattern, value.name) and len(dims) >= max(axis + 1, -axis):
                    return value, dims[axis], axis % len(dims), dims
            return None

        mask, new = find("attention_mask$", -1), find("input_ids$|inputs_embeds$", 1)
        cache = find(r"past(?!.*encoder)", -2)
        if mask and new and cache and isinstance(mask[1], str) and mask[1] not in (new[1], cache[1]):
            self.sizes.setdefault(mask[1], self._size(*new) + self._size(*cache))

    def make(self, value: Value, type_: TypeProto | None, random: np.random.Generator) -> Any:
        if type_ is not None and type_.HasField("optional_type"):
            return self.make(value, type_.optional_type.elem_type, random)
        if type_ is not None and type_.HasField("sequence_type"):
            return [self.make(value, type_.sequence_type.elem_type, random) for _ in range(3)]
        dtype, shape = dtype_of(type_), self.shape(value, type_)
        if dtype not in DTYPES.values() or math.prod(shape) > MAX_ELEMENTS:
            raise Unseeded(
                f"Cannot make up a value for {value.name}, which is {type_text(type_)}. Pass it in `inputs`."
            )
        if dtype == TensorProto.STRING:
            return np.asarray(random.choice(_WORDS, shape), object)
        if "mask" in value.name.lower():
            numbers: Any = np.ones(shape)
        elif dtype == TensorProto.BOOL:
            numbers = random.random(shape) < 0.5 if math.prod(shape) > 1 else np.ones(shape)
        elif is_float(dtype) or "complex" in dtype_name(dtype):
            numbers = _floats(value, shape, random)
        else:
            numbers = self._integers(value, dtype, shape, random)
        return np.asarray(numbers).astype(helper.tensor_dtype_to_np_dtype(dtype))

    def shape(self, value: Value, type_: TypeProto | None) -> tuple[int, ...]:
        dims = shape_of(type_)
        if dims is None:
            return (1, _LENGTH)
        return tuple(self._size(value, dim, axis, dims) for axis, dim in enumerate(dims))

    def _size(self, value: Value, dim: Dim, axis: int, dims: tuple[Dim, ...]) -> int:
        if isinstance(dim, int):
            return dim
        if dim in self.sizes:
            return self.sizes[dim]
        if dim and "+" in dim:  # such as "past_length + length"
            terms = [term.strip() for term in dim.split("+")]
            return sum(self._size(value, int(t) if t.isdecimal() else t, axis, dims) for t in terms)
        word = (dim or "").lower()
        if "batch" in word or (axis == 0 and len(dims) > 1 and not re.search("seq|len|time", word)):
            size = 1
        elif re.search("sample|audio|wave", f"{word} {value.name.lower()}") and axis == len(dims) - 1:
            size = _SAMPLES
        elif (channels := _channels(value)) and axis == 1:
            size = channels
        elif len(dims) < 4 or re.search("seq|len|past", word):
            size = (channels and self.side) or _LENGTH
        elif "channel" in word or (axis == 1 and dims[-1] not in (1, 3)):
            size = _CHANNELS
        else:
            size = self.side or _SIDE
        return self.sizes.setdefault(dim, size) if dim else size

    def _integers(self, value: Value, dtype: int, shape: tuple[int, ...], random: np.random.Generator) -> Any:
        signed = dtype_name(dtype).startswith("int")
        top = 2 ** (bits(dtype) - signed)
        uses = list(_uses(value))
        if limits := [limit for use in uses if (limit := self._limit(*use))]:
            if "position" in value.name.lower() and shape:
                return np.broadcast_to(np.arange(shape[-1]) % min(limits), shape)
            return random.integers(0, min(*limits, top), shape)
        for node, role in uses:
            if role in ("axes", "axis", "starts", "start", "pads", "position"):
                return np.arange(math.prod(shape)).reshape(shape) * (role == "axes")
            if role == "shape" or node.op == "ConstantOfShape":
                wanted = static_shape(self.graph.types.get(node.writes[0])) if node.writes else None
                if wanted is not None and shape == (len(wanted),):
                    return wanted
                if node.op == "Reshape" and len(shape) == 1 and shape[0]:
                    return [1] * (shape[0] - 1) + [-1]
            if role in ("shape", "steps", "delta", "K", "sequence_lens"):
                return np.ones(shape)
        if "position_id" in value.name.lower() and shape:
            return np.broadcast_to(np.arange(shape[-1]), shape)
        if "length" in value.name.lower():
            return np.full(shape, min(_LENGTH, top - 1))
        if value.name.lower() in ("sr", "sample_rate", "sampling_rate"):
            return np.full(shape, _SAMPLES)
        if bits(dtype) > 8 and any(not schemas.schema_of(node) for node, _ in uses):
            return random.integers(0, 2, shape)  # an op that we do not know may look them up in any table
        # Bytes are data, such as pixels; wider integers are more often counts or divisors.
        return random.integers(1, top if bits(dtype) <= 8 else 5, shape)

    def _limit(self, node: Node, role: str) -> int | None:
        """How many things there are to choose from, if `node` reads an index here."""
        if role not in ("indices", "target", "labels", "batch_indices", "position_ids"):
            return None
        data = node.inputs[0]
        if node.op == "OneHot" or data is None:
            return 2
        stored = data.constant
        dims = shape_of(type_of(stored) if stored is not None else self.graph.types.get(data)) or ()
        axis = next((a.i for a in node.proto.attribute if a.name == "axis"), 0)
        if node.op in ("Gather", "GatherElements", "ScatterElements") and -len(dims) <= axis < len(dims):
            dims = (dims[axis],)
        return min((dim if isinstance(dim, int) else 1 for dim in dims), default=1)


def _channels(value: Value) -> int | None:
    """How many channels a Conv takes that reads `value` as it is."""
    same = [value, *(v for node in value.consumers if node.op == "Cast" for v in node.writes)]
    for node in (node for each in same for node in each.consumers):
        if node.op == "Conv" and node.inputs[1:] and node.inputs[0] in same and node.inputs[1]:
            weight = node.inputs[1].constant
            groups = next((a.i for a in node.proto.attribute if a.name == "group"), 1)
            return weight.dims[1] * groups if weight is not None and weight.dims[1:] else None
    return None


def _floats(value: Value, shape: tuple[int, ...], random: np.random.Generator) -> Any:
    for node, role in _uses(value):
        if node.op in _DOMAINS:
            return random.uniform(*_DOMAINS[node.op], shape)
        if role == "scales":
            return np.ones(shape)
        if role == "ratio":
            return np.full(shape, 0.5)
        if role.endswith(("var", "_scale")) or (node.op, role) == ("Div", "B"):
            return random.uniform(0.5, 1.5, shape) if math.prod(shape) > 1 else np.ones(shape)
    # A lone number is usually a factor, such as a speed or a temperature.
    return random.uniform(-1, 1, shape) if math.prod(shape) > 1 else np.ones(shape)


def _uses(start: Value) -> Iterator[tuple[Node, str]]:
    """Each node that the numbers of `start` reach unchanged, with its schema's name for that input."""
    values, seen = [start], {start}
    for value in values:
        for node in value.consumers:
            schema = schemas.schema_of(node)
            for position in (i for i, item in enumerate(node.inputs) if item is value):
                if node.function:
                    onward = node.function.inputs[position : position + 1]
                elif node.op in _JOINING or (node.op in _PASSING and position == 0):
                    onward = node.writes
                else:
                    formal = schemas.parameter(schema.inputs, position) if schema else None
                    yield node, formal.name if formal else ""
                    continue
                values += [item for item in onward if item not in seen]
                seen.update(onward)
