"""What a program costs its parties. Copies and sums are local, and so cost them nothing to speak of."""

from __future__ import annotations

import math
from dataclasses import dataclass

from onnxtool.converters.ezpc.lowering import ir

_CELL_BYTES = 8


@dataclass
class Costs:
    multiplications: int = 0
    comparisons: int = 0
    truncations: int = 0  # the divisions of AvgPool too
    peak_bytes: int = 0  # of the program's own arrays, weights included, at one party


def costs(program: ir.Program) -> Costs:
    total, held = Costs(), 0
    for step, _ in program.steps:
        match step:
            case ir.Input(buffer) | ir.Declare(ir.Buffer() as buffer):
                held += buffer.size * _CELL_BYTES
                total.peak_bytes = max(total.peak_bytes, held)
            case ir.Free(ir.Buffer() as buffer):
                held -= buffer.size * _CELL_BYTES
            case ir.Call():
                _count(step, total)
    return total


def _count(call: ir.Call, total: Costs) -> None:
    buffers = [arg for arg in call.args if isinstance(arg, ir.Buffer)]
    results = buffers[-1].size if buffers else 0
    match call.function.rstrip("12345"):
        case "MatMul2D":
            total.multiplications += math.prod(call.args[:3])
        case "Conv2DWrapper" | "Conv2DGroupWrapper":
            total.multiplications += results * math.prod(buffers[1].shape[:3])
        case "ElemWiseActModelVectorMult" | "ElemWiseSecretSharedVectorMult":
            total.multiplications += results
        case "Relu":
            total.comparisons += results
            total.truncations += results * call.args[-1]
        case "MaxPool":
            total.comparisons += results * (math.prod(call.args[4:6]) - 1)
        case "ArgMax":
            total.comparisons += buffers[0].size - results
        case "ScaleDown" | "AvgPool":
            total.truncations += results
