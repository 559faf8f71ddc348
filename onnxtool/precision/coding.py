"""How a converted model writes its numbers down: the nodes that only recode them, and their scales."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import bits, is_float

Array = np.ndarray[Any, Any]
Dtypes = Callable[[Value], int]

_RECODERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Identity")
_INTEGER = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
_FLOAT_FORMS = {"QGemm": "Gemm", "DynamicQuantizeLSTM": "LSTM", "GatherBlockQuantized": "Gather", **_INTEGER}
_FLOAT_FORMS |= dict.fromkeys(
    ["DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits", "MatMulBnb4"], "MatMul"
)
_FLOAT_FORMS |= {"QAttention": "Attention", "QEmbedLayerNormalization": "EmbedLayerNormalization"}


def float_form(node: Node) -> str:
    """The op that a quantized one stands for."""
    return _FLOAT_FORMS.get(node.op) or node.op.removeprefix("QLinear")


def recoded(node: Node, dtypes: Dtypes) -> Value | None:
    """The tensor whose numbers a node gives in another format; None if it computes new ones."""
    source = node.inputs[0] if node.inputs else None
    if source is None or not node.writes:
        return None
    if node.op in _RECODERS or (
        node.op == "Cast" and is_float(dtypes(source)) and is_float(dtypes(node.writes[0]))
    ):
        return source
    # An integer product is cast, and then multiplied by the scales of its operands.
    if node.op == "Cast" and source.producer and source.producer.op in _INTEGER:
        return source
    return next((value for value in node.reads if is_unscaled(value)), None) if node.op == "Mul" else None


def is_unscaled(value: Value) -> bool:
    """Whether it is the result of an integer product, which means nothing until it is scaled."""
    if value.producer and value.producer.op == "Cast" and value.producer.inputs[0]:
        value = value.producer.inputs[0]
    return value.producer is not None and value.producer.op in _INTEGER


def is_narrow(dtype: int) -> bool:
    return 0 < bits(dtype) <= 16 and dtype != TensorProto.BOOL


def is_quantized(graph: Graph) -> bool:
    return any("uantize" in node.op or float_form(node) != node.op for node in graph.nodes)


def takes_codes(node: Node) -> bool:
    """Whether each quantized input of the node is followed by its scale and zero point."""
    return node.op in ("DequantizeLinear", "QGemm") or node.op.startswith("QLinear")


@dataclass(frozen=True)
class Coding:
    """The scale and zero point of a quantized tensor: the inputs of `node` at `slot` and after it."""

    node: Node
    slot: int

    @classmethod
    def of(cls, value: Value, dtypes: Dtypes) -> Coding | None:
        """As the nearest reader takes it. Pools and reshapes hand the codes on unchanged."""
        if not is_narrow(dtypes(value)) or (is_float(dtypes(value)) and bits(dtypes(value)) > 8):
            return None
        reached = [value]
        for codes in reached:
            for node in codes.consumers:
                if takes_codes(node) and codes in node.inputs[:-1]:
                    return cls(node, node.inputs.index(codes) + 1)
                reached += [v for v in node.writes if dtypes(v) == dtypes(value) and v not in reached]
        return cls(value.producer, 1) if value.producer and value.producer.op == "QuantizeLinear" else None

    @property
    def parameters(self) -> list[Value]:
        return list(filter(None, self.node.inputs[self.slot : self.slot + 2]))

    @property
    def settings(self) -> dict[str, int]:
        if self.node.op not in _RECODERS:
            return {}
        return {a.name: a.i for a in self.node.proto.attribute if a.name in ("axis", "block_size")}

    def numbers(self, graph: Graph) -> tuple[Array, Array] | None:
        """The scale and zero point, as they broadcast along the last axes; None unless they are stored."""
        if any(value.constant is None for value in self.parameters) or self.settings.get("block_size"):
            return None
        scale, *zero = (graph.array(value).astype(np.float32) for value in self.parameters)
        return scale, zero[0] if zero else np.zeros_like(scale)

    @np.errstate(all="ignore")
    def decode(self, graph: Graph, codes: Array) -> Array | None:
        if (numbers := self._along(graph, codes.ndim)) is None:
            return None
        return (codes.astype(np.float32) - numbers[1]) * numbers[0]

    @np.errstate(all="ignore")
    def encode(self, graph: Graph, real: Array, dtype: np.dtype[Any]) -> Array | None:
        if (numbers := self._along(graph, real.ndim)) is None:
            return None
        steps = real / numbers[0]
        steps = steps if "float" in dtype.name else np.rint(steps) + numbers[1]
        return np.clip(steps, *limits(dtype)).astype(dtype)

    def _along(self, graph: Graph, rank: int) -> tuple[Array, ...] | None:
        if (numbers := self.numbers(graph)) is None:
            return None
        behind = rank - 1 - self.settings.get("axis", 1) % max(rank, 1)
        return tuple(x.reshape(()) if x.size == 1 else x.reshape(-1, *[1] * behind) for x in numbers)


def limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    info: Any = ml_dtypes.finfo(dtype) if "float" in dtype.name else ml_dtypes.iinfo(dtype)
    return float(info.min), float(info.max)
