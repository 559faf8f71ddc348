"""Finds every layer of an OpenVINO IR model that stops it from being read or compiled.

The first layers of a model, in running order, are a model whose context is exact. So the search bisects
for the first layer at which that fails, cuts it out, and goes on until the rest passes. Then each suspect
is put back, and is guilty only if the rest fails again.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass

from onnxtool.backends.base import Backend
from onnxtool.core import progress
from onnxtool.core.display import count
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.cause import abnormal, stated_cause
from onnxtool.diagnose.check.ir_cause import Types, explain, is_unknown
from onnxtool.diagnose.check.ir_trials import IrTrials
from onnxtool.experiment.failure import fingerprint, own_words, short_reason
from onnxtool.experiment.shrink import shrink
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Scope
from onnxtool.graph.openvino import ir_edit
from onnxtool.graph.openvino.ir_graph import port_types
from onnxtool.graph.openvino.ir_xml import ENDS, Layer, Net, Port, constant_layers
from onnxtool.graph.types import shape_of, static_shape

_SMALL = 64  # elements; a constant up to this size may be one that its reader must know, such as axes
_MAX_TOGETHER = 100


def culprits(
    graph: Graph, backend: Backend, outcome: Outcome, timeout: float | None, *, memory: int | None = None
) -> list[Problem]:
    """The problems of a model whose compile ended in `outcome`."""
    return search(graph, backend, outcome, timeout, memory=memory)[0]


def search(
    graph: Graph, backend: Backend, outcome: Outcome, timeout: float | None, *, memory: int | None = None
) -> tuple[list[Problem], list[list[int]]]:
    """The problems, and the ids of each group of nodes that fail only in combination."""
    found: list[_Finding] = []
    if outcome.status in ("error", "crash"):  # each step towards a hang would cost the whole time limit
        trials = IrTrials(backend, ir_edit.weights_path(graph), graph.proto.ir_version, timeout, memory)
        found = _Search(graph, ir_edit.nets(graph), graph.main, trials).run()
    if not found:
        cause, message = (
            (stated_cause(backend, outcome), f"The model is refused: {short_reason(backend, outcome)}.")
            if outcome.status == "error"
            else abnormal(outcome, "the model")
        )
        return [Problem(stage="compile", cause=cause, message=message, detail=own_words(outcome))], []
    problems = {(p.node, p.message if p.node is None else ""): p for f in found for p in f.problems}
    together = [[p.node for p in f.problems if p.node is not None] for f in found if f.problems[1:]]
    return sorted(problems.values(), key=lambda p: -1 if p.node is None else p.node), together


@dataclass
class _Finding:
    problems: list[Problem]  # several if they fail only together
    outcome: Outcome


class _Search:
    """The search in one scope. A body is searched as a model of its own once its owner is guilty."""

    def __init__(self, graph: Graph, nets: dict[Scope, Net], scope: Scope, trials: IrTrials) -> None:
        self.graph, self.nets, self.scope, self.trials = graph, nets, scope, trials
        self.net = nets[scope]
        self.nodes = dict(zip(self.net.operations, scope.nodes, strict=True))
        self.layers = [layer for layer in self.net.live if layer.type not in ENDS]
        self.places = {layer: place for place, layer in enumerate(self.layers)}
        self.states = {layer.data.get("variable_id"): layer for layer in self.net.of_type("ReadValue")}
        self.types = port_types(self.net)
        self.reading = True  # whether pieces are only read, which is quick, or compiled too
        self.cut: dict[Layer, Outcome] = {}
        self.constant = constant_layers(self.net.live, self._is_fixed_shape)

    def _is_fixed_shape(self, layer: Layer) -> bool:
        sources = filter(None, layer.sources)
        return layer.type == "ShapeOf" and all(static_shape(self.types[port]) is not None for port in sources)

    def run(self) -> list[_Finding]:
        found = self._stage(self._unknown_ops())
        self._learn_types()
        self.reading = False
        return [*found, *self._unranked_inputs(), *self._stage([])]

    def _attempt(self, layers: Iterable[Layer], types: Types | None = None) -> Outcome:
        members = dict.fromkeys(layers)
        # An Assign cannot be read without the ReadValue of its variable.
        absent = {variable for variable, layer in self.states.items() if layer not in members}
        kept = (x for x in members if x.type != "Assign" or x.data.get("variable_id") not in absent)
        return self.trials.attempt(
            self.net, kept, types or self.types, read_only=self.reading, loose_inputs=types is not None
        )

    def _rest(self, cut: Collection[Layer]) -> list[Layer]:
        """The layers without `cut`, and without those that would fail for no reason but the cutting."""
        gone: set[Layer] = set()

        def spoilt(port: Port | None) -> bool:
            if port is None or not (port.layer in gone or port.layer.type == "Parameter"):
                return False
            if shape_of(self.types[port]) is None:
                return not self.reading
            shape = static_shape(self.types[port])
            return port.layer in self.constant and shape is not None and math.prod(shape) <= _SMALL

        for layer in self.layers:
            if layer in cut or any(map(spoilt, layer.sources)):
                gone.add(layer)
        return [layer for layer in self.layers if layer not in gone]

    def _unknown_ops(self) -> list[Layer]:
        """These are guilty wherever they stand, even where the cutting hides them from the search."""
        kinds: dict[tuple[str, str], list[Layer]] = {}
        for layer in self.layers:
            kinds.setdefault((layer.type, layer.version), []).append(layer)
        for alike in () if self._attempt(self.layers).ok else kinds.values():
            for layer in alike:
                outcome = self._attempt([layer])
                if not is_unknown(layer, outcome):
                    break
                self.cut[layer] = outcome
        return list(self.cut)

    def _stage(self, certain: list[Layer]) -> list[_Finding]:
        groups = self._suspects()
        found = [self._judge(layer) for layer in certain]
        for group in groups:
            progress.report("Confirming suspects")
            if not self._attempt(self._rest(self.cut.keys() - group)).ok:
                found += map(self._judge, group)
                continue
            for layer in group:  # it failed only as the end of a piece
                del self.cut[layer]
        return [finding for several in found for finding in several]

    def _suspects(self) -> list[list[Layer]]:
        """Cut layers out until the rest passes. Those in one group are alike, and each fails alone."""
        groups: list[list[Layer]] = []
        while not (outcome := self._attempt(rest := self._rest(self.cut))).ok:
            progress.report(f"Searching the layers: {count(len(self.cut), 'suspect')} so far")
            start = self._shortest_start(rest, outcome)
            first = start[-1]
            self.cut[first] = self._attempt(start)
            groups.append([first])
            if self._same(self._attempt(self._alone(first)), outcome):
                signature = self._signature(first)
                for layer in self._rest(self.cut):
                    alike = not layer.bodies and self._signature(layer) == signature
                    if alike and not (its := self._attempt(self._alone(layer))).ok:
                        self.cut[layer] = its
                        groups[-1].append(layer)
        return groups

    def _shortest_start(self, layers: list[Layer], outcome: Outcome) -> list[Layer]:
        """The fewest first layers that fail as all of them do."""

        def fails(length: int) -> bool:
            return self._same(self._attempt(layers[:length]), outcome)

        return layers[: bisect.bisect_left(range(len(layers)), True, 1, key=fails)]

    def _signature(self, layer: Layer) -> Hashable:
        inputs = [(self.types[p].SerializeToString(), p.layer in self.constant) for p in layer.sources if p]
        return layer.type, layer.version, tuple(layer.data.items()), tuple(inputs)

    def _same(self, one: Outcome, other: Outcome) -> bool:
        marks = (fingerprint(self.trials.backend, outcome, self.graph) for outcome in (one, other))
        return not one.ok and not other.ok and len(set(marks)) == 1

    def _alone(self, *layers: Layer) -> list[Layer]:
        """The layers, with those that compute their constants."""
        needed, stack = set(layers), list(layers)
        while stack:
            sources = {port.layer for port in stack.pop().sources if port and port.layer not in self.cut}
            fresh = (sources & self.constant) - needed
            stack += fresh
            needed |= fresh
        return sorted(needed & self.places.keys(), key=self.places.__getitem__)

    def _learn_types(self) -> None:
        """Ask OpenVINO, since the file cannot tell a scalar from a tensor of unknown rank."""
        names = {layer: layer.name for layer in self.layers}
        for layer in names:
            layer.element.set("name", f"layer#{layer.id}")
        outcome = self._attempt(self._rest(self.cut))
        for layer, name in names.items():
            layer.element.set("name", name)
            if outcome.ok:
                self.types.update(zip(layer.ports, outcome.value.get(f"layer#{layer.id}", ()), strict=False))

    def _unranked_inputs(self) -> list[_Finding]:
        found = []
        for layer in self.layers:
            inputs = [p for p in layer.sources if p and p.layer.type == "Parameter"]
            for port in inputs if layer not in self.cut else ():
                if (
                    shape_of(self.types[port]) is None
                    and not (outcome := self._attempt(self._alone(layer))).ok
                ):
                    message = f"The input {port.layer.name} has no known rank. Give it a shape."
                    problem = Problem(
                        stage="compile", cause="shape", message=message, detail=own_words(outcome)
                    )
                    found.append(_Finding([problem], outcome))
        return found

    def _judge(self, layer: Layer) -> list[_Finding]:
        node, outcome = self.nodes[layer], self.cut[layer]
        inside = [
            finding
            for body in node.bodies
            for finding in _Search(self.graph, self.nets, body, self.trials).run()
            if finding.problems[0].node is not None
        ]
        unknown = is_unknown(layer, outcome)
        if not unknown and any(self._same(finding.outcome, outcome) for finding in inside):
            return inside
        alone = self._alone(layer)
        if not self.reading and self._attempt(alone).ok and (group := self._accomplices(layer))[1:]:
            ops = ", ".join(member.op for member in group)
            message = f"These nodes compile apart, but not together ({ops})."
            rows = [member.problem("compile", "combination", message, own_words(outcome)) for member in group]
            return [_Finding(rows, outcome)]
        cause, message = explain(
            self.trials, layer, outcome, self.types, lambda types: self._attempt(alone, types)
        )
        own = _Finding([node.problem("compile", cause, message, own_words(outcome))], outcome)
        return [own, *inside] if unknown else [own]

    def _accomplices(self, layer: Layer) -> list[Node]:
        """The fewest nodes that fail as `layer` did among the layers before it."""
        rest = self._rest(self.cut.keys() - {layer})
        layers = {self.nodes[x]: x for x in rest if x is layer or x not in self.constant}

        def fails(nodes: list[Node]) -> bool:
            return self._same(self._attempt(self._alone(*map(layers.__getitem__, nodes))), self.cut[layer])

        if not fails(list(layers)):
            return []
        return shrink(list(layers), fails, [self.nodes[layer]], limit=_MAX_TOGETHER)
