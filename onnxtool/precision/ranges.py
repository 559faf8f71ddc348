"""Fits a quantizer's range to the numbers that the original has there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import is_float
from onnxtool.precision.causes import codings
from onnxtool.precision.coding import Array, Coding, limits, takes_codes
from onnxtool.precision.links import CLAMPS
from onnxtool.precision.samples import Samples, batches
from onnxtool.precision.sites import Site, Sites

_SLACK = 2.0  # a range that is this many times too wide wastes a bit
_BIASES = {"QLinearConv": 8, "QGemm": 6}  # these are counted in steps of the scales at 1 and 4
_MASK = -1e30


@dataclass(eq=False)
class Range:
    """A scale, which several tensors may share, and the new inputs for all the nodes that depend on it."""

    sites: list[Site]
    old: tuple[float, float]
    new: tuple[float, float]
    substitutes: dict[tuple[Node, int], Array]


def joined(ranges: Iterable[Range]) -> dict[tuple[Node, int], Array]:
    return {place: array for each in ranges for place, array in each.substitutes.items()}


def misfitting(sites: Sites, among: Iterable[Site], samples: Samples, which: Sequence[int]) -> list[Range]:
    """The ranges at these sites that cut off numbers of these samples, or are far too wide for them."""
    shared: dict[Value, list[tuple[Site, Coding, Value, Value]]] = {}
    for site in among:
        for coding, codes, theirs in codings(sites, site):
            numbers = coding.numbers(sites.own.graph)
            if (
                numbers
                and numbers[0].size == 1
                and coding.parameters[1:]
                and not is_float(sites.own.dtype(codes))
            ):
                shared.setdefault(coding.parameters[0], []).append((site, coding, codes, theirs))
    spans = _spans(sites, {use[3] for uses in shared.values() for use in uses}, samples, which)
    found = []
    for uses in shared.values():
        _, coding, codes, _ = uses[0]
        seen = [end for use in uses for end in spans.get(use[3], (np.nan,))]
        low, high = min(0, *seen), max(0, *seen)
        scale, zero = (sites.own.graph.array(value) for value in coding.parameters)
        least, most = limits(zero.dtype)
        old = ((least - zero.item()) * scale.item(), (most - zero.item()) * scale.item())
        if not np.isfinite(seen).all() or low < _MASK or low == high:
            continue
        if least < 0 and zero.item() == 0 and low < 0:  # symmetric, as some devices need it
            step, middle = max(-low, high) / most, 0
        else:
            step = (high - low) / (most - least)
            middle = round(least - low / step)
        if low < old[0] - 2 * step or high > old[1] + 2 * step or scale.item() > step * _SLACK:
            new = np.full_like(scale, step), np.full_like(zero, middle)
            substitutes = dict(_substitutes(sites, coding.parameters[0], *new))
            found.append(Range(list(dict.fromkeys(use[0] for use in uses)), old, (low, high), substitutes))
    return found


def _spans(sites: Sites, values: set[Value], samples: Samples, which: Sequence[int]) -> dict[Value, Any]:
    """The least and the largest number of each of the original's tensors."""
    probed, listed = sites.theirs.graph.edit(), sorted(values, key=lambda value: value.id)
    main = probed.proto.graph
    del main.output[:]
    for value in listed:
        for op in ("ReduceMin", "ReduceMax"):
            main.node.append(helper.make_node(op, [value.name], [f"{value.name}/{op}"], keepdims=0))
            main.output.append(
                helper.make_tensor_value_info(f"{value.name}/{op}", sites.theirs.dtype(value), [])
            )
    trials, spans = samples.setup.trials.on(samples.reference), dict[Value, Any]()
    for batch in batches(which if values else (), samples.batch):
        for outcome in trials.run_each(probed, list(map(samples.feeds, batch))):
            for value in listed if outcome.ok else ():
                ends = [
                    *spans.get(value, ()),
                    *(float(outcome.value[f"{value.name}/{op}"]) for op in ("ReduceMin", "ReduceMax")),
                ]
                spans[value] = min(ends), max(ends)
    return spans


def _substitutes(
    sites: Sites, old: Value, scale: Array, zero: Array
) -> Iterator[tuple[tuple[Node, int], Array]]:
    graph = sites.own.graph
    for node in old.consumers:
        for slot in (slot for slot, value in enumerate(node.inputs[:-1]) if value is old):
            if takes_codes(node) or node.op == "QuantizeLinear":
                yield from (((node, slot), scale), ((node, slot + 1), zero))
        if (slot := _BIASES.get(node.op, 0)) and node.inputs[1] is old and _are_stored(node, 4, slot):
            steps = graph.array(node.inputs[4])  # type: ignore[arg-type]
            real = _original_bias(sites, node)
            real = graph.array(node.inputs[slot]) * steps * graph.array(old) if real is None else real  # type: ignore[arg-type]
            yield (node, slot), _whole(real / (steps * scale))
        for layer in node.writes[0].consumers if node.op == "DequantizeLinear" else ():
            yield from _dequantized_bias(sites, layer, node.writes[0], scale)


def _dequantized_bias(
    sites: Sites, layer: Node, read: Value, scale: Array
) -> Iterator[tuple[tuple[Node, int], Array]]:
    """A runtime that fuses a layer takes for granted that its bias has the scale of its product."""
    if (
        layer.op not in ("Conv", "ConvTranspose", "Gemm")
        or layer.inputs[0] is not read
        or len(layer.reads) != 3
    ):
        return
    weight, bias = (value.producer for value in layer.reads[1:])
    if (
        weight
        and bias
        and weight.op == bias.op == "DequantizeLinear"
        and _are_stored(weight, 1)
        and _are_stored(bias, 0, 1)
    ):
        codes, step, steps = map(sites.own.graph.array, (*bias.reads[:2], weight.reads[1]))
        if codes.dtype == np.int32 and step.size == steps.size and len(bias.writes[0].consumers) == 1:
            new = (steps * scale).astype(step.dtype).reshape(step.shape)
            yield from (((bias, 0), _whole(codes * step / new)), ((bias, 1), new))


def _original_bias(sites: Sites, node: Node) -> Array | None:
    """Unless other nodes were folded into it. The stored codes are of no use if the old scale was wrong."""
    site = sites.maker.get(node.writes[0])
    layers = [n for n in site.wide if sites.theirs.operands(n) and n.op not in CLAMPS] if site else []
    return (
        sites.theirs.graph.array(layers[0].reads[2])
        if len(layers) == 1 and _are_stored(layers[0], 2)
        else None
    )


def _are_stored(node: Node, *slots: int) -> bool:
    return all(
        slot < len(node.inputs) and (v := node.inputs[slot]) and v.constant is not None for slot in slots
    )


def _whole(steps: Array) -> Array:
    return np.rint(np.asarray(steps, np.float64)).clip(-(2**31), 2**31 - 1).astype(np.int32)
