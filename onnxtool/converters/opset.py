"""ONNX to another opset, by onnx's version converter."""

from __future__ import annotations

import re
from numbers import Integral
from typing import Annotated

import onnx

from onnxtool.converters.base import Converter
from onnxtool.converters.job import ConversionError, Job
from onnxtool.converters.opset_steps import moved
from onnxtool.core import progress, worker
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.graph import mend, schemas, text
from onnxtool.graph.analysis.validation import faults, node_fault
from onnxtool.graph.cut import cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import dtype_name, type_text


class ToOpset(Converter):
    """ONNX at another opset."""

    name = target = "onnx"
    suffix = ".onnx"

    def survey(self, job: Job) -> list[Problem]:
        opset, newest = job.options["opset"], onnx.defs.onnx_opset_version()
        if opset is None:
            return []
        if not isinstance(opset, Integral) or opset not in range(1, newest + 1):
            raise InputError(f"`opset` must be a whole number from 1 to {newest}, not {opset!r}.")
        graph = job.model.graph
        if cycles := [fault for fault in faults(graph) if fault.cause == "cycle"]:
            return cycles
        return _culprits(graph, int(opset)) if any(_too_new(node, int(opset)) for node in graph.nodes) else []

    def write(self, job: Job, *, opset: Annotated[int | None, "the ONNX opset to write"] = None) -> None:
        source = graph = job.model.graph
        if opset is not None and source.opsets.get("", opset) != opset:
            graph = mend.sorted_nodes(source)
            if graph.proto.functions:
                graph = mend.inlined(graph)
                job.notes.append(
                    "Local functions were inlined, since onnx cannot move them to another opset."
                )
            outcome = worker.call(moved, graph.proto, opset, lane="shapes")
            if not outcome.ok:
                whole = Problem(
                    stage="convert", cause="opset", message=_why(outcome.message), detail=outcome.text
                )
                raise ConversionError(_culprits(source, opset) or [whole])
            graph = graph.derive(outcome.value)
            made = {node.output: node for node in graph.nodes}
            for node in source.nodes:
                if twin := made.get(node.output):
                    job.link(node, twin.label, text.node_text(graph, twin), handler="version_converter")
        graph.write(job.path)


def _too_new(node: Node, opset: int) -> bool:
    return (
        not node.domain
        and bool(schemas.schema_of(node))
        and schemas.versions(node.op)[0].since_version > opset
    )


def _why(said: str) -> str:
    words = re.sub(r"^\S+:\d+: \S+: Assertion `.*?` failed:? ?", "", said.strip().partition("\n")[0])
    words = re.sub(r"DataType \((\d+)\)", lambda match: f"The type {dtype_name(int(match[1]))}", words)
    return f"onnx's version converter cannot do this: {words.replace('$', '') or said.strip()}"


def _culprits(graph: Graph, opset: int) -> list[Problem]:
    """The converter stops at its first fault and names no node, so each kind of node is tried alone."""
    verdicts: dict[tuple[object, ...], str] = {}

    def refusal(node: Node) -> str:
        types = [type_text(graph.types.get(value)) if value else "" for value in node.inputs]
        fixed = [value is not None and value.constant is not None for value in node.inputs]
        key = (node.op, str(text.attribute_texts(graph, node)), *types, *fixed)
        if key not in verdicts:
            progress.report("Finding the nodes that cannot move", node.id, len(graph.nodes))
            outcome = worker.call(moved, cut(graph, [node]).graph.proto, opset, lane="shapes")
            verdicts[key] = "" if outcome.ok else outcome.message
        return verdicts[key]

    def problem(node: Node) -> Problem | None:
        if _too_new(node, opset):
            message = f"{node.op} needs opset {schemas.versions(node.op)[0].since_version} or later."
            return node.problem("convert", "opset", message, evidence="table")
        schema = schemas.schema_of(node)
        if node.domain or node.bodies or schema is schemas.schema(node.op, "", opset):
            return None
        if schema is None:  # ONNX Runtime's optimizer writes LayerNormalization before the standard has it
            return node_fault(node)
        return node.problem("convert", "opset", _why(said), said) if (said := refusal(node)) else None

    return list(filter(None, map(problem, graph.nodes)))
