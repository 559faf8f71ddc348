"""The fixed-point IR: arrays of integers, loops that copy and add, and calls into EzPC's library."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtool.converters.ezpc.seedot import Array, Port, Shape


@dataclass(eq=False, slots=True)
class Buffer:
    """A secret array. Its name is generated, since EzPC's names cannot even hold an underscore."""

    name: str
    shape: Shape
    scale: int  # when it is first written; rescaling is in place
    node: int | None = None
    tensor: str | None = None  # the ONNX tensor that it holds
    axes: tuple[int | None, ...] = ()  # the axis of that tensor for each of its own; None for size 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False, slots=True)
class Table:
    """A public array of indices."""

    name: str
    values: Shape


@dataclass(frozen=True, slots=True)
class Index:
    """`table[(offset + Σ factor × counter) / divisor % modulus]`, of which each step may be absent."""

    terms: tuple[tuple[int, int], ...] = ()  # a loop's depth, and its counter's factor
    offset: int = 0
    divisor: int = 1
    modulus: int | None = None
    table: Table | None = None

    def evaluate(self, counters: Sequence[Array]) -> Array:
        value = np.full((1,) * max(len(counters), 1), self.offset)
        for depth, factor in self.terms:
            value = value + factor * counters[depth]
        if self.divisor > 1:
            value //= self.divisor
        if self.modulus:
            value %= self.modulus
        return np.array(self.table.values)[value] if self.table else value

    def __str__(self) -> str:
        def product(depth: int, factor: int) -> str:
            return f"i{depth}" if abs(factor) == 1 else f"i{depth} * {abs(factor)}"

        added = [product(*term) for term in self.terms if term[1] > 0]
        taken = [product(*term) for term in self.terms if term[1] < 0]
        if self.offset:
            (added if self.offset > 0 else taken).append(str(abs(self.offset)))
        text = " - ".join([" + ".join(added) or "0", *taken])
        for sign, number in (("/", self.divisor), ("%", self.modulus or 1)):
            if number > 1:
                text = f"({text}) {sign} {number}" if " " in text else f"{text} {sign} {number}"
        return f"{self.table.name}[{text}]" if self.table else text


@dataclass(frozen=True, slots=True)
class Cell:
    buffer: Buffer
    indices: tuple[Index, ...]

    def __str__(self) -> str:
        return self.buffer.name + "".join(f"[{index}]" for index in self.indices)


@dataclass(frozen=True, slots=True)
class Input:
    """The client's data or, with an `array`, a weight of the server's, encoded and then shifted up."""

    buffer: Buffer
    array: Array | None = None
    shift: int = 0
    peak: float = 0.0  # the largest magnitude in the array


@dataclass(frozen=True, slots=True)
class Declare:
    array: Buffer | Table


@dataclass(frozen=True, slots=True)
class Loop:
    """For all counters below `sizes`: `target = left + right`, with the parts that are given.

    The value is zero without `left`, or where a guard is negative. With `accumulates` it is added.
    """

    sizes: Shape
    target: Cell
    left: Cell | None = None
    right: Cell | None = None
    subtracts: bool = False
    accumulates: bool = False
    guards: tuple[Index, ...] = ()


@dataclass(frozen=True, slots=True)
class Call:
    function: str
    args: tuple[Any, ...] = ()  # numbers, flags and buffers, as the library takes them


@dataclass(frozen=True, slots=True)
class Free:
    array: Buffer | Table


@dataclass(frozen=True, slots=True)
class Output:
    buffer: Buffer


Instruction = Input | Declare | Loop | Call | Free | Output


@dataclass(frozen=True)
class Program:
    """The instructions, each with the id of its ONNX node. The variables of the ports name buffers."""

    steps: list[tuple[Instruction, int | None]]
    inputs: list[Port]
    outputs: list[Port]
    scale: int
    bitlength: int

    @property
    def weights(self) -> list[Input]:
        return [step for step, _ in self.steps if isinstance(step, Input) and step.array is not None]

    @property
    def buffers(self) -> list[Buffer]:
        given = [step.buffer for step, _ in self.steps if isinstance(step, Input)]
        declared = (step.array for step, _ in self.steps if isinstance(step, Declare))
        return given + [array for array in declared if isinstance(array, Buffer)]
