"""Finds every layer of an OpenVINO IR model that stops it from being read or compiled.

The first layers of a model, in running order, are a model whose context is exact. So the search bisects
for the first layer at which that fails, cuts it out, and goes on until the rest passes. Then each suspect
is put back, and is guilty only if the rest fails again.
"""

from __future__ import annotations

import bisect
import hashlib
import math
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import asdict
from functools import partial

from onnxtool.core import progress, worker
from onnxtool.core.display import count
from onnxtool.core.problems import Cause
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check.ir_cause import Types, explain, is_unknown
from onnxtool.experiment.failing_piece import smallest_refused
from onnxtool.experiment.failure import own_words
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.shrink import shrink
from onnxtool.experiment.trials import Trials
from onnxtool.graph.index import Node, Scope
from onnxtool.graph.openvino import ir_edit
from onnxtool.graph.openvino.graph import OpenVinoGraph
from onnxtool.graph.openvino.ir_graph import port_types
from onnxtool.graph.openvino.ir_xml import ENDS, Layer, Net, Port, constant_layers
from onnxtool.graph.types import shape_of, static_shape

_SMALL = 64  # elements; a constant up to this size may be one that its reader must know, such as axes
_MAX_TOGETHER = 100


def search(trials: Trials, graph: OpenVinoGraph, outcome: Outcome, found: list[Fault]) -> None:
    """Add to `found` the faults of a model whose compile ended in `outcome`."""
    if outcome.status in ("error", "crash"):  # each step towards a hang would cost the whole time limit
        for fault in _Search(graph, ir_edit.nets(graph), graph.main, trials).run():
            if fault.nodes or all(fault.message != other.message for other in found):
                found.append(fault)


class _Search:
    """The search in one scope. A body is searched as a model of its own once its owner is guilty."""

    def __init__(self, graph: OpenVinoGraph, nets: dict[Scope, Net], scope: Scope, trials: Trials) -> None:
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

    def run(self) -> Iterator[Fault]:
        yield from self._stage(self._unknown_ops())
        self._learn_types()
        self.reading = False
        yield from self._unranked_inputs()
        yield from self._stage([])

    def _fault(self, cause: Cause, message: str, nodes: list[Node], outcome: Outcome) -> Fault:
        failure = self.trials.fingerprint(outcome, self.graph)
        clear = [node for layer, node in self.nodes.items() if layer not in self.cut]
        piece = partial(smallest_refused, self.trials, failure, self.graph.cut, nodes, clear)
        detail = own_words(outcome)
        return Fault(
            "compile", cause, message, nodes, detail, outcome=outcome, fingerprint=failure, find_piece=piece
        )

    def _attempt(self, layers: Iterable[Layer], types: Types | None = None) -> Outcome:
        """While `reading`, the outcome's value has the types that the reader found."""
        members = dict.fromkeys(layers)
        # An Assign cannot be read without the ReadValue of its variable.
        absent = {variable for variable, layer in self.states.items() if layer not in members}
        if not (
            kept := [x for x in members if x.type != "Assign" or x.data.get("variable_id") not in absent]
        ):
            return Outcome("ok", {})
        version, weights = self.graph.proto.ir_version, ir_edit.weights_path(self.graph)
        xml = ir_edit.piece(
            self.net, kept, types or self.types, version=version, loose_inputs=types is not None
        )
        key = self.graph.key, hashlib.sha256(xml).digest(), self.reading
        if self.reading:
            limits = asdict(self.trials.limits)
            return self.trials.once(key, lambda: worker.call(ir_edit.read_types, xml, weights, **limits))
        return self.trials.once(key, lambda: self.trials.compile(self.graph.with_xml(xml)))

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

    def _stage(self, certain: list[Layer]) -> Iterator[Fault]:
        groups = self._suspects()
        for layer in certain:
            yield from self._judge(layer)
        for group in groups:
            progress.report("Confirming suspects")
            guilty = not self._attempt(self._rest(self.cut.keys() - group)).ok
            for layer in group:
                if guilty:
                    yield from self._judge(layer)
                else:  # it failed only as the end of a piece
                    del self.cut[layer]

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
        return not other.ok and self.trials.fails_like(
            one, self.graph, self.trials.fingerprint(other, self.graph)
        )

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

    def _unranked_inputs(self) -> Iterator[Fault]:
        for layer in [layer for layer in self.layers if layer not in self.cut]:
            for port in (p for p in layer.sources if p and p.layer.type == "Parameter"):
                if (
                    shape_of(self.types[port]) is None
                    and not (outcome := self._attempt(self._alone(layer))).ok
                ):
                    message = f"The input {port.layer.name} has no known rank. Give it a shape."
                    yield self._fault("shape", message, [], outcome)

    def _judge(self, layer: Layer) -> list[Fault]:
        node, outcome = self.nodes[layer], self.cut[layer]
        searches = (_Search(self.graph, self.nets, body, self.trials) for body in node.bodies)
        inside = [fault for search in searches for fault in search.run() if fault.nodes]
        unknown = is_unknown(layer, outcome)
        if not unknown and any(self.trials.fails_like(outcome, self.graph, f.fingerprint) for f in inside):
            return inside
        alone = self._alone(layer)
        if not self.reading and self._attempt(alone).ok and (group := self._accomplices(layer))[1:]:
            message = f"These nodes compile apart, but not together ({', '.join(n.op for n in group)})."
            return [self._fault("combination", message, group, outcome)]
        reason = explain(self.trials.backend, layer, outcome, self.types, partial(self._attempt, alone))
        own = self._fault(*reason, [node], outcome)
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
