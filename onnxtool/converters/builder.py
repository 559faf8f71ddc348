"""The builder and the tensors that an exporter's handlers get: they also know how the framework ran."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from onnxtool.graph.graph import Graph
from onnxtool.rewrite import builder, moves
from onnxtool.rewrite.rules import rules
from onnxtool.rewrite.tensor import Call, Tensor


class Traced(Tensor):
    """A handler's input. `shape` is as the framework ran it, while `dims` keeps the batch open."""

    plain: Tensor
    ran: tuple[int, ...] | None

    @classmethod
    def of(cls, tensor: Tensor, ran: tuple[int, ...] | None) -> Traced:
        traced = cls.__new__(cls)
        vars(traced).update(vars(tensor), plain=getattr(tensor, "plain", tensor), ran=ran)
        return traced

    @property
    def shape(self) -> Any:
        return self.ran

    @property
    def rank(self) -> int:
        return self.plain.rank


class Builder(builder.Builder):
    def __init__(self, graph: Graph, opset: int) -> None:
        super().__init__(graph, opset, partial(moves.fallbacks, rules))
        self.batch_size: int | None = None  # the size that the symbolic batch had when the framework ran
        self.shape: tuple[int, ...] | None = None  # of the current node's output, as the framework ran it

    def emit(self, call: Call) -> list[Any]:
        # A rule that stands in for a missing op must not take the batch size for fixed.
        return super().emit(replace(call, inputs=[getattr(x, "plain", x) for x in call.inputs]))
