"""Fixes a model's sizes, and folds the shape arithmetic that this makes constant."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxtool.backends.base import Backend
from onnxtool.core import progress
from onnxtool.core.display import count
from onnxtool.core.errors import InputError
from onnxtool.experiment.trials import Trials
from onnxtool.graph import walk
from onnxtool.graph.analysis.constants import computed_constants, constant_nodes
from onnxtool.graph.cut import ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.sizes import open_sizes, shapes_of, with_shapes
from onnxtool.graph.text import attributes
from onnxtool.graph.types import dtype_of, shape_of
from onnxtool.repair.expected import Expected
from onnxtool.repair.state import State
from onnxtool.repair.step import Step
from onnxtool.rewrite import edit, moves
from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.rules import rules
from onnxtool.rewrite.tensor import Call, Declined

_MAX_PASSES = 8  # each folded shape can let inference reach further
_SIZED_BY_DATA = ("NonZero", "NonMaxSuppression", "Unique")


def fixed_in(graph: Graph, original: Graph) -> str:
    """The sizes that `original` leaves open and `graph` does not, as in `batch=1, length=8`."""
    dims = {value.name: shape_of(value.declared) for value in graph.inputs}
    sizes = {key: (dims.get(name) or ())[axis:][:1] for key, (name, axis) in open_sizes(original).items()}
    return ", ".join(f"{key}={size[0]}" for key, size in sizes.items() if size and isinstance(size[0], int))


def why_wanted(trials: Trials, state: State) -> str:
    """What the backend has against the open sizes; empty if nothing."""
    backend, graph = trials.backend, state.graph
    if not (state.expected and open_sizes(graph)):
        return ""
    if backend.needs_fixed_sizes:
        return f"{backend.name} takes only fixed sizes."
    with progress.unlogged():
        if not (backend.predicts or backend.prefers_fixed_sizes) or (refusal := trials.compile(graph)).ok:
            return ""
        fixed = with_shapes(graph, _shapes(graph, state.expected))
        if backend.predicts:
            after = {(row.node, row.message) for row in trials.compile(fixed).value}
            helps = any(
                row.cause == "shape" and (row.node, row.message) not in after for row in refusal.value
            )
        else:
            fixed = folded(fixed).graph
            helps = not trials.fails_like(trials.compile(fixed), fixed, trials.fingerprint(refusal, graph))
    return f"{backend.name} refuses the model while they are open." if helps else ""


def depend_on_data(state: State, node: Node, backend: Backend) -> bool:
    """Whether a node has sizes that the backend needs fixed, and that no rewrite can fix."""
    if not backend.needs_fixed_sizes or open_sizes(state.graph):
        return False
    shapes = ((value, shape_of(state.types.get(value)) or ()) for value in (*node.reads, *node.writes))
    opened = [value for value, shape in shapes if not all(isinstance(dim, int) for dim in shape)]
    fed = ancestors(opened).difference(constant_nodes(state.graph))
    return any(maker.op in _SIZED_BY_DATA for maker in fed)


def of_inputs(state: State, why: str) -> Step:
    """The step that gives the open sizes the values that they have in the inputs."""
    assert state.expected
    shapes = _shapes(state.graph, state.expected)
    try:
        expected = Expected.of(state.expected.setup.at(shapes))
    except InputError:
        raise Declined("the samples differ in size. Choose the sizes with `shapes`") from None
    source = "made-up inputs" if expected.setup.given_inputs is None else "the inputs"
    why = f"{why} These are those of {source}; `shapes` chooses others."
    return replace(step_to(state.graph, with_shapes(state.graph, shapes), why), expected=expected)


def step_to(before: Graph, sized: Graph, why: str) -> Step:
    """The step from `before` to its twin that is `sized`, with the shape arithmetic folded."""
    made = folded(sized)
    change = f"Fix the sizes: {fixed_in(sized, before) or 'as given'}."
    if gone := len(before.nodes) - len(made.graph.nodes):
        change += f" That folds {count(gone, 'node')} of shape arithmetic."
    return Step.of(before, made, moves.Move("sizes", change), [], why)


def folded(graph: Graph) -> edit.Edit:
    """`graph` with constants for all that follows from its fixed sizes, which it then declares too."""
    caveats: tuple[tuple[str, str | None], ...] = ()
    plain = _undeclared(graph)
    for _ in range(_MAX_PASSES):
        if not (known := _known(plain)):
            break
        rule = partial(_store, {value.name: array for value, array in known.items()})
        facts = edit.Facts.of(plain.types, computed_constants(plain, plain.types))
        nodes = [node for value in known if (node := value.producer)]
        try:
            made = edit.rewrite(graph, facts, nodes, rule, partial(moves.fallbacks, rules))
        except Declined:  # the file is at fault, and other steps see to that
            break
        graph, caveats = made.graph, caveats + made.caveats
        plain = _undeclared(graph)
    return edit.Edit(_with_sizes_of(plain, graph), caveats=caveats)


def _shapes(graph: Graph, expected: Expected) -> dict[str, list[int]]:
    shapes = shapes_of(expected.feeds)
    return {v.name: shapes[v.name] for v in graph.inputs if v.name in shapes}


def _undeclared(graph: Graph) -> Graph:
    """A twin whose sizes are all inferred. Declared ones may be left over from the export's own inputs."""
    twin = graph.edit()
    for body in walk.graphs(twin.proto.graph):
        for info in (*body.value_info, *body.output):
            if not isinstance(info, str) and info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
    return twin


def _known(graph: Graph) -> dict[Value, Any]:
    """The arrays of the values that are computed from shapes, and are the same in every run."""
    constants = computed_constants(graph, graph.types)
    ends = {value for scope in graph.index.scopes for value in scope.outputs}
    names = Counter(value.name for value in graph.index.values)
    known: dict[Value, Any] = {}

    def is_of_shapes(value: Value) -> bool:
        return value in known or dtype_of(graph.types.get(value)) == TensorProto.INT64

    for node in (inner for top in graph.order for inner in (top, *top.inner())):
        if node.domain or any(value in ends or names[value.name] > 1 for value in node.writes):
            continue
        if (sizes := _measured(graph, node)) is not None:
            known[node.writes[0]] = sizes
        elif all(value in constants for value in node.writes) and any(map(is_of_shapes, node.reads)):
            known |= {value: numpy_helper.to_array(constants[value]) for value in node.writes}
    return known


def _measured(graph: Graph, node: Node) -> Any:
    """The sizes that a Shape or Size gives, or a Gather picks from a shape, even if others are open."""
    if not (node.reads and node.writes):
        return None
    picks = node.op == "Gather" and isinstance(node.reads[-1].constant, TensorProto)
    measure = node.reads[0].producer if picks else node
    if not measure or measure.domain or measure.op not in ("Shape", "Size") or not measure.reads:
        return None
    if (shape := shape_of(graph.types.get(measure.reads[0]))) is None:
        return None
    span = attributes(measure)
    sizes = np.array([dim if isinstance(dim, int) else -1 for dim in shape], np.int64)
    sizes = sizes[span.get("start") : span.get("end")]
    with contextlib.suppress(IndexError):
        sizes = sizes[graph.array(node.reads[-1])] if picks else sizes
        if (sizes >= 0).all():
            return np.asarray(math.prod(sizes) if measure.op == "Size" else sizes, np.int64)
    return None


def _store(arrays: dict[str, Any], node: Call, op: Builder) -> Any:
    return [y and op.constant(arrays[y.name]) for y in node.outputs]


def _with_sizes_of(plain: Graph, graph: Graph) -> Graph:
    """`graph` with the numbers that its twin infers for such sizes as `past + length`, or stale ones."""
    edited = graph.edit()
    for info in (*edited.proto.graph.value_info, *edited.proto.graph.output):
        value, dims = plain.main.values.get(info.name), info.type.tensor_type.shape.dim
        sizes = (value and shape_of(plain.types.get(value))) or ()
        if len(sizes) == len(dims):
            for dim, size in zip(dims, sizes, strict=True):
                if isinstance(size, int):
                    dim.dim_value = size
    return edited
