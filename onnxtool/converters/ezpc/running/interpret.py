"""Runs the IR in NumPy, and stops where the real program would go on with wrong numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from onnxtool.converters.ezpc.codec import weight_integers
from onnxtool.converters.ezpc.lowering import ir
from onnxtool.converters.ezpc.running.library import FUNCTIONS, Arithmetic, SizeError
from onnxtool.converters.ezpc.seedot import Array
from onnxtool.core import progress
from onnxtool.core.errors import OnnxToolError
from onnxtool.graph.index import Node

_EXACT_BITS = 53  # of a float64


class RunError(OnnxToolError):
    """A program cannot run to its end."""


class Overflow(RunError):
    """A number does not fit the ring. `node` is the id of its node, and `bits` what it would need."""

    node: int | None
    bits: int


class Machine:
    """Runs a program in any arithmetic. `supply` gives the integers of an input when they are first read."""

    def __init__(self, arithmetic: Arithmetic, supply: Callable[[ir.Input], Array]) -> None:
        self.node: int | None = None
        self._math = arithmetic
        self._supply = supply
        self._memory: dict[ir.Buffer | ir.Table, Any] = {}

    def run(self, program: ir.Program) -> list[Array]:
        """What each `output` statement prints."""
        printed = []
        for done, (step, self.node) in enumerate(program.steps):
            progress.report("Running in fixed point", done, len(program.steps))
            match step:
                case ir.Input(buffer):
                    self._memory[buffer] = step
                case ir.Declare(ir.Buffer() as buffer):
                    self._memory[buffer] = np.zeros(buffer.shape, self._math.dtype)
                case ir.Declare(ir.Table() as table):
                    self._memory[table] = table.values
                case ir.Free(array):
                    self._check(array, "freed")
                    del self._memory[array]
                case ir.Loop():
                    self._loop(step)
                case ir.Call(function, args):
                    try:
                        arrays = [self._read(arg) if isinstance(arg, ir.Buffer) else arg for arg in args]
                        FUNCTIONS[function](self._math, *arrays)
                    except SizeError as error:
                        raise RunError(f"{function} {error}.") from None
                case ir.Output(buffer):
                    printed.append(self._read(buffer))
        return printed

    def _check(self, array: ir.Buffer | ir.Table, verb: str) -> None:
        if array not in self._memory:
            raise RunError(f"Use after free: {array.name} is {verb} when it no longer exists.")

    def _read(self, buffer: ir.Buffer) -> Array:
        self._check(buffer, "used")
        if isinstance(given := self._memory[buffer], ir.Input):
            self._memory[buffer] = np.array(self._supply(given)).reshape(buffer.shape)
        return self._memory[buffer]

    def _loop(self, loop: ir.Loop) -> None:
        counters = np.ix_(*map(np.arange, loop.sizes))

        def evaluate(index: ir.Index) -> Array:
            if index.table:
                self._check(index.table, "used")
            return index.evaluate(counters)

        def read(cell: ir.Cell) -> Array:
            return self._read(cell.buffer)[tuple(map(evaluate, cell.indices))]

        value = read(loop.left) if loop.left else np.zeros(1, self._math.dtype)
        if loop.right:
            value = self._math.linear(np.subtract if loop.subtracts else np.add, value, read(loop.right))
        for guard in loop.guards:
            value = np.where(evaluate(guard) >= 0, value, 0)
        if loop.accumulates:
            held = read(loop.target)
            summed = tuple(depth for depth, size in enumerate(held.shape) if size == 1)
            value = self._math.linear(lambda a, b: a + b.sum(summed, keepdims=True), held, value)
        self._read(loop.target.buffer)[tuple(map(evaluate, loop.target.indices))] = value


class Cleartext:
    """Runs a program on plain integers, and keeps the largest magnitude that each node reached in `peaks`."""

    dtype = np.int64

    def __init__(self, program: ir.Program, nodes: Sequence[Node], inputs: Mapping[str, Array]) -> None:
        self.peaks: dict[int | None, float] = {}
        self._program, self._nodes, self._inputs = program, nodes, inputs
        self._machine = Machine(self, self._supply)

    def run(self) -> list[Array]:
        return self._machine.run(self._program)

    def _supply(self, given: ir.Input) -> Array:
        return self._inputs[given.buffer.name] if given.array is None else weight_integers(given)

    def linear(self, function: Callable[..., Array], *operands: Array) -> Array:
        # int64 wraps in silence, so floats tell the true size.
        return self._checked(function(*operands), function(*(x.astype(np.float64) for x in operands)))

    def product(self, function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
        estimate = function(a.astype(np.float64), b.astype(np.float64))
        if function is not np.matmul:
            return self._checked(function(a, b), estimate)
        if _peak(a) * _peak(b) * a.shape[-1] < 2**_EXACT_BITS:
            return self._checked(estimate.astype(np.int64), estimate)
        return self._checked(wide_matmul(a, b), estimate)

    def positive(self, x: Array) -> Array:
        return (self._checked(x, x) > 0).astype(np.int64)

    def divide(self, x: Array, divisor: int) -> Array:
        return x // divisor

    def _checked(self, exact: Array, estimate: Array) -> Array:
        node, bitlength = self._machine.node, self._program.bitlength
        peak = _peak(estimate)
        wrapped = peak > 2**62 and np.abs(estimate - exact).max() > 2**62
        self.peaks[node] = max(self.peaks.get(node, 0), peak)
        if wrapped or not -(half := 1 << bitlength - 1) <= int(exact.min()) <= int(exact.max()) < half:
            bits = max(math.frexp(peak)[1], bitlength) + 1
            where = "the outputs" if node is None else f"{self._nodes[node].label} ({self._nodes[node].op})"
            remedy = "Lower `scale`" + (" or raise `bitlength`." if bitlength < 64 else ".")
            error = Overflow(f"Overflow in {where}: a number needs {bits} bits of {bitlength}. {remedy}")
            error.node, error.bits = node, bits
            raise error
        return exact


def _peak(array: Array) -> float:
    return max(float(array.max()), -float(array.min()))


def wide_matmul(a: Array, b: Array) -> Array:
    """`a @ b` modulo 2^64, from products of digits that floats hold exactly. NumPy's int64 one is slow."""
    width = (_EXACT_BITS - a.shape[-1].bit_length()) // 2
    rights = _digits(b, width)
    products = (
        (left @ right).astype(np.int64) << (shift + more)
        for shift, left in _digits(a, width)
        for more, right in rights
        if shift + more < 64
    )
    return functools.reduce(np.add, products)


def _digits(x: Array, width: int) -> list[tuple[int, Array]]:
    """Digits of `width` bits with their shifts. Only the last is signed."""
    *lower, last = range(0, max(int(_peak(x)).bit_length(), 1), width)
    digits = [(shift, (x >> shift) & ((1 << width) - 1)) for shift in lower] + [(last, x >> last)]
    return [(shift, digit.astype(np.float64)) for shift, digit in digits]
