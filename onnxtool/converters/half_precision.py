"""Converts a model to sixteen-bit floats, but for the fewest nodes that its outputs need in float32."""

from __future__ import annotations

from typing import Any, Literal, get_args

from onnxtool.backends.references import Unoptimized
from onnxtool.converters.job import ConversionError, Job
from onnxtool.core.display import count
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.experiment.inputs.seeded import Unseeded
from onnxtool.experiment.setup import Setup
from onnxtool.graph import mend
from onnxtool.graph.graph import Graph
from onnxtool.model import Model
from onnxtool.precision import report
from onnxtool.precision.halves import half_types, halved
from onnxtool.precision.recovery import recover
from onnxtool.precision.samples import NoAnswer
from onnxtool.precision.study import Study

Half = Literal["float16", "bfloat16"]

_LISTED = 5
_NEWER_OPSET = "Conv and many other ops take bfloat16 only from opset 22 on: add `opset=22`."


def in_half_precision(job: Job, graph: Graph, precision: str, inputs: Any, tolerance: float | None) -> Graph:
    if precision not in get_args(Half):
        raise InputError(
            f'`precision` is "float16" or "bfloat16", not {precision!r}. For integers, use a quantizer such '
            "as ONNX Runtime's, and give its result to `fix` with `original`."
        )
    graph = mend.sorted_nodes(graph)
    graph = mend.inlined(graph) if graph.proto.functions else graph
    setup = Setup(Model(graph), Unoptimized(), inputs=inputs, tolerance=tolerance)
    narrow = halved(graph, precision)
    if not half_types(narrow):
        remedy = f" {_NEWER_OPSET}" if precision == "bfloat16" else ""
        raise ConversionError([_problem(f"The model has no float32 node that can take {precision}.{remedy}")])
    try:
        study = Study(narrow, setup, [])
    except (NoAnswer, Unseeded) as reason:
        raise ConversionError([_problem(f"Only a run shows which nodes need float32. {reason}")]) from None
    found = recover(study)
    if not found.accuracy.ok:
        raise ConversionError([_problem(f"No mixture is close enough to the source: {found.accuracy}.")])
    kept = [study.sites.owner(effect.site) for effect in found.kept]
    job.outcome = f" in {precision}" + (f", with {count(len(kept), 'node')} kept in float32" if kept else "")
    if study.samples.made_up:
        job.untested = "only tested on made-up inputs, which tell little"
    job.notes += [
        f"Tested, as {precision} hardware would run it: {found.accuracy}.",
        *report.account(study, found),
    ]
    if precision == "bfloat16" and graph.opsets.get("", 0) < 22:
        job.notes.append(_NEWER_OPSET)
    if kept:
        more = f" and {len(kept) - _LISTED:,} more" if kept[_LISTED:] else ""
        job.notes.append(f"Kept: {', '.join(node.label for node in kept[:_LISTED])}{more}.")
    return found.graph


def _problem(message: str) -> Problem:
    return Problem(stage="convert", cause="precision", message=message)
