"""Sizes that a model declares but does not have, as when only its inputs were made dynamic after export."""

from __future__ import annotations

from onnx import GraphProto

from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.sizes import symbols
from onnxtool.graph.types import shape_of


def believable(graph: Graph) -> Graph:
    """`graph`, or a twin without the declared sizes if one of them fixes what an input leaves open."""
    opened = [
        value for value in graph.inputs if not all(isinstance(d, int) for d in shape_of(value.declared) or ())
    ]
    if not opened:
        return graph
    edited = graph.edit()
    cleared = False
    for body in walk.graphs(edited.proto.graph):
        assert isinstance(body, GraphProto)
        stored = {info.name for info in body.input} | {tensor.name for tensor in body.initializer}
        for info in (*body.value_info, *body.output):
            for dim in info.type.tensor_type.shape.dim if info.name not in stored else ():
                if dim.HasField("dim_value"):
                    dim.ClearField("dim_value")
                    cleared = True
    if not cleared:
        return graph
    for info in edited.proto.graph.input:  # inference follows only the sizes that have a name
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if not dim.dim_param and (not dim.HasField("dim_value") or dim.dim_value < 0):
                dim.dim_param = f"{info.name}_{axis}"
    names = set(symbols(edited))
    for value, same in zip(graph.index.values, edited.index.values, strict=True):
        pairs = zip(shape_of(value.declared) or (), shape_of(edited.types.get(same)) or (), strict=False)
        if any(isinstance(declared, int) and inferred in names for declared, inferred in pairs):
            return edited
    return graph
