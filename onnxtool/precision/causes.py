"""Why a site loses accuracy, told from the original's numbers and the formats that they must fit."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from onnx import helper

from onnxtool.graph.index import Value
from onnxtool.graph.types import dtype_name, is_float
from onnxtool.precision.coding import Array, Coding, is_narrow, limits
from onnxtool.precision.halves import HALVES
from onnxtool.precision.links import Side, snr
from onnxtool.precision.sites import Site, Sites

_ORDER = ("overflow", "clipping", "underflow")
_MASK = -1e30
_FOREIGN = 10.0  # decibels; weights of four bits have about 20


class Cause(NamedTuple):
    kind: str  # overflow, underflow, clipping, rounding or backend; or rewrite, where no format is narrower
    reason: str


def cause_of(sites: Sites, site: Site, theirs: Side) -> Cause:
    """`theirs` is the original with the values of the sample to look at."""
    if not sites.formats(site):
        return Cause("rewrite", "its nodes or weights are not the original's")
    found = [*_of_floats(sites, site, theirs), *_of_codes(sites, site, theirs), *_of_weights(sites, site)]
    rounding = Cause("rounding", f"it rounds to {format_name(sites, site)}")
    return min(found, key=lambda cause: _ORDER.index(cause.kind), default=rounding)


def format_name(sites: Sites, site: Site) -> str:
    """Weights of a few bits are packed into bytes, so their type would mislead."""
    packed = (a.i for node in site.narrow for a in node.proto.attribute if a.name == "bits")
    return " and ".join([f"{bits} bits" for bits in packed] or sorted(map(dtype_name, sites.formats(site))))


def has_other_weights(sites: Sites) -> bool:
    """Whether most weights are further from the original's than any rounding takes them."""
    far = []
    for site in sites.changed:
        for _, given, real in _weights(sites, site):
            forms = (form for form in (given, given.T) if form.shape == real.shape)
            far.append(max(snr(form, real) for form in forms) < _FOREIGN)
    return 2 * sum(far) > len(far)


def _numbers(item: Any) -> Array:
    if not isinstance(item, np.ndarray) or item.dtype.kind != "f":
        return np.zeros(0, np.float32)
    return item[np.isfinite(item) & (item > _MASK) & (item != 0)]


def _of_floats(sites: Sites, site: Site, theirs: Side) -> Iterator[Cause]:
    for dtype in sites.formats(site).intersection(HALVES):
        info = ml_dtypes.finfo(helper.tensor_dtype_to_np_dtype(dtype))
        for value in dict.fromkeys(v for node in site.wide for v in (*node.writes, *node.reads)):
            sizes = np.abs(_numbers(theirs.value(value)))
            top, name = float(sizes.max(initial=0)), dtype_name(dtype)
            if top > float(info.max):
                yield Cause(
                    "overflow", f"{value.name} reaches {top:.3g}, and {name} ends at {float(info.max):.5g}"
                )
            elif sizes.size and (usual := float(np.median(sizes))) < float(info.smallest_normal) / 8:
                least = float(info.smallest_normal)
                yield Cause(
                    "underflow",
                    f"{value.name} is about {usual:.2g}, and {name} loses digits below {least:.2g}",
                )


def codings(sites: Sites, site: Site) -> Iterator[tuple[Coding, Value, Value]]:
    """How each activation at a site is quantized, with its codes and the original's tensor."""
    own = sites.own
    for value in dict.fromkeys(v for node in site.narrow for v in (*node.reads, *node.writes)):
        first = next((v for v in (*site.gives, *site.needs) if own.root(v) is own.root(value)), None)
        if first and (coding := own.coding(value)) and is_float(sites.theirs.dtype(sites.twin[first])):
            yield coding, value, sites.twin[first]


def _of_codes(sites: Sites, site: Site, theirs: Side) -> Iterator[Cause]:
    for coding, value, twin in codings(sites, site):
        real, dtype = theirs.value(twin), helper.tensor_dtype_to_np_dtype(sites.own.dtype(value))
        if isinstance(real, np.ndarray):
            ends = (coding.decode(sites.own.graph, np.full(real.shape, end)) for end in limits(dtype))
            codes = coding.encode(sites.own.graph, np.nan_to_num(real), dtype)
            if codes is not None:
                yield from _misfits(twin.name, real, coding.decode(sites.own.graph, codes), *ends)


def _of_weights(sites: Sites, site: Site) -> Iterator[Cause]:
    """A weight's codes span its range, so a wrong scale shows in how far they reach."""
    for name, given, real in _weights(sites, site, but=HALVES):
        reach, wanted = (float(np.abs(x).max(initial=0)) for x in (given, real))
        if not wanted / 1.5 <= reach <= wanted * 1.5:
            yield Cause("clipping", f"its scale makes {name} reach {reach:.3g}, not {wanted:.3g}")


def _weights(sites: Sites, site: Site, but: Container[int] = ()) -> Iterator[tuple[str, Array, Array]]:
    """The name of each narrow weight of a layer, with its numbers here and in the original."""
    if site.wide[2:] or any(node.op == "BatchNormalization" for node in site.wide):
        return  # a tool has folded other numbers into them
    own = sites.own
    stored = {tuple(v.constant.dims): v for node in site.wide for v in node.reads if v.constant is not None}
    for value in (value for node in site.narrow for value in node.reads if own.dtype(value) not in but):
        dims = () if value.constant is None else tuple(value.constant.dims)
        if dims[1:] and dims in stored and is_narrow(own.dtype(value)) and own.is_legible(value):
            given = own.real(value)
            if given.dtype.kind not in "iu":
                yield stored[dims].name, given, sites.theirs.value(stored[dims])


def _misfits(name: str, real: Array, given: Any, low: Any, high: Any) -> Iterator[Cause]:
    counted = np.isfinite(real) & (real > _MASK) & (real != 0)
    if not counted.any():
        return
    gaps, outside = (given - real)[counted].astype(np.float64) ** 2, ((real < low) | (real > high))[counted]
    spans = f"{name} spans {real[counted | (real == 0)].min():.3g} to {real[counted].max():.3g}"
    covered = f"{np.min(low):.3g} to {np.max(high):.3g}"
    if gaps[outside].sum() > gaps[~outside].sum():
        yield Cause("clipping", f"{spans}, and its range is {covered}")
    elif (lost := float(np.mean(given[counted] == 0))) > 0.5:
        yield Cause("underflow", f"{lost:.0%} of the numbers in {name} become 0 in the range {covered}")
