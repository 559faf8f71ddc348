"""Finds the nodes at which the reference's NaNs and infinities begin, if those reach an output."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import numpy_helper

from onnxtool.experiment.excerpt import Excerpts, Known
from onnxtool.graph.index import Node, Value

_POLES = {"Div", "Reciprocal", "Log", "ReduceLogSum", "Atanh"}


def count(item: Any, *, nan_only: bool = False) -> int:
    """The NaNs and infinities in a tensor, or in a sequence or map of them."""
    if isinstance(item, list | dict):
        return sum(
            count(part, nan_only=nan_only) for part in (item.values() if isinstance(item, dict) else item)
        )
    array = np.asarray(item)
    if array.dtype.kind not in "fcV":
        return 0
    return int(np.count_nonzero(np.isnan(array) if nan_only else ~np.isfinite(array)))


def origins(excerpts: Excerpts, known: Known) -> dict[Node, Value]:
    """Each such node, with an output that it spoils. An infinity that the model stores is meant."""
    graph = excerpts.graph
    if any(count(known[value]) for value in graph.inputs):
        return {}

    def held(value: Value, nan_only: bool) -> bool:
        item = known[value] if value in known else graph.array(value) if value.constant is not None else None
        return bool(count(item, nan_only=nan_only))

    found: dict[Node, Value] = {}
    for output in graph.outputs:
        makers = _makers(output, lambda value: held(value, False))
        nodes = [node for node in makers if not (node.is_constant or _stores_infinity(node))]
        nodes = nodes or _makers(output, lambda value: held(value, True))
        found |= {node: output for node in nodes if node not in found}
    return {node: found[node] for node in excerpts.nodes if node in found}


def overflown_type(node: Node, known: Known) -> str | None:
    """The type that a node's results are too large for; None if they are NaN, or lie at a pole."""
    items = [known[value] for value in node.writes if value in known]
    infinite = [x for x in items if isinstance(x, np.ndarray) and count(x) > count(x, nan_only=True)]
    return infinite[0].dtype.name if infinite and node.op not in _POLES else None


def _stores_infinity(node: Node) -> bool:
    """Whether one lies in an attribute, as in a ConstantOfShape, of the node or of one inside it."""
    stored = (a.t for inner in node.within() for a in inner.proto.attribute if a.HasField("t"))
    return any(count(numpy_helper.to_array(t)) for t in stored if math.prod(t.dims) == 1)


def _makers(output: Value, spoilt: Callable[[Value], bool]) -> list[Node]:
    """The nodes with sound inputs from which an unbroken chain of `spoilt` values leads to `output`."""
    makers, seen, stack = [], set(), [output] if spoilt(output) else []
    while stack:
        node = stack.pop().producer
        if node and node not in seen:
            seen.add(node)
            stack += (before := list(filter(spoilt, node.reads)))
            if not before:
                makers.append(node)
    return makers
