"""Copies of a one-node model that differ from it in one thing. Runs in the worker."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, TypeProto, helper, numpy_helper

from onnxtool.core.errors import ModelError
from onnxtool.core.problems import Cause
from onnxtool.diagnose.check.conformity import retyped
from onnxtool.graph import mend, schemas, walk
from onnxtool.graph.analysis.shapes import declared_types
from onnxtool.graph.analysis.validation import node_fault
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Index, Node, standard
from onnxtool.graph.io.weights import is_small_and_external, location, zeros
from onnxtool.graph.text import attribute_texts
from onnxtool.graph.types import (
    Dim,
    bits,
    dtype_name,
    dtype_of,
    is_tensor,
    shape_of,
    static_shape,
    type_text,
)
from onnxtool.rewrite import edit
from onnxtool.rewrite.moves import converted
from onnxtool.rewrite.rules.text import PORTABLE_LOCALE
from onnxtool.rewrite.tensor import Declined

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")
_STAND_INS = [TensorProto.FLOAT, TensorProto.INT64, TensorProto.INT32, TensorProto.INT8, TensorProto.UINT8]
_FILLS: list[Callable[[int], Any]] = [np.ones, np.arange, np.zeros]
_MAX_PER_CHANGE = 3
_MAX_CONSTANT = 1 << 16
_MAX_SETTING = 4096  # bytes; a larger attribute holds data, such as a forest's thresholds


@dataclass(frozen=True)
class Variation:
    """If `model` compiles, the original is refused for `cause`, as `message` says."""

    cause: Cause
    message: str
    model: ModelProto


def variations(probe: Graph, kind: str) -> list[Variation]:
    """The valid variations of one of `KINDS`, in the order in which to try them."""
    found: list[Variation] = []
    for choices in _KINDS[kind](probe, probe.nodes[0]):
        typed = (Variation(v.cause, v.message, model) for v in choices if (model := retyped(v.model)))
        found += itertools.islice(typed, _MAX_PER_CHANGE)
    return found


def _element(type_: TypeProto) -> TypeProto:
    """The type inside any sequences and optionals."""
    while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type_ = getattr(type_, kind).elem_type
    return type_


def _types(model: ModelProto) -> Iterator[tuple[str, TypeProto]]:
    """The name and tensor type of everything that has one stated."""
    graphs = [graph for graph in walk.graphs(model.graph) if isinstance(graph, onnx.GraphProto)]
    for info in (info for graph in graphs for info in (*graph.input, *graph.output, *graph.value_info)):
        if is_tensor(type_ := _element(info.type)):
            yield info.name, type_


def _with_dtypes(probe: Graph, swaps: dict[int, int]) -> ModelProto:
    """Types swapped wherever the op allows it: a condition stays bool, and indices stay integers."""
    node, model = probe.nodes[0], probe.edit().proto
    allowed = {value.name: schemas.allowed_dtypes(node, i) for i, value in enumerate(node.inputs) if value}

    def swapped(name: str, dtype: int) -> int:
        new = swaps.get(dtype, dtype)
        return new if new in (allowed.get(name) or [new]) else dtype

    for name, type_ in _types(model):
        type_.tensor_type.elem_type = swapped(name, dtype_of(type_))
    for tensor in walk.tensors(model):
        if (dtype := swapped(tensor.name, tensor.data_type)) == tensor.data_type:
            continue
        new = zeros(tensor.name, tensor.dims, dtype)
        if location(tensor) is None:
            with contextlib.suppress(ValueError, TypeError, ModelError), np.errstate(all="ignore"):
                data = probe.weights.array(tensor).astype(helper.tensor_dtype_to_np_dtype(dtype))
                new = numpy_helper.from_array(data, tensor.name)
        tensor.CopyFrom(new)
    for attribute in model.graph.node[0].attribute:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i in swaps:
            attribute.i = swaps[attribute.i]
    return model


def _dtype_swaps(probe: Graph) -> Iterator[Iterator[tuple[str, str, ModelProto]]]:
    """Each type alone, then all the uncommon ones at once; with the old and the new types in words."""
    used = [dtype_of(type_) for _, type_ in _types(probe.proto)]
    used += [tensor.data_type for tensor in walk.tensors(probe.proto)]
    odd = [dtype for dtype in dict.fromkeys(used) if dtype not in (0, TensorProto.FLOAT)]
    rare = [dtype for dtype in odd if dtype not in _STAND_INS]

    def choices(dtypes: list[int]) -> Iterator[tuple[str, str, ModelProto]]:
        for others in itertools.product(_STAND_INS, repeat=len(dtypes)):
            model = _with_dtypes(probe, dict(zip(dtypes, others, strict=True)))
            if model != probe.proto:
                yield _listed(dtypes), _listed(others), model

    yield from (choices([dtype]) for dtype in dict.fromkeys([*rare, *odd]))
    if 1 < len(rare) <= 3:
        yield choices(rare)


def _listed(dtypes: Iterable[int]) -> str:
    return " and ".join(dict.fromkeys(map(dtype_name, dtypes)))


def _cast_pair(model: ModelProto) -> str:
    index = Index(model)
    node, types = index.nodes[0], declared_types(index)
    to = [attribute.i for attribute in node.proto.attribute if attribute.name == "to"]
    return " to ".join(map(dtype_name, [*(dtype_of(types.get(value)) for value in node.reads), *to]))


def _dtypes(probe: Graph, node: Node) -> Iterator[Iterator[Variation]]:
    def said(old: str, new: str, model: ModelProto) -> str:
        if node.op in ("Cast", "CastLike") and not node.domain:  # each of its two types may be fine alone
            old, new = _cast_pair(probe.proto), _cast_pair(model)
        return f"No {node.op} kernel for {old}; {new} has one."

    for choices in _dtype_swaps(probe):
        yield (Variation("dtype", said(*choice), choice[2]) for choice in choices)
    model = probe.edit().proto
    wrapped = [info for info in model.graph.input if _element(info.type) != info.type]
    if wrapped:
        kind = type_text(wrapped[0].type, shape=False)
        for info in wrapped:
            info.type.CopyFrom(TypeProto.FromString(_element(info.type).SerializeToString()))
        yield iter([Variation("dtype", f"No {node.op} kernel for {kind}; a tensor has one.", model)])


def _at_other_opsets(graph: Graph, node: Node) -> Iterator[tuple[int, ModelProto]]:
    """The model at the opset of each other version of its op, the nearest first."""
    firsts = [schema.since_version for schema in schemas.versions(node.op, node.domain)]
    now = max((first for first in firsts if first <= (node.opset or 0)), default=0)
    older = [after - 1 for after in reversed(firsts[1:]) if 7 < after <= now]
    newer = [first for first in firsts if first > now]
    for opset in filter(None, itertools.chain(*itertools.zip_longest(older, newer))):
        moved = graph.edit().proto
        for entry in moved.opset_import:
            if standard(entry.domain) == node.domain:
                entry.version = opset
        if node_fault(Index(moved).nodes[0]):  # its signature changed, so a new label is not enough
            facts = edit.Facts.of(declared_types(graph.index), {})
            try:
                moved = edit.shift(graph, facts, opset, lambda _: [converted]).graph.proto
            except Declined:
                continue
        yield opset, moved


def _opsets(probe: Graph, node: Node) -> Iterator[Iterator[Variation]]:
    yield (
        Variation("opset", f"No {node.op} kernel at opset {node.opset}; opset {opset} has one.", model)
        for opset, model in _at_other_opsets(probe, node)
    )


def _dtypes_and_opsets(probe: Graph, node: Node) -> Iterator[Iterator[Variation]]:
    for choices in _dtype_swaps(probe):
        yield (
            Variation(
                "dtype",
                f"No {node.op} kernel for {old} at opset {node.opset}; {new} at opset {opset} has one.",
                model,
            )
            for old, new, swapped in choices
            for opset, model in itertools.islice(_at_other_opsets(probe.derive(swapped), node), 2)
        )


def _attributes(probe: Graph, node: Node) -> Iterator[Iterator[Variation]]:
    texts = attribute_texts(probe, node)
    formal = schemas.attributes(schema) if (schema := schemas.schema_of(node)) else {}
    data = {a.name for a in node.proto.attribute if a.ByteSize() > _MAX_SETTING}
    free = [name for name in texts if name not in data and not (name in formal and formal[name].required)]
    # A word selects a mode, which is likelier to be refused than a size.
    free.sort(key=lambda name: not texts[name].startswith("'"))
    for names in [[name] for name in free] + ([free] if len(free) > 1 else []):
        model = probe.edit().proto
        kept = [attribute for attribute in node.proto.attribute if attribute.name not in names]
        model.graph.node[0].ClearField("attribute")
        model.graph.node[0].attribute.extend(kept)
        said = ", ".join(f"{name}={texts[name]}" for name in names)
        yield iter(
            [Variation("attribute", f"{node.op} is refused with {said}; the default compiles.", model)]
        )


def _surroundings(probe: Graph, node: Node) -> Iterator[Iterator[Variation]]:
    """What lies outside the model's own file."""
    if names := [tensor.name for tensor in walk.tensors(probe.proto) if is_small_and_external(tensor)]:
        message = f"{node.op} needs {' and '.join(names)} inside the model; here that is external data."
        yield iter([Variation("constant", message, mend.embedded(probe).proto)])
    if node.op == "StringNormalizer":
        model = probe.edit().proto
        kept = [attribute for attribute in node.proto.attribute if attribute.name != "locale"]
        model.graph.node[0].ClearField("attribute")
        model.graph.node[0].attribute.extend([*kept, helper.make_attribute("locale", PORTABLE_LOCALE)])
        own = attribute_texts(probe, node).get("locale", "'en_US.UTF-8'")
        message = f"{node.op} needs the locale {own}, which is missing here; {PORTABLE_LOCALE!r} compiles."
        yield iter([Variation("attribute", message, model)])


def formal_name(node: Node, position: int, side: str = "inputs") -> str:
    schema = schemas.schema_of(node)
    formal = schema and schemas.parameter(getattr(schema, side), position)
    return formal.name if formal else str(position)


def _optionals(probe: Graph, node: Node) -> Iterator[Iterator[Variation]]:
    schema = schemas.schema_of(node)
    for side, values in (("inputs", node.inputs), ("outputs", node.outputs)) if schema else ():
        formal = getattr(schema, side)
        spare = [i for i, v in enumerate(values[: len(formal)]) if v and formal[i].option.name == "Optional"]
        for positions in [[i] for i in spare] + ([spare] if len(spare) > 1 else []):
            model = probe.edit().proto
            names = getattr(model.graph.node[0], side[:-1])
            for position in positions:
                names[position] = ""
            while names and not names[-1]:
                names.pop()
            used = {*model.graph.node[0].input, *model.graph.node[0].output}
            fields: list[Any] = [model.graph.input, model.graph.output, model.graph.initializer]
            for field in fields:
                for index in reversed([i for i, item in enumerate(field) if item.name not in used]):
                    del field[index]
            said = " and ".join(formal_name(node, position, side) for position in positions)
            message = f"{node.op} is refused with its optional {side[:-1]} {said}; without, it compiles."
            yield iter([Variation("optional", message, model)] if model.graph.output else [])


def _shapes(probe: Graph, node: Node) -> Iterator[Iterator[Variation]]:
    if any(is_tensor(value.declared) and static_shape(value.declared) is None for value in probe.inputs):
        message = f"{node.op} is refused with sizes that are open until run time; fixed sizes compile."
        yield (Variation("shape", message, _with_sizes(probe.proto, size)) for size in (2, 1, 16))
    if (rank := _rank(probe)) > 4:
        yield iter(
            [Variation("shape", f"{node.op} is refused in {rank}-D; 4-D compiles.", _in_4d(probe, rank))]
        )


def _dtypes_in_4d(probe: Graph, node: Node) -> Iterator[Iterator[Variation]]:
    if (rank := _rank(probe)) > 4:
        for choices in _dtype_swaps(probe.derive(_in_4d(probe, rank))):
            yield (
                Variation("dtype", f"No {node.op} kernel for {old} in {rank}-D; {new} in 4-D has one.", model)
                for old, new, model in choices
            )


def _rank(probe: Graph) -> int:
    """The highest among the inputs and the constants."""
    shapes = [shape_of(value.declared) or () for value in probe.inputs]
    return max(map(len, [*shapes, *(tensor.dims for tensor in probe.proto.graph.initializer)]), default=0)


def _in_4d(probe: Graph, rank: int) -> ModelProto:
    def flattened(dims: Sequence[Dim]) -> list[Any]:
        last = 2 if dims[-1] == rank - 2 else dims[-1]  # a grid has a coordinate for each spatial axis
        return [*dims[:2], dims[-2], last]

    model = probe.edit().proto
    for _, type_ in _types(model):
        if len(shape := shape_of(type_) or ()) == rank:
            type_.CopyFrom(helper.make_tensor_type_proto(dtype_of(type_), flattened(shape)))
    for tensor in model.graph.initializer:
        if len(tensor.dims) == rank:
            tensor.CopyFrom(zeros(tensor.name, flattened(tensor.dims[:]), tensor.data_type))
    return model


def _with_sizes(model: ModelProto, size: int) -> ModelProto:
    model = walk.copy(model)
    for info in model.graph.input:
        for dim in info.type.tensor_type.shape.dim:
            if not dim.HasField("dim_value"):
                dim.dim_value = size
    return model


def _constants(probe: Graph, node: Node) -> Iterator[Iterator[Variation]]:
    fed = {}
    for position, value in enumerate(node.inputs):
        if position and value and value.constant is None and bits(dtype_of(value.declared)):
            shape = static_shape(value.declared)
            if shape is not None and math.prod(shape) <= _MAX_CONSTANT:
                fed[position] = value, shape

    def frozen(positions: list[int], fill: Callable[[int], Any]) -> ModelProto:
        model = probe.edit().proto
        for value, shape in {fed[position] for position in positions}:
            dtype = helper.tensor_dtype_to_np_dtype(dtype_of(value.declared))
            data = fill(math.prod(shape)).reshape(shape).astype(dtype)
            model.graph.initializer.append(numpy_helper.from_array(data, value.name))
            model.graph.input.remove(next(info for info in model.graph.input if info.name == value.name))
        return model

    for positions in [[position] for position in fed][:6] + ([list(fed)] if len(fed) > 1 else []):
        said = " and ".join(formal_name(node, position) for position in positions)
        message = f"{node.op} needs a constant for its input {said}; here that is computed at run time."
        yield (Variation("constant", message, frozen(positions, fill)) for fill in _FILLS)


# A change of type or opset leaves the node's work as it is, so it is the better witness. Dropping an
# attribute or freezing an input can turn the node into one that the backend simply removes.
_KINDS = {
    "surroundings": _surroundings,
    "dtype": _dtypes,
    "opset": _opsets,
    "attribute": _attributes,
    "shape": _shapes,
    "constant": _constants,
    "optional": _optionals,
    "both": _dtypes_and_opsets,
    "dtype and rank": _dtypes_in_4d,
}
KINDS = tuple(_KINDS)
