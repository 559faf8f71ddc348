"""Builds models from the sites of a converted model and of its original.

`mixed` is a model for the user. `switched` has both forms of every site behind an If, so that one compile
serves for any number of mixtures.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.io.stash import Stash
from onnxtool.graph.io.weights import location
from onnxtool.graph.types import is_float
from onnxtool.precision.coding import limits
from onnxtool.precision.halves import HALVES, cast, rounding
from onnxtool.precision.sites import Site, Sites
from onnxtool.rewrite.names import Names

Substitutes = Mapping[tuple[Node, int], np.ndarray[Any, Any]]  # new values for the inputs of nodes

SWITCHES = "onnxtool/narrow"  # the input of a switched model: for each changed site, whether it is narrow
_MASK = 1e30  # no activation is this large


@dataclass
class _Body:
    """Nodes under way, and what the tensors of both models are called among them."""

    names: dict[Value, str] = field(default_factory=dict)
    nodes: list[NodeProto] = field(default_factory=list)
    placed: set[Node] = field(default_factory=set)


def mixed(
    sites: Sites, kept: Collection[Site], substitutes: Substitutes, *, as_hardware: bool = False
) -> Graph:
    """The converted model with the original's nodes at the `kept` sites."""
    converted = sites.own.graph
    maker = _Maker(sites, substitutes, as_hardware, keeps_names=True)
    body, wide = _Body({value: value.name for value in converted.inputs}), dict[Value, str]()

    def widened(value: Value) -> str:
        if value not in wide:
            wide[value] = maker.decode(body, value)
        return wide[value]

    for site in sites.order:
        if site not in kept:
            maker.place(body, site.narrow)
            continue
        results = maker.place_wide(body, site, widened)
        for value in site.gives:
            wide[value] = results[sites.twin[value]]
            body.names[value] = maker.encode(body, value, wide[value])
    maker.place(body, sites.behind((v for v in converted.outputs if v not in body.names), body.names)[0])
    ends = {value.name: maker.name(body, value) for value in converted.outputs}
    model = walk.copy(converted.proto)
    return maker.finish(model, body, ends)


def switched(sites: Sites, substitutes: Substitutes) -> Graph:
    """It has the original's inputs and outputs, and `SWITCHES`. Sixteen-bit nodes round as hardware does."""
    original = sites.theirs.graph
    maker = _Maker(sites, substitutes, as_hardware=True, keeps_names=False)
    main, wide = _Body(), {value: theirs.name for value, theirs in sites.inputs.items()}
    places = {site: place for place, site in enumerate(sites.changed)}
    for site in sites.order:
        given = {sites.twin[value]: value for value in reversed(site.gives)}
        if site in places:
            narrow, exact = _Body(), _Body()
            for value in site.needs:
                narrow.names[value] = maker.encode(narrow, value, wide[value])
            maker.place(narrow, site.narrow)
            results = maker.place_wide(exact, site, wide.__getitem__)
            dtypes = list(map(sites.theirs.dtype, given))
            branches = {
                "then_branch": maker.branch(
                    narrow, [maker.decode(narrow, v) for v in given.values()], dtypes
                ),
                "else_branch": maker.branch(exact, [results[value] for value in given], dtypes),
            }
            results = {value: maker.names.new("site") for value in given}
            switch = maker.add(main, "Gather", SWITCHES, maker.store(np.array(places[site], np.int64)))
            main.nodes.append(helper.make_node("If", [switch], list(results.values()), **branches))  # type: ignore[arg-type]
        else:
            results = maker.place_wide(main, site, wide.__getitem__)
        wide |= {value: results[sites.twin[value]] for value in site.gives}
    ends = {}
    for value, theirs in sites.outputs.items():
        if value in wide:
            ends[theirs.name] = wide[value]
            continue
        nodes, needed = sites.behind([value], wide)  # such as the cast to a narrow output
        tail = _Body(nodes=main.nodes)
        tail.names = {read: maker.encode(tail, read, wide[read]) for read in needed}
        maker.place(tail, nodes)
        ends[theirs.name] = maker.decode(tail, value, theirs)
    model = walk.copy(sites.own.graph.proto)
    for own, theirs_ in ((model.graph.input, original.inputs), (model.graph.output, original.outputs)):
        del own[:]
        own.extend(helper.make_value_info(value.name, value.declared) for value in theirs_)  # type: ignore[arg-type]
    model.graph.input.append(helper.make_tensor_value_info(SWITCHES, TensorProto.BOOL, [len(places)]))
    del model.graph.value_info[:]
    return maker.finish(model, main, ends)


class _Maker:
    def __init__(
        self, sites: Sites, substitutes: Substitutes, as_hardware: bool, *, keeps_names: bool
    ) -> None:
        self.sites, self.own, self.theirs = sites, sites.own, sites.theirs
        self.substitutes, self.as_hardware, self.keeps_names = substitutes, as_hardware, keeps_names
        inner = (
            value for value in self.theirs.graph.index.values if value.scope is not self.theirs.graph.main
        )
        ends = () if keeps_names else (*self.theirs.graph.inputs, *self.theirs.graph.outputs)
        self.names = Names(value.name for value in (*self.own.graph.index.values, *inner, *ends))
        self.stash = Stash(self.own.graph)
        self.weights: dict[Value, str] = {}
        self.stored = GraphProto()
        self._own = set(self.own.graph.nodes)

    def name(self, body: _Body, value: Value) -> str:
        if value.initializer is None or value in body.names:
            return body.names[value]
        if value not in self.weights:
            if value.scope is not self.own.graph.main:
                self.weights[value] = self.store(self.theirs.graph.array(value), value.name)
            elif isinstance(value.initializer, TensorProto):
                self.weights[value] = value.name
                self.stored.initializer.append(value.initializer)
            else:
                self.weights[value] = value.name
                self.stored.sparse_initializer.append(value.initializer)
        return self.weights[value]

    def store(self, array: np.ndarray[Any, Any], wish: str = "constant") -> str:
        self.stored.initializer.append(self.stash.put(array, name := self.names.new(wish)))
        return name

    def add(self, body: _Body, op: str, *inputs: str, wish: str = "", **attributes: Any) -> str:
        name = wish or self.names.new(f"{inputs[0]}_{op}")
        body.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def _result(self, value: Value) -> str:
        is_own = value.scope is self.own.graph.main
        return value.name if is_own and self.keeps_names else self.names.new(value.name)

    def place(self, body: _Body, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node in body.placed:
                continue
            body.placed.add(node)
            names = {value.name: self.name(body, value) for value in node.reads}
            for value in node.writes:
                names[value.name] = body.names[value] = self._result(value)
            made = rounding(self.own.graph, node) if self.as_hardware and node in self._own else [node.proto]
            holder = GraphProto(node=made)
            names |= {n: self.names.new(n) for proto in made for n in proto.output if n and n not in names}
            _rename(holder, names)
            for proto in holder.node:
                if (proto.op_type, len(proto.input)) == (node.op, len(node.inputs)):
                    for slot in (
                        slot for slot in range(len(node.inputs)) if (node, slot) in self.substitutes
                    ):
                        proto.input[slot] = self._input(body, node, slot)
            if node not in self._own:
                self._borrow(holder)
            body.nodes += holder.node

    def _borrow(self, holder: GraphProto) -> None:
        model = ModelProto(graph=holder)
        if far := [tensor for tensor in walk.tensors(model) if location(tensor) is not None]:
            for tensor in far:
                tensor.CopyFrom(self.stash.put(self.theirs.graph.weights.array(tensor), tensor.name))
            holder.CopyFrom(model.graph)

    def _input(self, body: _Body, node: Node, slot: int) -> str:
        value = node.inputs[slot]
        assert value
        if (node, slot) in self.substitutes:
            return self.store(self.substitutes[node, slot], f"{value.name}_mended")
        if value.producer and value not in body.names:
            self.place(body, self.sites.behind([value], body.names)[0])
        return self.name(body, value)

    def place_wide(self, body: _Body, site: Site, widened: Callable[[Value], str]) -> dict[Value, str]:
        """The original's nodes for a site. Returns what its tensors are called."""
        body.names |= {theirs: widened(value) for theirs, value in site.reads.items()}
        self.place(body, site.wide)
        return {theirs: self.name(body, theirs) for theirs in map(self.sites.twin.__getitem__, site.gives)}

    def _coded(self, body: _Body, value: Value) -> tuple[list[str], dict[str, Any]] | None:
        if not (coding := self.own.coding(value)):
            return None
        slots = range(coding.slot, coding.slot + len(coding.parameters))
        return [self._input(body, coding.node, slot) for slot in slots], coding.settings

    def encode(self, body: _Body, value: Value, wide: str) -> str:
        """A tensor in the original's type, in the format of `value`."""
        theirs = self.sites.twin[value]
        if (dtype := self.own.dtype(value)) == self.theirs.dtype(theirs):
            return wide
        if is_float(self.theirs.dtype(theirs)) and (coded := self._coded(body, value)):
            return self.add(body, "QuantizeLinear", wide, *coded[0], wish=self._result(value), **coded[1])
        if dtype in HALVES and self._is_tamed_mask(value):
            lowest = np.array(limits(self.own.value(value).dtype)[0], self.theirs.value(theirs).dtype)
            wide = self.add(body, "Max", wide, self.store(lowest, "lowest"))
        return self.add(body, "Cast", wide, wish=self._result(value), to=dtype)

    def _is_tamed_mask(self, value: Value) -> bool:
        """Whether the converter has made a finite number of a mask's -3e38, as a mere cast would not."""
        theirs = self.sites.twin[value]
        if not (self.own.has(value) and self.theirs.has(theirs)):
            return False
        masked = self.theirs.value(theirs) < -_MASK
        return bool(masked.any() and np.isfinite(self.own.value(value)[masked].astype(np.float32)).all())

    def decode(self, body: _Body, value: Value, theirs: Value | None = None) -> str:
        """The opposite of `encode`."""
        theirs, name = theirs or self.sites.twin[value], self.name(body, value)
        if (dtype := self.theirs.dtype(theirs)) != self.own.dtype(value):
            if is_float(dtype) and (coded := self._coded(body, value)):
                name = self.add(body, "DequantizeLinear", name, *coded[0], **coded[1])
            else:
                body.nodes.append(cast(name, name := self.names.new(f"{name}_wide"), dtype))
        if value in self.sites.twin and (clamp := self.sites.clamp(value)):
            again = _Body({clamp.reads[0]: name}, body.nodes)
            self.place(again, self.sites.behind(clamp.writes, again.names)[0])
            return again.names[clamp.writes[0]]
        return name

    def branch(self, body: _Body, results: list[str], dtypes: list[int]) -> GraphProto:
        ends = [self.add(body, "Identity", name) for name in results]
        outputs = [
            helper.make_tensor_value_info(n, dtype, None) for n, dtype in zip(ends, dtypes, strict=True)
        ]
        return helper.make_graph(body.nodes, self.names.new("branch"), [], outputs)

    def finish(self, model: ModelProto, body: _Body, ends: dict[str, str]) -> Graph:
        """`model` with the nodes that its outputs need. `ends` says what each of those is called so far."""
        written, renamed = {name for node in body.nodes for name in node.output}, dict[str, str]()
        for output, name in ends.items():
            if name in written and name not in ends and name not in renamed:
                renamed[name] = output
            elif name != output:
                self.add(body, "Identity", name, wish=output)
        holder = GraphProto(node=body.nodes)
        _rename(holder, renamed)
        needed, nodes = set(ends), []
        for node in reversed(holder.node):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                inner = [each for _, graph in walk.bodies(node) for each in walk.graphs(graph)]
                needed.update(node.input, *(each.input for graph in inner for each in graph.node))
                needed.update(info.name for graph in inner for info in graph.output)  # type: ignore[union-attr]
        main, titles = model.graph, Names()
        fed = {value.name for value in self.own.graph.main.inputs if value.initializer is not None} - needed
        same = {
            value.name
            for value, name in body.names.items()
            if value.name == name and value.producer in self._own
        }
        kept = GraphProto(
            node=reversed(nodes),
            initializer=(tensor for tensor in self.stored.initializer if tensor.name in needed),
            sparse_initializer=self.stored.sparse_initializer,
            input=(info for info in main.input if info.name not in fed),
            value_info=(info for info in main.value_info if info.name in same & needed),
        )
        for name in ("node", "initializer", "sparse_initializer", "input", "value_info"):
            main.ClearField(name)
        main.MergeFrom(kept)
        for node in (node for node in walk.nodes(main) if node.name):
            node.name = titles.new(node.name)
        model.ir_version = max(model.ir_version, 4)
        imported = {entry.domain for entry in model.opset_import} | {"", "ai.onnx"}
        model.opset_import.extend(e for e in self.theirs.graph.proto.opset_import if e.domain not in imported)
        return self.stash.graph(model)


def _rename(holder: GraphProto, names: Mapping[str, str]) -> None:
    for graph in walk.graphs(holder):
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        for info in graph.output:
            info.name = names.get(info.name, info.name)  # type: ignore[union-attr]
