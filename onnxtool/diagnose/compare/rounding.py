"""Measures what rounding explains: a reference runs the model with the roundings falling another way."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from onnxtool.backends.base import Backend, Feeds
from onnxtool.diagnose.compare.noise import quantizes
from onnxtool.experiment.excerpt import Excerpts
from onnxtool.experiment.trace import PATIENCE
from onnxtool.experiment.trials import Trials
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import bits, dtype_name, dtype_of, is_float

_DRAW = "onnxtool/draw"  # an idle input, which keeps one draw from being remembered for the next
# How far beyond its two neighbours a quantized number is drawn: a quarter of them move a step, or one in 50.
MANY_FLIPS, FEW_FLIPS = 0.15, 0.01
# The share by which a result can move. Sums of many float32 numbers lose more than one rounding does.
_STEPS = {"float64": 2.0**-40, "float32": 2.0**-20, "float16": 2.0**-10}
_EIGHT_BITS = 2.0**-7
# These only move numbers, or give whole ones.
_MOVERS = {"Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Concat", "Split", "Slice"}
_MOVERS |= {"Gather", "Expand", "Where", "Range", "Floor", "Ceil", "Round", "Sign", "DequantizeLinear"}


def shaken_model(excerpts: Excerpts, precision: str | None, flips: float) -> Graph:
    """The model with noise of the size of its own rounding, or of `precision`, on each result."""
    graph, quantized = excerpts.graph, any(map(quantizes, excerpts.nodes))
    shaken = graph.edit()
    main, live, seeds = shaken.proto.graph, set(excerpts.nodes), itertools.count(1)
    nodes = []
    for node in graph.order:
        nodes.append(proto := NodeProto())
        proto.CopyFrom(node.proto)
        if node not in live or node.op in _MOVERS or (quantized and not quantizes(node)):
            continue  # beside a quantizer, all other rounding is nothing
        read = (dtype_of(graph.types.get(value)) or TensorProto.FLOAT for value in node.reads)
        if not quantized and not any(map(is_float, read)):
            continue  # the ones of a mask are exact, and `(1 - mask) * -3e38` needs them so
        for value in excerpts.results(node):
            dtype = dtype_of(graph.types.get(value))
            if node.op == "DynamicQuantizeLinear" and value is not node.writes[0]:
                continue  # another zero point would move all the numbers the same way
            if dtype and value not in excerpts.fixed and (noise := _noise(node, dtype, precision, flips)):
                proto.output[list(proto.output).index(value.name)] = f"{value.name}/exact"
                nodes += _shake(value.name, dtype, noise, next(seeds))
    del main.node[:]
    main.node.extend(nodes)
    main.input.append(helper.make_tensor_value_info(_DRAW, TensorProto.INT64, []))
    return shaken


def draws(
    shaken: Graph, feeds: Feeds, count: int, trials: Trials, runners: Sequence[Backend]
) -> list[dict[str, Any]]:
    """The outputs of several runs of a shaken model; none if no reference can run it."""
    samples = [{**feeds, _DRAW: np.array(draw, np.int64)} for draw in range(count)]
    for runner in runners:
        outcomes = trials.on(runner).within(PATIENCE).run_each(shaken, samples)
        if all(outcome.ok for outcome in outcomes):
            return [outcome.value for outcome in outcomes]
    return []


def _noise(node: Node, dtype: int, precision: str | None, flips: float) -> float:
    if not is_float(dtype):
        return flips if quantizes(node) and "int" in dtype_name(dtype) and bits(dtype) <= 16 else 0.0
    if bits(dtype) <= 8:
        return 2.0**-4
    if quantizes(node):  # it quantizes inside
        return _EIGHT_BITS
    return max(_STEPS.get(name, _EIGHT_BITS) for name in (dtype_name(dtype), precision or "float64"))


def _shake(name: str, dtype: int, noise: float, seed: int) -> list[NodeProto]:
    nodes: list[NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"{name}/shaken{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def number(value: float) -> str:
        return add("Constant", value=helper.make_tensor("", TensorProto.FLOAT, [], [value]))

    wide = add("Cast", f"{name}/exact", to=TensorProto.FLOAT)
    low = 1 - noise if is_float(dtype) else -noise
    drawn = add("RandomUniformLike", wide, low=low, high=1 + noise, seed=float(seed))
    if is_float(dtype):
        moved = add("Mul", wide, drawn)
    else:
        least = 0 if dtype_name(dtype).startswith("u") else -(2 ** (bits(dtype) - 1))
        moved = add("Max", add("Add", wide, add("Floor", drawn)), number(least))
        moved = add("Min", moved, number(least + 2 ** bits(dtype) - 1))
    return [*nodes, helper.make_node("Cast", [moved], [name], to=dtype)]
