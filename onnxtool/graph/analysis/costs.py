"""What each node costs: parameters, multiply-accumulates, and the bytes of what it writes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from onnx import TensorProto, TypeProto

from onnxtool.graph.analysis.macs import macs
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value, in_order
from onnxtool.graph.openvino import ir_edit
from onnxtool.graph.sizes import Shapes, with_shapes
from onnxtool.graph.types import bits, dtype_of, static_shape, type_of

if TYPE_CHECKING:
    import pandas as pd

_NOT_LEARNED = (TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)
_MAX_RANK = 8  # an int32 vector no longer than this is taken for a shape or for axes


def costs(graph: Graph, shapes: Shapes | None = None) -> pd.DataFrame:
    """A row per node id. A cell is missing where it depends on a size that is unknown.

    Columns may be summed: a weight counts once, at the first node that applies it to data. A node in a
    body has the cost of one pass, and the body's owner has none of that.
    """
    import pandas as pd

    ir = graph.format == "openvino"
    if shapes:
        graph = with_shapes(graph, shapes)
    types = ir_edit.inferred_types(graph) if ir and shapes else graph.types
    weights = parameters(graph)
    rows = [(weights[node], macs(node, types, ir=ir), _written(node, types)) for node in graph.nodes]
    cells = [[cell if cell is not None and 0 <= cell < 2**63 else None for cell in row] for row in rows]
    table = pd.DataFrame(cells, columns=["parameters", "macs", "activation_bytes"], dtype=object)
    return table.astype("Int64").rename_axis("node")


def parameters(graph: Graph) -> Counter[Node]:
    """A node that only prepares a weight, by unpacking or transposing it, hands the count to its reader."""
    counts: Counter[Node] = Counter()
    unclaimed = {value: _learned(value) for value in graph.index.values if value.constant is not None}
    for scope in graph.index.scopes:
        for node in in_order(scope):
            inputs = [] if node.op in ("Shape", "ShapeOf", "Size") else list(filter(None, node.inputs))
            prepares = all(value in unclaimed for value in inputs) and not node.bodies
            total = 0
            for value in inputs:
                if value in unclaimed:
                    total += unclaimed[value]
                    unclaimed[value] = 0
            readable = [value for value in node.writes if value.consumers]
            if inputs and prepares and readable:
                unclaimed |= dict.fromkeys(readable, 0) | {readable[0]: total}
            else:
                counts[node] = total
    return counts


def _learned(value: Value) -> int:
    """The elements of a stored tensor, unless it is a scalar, a shape, an index or a mask."""
    assert value.constant is not None
    dtype, dims = dtype_of(type_of(value.constant)), value.constant.dims
    like_axes = dtype == TensorProto.INT32 and len(dims) == 1 and dims[0] <= _MAX_RANK
    return 0 if not dims or like_axes or dtype in _NOT_LEARNED else math.prod(dims)


def _written(node: Node, types: Mapping[Value, TypeProto]) -> int | None:
    total = 0
    for value in () if node.is_constant else node.writes:
        shape, width = static_shape(types.get(value)), bits(dtype_of(types.get(value)))
        if shape is None or not width:
            return None
        total += (math.prod(shape) * width + 7) // 8
    return total
