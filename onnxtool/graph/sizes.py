"""Gives values to a model's symbolic dimensions."""

import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from onnx import GraphProto

from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.types import shape_of, type_text

Shapes = Mapping[str, int | Sequence[int]]


def symbols(graph: Graph) -> list[str]:
    """The named dimensions of the inputs."""
    dims = (dim for value in graph.inputs for dim in shape_of(value.declared) or ())
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, str)))


def open_sizes(graph: Graph) -> dict[str, tuple[str, int]]:
    """Each open dimension of the inputs, by its symbol or as `x[0]`, with an input and axis that have it."""
    found: dict[str, tuple[str, int]] = {}
    for value in graph.inputs:
        for axis, dim in enumerate(shape_of(value.declared) or ()):
            if not isinstance(dim, int):
                found.setdefault(dim or f"{value.name}[{axis}]", (value.name, axis))
    return found


def shapes_of(inputs: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(item.shape) for name, item in inputs.items() if hasattr(item, "shape")}


def parse_size(text: str, *, single: bool = False) -> int | tuple[int, ...] | None:
    """`128`, `1x3x224x224` or `(1, 3)`; None for any other text. `1,024` is one number, as no size is 024.

    With `single` only one number is taken, so that `1,280` is one too.
    """
    text = text.lower().strip("[]() ")
    if single or re.search(r"[x×]|,0\d", text):  # then a bare comma before three digits marks thousands
        words = re.split(r"\s*[x×]\s*|,\s+", text)
        words = [word.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+", word) else word for word in words]
    else:
        words = re.split(r"[,\s]+", text)
    if not all(word.isdecimal() for word in words) or (single and len(words) > 1):
        return None
    return int(words[0]) if len(words) == 1 else tuple(map(int, words))


def with_shapes(graph: Graph, shapes: Shapes) -> Graph:
    """The same nodes with sizes filled in, by symbol (`{"batch": 1}`) or input (`{"x": (1, 3)}`)."""
    inputs = {value.name: value for value in graph.inputs}
    sizes: dict[str, int] = {}
    whole: dict[str, list[int]] = {}
    for key, given in shapes.items():
        numbers = list(given) if isinstance(given, Sequence) else [given]
        if not all(isinstance(number, Integral) and 0 <= int(number) < 2**63 for number in numbers):
            raise InputError(f"The size of {key!r} must be made of whole numbers from 0 up, not {given!r}.")
        if key in symbols(graph) and not isinstance(given, Sequence):
            sizes[key] = int(given)
        elif key in inputs:
            whole[key] = [int(number) for number in numbers]
        else:
            known = [*symbols(graph), *inputs]
            raise InputError(
                f"The model has no input or dimension {key!r}.{did_you_mean(str(key), known)} "
                f"It has: {', '.join(known)}."
            )
    for name, numbers in whole.items():
        declared = shape_of(inputs[name].declared)
        if declared is None:
            continue
        pairs = list(zip(declared, numbers, strict=False))
        if len(declared) != len(numbers) or any(isinstance(dim, int) and dim != n for dim, n in pairs):
            raise InputError(f"{name} is {type_text(inputs[name].declared)}, which {numbers} does not fit.")
        sizes = {dim: number for dim, number in pairs if isinstance(dim, str)} | sizes

    edited = graph.edit()
    for body in walk.graphs(edited.proto.graph):
        assert isinstance(body, GraphProto)
        for info in (*body.input, *body.value_info, *body.output):
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_param in sizes:
                    dim.dim_value = sizes[dim.dim_param]
    for info in edited.proto.graph.input:
        if info.name in whole:
            shape = info.type.tensor_type.shape
            shape.Clear()
            shape.SetInParent()
            for number in whole[info.name]:
                shape.dim.add(dim_value=number)
    return edited
