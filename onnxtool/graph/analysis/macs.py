"""How many multiply-accumulates an op's matrix products and convolutions take. Adding a bias is none."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np
from onnx import TypeProto

from onnxtool.graph import schemas, text
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import static_shape

Shape = tuple[int, ...]


class _Unknown(Exception):
    """A size that the count needs is not known."""


class _Sizes:
    """A node's shapes and attributes, for a formula to draw on."""

    def __init__(self, node: Node, types: Mapping[Value, TypeProto]) -> None:
        self.node = node
        self.attributes = text.attributes(node)
        self._types = types

    def has(self, position: int) -> bool:
        return any(self.node.inputs[position : position + 1])

    def __getitem__(self, position: int) -> Shape:
        return self._shape(self.node.inputs[position])

    @property
    def out(self) -> Shape:
        return self._shape(self.node.outputs[0])

    def _shape(self, value: Value | None) -> Shape:
        if value is None or (shape := static_shape(self._types.get(value))) is None:
            raise _Unknown
        return shape

    def flag(self, *names: str) -> bool:
        return any(str(self.attributes.get(name)).lower() in ("1", "true") for name in names)


Formula = Callable[[_Sizes], int]


def _convolution(weight: int, kernel_from: int = 1) -> Formula:
    return lambda s: prod(s.out) * prod(s[weight][kernel_from:])


def _transposed(kernel_from: int) -> Formula:
    """Here each element of the input, not of the output, meets a whole filter."""
    return lambda s: prod(s[0]) * prod(s[1][kernel_from:])


def _product(second: int) -> Formula:
    def count(s: _Sizes) -> int:
        a, b = s[0], s[second]
        columns = 1 if len(b) < 2 else b[-2 if s.flag("transB", "transpose_b") else -1]
        return prod(np.broadcast_shapes(a[:-2], b[:-2])) * prod(a[-2:]) * columns

    return count


def _packed_product(s: _Sizes) -> int:
    return prod(s[0]) * s.attributes["N"]


def _einsum(s: _Sizes) -> int:
    """The operands are contracted in pairs, from left to right."""
    left, arrow, right = s.attributes["equation"].replace(" ", "").partition("->")
    sizes: dict[Any, int] = {}
    terms = []
    for position, term in enumerate(left.split(",")):
        head, _, tail = term.partition("...")
        labels = [*head, *range(len(head) + len(tail) - len(s[position]), 0), *tail]
        for label, size in zip(labels, s[position], strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
        terms.append(set(labels))
    kept = {
        label
        for label in sizes
        if isinstance(label, int) or (label in right if arrow else left.count(label) == 1)
    }
    total, held = 0, terms[0]
    for position, labels_of_next in enumerate(terms[1:], 2):
        held |= labels_of_next
        total += prod(sizes[label] for label in held)
        held &= kept.union(*terms[position:])
    return total


def _recurrent(weight: int) -> Formula:
    """Each step of each sequence uses every element of W and R once."""
    return lambda s: prod(s[0][:-1]) * (prod(s[weight]) + prod(s[weight + 1]))


def _past(s: _Sizes, position: int | None) -> int:
    return s[position][-2] if position is not None and s.has(position) else 0


def _attention(past: int | None) -> Formula:
    """Queries times keys, then scores times values. A mask saves nothing."""
    return lambda s: prod(s.out[:-1]) * (s[0][-1] + s.out[-1]) * (s[1][-2] + _past(s, past))


def _multi_head_attention(s: _Sizes) -> int:
    if s.has(1) and len(s[1]) < 5:
        return _attention(6)(s)
    return 2 * prod(s.out) * (s[int(s.has(1))][1] + _past(s, 6))  # packed: all heads are of one size


def _group_query_attention(s: _Sizes) -> int:
    return 2 * prod(s.out) * (s[0][1] + _past(s, 3))


def _projected_attention(past: int) -> Formula:
    """ONNX Runtime's Attention also makes its own queries, keys and values."""

    def count(s: _Sizes) -> int:
        tokens = prod(s[0][:-1])
        queries, _, values = s.attributes.get("qkv_hidden_sizes") or [s[1][1] // 3] * 3
        return tokens * (prod(s[1]) + (queries + values) * (s[0][1] + _past(s, past)))

    return count


def _table(formulas: dict[str, Formula]) -> dict[str, Formula]:
    return {op: formula for ops, formula in formulas.items() for op in ops.split()}


_STANDARD = _table(
    {
        "Conv ConvInteger DeformConv CausalConvWithState": _convolution(1),
        "QLinearConv": _convolution(3),
        "ConvTranspose": _transposed(1),
        "MatMul MatMulInteger Gemm": _product(1),
        "QLinearMatMul": _product(3),
        "Einsum": _einsum,
        "RNN GRU LSTM": _recurrent(1),
        "Attention": _attention(4),
    }
)
_MICROSOFT = _table(
    {
        "FusedConv NhwcConv NhwcFusedConv": _convolution(1),
        "QLinearConv": _convolution(3),
        "FusedMatMul FusedGemm TransposeMatMul GemmFastGelu": _product(1),
        "DynamicQuantizeMatMul MatMulIntegerToFloat MatMulInteger16": _product(1),
        "QGemm": _product(3),
        "MatMulNBits MatMulBnb4": _packed_product,
        "DynamicQuantizeLSTM": _recurrent(1),
        "Attention": _projected_attention(4),
        "QAttention": _projected_attention(8),
        "MultiHeadAttention": _multi_head_attention,
        "GroupQueryAttention": _group_query_attention,
    }
)
_OPENVINO = _table(
    {
        "Convolution BinaryConvolution": _convolution(1),
        "DeformableConvolution": _convolution(2),
        "GroupConvolution": _convolution(1, 2),
        "ConvolutionBackpropData": _transposed(1),
        "GroupConvolutionBackpropData": _transposed(2),
        "MatMul": _product(1),
        "Einsum": _einsum,
        "RNNCell GRUCell AUGRUCell": _recurrent(2),
        "LSTMCell RNNSequence GRUSequence AUGRUSequence": _recurrent(3),
        "LSTMSequence": _recurrent(4),
        "ScaledDotProductAttention": _attention(None),
    }
)
_SOUNDS_COSTLY = re.compile("Conv(?!ert)|MatMul|Gemm|Attention|LSTM|GRU|RNN|MoE")


def macs(node: Node, types: Mapping[Value, TypeProto], *, ir: bool) -> int | None:
    """None if a size is unknown, or if there is no formula for an op that may need one."""
    if node.function:
        inside = [inner for top in node.function.nodes for inner in (top, *top.inner())]
        free = all(not inner.function and macs(inner, {}, ir=ir) == 0 for inner in inside)
        return 0 if free else None
    table = _OPENVINO if ir else {"": _STANDARD, "com.microsoft": _MICROSOFT}.get(node.domain, {})
    if formula := table.get(node.op):
        try:
            return int(formula(_Sizes(node, types)))
        except (_Unknown, LookupError, ValueError, TypeError, AttributeError):  # the rest: a malformed node
            return None
    if ir:
        familiar = node.domain.startswith("opset")
    else:
        familiar = node.domain == "com.microsoft" or bool(not node.domain and schemas.versions(node.op))
    return 0 if familiar and not _SOUNDS_COSTLY.search(node.op) else None
