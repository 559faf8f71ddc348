"""ONNX to another opset, or to half precision."""

from __future__ import annotations

from numbers import Integral
from typing import Annotated

import onnx

from onnxtool.converters.base import Converter
from onnxtool.converters.half_precision import Half, in_half_precision
from onnxtool.converters.job import ConversionError, Job
from onnxtool.converters.same_numbers import Inputs, demand_same_numbers
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.graph import mend, text
from onnxtool.graph.analysis.validation import faults, node_fault, onnx_objection
from onnxtool.graph.graph import Graph
from onnxtool.rewrite import edit
from onnxtool.rewrite.shift import at_opset
from onnxtool.rewrite.tensor import Declined


class ToOpset(Converter):
    """ONNX at another opset, with the rules of `fix` for the ops that it lacks, or in half precision."""

    name = target = "onnx"
    suffix = ".onnx"

    def survey(self, job: Job) -> list[Problem]:
        opset, newest = job.options["opset"], onnx.defs.onnx_opset_version()
        if opset is None:
            return []
        if not isinstance(opset, Integral) or opset not in range(1, newest + 1):
            raise InputError(f"`opset` must be a whole number from 1 to {newest}, not {opset!r}.")
        return [fault for fault in faults(job.model.graph) if fault.cause == "cycle"]

    def write(
        self,
        job: Job,
        *,
        opset: Annotated[int | None, "the ONNX opset to write"] = None,
        precision: Annotated[Half | None, "the format for every node that the outputs allow it for"] = None,
        tolerance: Annotated[float | None, "the error that `precision` may cause, such as 0.01"] = None,
        inputs: Inputs = None,
    ) -> None:
        if tolerance is not None and precision is None:
            raise InputError("`tolerance` is the error that a `precision` may cause. Give that too.")
        source = graph = job.model.graph
        if opset is not None and source.opsets.get("", opset) != opset:
            shifted = _shifted(source, int(opset))
            graph = shifted.graph
            if source.proto.functions:
                job.notes.append("Local functions were inlined, since their bodies belong to the old opset.")
            job.notes += dict.fromkeys(caveat for caveat, _ in shifted.caveats)
            demand_same_numbers(job, graph, inputs, (dtype for _, dtype in shifted.caveats if dtype))
            made = {node.output: node for node in graph.nodes}
            for node in source.nodes:
                if twin := made.get(node.output):
                    job.link(node, twin.label, text.node_text(graph, twin), handler="opset shift")
        if precision is not None:
            graph = in_half_precision(job, graph, precision, inputs, tolerance)
        graph.write(job.path)


def _shifted(source: Graph, opset: int) -> edit.Edit:
    graph = mend.sorted_nodes(source)
    try:
        shifted = at_opset(graph, opset)
    except edit.DeclinedNodes as declined:
        reasons = {graph.nodes[number].output: reason for number, reason in declined.reasons.items()}
        guilty = [node for node in source.nodes if node.output in reasons]
        raise ConversionError(
            node.problem("convert", "opset", f"{node.op} cannot go to opset {opset}: {reasons[node.output]}.")
            for node in guilty
        ) from None
    except Declined as declined:
        raise ConversionError([_whole(f"The model cannot go to opset {opset}: {declined}.")]) from None
    proto = shifted.graph.proto
    # Downwards too: a runtime that wants an old opset wants an old IR version.
    proto.ir_version = max(4, onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True))
    still = {node.output for node in shifted.graph.nodes if node_fault(node)}
    if invalid := [row for row in map(node_fault, source.nodes) if row and row.output in still]:
        raise ConversionError(invalid)
    if (said := onnx_objection(shifted.graph)) and not onnx_objection(graph):
        raise ConversionError([_whole(f"At opset {opset} the model would be invalid: {said}")])
    return shifted


def _whole(message: str) -> Problem:
    return Problem(stage="convert", cause="opset", message=message)
