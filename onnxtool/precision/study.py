"""A converted model beside its original: the verdict on its outputs, and what lies behind that."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from functools import cached_property

from onnx import helper

from onnxtool.backends.base import Backend
from onnxtool.core import progress
from onnxtool.core.errors import InputError, ModelError
from onnxtool.experiment.excerpt import Excerpts
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.trace import trace_reference
from onnxtool.graph import mend
from onnxtool.graph.analysis.costs import parameters
from onnxtool.graph.analysis.macs import macs
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import dtype_name
from onnxtool.precision.accuracy import TOLERANCES, Accuracy, Standard
from onnxtool.precision.benches import Bench, Builder, Meter, Runner, Switchboard, worst
from onnxtool.precision.causes import Cause, cause_of
from onnxtool.precision.coding import is_narrow, is_quantized
from onnxtool.precision.halves import as_hardware, half_types
from onnxtool.precision.links import Side
from onnxtool.precision.mixing import Substitutes
from onnxtool.precision.ranking import Effect, ranked
from onnxtool.precision.samples import Ends, Samples, Tensors
from onnxtool.precision.sites import Site, Sites
from onnxtool.rewrite.shift import at_opset
from onnxtool.rewrite.tensor import Declined


class Study:
    """`original` is the setup of the original, with the user's inputs and test.

    The verdict is the worst of the `backends`, and of hardware that really computes in sixteen bits.
    """

    def __init__(self, converted: Graph, original: Setup, backends: Sequence[Backend]) -> None:
        self.converted, self.original = converted, original
        self.ends = Ends(converted, original.graph)
        with progress.unlogged():
            self.samples = Samples(original)
        self.halves = sorted(map(dtype_name, half_types(converted))) if converted.format == "onnx" else []
        self.reference = original.trials.on(self.samples.reference)
        self.runners = [Runner(original.trials.on(backend)) for backend in backends]
        if not backends or (
            self.halves and any(backend.precision not in self.halves for backend in backends)
        ):
            self.runners.insert(0, Runner(self.reference, emulates=True))
        self.standard = self._standard(backends)
        self.meter = Meter(self.samples, self.standard, self.ends)
        self._traced: dict[int, Side] = {}  # the original, on other samples than the one that is shown

    def _standard(self, backends: Sequence[Backend]) -> Standard:
        outputs, tolerance = self.original.graph.outputs, self.original.given_tolerance
        if self.original.metric or tolerance is not None:
            return Standard(outputs, tolerance, self.original.metric, is_default=False)
        if is_quantized(self.converted) or self.converted.format != "onnx":
            return Standard(outputs)
        # A backend that may narrow the model by itself is allowed what it is allowed without an original.
        coarse = (
            b.precision or ("bfloat16" if b.exact_flags and not self.halves else "float32") for b in backends
        )
        return Standard(
            outputs, max(TOLERANCES.get(name, 0.0) for name in ("float32", *self.halves, *coarse))
        )

    @cached_property
    def verdicts(self) -> dict[Runner, Accuracy]:
        found = {}
        for runner in self.runners:
            progress.report(f"Running on {runner.trials.backend.name}")
            found[runner] = runner.measure(self.meter, self.converted, self.samples.all)
        # Hardware that the reference cannot stand in for has no say.
        return {
            runner: seen for runner, seen in found.items() if not (runner.emulates and _refused(seen))
        } or found

    @property
    def accuracy(self) -> Accuracy:
        return worst(self.verdicts.values())

    def worst_first(self, which: Collection[int]) -> list[int]:
        return sorted(which, key=lambda sample: -self.accuracy.noises[sample])

    @cached_property
    def shown(self) -> int:
        """The sample whose inner tensors are looked at."""
        return self.worst_first(self.samples.all)[0]

    @property
    def is_traceable(self) -> bool:
        return self.converted.format == self.original.graph.format == "onnx"

    @cached_property
    def sites(self) -> Sites:
        feeds, original = self.samples.feeds(self.shown), self._plain_original()
        with progress.unlogged():
            own = self._side(self.converted, self.ends.feeds(feeds), converted=True)
            theirs = self._side(original, feeds, converted=False)
        named = original.main.values
        ends = ({a: named[b.name] for a, b in each.items()} for each in (self.ends.inputs, self.ends.outputs))
        progress.report("Matching the tensors")
        return Sites(own, theirs, *ends)

    def cause(self, effect: Effect) -> Cause:
        """A range may clip, or a number overflow, only on the sample where the effect is worst."""
        if effect.cause:
            return effect.cause
        found, noises = cause_of(self.sites, effect.site, self.sites.theirs), effect.accuracy.noises
        sample = max(noises, key=noises.__getitem__, default=self.shown)
        if found.kind != "rounding" or noises.get(sample, 0) <= 2 * noises.get(self.shown, 0):
            return found
        if sample not in self._traced:
            with progress.unlogged():
                feeds = self.samples.feeds(sample)
                self._traced[sample] = self._side(self.sites.theirs.graph, feeds, converted=False)
        return cause_of(self.sites, effect.site, self._traced[sample])

    def _plain_original(self) -> Graph:
        """In a form whose nodes can stand among the converted model's."""
        graph = mend.sorted_nodes(self.original.graph)
        if graph.proto.functions:
            with contextlib.suppress(ModelError):
                graph = mend.inlined(graph)
        if (opset := self.converted.opsets.get("")) in (None, graph.opsets.get("")):
            return graph
        try:
            return at_opset(graph, opset or 0).graph
        except Declined as reason:
            raise InputError(
                f"The original cannot go to the converted model's opset {opset}: {reason}. "
                "Export both at one opset."
            ) from None

    def _side(self, graph: Graph, feeds: Tensors, *, converted: bool) -> Side:
        run = as_hardware(graph) if converted else graph
        backends = [
            self.samples.reference,
            *self.original.references,
            *(r.trials.backend for r in self.runners),
        ]
        inputs = {value: feeds[value.name] for value in run.inputs}
        runners = list(dict.fromkeys(backends))
        trace = trace_reference(Excerpts(run), inputs, self.reference, runners, pinned={}, impatient=False)
        return Side(graph, trace.values, run.main.values, converted=converted)

    @cached_property
    def macs(self) -> dict[Node, int]:
        """Of the original's nodes, at the sizes of the sample that is shown."""
        side = self.sites.theirs
        shapes = {value: side.shape(value) for value in side.graph.main.values.values()}
        types = side.graph.types | {
            value: helper.make_tensor_type_proto(side.dtype(value), shape)
            for value, shape in shapes.items()
            if shape is not None
        }
        return {
            node: sum(macs(n, types, ir=False) or 0 for n in (node, *node.inner())) for node in side.nodes
        }

    def switchboard(self, substitutes: Substitutes) -> Switchboard:
        return Switchboard(self.sites, self.meter, substitutes, self.reference, sum(self.macs.values()))

    def builder(self, substitutes: Substitutes) -> Builder:
        return Builder(self.sites, self.meter, substitutes, list(self.verdicts))

    @cached_property
    def bench(self) -> Bench:
        """The reference, if it can run both forms of every site."""
        board = self.switchboard({})
        with progress.unlogged():
            both = board.measure([(), self.sites.changed], [self.shown])
        return self.builder({}) if both[1].mismatch or any(map(_refused, both)) else board

    @cached_property
    def effects(self) -> list[Effect]:
        if not self.is_traceable:
            return []
        with progress.unlogged():
            return ranked(self.bench, self.sites.changed, self.worst_first(self.samples.all))

    def shares(self, kept: Collection[Site]) -> tuple[float | None, float | None]:
        """The narrow share of the weights, and of the multiply-accumulates, if these sites are wide."""
        sites, counts = self.sites, parameters(self.sites.theirs.graph)
        quantizers: dict[Site | None, set[Site]] = {}  # around each site: it is fused only with them all
        for site in sites.order:
            for before in filter(None, map(sites.maker.get, site.needs)):
                for one, other in ((site, before), (before, site)):
                    if other.is_quantizer:
                        quantizers.setdefault(one, set()).add(other)
        stored, computed = set[Node](), set[Node]()
        for site in (site for site in sites.order if site not in kept):
            reads = (v for node in site.narrow for inner in (node, *node.inner()) for v in inner.reads)
            if any(
                v.constant is not None and v.constant.dims and is_narrow(sites.own.dtype(v)) for v in reads
            ):
                stored.update(inner for node in site.wide for inner in (node, *node.inner()))
            around = quantizers.get(site, set())
            fed = any(sites.maker.get(value) in around for value in site.needs)
            if (fed or sites.formats(site)) and around.isdisjoint(kept):
                computed.update(site.wide)
        return _share(counts, stored), _share(self.macs, computed)


def _share(amounts: dict[Node, int], narrow: set[Node]) -> float | None:
    total = sum(amounts.values())
    return sum(amounts.get(node, 0) for node in narrow) / total if total else None


def _refused(accuracy: Accuracy) -> bool:
    """Whether no sample ran."""
    return accuracy.failure is not None and not accuracy.samples
