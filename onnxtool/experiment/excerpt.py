"""Pieces of a model together with the values that flowed into them, ready to run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from onnxtool.core import progress
from onnxtool.core.process import Outcome
from onnxtool.experiment.closeness import onnx_dtype
from onnxtool.experiment.trials import Trials
from onnxtool.graph.analysis.constants import is_random, known_before_running
from onnxtool.graph.cut import cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import Dim, is_tensor, shape_of

Known = Mapping[Value, Any]


@dataclass(frozen=True)
class Excerpt:
    graph: Graph
    feeds: dict[str, Any]
    outputs: dict[str, Value]  # what each output is in the whole model

    def run(self, trials: Trials) -> Outcome:
        """The outcome's value holds the results by the values of the whole model."""
        outcome = trials.run(self.graph, self.feeds)
        if not outcome.ok:
            return outcome
        if lost := [name for name in self.outputs if name not in outcome.value]:
            return replace(outcome, status="error", message=f"It returned no output named {lost[0]}.")
        return replace(outcome, value={value: outcome.value[name] for name, value in self.outputs.items()})


class Excerpts:
    """Cuts runs of nodes out of the main graph. A node comes with its bodies."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes = [node for node in graph.order if node in graph.live and not node.is_constant]
        self._rank = {node: rank for rank, node in enumerate(graph.order)}
        self._used = {*graph.outputs, *(value for node in self.nodes for value in node.reads)}
        self._optionals = any(node.op.startswith("Optional") for node in graph.nodes) or any(
            not is_tensor(value.declared) for value in graph.inputs
        )
        self.random = {node for node in self.nodes if is_random(graph, node)}

    @cached_property
    def folded(self) -> Collection[Value]:
        """What a compiler can work out beforehand from the weights alone."""
        return known_before_running(self.graph, sized=lambda value: False)

    @cached_property
    def fixed(self) -> Collection[Value]:
        """What it can work out from them and the sizes of the inputs."""
        return known_before_running(self.graph, sized=lambda value: True)

    def results(self, node: Node) -> list[Value]:
        """The outputs of a node that something needs."""
        return [value for value in node.writes if value in self._used]

    def ready(self, nodes: Iterable[Node], known: Known) -> list[Node]:
        """Those of `nodes` that can run on what is known and what they give each other."""
        found: dict[Node, None] = {}
        for node in nodes:
            if all(v in known or v.producer in found or v.constant is not None for v in node.reads):
                found[node] = None
        return list(found)

    def exposed(self, nodes: Collection[Node], known: Known, like: Known | None = None) -> Excerpt:
        """The nodes with static shapes and every tensor as an output, typed as the values in `like`."""
        return self.closed(nodes, known, like, outputs=[v for node in nodes for v in self.results(node)])

    def closed(
        self,
        nodes: Collection[Node],
        known: Known,
        like: Known | None = None,
        *,
        outputs: list[Value] | None = None,
        static: bool = True,
    ) -> Excerpt:
        """The nodes with only the outputs that the rest needs, so that a backend can still fuse them.

        Unless `static`, sizes stay as open as they are in the whole model.
        """
        kept = {inner for node in nodes for inner in (node, *node.inner())}
        types = {} if static else dict(self.graph.types)
        constants = {}
        for value in {value for node in nodes for value in node.reads}:
            if value.producer not in kept and value in known:
                item = known[value]
                if static or not _holds(value, shape_of(types.get(value)), item):
                    types[value] = self.type_of(value, item)
                if value in (self.fixed if static else self.folded) and isinstance(item, np.ndarray):
                    constants[value] = numpy_helper.from_array(item)
        for value in (value for node in nodes for value in self.results(node)):
            if static and like is not None and value in like:
                types[value] = self.type_of(value, like[value])
        piece = cut(self.graph, kept, outputs=outputs, types=types, constants=constants)
        # A file may list its nodes in any order, but not every runner sorts them.
        ranks = [self._rank[node] for node in sorted(nodes, key=lambda node: node.id)]
        listed = piece.graph.proto.graph.node
        if ranks != sorted(ranks):
            rank_of = {tuple(item.output): rank for item, rank in zip(listed, ranks, strict=False)}
            listed.sort(key=lambda item: rank_of.get(tuple(item.output), 0))
        feeds = {value.name: np.zeros(1, np.float32) for value in piece.graph.inputs}  # the idle input
        feeds |= {name: known[value] for name, value in piece.inputs.items()}
        return Excerpt(piece.graph, feeds, piece.outputs)

    def run_closed(self, nodes: list[Node], known: Known, trials: Trials) -> tuple[Graph, Outcome]:
        """Run the nodes as they stand in the whole model, with nothing exposed."""
        progress.report(f"Running {len(nodes):,} nodes with nothing exposed")
        excerpt = self.closed(self.ready(nodes, known), known, static=False)
        return excerpt.graph, excerpt.run(trials)

    def apart(self, nodes: Collection[Node], known: Known) -> Excerpt:
        """The nodes side by side, each fed from `known`, so that none inherits another's error."""
        joined = self.exposed(nodes, known, known)
        graph = joined.graph.edit()
        proto = graph.proto
        proto.ir_version = max(proto.ir_version, 4)
        own = {value.name: f"{value.name}__{value.id}" for node in nodes for value in node.writes}
        for item in proto.graph.node:
            item.output[:] = [own.get(name, name) for name in item.output]
        for info in (*proto.graph.output, *proto.graph.value_info):
            info.name = own.get(info.name, info.name)
        feeds = dict(joined.feeds)
        for value in dict.fromkeys(v for node in nodes for v in node.reads if v.name in own):
            item = known[value]
            if value in self.fixed and isinstance(item, np.ndarray):
                proto.graph.initializer.append(numpy_helper.from_array(item, value.name))
            else:
                proto.graph.input.append(ValueInfoProto(name=value.name, type=self.type_of(value, item)))
                feeds[value.name] = item
        return Excerpt(graph, feeds, {own[n]: v for n, v in joined.outputs.items()})

    def type_of(self, value: Value, item: Any) -> TypeProto:
        if self._optionals or not isinstance(item, np.ndarray):
            inferred = self.graph.types.get(value)
            if inferred is not None and not is_tensor(inferred):
                return inferred
        if isinstance(item, np.ndarray):
            return helper.make_tensor_type_proto(onnx_dtype(item.dtype), item.shape)
        first = item[0] if isinstance(item, list) and item else None
        dtype = onnx_dtype(first.dtype) if isinstance(first, np.ndarray) else TensorProto.FLOAT
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(dtype, None))


def _holds(value: Value, shape: tuple[Dim, ...] | None, item: Any) -> bool:
    """Inference can be wrong, and a run knows better. What the model declares stays: it may be the fault."""
    if shape is None or value.declared is not None or not isinstance(item, np.ndarray):
        return shape is not None
    sizes = zip(shape, item.shape, strict=False)
    return len(shape) == item.ndim and all(dim == size for dim, size in sizes if isinstance(dim, int))
