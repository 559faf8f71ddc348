"""ONNX to another opset, by onnx's version converter."""

from __future__ import annotations

import re
from numbers import Integral
from typing import Annotated

import onnx
from onnx import ModelProto, helper

from onnxtool.converters.base import Converter
from onnxtool.converters.job import ConversionError, Job
from onnxtool.core import progress, worker
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.graph import mend, schemas, text, walk, write
from onnxtool.graph.cut import cut
from onnxtool.graph.faults import faults
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import type_text
from onnxtool.graph.weights import location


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
        cycles = [fault for fault in faults(job.model.graph) if fault.cause == "cycle"]
        return cycles + [
            node.problem("convert", "opset", f"{node.op} needs opset {since} or later.", evidence="table")
            for node in job.model.graph.nodes
            if not node.domain and schemas.schema_of(node)
            if (since := schemas.versions(node.op)[0].since_version) > opset
        ]

    def write(self, job: Job, *, opset: Annotated[int | None, "the ONNX opset to write"] = None) -> None:
        source = graph = job.model.graph
        if opset is not None and source.opsets.get("", opset) != opset:
            graph = mend.sorted_nodes(source)
            if graph.proto.functions:
                graph = mend.inlined(graph)
                job.notes.append(
                    "Local functions were inlined, since onnx cannot move them to another opset."
                )
            outcome = worker.call(_moved, graph.proto, opset, lane="shapes")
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
        write.write(graph, job.path)


def _moved(model: ModelProto, opset: int) -> ModelProto:
    moved = onnx.version_converter.convert_version(model, opset)
    needed = helper.find_min_ir_version_for(moved.opset_import, ignore_unknown=True)
    moved.ir_version = max(4, needed)  # downwards too: a runtime that wants an old opset wants an old IR
    if (fault := _invalidity(moved)) and not _invalidity(model):
        raise ValueError(f"the result would be invalid: {fault}")
    return moved


def _invalidity(model: ModelProto) -> str:
    """The checker's complaint. It looks for no file behind a location that starts with `#`."""
    light = walk.copy(model)
    for tensor in walk.tensors(light):
        if location(tensor) is not None:
            tensor.ClearField("external_data")
            tensor.external_data.add(key="location", value="#elsewhere")
    try:
        onnx.checker.check_model(light)
    except onnx.checker.ValidationError as error:
        return str(error)
    return ""


def _why(said: str) -> str:
    words = re.sub(r"^\S+:\d+: \S+: Assertion `.*?` failed:? ?", "", said.strip().partition("\n")[0])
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
            outcome = worker.call(_moved, cut(graph, [node]).graph.proto, opset, lane="shapes")
            verdicts[key] = "" if outcome.ok else outcome.message
        return verdicts[key]

    changed = [
        node
        for node in graph.nodes
        if not (node.domain or node.bodies)
        and (schema := schemas.schema_of(node))
        and schema is not schemas.schema(node.op, "", opset)
    ]
    return [node.problem("convert", "opset", _why(said), said) for node in changed if (said := refusal(node))]
