"""Changes the form of a statically quantized model, and leaves it quantized."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.rewrite.builder import Builder
from onnxtool.rewrite.patterns import Found, Types, linking
from onnxtool.rewrite.retype import KEEP_ORDER, holds
from onnxtool.rewrite.rules import contrib_quantized
from onnxtool.rewrite.rules.base import settings_of
from onnxtool.rewrite.rules.quantization import TIES
from onnxtool.rewrite.tensor import Call, Tensor

_PRODUCTS = ("QLinearConv", "QLinearMatMul")
_KEEP_GRID = (*KEEP_ORDER, "Resize")
# Where a node has the scale of its result, if that is not its last input but one.
_SCALES = {"QuantizeLinear": 1, "QLinearConcat": 0, "QLinearConv": 6, "QGemm": 7}
# Where a node has its weights and their zero point.
_WEIGHTS = {"DequantizeLinear": (0, 2), "MatMulInteger": (1, 3), "ConvInteger": (1, 3)}
_WEIGHTS |= dict.fromkeys((*_PRODUCTS, "QGemm"), (3, 5))
_in_bytes = linking(lambda type_: holds(np.uint8, type_) or holds(np.int8, type_))


def operator_form(graph: Graph, types: Types, nodes: Collection[Node]) -> Found:
    """All of the model that is in the operator form, if one of `nodes` is and it has a quantized product."""
    operators = [n for n in graph.main.nodes if n.op.startswith("QLinear") or n.op == "QGemm"]
    found = _in_bytes(graph, types, operators) if any(node.op in _PRODUCTS for node in operators) else {}
    return {} if found.keys().isdisjoint(nodes) else found


def lacking_products(graph: Graph, types: Types, nodes: Collection[Node]) -> Found:
    """A target that lacks the quantized products has no use for the other quantized ops."""
    return operator_form(graph, types, [node for node in nodes if node.op in _PRODUCTS])


def in_qdq(node: Call, op: Builder) -> Any:
    """Write the quantized ops as plain ones between DequantizeLinear and QuantizeLinear."""
    if node.op in (*_PRODUCTS, "QGemm"):
        return _product(node, op)
    if node.op == "QLinearConcat":
        return contrib_quantized.qlinear_concat(node, op)
    if node.op.removeprefix("QLinear") in contrib_quantized.QUANTIZED and node.domain:
        return contrib_quantized.qlinear(node, op)
    alone = not any(x and x.dtype.itemsize == 1 for x in node.inputs[1:])
    if node.op in _KEEP_GRID and alone and (grid := _grid(node)):
        results = op.emit(node.changed([op.DequantizeLinear(node.inputs[0], *grid), *node.inputs[1:]]))
        return [op.QuantizeLinear(y, *grid) if y and y.is_float else y for y in results]
    return op.again(node)


def _grid(node: Call) -> list[Tensor]:
    """The one scale and zero point of the node's result; empty if they are not known."""
    if node.op in _KEEP_GRID:
        name = node.inputs[0].name
        sources = (call for call in node.sources() if any(y and y.name == name for y in call.outputs))
        return next(map(_grid, sources), [])
    if node.op not in _SCALES and not node.op.startswith("QLinear"):
        return []
    grid = node.inputs[_SCALES.get(node.op, -2) :][:2]
    whole = len(grid) == 2 and all(x and x.dims in ((), (1,)) for x in grid)
    return grid if whole and grid[0].is_float else []


def _product(node: Call, op: Builder) -> Tensor:
    def real(quantized: list[Any], axis: int) -> Tensor:
        """A node even for constants, since that is how a target knows them for quantized."""
        x, scale, zero = quantized
        if scale.rank > 1:
            node.decline("a scale varies along several axes")
        if scale.dims in ((), (1,)):
            return op.op("DequantizeLinear", x, op.Reshape(scale, []), zero and op.Reshape(zero, []))
        return op.op("DequantizeLinear", x, scale, zero and op.Expand(zero, op.Shape(scale)), axis=axis)

    node.warn(TIES)
    a, b = node.inputs[:3], node.inputs[3:6]
    bias, scale, zero = map(node.input, (6, 7, 8) if node.op == "QGemm" else (8, 6, 7))
    bias = bias and real([bias, a[1] * b[1], None], bias.rank - 1)
    if node.op == "QLinearConv":
        y = op.Conv(real(a, 1), real(b, 0), bias, **settings_of(node))
    elif node.op == "QGemm":
        sides = real(a, 0), real(b, 0 if node["transB"] else 1)
        y = op.Gemm(*sides, bias, beta=node["alpha"], **settings_of(node))
    else:
        y = real(a, a[0].rank - 2) @ real(b, b[0].rank - 1)
    return op.QuantizeLinear(y, op.Reshape(scale, []), zero and op.Reshape(zero, [])) if scale else y


def signed_weights(graph: Graph, types: Types, nodes: Collection[Node]) -> Found:
    """Those of `nodes` that read int8 weights, in a model that quantizes other tensors too.

    Those may be int8, which ONNX Runtime turns into uint8 on x86.
    """
    made = [types.get(value) for node in graph.nodes for value in node.writes]
    if not any(holds(dtype, type_) for dtype in (np.uint8, np.int8) for type_ in made):
        return {}
    stored = ((node, node.inputs[_WEIGHTS[node.op][0]]) for node in nodes if node.op in _WEIGHTS)
    return {node: [node] for node, w in stored if w and w.constant and holds(np.int8, types.get(w))}


def weights_in_uint8(node: Call, op: Builder) -> Any:
    """Store the weights as uint8, since sums of uint8 times int8 saturate on x86 without VNNI."""
    weights, zero = _WEIGHTS[node.op]
    inputs: list[Any] = [*node.inputs, *[None] * (zero + 1 - len(node.inputs))]
    sizes = () if "Integer" in node.op else inputs[zero - 1].value.shape
    inputs[zero] = inputs[zero] or op.constant(np.zeros(sizes, np.int8))
    for position in (weights, zero):
        inputs[position] = op.constant(inputs[position].value.view(np.uint8) ^ np.uint8(128))
    if node.op == "DequantizeLinear" and not node.domain:
        return op.op(node.op, *inputs, **settings_of(node))
    return op.again(node, *inputs)
