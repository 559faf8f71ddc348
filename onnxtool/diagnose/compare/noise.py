"""Tells rounding noise from wrong numbers, and finds where noise becomes large."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxtool.experiment.closeness import JUMP, Difference, onnx_dtype, type_tolerance
from onnxtool.experiment.excerpt import Excerpts, Known
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import DTYPES, bits, dtype_of, is_float

QUANTIZED = 0.15  # beyond this, flipped roundings behind a quantizer are a finding even if they explain it
_TIES = 0.05  # the share of a quantizer's results that may round the other way
# These work on the exact value, so that equal inputs must give equal results however touchy they are.
_EXACT = {"Cast", "CastLike", "Ceil", "Floor", "Mod", "Round", "Sign", "Hardmax", "Shrink", "ThresholdedRelu"}


def quantizes(node: Node) -> bool:
    return any(
        n.op.startswith(("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm")) for n in node.within()
    )


def ceilings(excerpts: Excerpts) -> dict[Value, float]:
    """The most that rounding excuses in each value, by the coarsest type that its numbers passed through."""
    types = excerpts.graph.types
    carried = {value: type_tolerance(dtype_of(value.declared) or 0) for value in excerpts.graph.inputs}
    allowed = {}
    for node in excerpts.nodes:
        before = max([QUANTIZED if quantizes(node) else 0.0, *(carried.get(v, 0.0) for v in node.reads)])
        for value in node.writes:
            own = type_tolerance(dtype_of(types.get(value)) or TensorProto.FLOAT)
            carried[value] = 0.0 if value in excerpts.fixed else max(own, before)
            # An index or a truth value is right or wrong; quantized numbers have an error like floats.
            counts = own or (before >= QUANTIZED and node.op not in ("ArgMax", "ArgMin", "TopK", "NonZero"))
            allowed[value] = carried[value] if counts else 0.0
    return allowed


def is_tie(node: Node, actual: Any, expected: Any, gap: Difference) -> bool:
    """Whether a quantizer only rounded a few numbers to the other neighbour."""
    if not isinstance(expected, np.ndarray) or gap.mismatch or not quantizes(node):
        return False
    dtype = onnx_dtype(expected.dtype)
    if is_float(dtype) and bits(dtype) > 8:  # it quantizes inside, and the steps cannot be seen
        return gap.error <= QUANTIZED / JUMP
    return gap.absolute <= 1 and int(np.sum(actual != expected)) <= max(1, _TIES * expected.size)


def is_reordered(node: Node, actual: Known, expected: Known) -> bool:
    """Whether an unsorted TopK chose the same elements: the standard leaves their order open."""
    options = {attribute.name: attribute.i for attribute in node.proto.attribute}
    if node.op != "TopK" or node.domain or options.get("sorted", 1):
        return False
    pairs = [(actual[value], expected[value]) for value in node.writes if value in actual]
    axis = options.get("axis", -1)
    return all(a.shape == e.shape and np.array_equal(np.sort(a, axis), np.sort(e, axis)) for a, e in pairs)


def reads_nan(node: Node, known: Known) -> bool:
    items = (known.get(value) for value in node.reads)
    return any(isinstance(x, np.ndarray) and x.dtype.kind == "f" and np.isnan(x).any() for x in items)


def overflows(actual: Any, expected: Any) -> bool:
    """Whether the results part only where the right ones are too large for 32 bits, or come out infinite."""
    if not isinstance(expected, np.ndarray) or expected.dtype.kind not in "iuf":
        return False
    if np.shape(actual) != expected.shape:
        return False
    if expected.dtype.kind == "f":
        return bool((np.isinf(actual) & np.isfinite(expected)).any())
    off = actual != expected
    return bool(off.any() and (np.abs(expected[off].astype(float)) >= 2**31).all())


def shaken(excerpts: Excerpts, node: Node, known: Known) -> dict[Value, Any]:
    """A node's floating-point inputs, moved by a rounding step or two; empty if that is no test."""
    random = np.random.default_rng(0)
    moved = {}
    for value in node.reads if node.op not in _EXACT else ():
        item = known.get(value)
        if value not in excerpts.fixed and isinstance(item, np.ndarray) and item.dtype.kind == "f":
            with np.errstate(all="ignore"):
                steps = np.nan_to_num(np.spacing(item)) * random.integers(-2, 3, item.shape) * (item != 0)
                moved[value] = np.asarray(item + steps, item.dtype)
    return moved


def narrowed(excerpts: Excerpts, node: Node, known: Known, precision: str) -> dict[Value, Any]:
    """A node's floating-point inputs and weights, rounded to a narrow format."""
    return rounded({v: known[v] if v in known else excerpts.graph.array(v) for v in node.reads}, precision)


def rounded(items: Known, precision: str) -> dict[Value, Any]:
    narrow = helper.tensor_dtype_to_np_dtype(DTYPES.get(precision, TensorProto.BFLOAT16))
    with np.errstate(all="ignore"):
        return {
            value: x.astype(narrow).astype(x.dtype)
            if isinstance(x, np.ndarray) and x.dtype.kind == "f"
            else x
            for value, x in items.items()
        }


@dataclass
class Amplifier:
    """A node that turns a small error into a large one, and those beside it that read the same noise."""

    node: Node
    before: float
    after: Difference
    beside: list[Node] = field(default_factory=list)


def amplifiers(
    excerpts: Excerpts, gaps: Mapping[Value, Difference], ends: Collection[Value], wrong: Collection[Node]
) -> tuple[list[Amplifier], list[Value]]:
    """Where the errors of `ends` jump to about their final size; and the ends that nothing explains.

    An earlier jump that leaves the error small is harmless: every model has those. So a jump to a tenth
    of the final size counts only if none goes most of the way.
    """
    found, unexplained = _jumps(excerpts, gaps, ends, wrong, 1 / 3)
    return _jumps(excerpts, gaps, ends, wrong, 1 / JUMP) if unexplained else (found, unexplained)


def _jumps(
    excerpts: Excerpts,
    gaps: Mapping[Value, Difference],
    ends: Collection[Value],
    wrong: Collection[Node],
    share: float,
) -> tuple[list[Amplifier], list[Value]]:
    final = {value: min(gaps[value].error, 1.0) for value in ends}
    for node in reversed(excerpts.nodes):
        reach = max((final.get(value, 0.0) for value in node.writes), default=0.0)
        for value in node.reads:
            if reach and value in gaps and not gaps[value].ok:
                final[value] = max(final.get(value, 0.0), reach)

    found: list[Amplifier] = []
    explained: set[Value] = set()
    for node in excerpts.nodes:
        off = [value for value in node.writes if value in gaps and gaps[value].error]
        if node in wrong or not explained.isdisjoint(node.reads):
            explained.update(off)
            continue
        noisy = {value: gaps[value].error for value in node.reads if value in gaps and gaps[value].error}
        before = max(noisy.values(), default=0.0)
        large = [v for v in off if v in final and gaps[v].error >= max(final[v] * share, before * JUMP)]
        if large and noisy:
            explained.update(off)
            if first := next((a for a in found if noisy.keys() <= set(a.node.reads)), None):
                first.beside.append(node)
            else:
                found.append(Amplifier(node, before, max((gaps[v] for v in large), key=lambda d: d.error)))
    return found, [value for value in ends if value not in explained]
