"""Whether a one-node model keeps the rules of the ONNX standard. Runs in the worker."""

from __future__ import annotations

import re

import onnx
from onnx import ModelProto

from onnxtool.core.problems import Cause
from onnxtool.graph import schemas
from onnxtool.graph.analysis.shapes import declared_types
from onnxtool.graph.analysis.validation import node_fault
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Index
from onnxtool.graph.types import (
    dtype_name,
    dtype_of,
    shape_of,
    shape_text,
    shapes_agree,
)

_TYPE_CODE = re.compile(r"(?i)(\(|(?:inferred|declared|expected|actual|type) ?[=:] ?)(\d+)\b")


def standard_fault(probe: Graph) -> tuple[Cause, str] | None:
    """How the probe's node breaks the ONNX standard, if it does."""
    node = probe.nodes[0]
    if fault := node_fault(node):
        return fault.cause, fault.message
    if node.bodies or not schemas.schema_of(node):
        return None
    try:
        onnx.shape_inference.infer_shapes(probe.proto, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        text = " ".join(str(error).split())
        if "external" in text:  # it wanted the data of a weight, which says nothing against the node
            return None
        if found := contradiction(probe):
            return found
        said = text.rpartition("Error] ")[2].rpartition("): ")[2].rstrip(".")
        if "inconsistent type" in said:
            types = declared_types(probe.index)
            given = ", ".join(dtype_name(dtype_of(types.get(value))) for value in node.reads)
            return "dtype", f"{node.op} mixes types that must be the same: its inputs are {given}."
        if "type" in said.lower() and "shape" not in said.lower():
            said = _TYPE_CODE.sub(lambda code: code[1] + dtype_name(int(code[2])), said)
            return "dtype", f"The types break the rules of {node.op}: {said}."
        cause: Cause = "attribute" if "attribute" in said.lower() else "shape"
        return (
            cause,
            f"The {'attributes' if cause == 'attribute' else 'shapes'} break the rules of {node.op}: {said}.",
        )
    return None


def contradiction(probe: Graph) -> tuple[Cause, str] | None:
    """How a node that is valid in itself differs from what the model declares of its outputs."""
    if (model := retyped(probe.edit().proto)) is None:
        return None
    for value, info in zip(probe.outputs, model.graph.output, strict=True):
        gives, declared, op = info.type, value.declared, probe.nodes[0].op
        output = f"its output {value.name}" if probe.outputs[1:] else "its output"
        if dtype_of(gives) and dtype_of(declared) and dtype_of(gives) != dtype_of(declared):
            made, said = (dtype_name(dtype_of(type_)) for type_ in (gives, declared))
            return "dtype", f"{op} gives {made}, but {output} is declared {said}."
        shapes = shape_of(gives), shape_of(declared)
        if not shapes_agree(*shapes):
            made, said = (shape_text(shape or ()) for shape in shapes)
            return "shape", f"{op} gives the shape {made}, but {output} is declared {said}."
    return None


def retyped(model: ModelProto) -> ModelProto | None:
    """The model with its outputs' types inferred afresh; None if the change made it invalid."""
    node = Index(model).nodes[0]
    if node_fault(node):
        return None
    if not schemas.schema_of(node) or node.bodies:
        return model
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.ClearField("type")
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except Exception:
        return None
