"""Made-up inputs that a model is likely to accept, chosen by what reads them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from onnxtool.core.errors import InputError
from onnxtool.experiment.inputs.sizes import LENGTH, SAMPLES, Choice, Sizes
from onnxtool.graph import schemas
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import (
    DTYPES,
    bits,
    dtype_name,
    dtype_of,
    is_float,
    shape_of,
    static_shape,
    type_of,
    type_text,
)

MAX_ELEMENTS = 1 << 28  # in all inputs together
SPANS = ((-1.0, 1.0), (0.0, 1.0), (-10.0, 10.0), (0.0, 255.0), (-1000.0, 1000.0), (-0.01, 0.01))

# Ops whose output holds the numbers of their first input, and those that mix in other inputs.
_PASSING = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_JOINING = {"Concat", "Where"}
_DOMAINS = {
    **dict.fromkeys(("Log", "Sqrt", "Pow", "Reciprocal", "ReduceLogSum"), (0.5, 1.5)),
    **dict.fromkeys(("Acos", "Asin", "Atanh", "Bernoulli"), (0.1, 0.9)),
    "Acosh": (1.5, 3.0),
}
_ITEMS = 3  # in a sequence
_WORDS = np.array(["one", "two", "three", "four", "five"], object)


class Unseeded(InputError):
    """No value can be made up for an input."""


@dataclass(frozen=True)
class Recipe:
    """`span` is the range of floats. The last element of each input in `cleared` is False or 0."""

    seed: int
    sizes: Choice = field(default_factory=dict)
    span: tuple[float, float] = SPANS[0]
    cleared: frozenset[str] = frozenset()


def completed(graph: Graph, given: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    """`given`, and a value for each other input, with sizes that agree with those of the given ones."""
    maker = _Maker(graph, Sizes(graph, given, recipe.sizes).shapes, recipe)
    wanted = {
        v: _tensors(v.declared) * math.prod(maker.shapes[v.name]) for v in graph.inputs if v.name not in given
    }
    if (total := sum(wanted.values())) > MAX_ELEMENTS:
        largest = max(wanted, key=wanted.__getitem__)
        raise Unseeded(
            f"Cannot make up {total:,} numbers for the inputs: the limit is {MAX_ELEMENTS:,}. The largest is "
            f"{largest.name}, which is {type_text(largest.declared)}. Pass it in `inputs`."
        )
    return {
        value.name: given[value.name]
        if value.name in given
        else maker.make(value, value.declared, np.random.default_rng([recipe.seed, position]))
        for position, value in enumerate(graph.inputs)
    }


def _tensors(type_: TypeProto | None) -> int:
    kind = type_.WhichOneof("value") if type_ is not None else None
    if kind not in ("optional_type", "sequence_type"):
        return 1
    return _tensors(getattr(type_, kind).elem_type) * (_ITEMS if kind == "sequence_type" else 1)


@dataclass
class _Maker:
    graph: Graph
    shapes: Mapping[str, tuple[int, ...]]
    recipe: Recipe

    def make(self, value: Value, type_: TypeProto | None, random: np.random.Generator) -> Any:
        if type_ is not None and type_.HasField("optional_type"):
            return self.make(value, type_.optional_type.elem_type, random)
        if type_ is not None and type_.HasField("sequence_type"):
            return [self.make(value, type_.sequence_type.elem_type, random) for _ in range(_ITEMS)]
        dtype, shape = dtype_of(type_), self.shapes[value.name]
        if dtype not in DTYPES.values():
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
            numbers = _floats(value, shape, self.recipe.span, random)
        else:
            numbers = self._integers(value, dtype, shape, random)
        array = np.asarray(numbers).astype(helper.tensor_dtype_to_np_dtype(dtype), order="C")
        if value.name in self.recipe.cleared and array.size:
            array.flat[-1] = 0
        return array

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
            return np.full(shape, min(LENGTH, top - 1))
        if value.name.lower() in ("sr", "sample_rate", "sampling_rate"):
            return np.full(shape, SAMPLES)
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


def _floats(
    value: Value, shape: tuple[int, ...], span: tuple[float, float], random: np.random.Generator
) -> Any:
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
    return random.uniform(*span, shape) if math.prod(shape) > 1 or span != SPANS[0] else np.ones(shape)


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
