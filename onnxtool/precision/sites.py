"""Cuts a converted model at its matched tensors into sites, which can be swapped for the original's."""

from __future__ import annotations

import graphlib
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnxtool.core.errors import InputError
from onnxtool.graph.content import Content
from onnxtool.graph.index import Node, Value
from onnxtool.precision.coding import float_form, is_narrow, is_unscaled, recoded
from onnxtool.precision.links import CLAMPS, Side, link

_NARROWERS = ("QuantizeLinear", "Cast")


@dataclass(eq=False, repr=False)
class Site:
    """A node with its casts and weights, a quantizer with its pair, or some nodes that a tool has fused."""

    gives: list[Value]  # of the converted model
    narrow: list[Node] = field(default_factory=list)  # the converted model's nodes, in running order
    wide: list[Node] = field(default_factory=list)  # the original's; none for a quantizer
    reads: dict[Value, Value] = field(default_factory=dict)  # for a tensor of the original, the one fed in
    needs: list[Value] = field(default_factory=list)  # what the converted model's nodes read of other sites
    is_quantizer: bool = False  # two casts, there and back, count as one too


class Sites:
    """`order` has all sites, each after those it reads. `twin` leads from their tensors to the original's."""

    def __init__(
        self, own: Side, theirs: Side, inputs: Mapping[Value, Value], outputs: Mapping[Value, Value]
    ):
        self.own, self.theirs, self.inputs, self.outputs = own, theirs, inputs, outputs
        self._rank = {node: rank for side in (own, theirs) for rank, node in enumerate(side.graph.order)}
        links = link(own, theirs, {**inputs, **outputs})
        fixed = {own.root(value) for value in (*inputs, *outputs)}
        while True:
            try:
                self._cut(links)
                break
            except graphlib.CycleError as error:  # a false match
                doubted = {own.root(value) for site in error.args[1] for value in site.gives} - fixed
                if not (doubted := doubted or links.keys() - fixed):
                    raise InputError(
                        f"The outputs of {own.graph.name} seem to be the original's in another order. "
                        "Give both models the same names for them."
                    ) from None
                links = {root: value for root, value in links.items() if root not in doubted}
        contents = Content(own.graph, weights=True), Content(theirs.graph, weights=True)
        self.changed = [site for site in self.order if self._differs(site, *contents)]

    def _cut(self, links: Mapping[Value, Value]) -> None:
        self._links = links
        self.twin: dict[Value, Value] = {}
        self.maker: dict[Value, Site] = {}
        self.first: dict[Value, Value] = {}  # for each matched tensor of the original, its first format here
        for value, theirs in self.inputs.items():
            self.twin[value], self.first[theirs] = theirs, value
        for node in self.own.nodes:
            for value in node.writes:
                if (twin := links.get(self.own.root(value))) and not is_unscaled(value):
                    self._take(node, value, twin)
        sites = list(dict.fromkeys(self.maker.values()))
        for site in sites:
            self._fill(site)
        self._join(sites)
        before = {
            site: {self.maker[v] for v in (*site.needs, *site.reads.values()) if v in self.maker} - {site}
            for site in self.maker.values()
        }
        self.order = list(graphlib.TopologicalSorter(before).static_order())

    def _take(self, node: Node, value: Value, theirs: Value) -> None:
        """A narrowing cast or a lone quantizer goes with its readers, and what widens with the writer."""
        read = recoded(node, self.own.dtype)
        if theirs not in self.first:
            self.first[theirs], self.maker[value] = value, Site([])
        elif read is None or self.own.dtype(value) != self.theirs.dtype(theirs):
            return
        elif read in self.maker:
            self.maker[value] = self.maker[read]
        elif read.producer and read.producer.op in _NARROWERS:
            others = (self.maker.get(reader.writes[0]) for reader in read.consumers)
            self.maker[value] = next(filter(None, others), None) or Site([], is_quantizer=True)
        else:
            return
        self.twin[value] = theirs
        self.maker[value].gives.append(value)

    def _fill(self, site: Site) -> None:
        site.narrow, site.needs = self.behind(site.gives, self.twin)
        theirs = [self.twin[value] for value in site.gives]
        site.wide, needed = ([], theirs[:1]) if site.is_quantizer else self.behind(theirs, self.first)
        fed = {self.twin[value]: value for value in site.needs}
        site.reads = {value: fed.get(value) or self.first[value] for value in needed}

    def behind(self, values: Iterable[Value], stop: Container[Value]) -> tuple[list[Node], list[Value]]:
        """The nodes that compute `values` from those in `stop`, and which of those they read."""
        nodes, reached = set[Node](), set[Value]()
        own = set(values)
        stack = [value.producer for value in own if value.producer]
        while stack:
            if (node := stack.pop()) not in nodes:
                nodes.add(node)
                for value in node.reads:
                    if value in stop and value not in own:
                        reached.add(value)
                    elif value.producer:
                        stack.append(value.producer)
        return sorted(nodes, key=self._rank.__getitem__), sorted(reached, key=lambda value: value.id)

    def _join(self, sites: list[Site]) -> None:
        """The results of one node, such as a Split, are swapped together."""
        for site in sites:
            while site.gives:
                written = [value for node in (*site.narrow, *site.wide) for value in node.writes]
                others = {self.maker.get(self.first.get(value, value)) for value in written} - {site, None}
                if not others:
                    break
                for other in filter(None, others):
                    site.gives = sorted([*site.gives, *other.gives], key=lambda value: value.id)
                    other.gives = []
                self.maker.update(dict.fromkeys(site.gives, site))
                self._fill(site)

    def _differs(self, site: Site, own: Content, theirs: Content) -> bool:
        if self.formats(site):
            return True
        ours, others = (
            sorted(
                content.digest(node)
                for node in nodes
                if not node.is_constant and not recoded(node, side.dtype)
            )
            for content, nodes, side in ((own, site.narrow, self.own), (theirs, site.wide, self.theirs))
        )
        return ours != others or any(node.bodies or node.function for node in site.narrow)

    def formats(self, site: Site) -> set[int]:
        """The narrow types that the converted model has here, and the original has not."""

        def used(side: Side, nodes: list[Node]) -> set[int]:
            inner = (each for node in nodes for each in (node, *node.inner()))
            return {side.dtype(value) for node in inner for value in (*node.reads, *node.writes)}

        return set(filter(is_narrow, used(self.own, site.narrow) - used(self.theirs, site.wide)))

    def layer(self, site: Site) -> Node:
        """The node that does a site's work. For a quantizer, the first of its pair."""
        working = [n for n in site.narrow if self.own.operands(n) and not recoded(n, self.own.dtype)]
        if site.is_quantizer or not working:
            return next((node for node in site.narrow if node.op in _NARROWERS), site.narrow[-1])
        ops = {node.op for node in site.wide}
        return next((node for node in working if float_form(node) in ops), working[0])

    def node(self, site: Site) -> Node:
        """The node that answers for a site: its `layer`, or the one that dequantizes the layer's weights."""
        layer = self.layer(site)
        if layer.op != "QuantizeLinear" and not any(
            is_narrow(self.own.dtype(value)) for value in layer.reads
        ):
            for value in layer.reads:
                if value in self.own.stored and value.producer and value.producer.op == "DequantizeLinear":
                    return value.producer
        return layer

    def owner(self, site: Site) -> Node:
        """The layer that a user knows a site by. For a quantizer, the one that it follows."""
        maker = self.maker.get(site.needs[0]) if site.is_quantizer else None
        return self.owner(maker) if maker else self.layer(site)

    def twin_of(self, value: Value) -> Value | None:
        """The original's tensor for any format of a matched one."""
        twin = self._links.get(self.own.root(value))
        return twin if value in self.twin or self.own.is_legible(value) else None

    def both(self, value: Value) -> tuple[Any, Any]:
        """A tensor's numbers here and in the original; None on a side that lacks them."""
        actual, twin = self.own.real(value), self.twin_of(value)
        if twin and value in self.twin and actual is not None and self.clamp(value):
            twin = self.theirs.operands(twin.producer)[0]  # type: ignore[arg-type]
        return actual, self.theirs.value(twin) if twin else None

    def clamp(self, value: Value) -> Node | None:
        """The original's Relu or Clip, if a site gives `value` without it and leaves that to a quantizer."""
        site, node = self.maker.get(value), self.twin[value].producer
        if site is None or node is None or site.is_quantizer or node.op not in CLAMPS:
            return None
        lacking = all(own.op not in CLAMPS for own in site.narrow) and len(self.theirs.operands(node)) == 1
        return node if lacking and any(reader.op == "QuantizeLinear" for reader in value.consumers) else None
