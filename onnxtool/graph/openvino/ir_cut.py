"""Cuts layers out of OpenVINO IR, into a folder whose `model.xml` and `model.bin` hold nothing else."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from xml.etree.ElementTree import Element, fromstring, tostring

from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.io.source import Folder
from onnxtool.graph.openvino import ir_edit, ir_file
from onnxtool.graph.openvino.ir_graph import port_types
from onnxtool.graph.openvino.ir_xml import Port, constant_layers, upstream, whole


def cut(
    graph: Graph,
    nodes: Iterable[Node],
    *,
    outputs: Sequence[Value] | None = None,
) -> Folder:
    """Keep `nodes`, and what computes their constants, such as the unpacking of a weight.

    Nodes of different bodies come with their owners.
    """
    chosen = set(nodes)
    chosen = {node for node in chosen if all(scope.owner not in chosen for scope in node.scope.chain())}
    if len({node.scope for node in chosen}) > 1:
        chosen = {node.outermost for node in chosen}
    scope = next(iter(chosen)).scope if chosen else graph.main
    net = ir_edit.nets(graph)[scope]
    layers = dict(zip(scope.nodes, net.operations, strict=True))
    ports = {
        v: port for node in layers for v, port in zip(node.outputs, layers[node].ports, strict=True) if v
    }

    constant = constant_layers(upstream(net.layers))
    kept = {layers[node] for node in chosen}
    kept.update(upstream([p.layer for x in kept for p in x.sources if p and p.layer in constant]))

    types = port_types(net) | {
        port: graph.types[value] for value, port in ports.items() if value in graph.types
    }
    ends: list[Port] | None = None if outputs is None else [ports[v] for v in outputs if v in ports]
    xml = ir_edit.piece(
        net,
        [layer for layer in net.operations if layer in kept],
        types,
        version=graph.proto.ir_version,
        names={port: value.name for value, port in ports.items()},
        outputs=ends,
    )
    return _packed(graph, fromstring(xml), {})


def with_weights(graph: Graph, data: Mapping[Value, bytes]) -> Folder:
    """A copy in which these constants hold other bytes."""
    nets, changed = ir_edit.nets(graph), {}
    for scope, net in nets.items():
        stored = (value for value in scope.values.values() if value.initializer is not None)
        for layer, value in zip(net.of_type("Const"), stored, strict=False):
            if value in data:
                changed[layer.element] = data[value]
    return _packed(graph, nets[graph.main].element, changed)


def _packed(graph: Graph, root: Element, changed: Mapping[Element, bytes]) -> Folder:
    source = graph.weights.source
    assert isinstance(source, ir_file.IrFiles)

    folder = Folder()
    with (folder.path / "model.bin").open("wb") as file:
        for layer in root.iterfind(".//layer[@type='Const'][data]"):
            place = layer.findall("data")[0]
            offset, size = (whole(place.get(key)) or 0 for key in ("offset", "size"))
            place.set("offset", str(file.tell()))
            file.write(changed.get(layer) or graph.weights.file(source.weights_name).read(offset, size))
    (folder.path / "model.xml").write_bytes(tostring(root, encoding="utf-8"))
    return folder
