"""The stages after the front end, run in order and kept, so that each can be printed."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from onnxtool.converters.ezpc.codec import Codec
from onnxtool.converters.ezpc.frontend import passes
from onnxtool.converters.ezpc.frontend.infer import infer
from onnxtool.converters.ezpc.frontend.translate import Frontend
from onnxtool.converters.ezpc.lowering import emit
from onnxtool.converters.ezpc.lowering.lower import extra_bits, lower
from onnxtool.converters.ezpc.running.interpret import Cleartext
from onnxtool.converters.ezpc.seedot import Array, Line
from onnxtool.converters.job import ConversionError
from onnxtool.core.display import count
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.core.problems import Problem

STAGES = ("onnx", "ast", "optimized", "typed", "ir", "ezpc")
_FEWEST_STEPS = 16  # a factor whose largest number is smaller than this many steps is off by percents
_DEAD = 2.0**-24  # training has switched off a channel with such a factor


def largest_scale(bitlength: int) -> int:
    """That at which the product of 1 and 1 still fits."""
    return (bitlength - 2) // 2


def check_ring(scale: Any, bitlength: Any) -> None:
    if not isinstance(bitlength, Integral) or not 33 <= int(bitlength) <= 64:
        raise InputError(f"`bitlength` is a whole number from 33 to 64, not {bitlength!r}.")
    most = largest_scale(int(bitlength))
    if isinstance(scale, bool) or not isinstance(scale, Integral) or not 1 <= int(scale) <= most:
        raise InputError(
            f"`scale` counts the bits after the point: 1 to {most} with {bitlength} bits, not {scale!r}."
        )


def _is_coarse(array: Array, peak: float, bits: int, *, alone: bool) -> bool:
    """Whether factors lose most of their digits. In a sum, the large ones make up for the small."""
    if peak * 2**bits >= _FEWEST_STEPS:
        if not alone or array.size > max(array.shape, default=1):
            return False
        sizes = np.abs(array, dtype=np.float64)  # a factor for each channel
        array = sizes[(sizes > _DEAD) & (sizes * 2**bits < _FEWEST_STEPS)]
    return bool(np.any(np.multiply(array, 2.0**bits, dtype=np.float64) % 1))


class Compilation:
    """A model compiled with one set of options. Raises `ConversionError` if a weight does not fit."""

    def __init__(self, front: Frontend, *, scale: int, bitlength: int, swap: bool, liveness: bool) -> None:
        check_ring(scale, bitlength)
        scale, bitlength = int(scale), int(bitlength)
        self.front = front
        self.options: dict[str, Any] = {
            "scale": scale,
            "bitlength": bitlength,
            "swap": swap,
            "liveness": liveness,
        }
        self.ast = passes.swap(front.ast) if swap else front.ast
        self.ast = passes.liveness(self.ast) if liveness else self.ast
        self.types = infer(self.ast)
        self.program = lower(self.ast, self.types, scale=scale, bitlength=bitlength)
        self.codec = Codec(self.program.inputs, self.program.outputs, scale, bitlength)
        if problems := list(self._overflowing_weights()):
            raise ConversionError(problems)

    def varied(self, **options: Any) -> Compilation:
        changed = self.options | options
        return self if changed == self.options else Compilation(self.front, **changed)

    def cleartext(self, inputs: Any) -> Cleartext:
        return Cleartext(self.program, self.front.graph.nodes, self.codec.integers(inputs))

    def lines(self, stage: str) -> list[Line]:
        match stage:
            case "onnx":
                return list(self.front.lines())
            case "ast":
                return list(self.front.ast.lines())
            case "optimized":
                return list(self.ast.lines())
            case "typed":
                return list(self.ast.lines(self.types))
            case "ir":
                return list(emit.listing(self.program))
            case "ezpc":
                return list(emit.ezpc(self.program, self.front.graph.nodes))
        raise InputError(
            f"There is no stage {stage!r}.{did_you_mean(str(stage), STAGES)} There are: {', '.join(STAGES)}."
        )

    def _overflowing_weights(self) -> Iterator[Problem]:
        program = self.program
        for weight in program.weights:
            if weight.peak * 2.0**weight.buffer.scale >= 2 ** (program.bitlength - 1):
                message = (
                    f"A constant of {weight.peak:.3g} overflows {program.bitlength} bits at scale "
                    f"{program.scale}. Lower `scale`, or make the constant smaller."
                )
                if weight.buffer.node is None:
                    yield Problem(stage="convert", cause="overflow", message=message)
                else:
                    yield self.front.graph.nodes[weight.buffer.node].problem("convert", "overflow", message)

    def notes(self) -> Iterator[str]:
        """What a user must know of a program that did compile."""
        for port in self.program.outputs:
            if port.finish:
                yield (
                    f"The final {port.finish[0]} is left to the client: the program prints the logits of "
                    f"{port.name}, and `run` and `decode` apply it."
                )
        scale, coarse = self.program.scale, {}
        for let in self.ast.lets:
            for name in let.args if let.op in ("mul", "matmul", "conv") else ():
                if name in self.ast.weights and self.types[name].kind == "real" and let.node is not None:
                    array, peak = self.ast.weights[name]
                    bits = scale + (extra_bits(peak, scale) if let.attributes.get("precise") else 0)
                    if _is_coarse(array, peak, bits, alone=let.op == "mul"):
                        coarse[let.node] = self.front.graph.nodes[let.node].label
        if coarse:
            yield (
                f"At scale {scale}, weights of {count(len(coarse), 'node')} keep fewer than 4 bits, "
                f"first those of {next(iter(coarse.values()))}. Raise `scale`."
            )
