"""What the node panel says about a node, a weight or the whole model, as plain data."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, defs, helper

from onnxtool.core.display import byte_size, count, printable
from onnxtool.core.problems import Problem
from onnxtool.draw.cards import Types, clip
from onnxtool.graph import schemas, text
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.source_lines import source_line
from onnxtool.graph.types import tensor_bytes, type_text

MAX_ITEMS = 200
MAX_TEXT = 2000
BINS = 48
_CHUNK = 1 << 20

Facts = dict[str, Any]


def model_facts(graph: Graph, types: Types, *, remarks: bool = True) -> Facts:
    """`remarks` are the doc string and the metadata, which a page for others leaves out."""
    header = text.header(graph)
    header["opsets"] = ", ".join(f"{domain or 'ai.onnx'} {number}" for domain, number in graph.opsets.items())
    stored = [tensor for value in graph.index.values if isinstance(tensor := value.constant, TensorProto)]
    numbers, size = sum(math.prod(tensor.dims) for tensor in stored), sum(map(tensor_bytes, stored))
    header["weights"] = f"{count(numbers, 'number')}, {byte_size(size)}"
    metadata = header.pop("metadata")
    if not remarks:
        header["doc_string"], metadata = "", {}
    rows = [(key.replace("_", " "), value) for key, value in header.items() if value] + list(metadata.items())
    return {
        "title": printable(graph.name),
        "attributes": [_setting(key, str(value)) for key, value in rows[:MAX_ITEMS]],
        "inputs": [_tensor(graph, types, value, value.consumers) for value in graph.inputs[:MAX_ITEMS]],
        "outputs": [_tensor(graph, types, value, _maker(value)) for value in graph.outputs[:MAX_ITEMS]],
    }


def node_facts(
    graph: Graph, types: Types, node: Node, problems: Sequence[Problem] = (), *, remarks: bool = True
) -> Facts:
    schema = schemas.schema_of(node)
    formal = schemas.attributes(schema) if schema else {}
    given = text.attribute_texts(graph, node)
    attributes = [
        _setting(name, value, formal[name].description if name in formal else "")
        for name, value in list(given.items())[:MAX_ITEMS]
    ]
    for name, attribute in formal.items():
        if name not in given and attribute.default_value.name:
            default = helper.get_attribute_value(attribute.default_value)
            default = default.decode() if isinstance(default, bytes) else default
            shown = f"{default:.7g}" if isinstance(default, float) else repr(default)
            attributes.append(_setting(name, shown, attribute.description) | {"default": True})

    def tensors(values: list[Value | None], reading: bool) -> list[Facts]:
        rows = []
        roles = list(schema.inputs if reading else schema.outputs) if schema else []
        for place, value in enumerate(values[:MAX_ITEMS]):
            role = schemas.parameter(roles, place)
            row = _tensor(graph, types, value, _maker(value) if reading else value.consumers) if value else {}
            port = graph.input_role(node, place) if reading else ""
            rows.append(
                row | {"role": role.name if role else port, "about": role.description if role else ""}
            )
        return rows

    domain = node.domain or "ai.onnx"
    return {
        "id": node.id,
        "title": clip(node.op, MAX_TEXT),
        "name": clip(node.name, MAX_TEXT),
        "where": clip(" · ".join(filter(None, [f"node {node.id}", domain, node.scope.path])), MAX_TEXT),
        "origin": source_line(node.proto)._asdict() if remarks else None,
        "problems": [
            {"cause": p.cause, "message": p.message, "detail": p.detail, "title": p.detail_title}
            for p in problems
        ],
        "attributes": attributes,
        "inputs": tensors(node.inputs, True),
        "captures": [_tensor(graph, types, value, _maker(value)) for value in node.captures[:MAX_ITEMS]],
        "outputs": tensors(node.outputs, False),
        "doc": _documentation(node, schema) if remarks or not node.function else None,
    }


def _setting(name: str, value: str, about: str = "") -> Facts:
    return {"name": clip(name, 200), "value": clip(value, MAX_TEXT), "about": about}


def _maker(value: Value) -> list[Node]:
    return [value.producer] if value.producer else []


def _tensor(graph: Graph, types: Types, value: Value, ends: list[Node]) -> Facts:
    facts: Facts = {
        "name": clip(value.name, MAX_TEXT),
        "type": clip(type_text(types.get(value)), MAX_TEXT),
        "links": [{"node": n.id, "op": clip(n.op, 40), "name": clip(n.label, 200)} for n in ends[:24]],
    }
    if (tensor := value.constant) is not None:
        if numbers := text.tensor_text(graph, tensor).partition("] ")[2]:
            facts["numbers"] = clip(numbers, MAX_TEXT)
        else:
            facts["weight"] = value.id
    return facts


def _documentation(node: Node, schema: defs.OpSchema | None) -> Facts | None:
    if node.function:
        return {
            "title": "Local function",
            "text": node.function.proto.doc_string[: 10 * MAX_TEXT],
            "types": [],
        }
    if schema is None:
        return None
    types = [
        {"name": each.type_param_str, "value": ", ".join(map(_element, each.allowed_type_strs))}
        for each in schema.type_constraints
    ]
    title = f"{schema.name}-{schema.since_version}, in force at opset {node.opset}"
    return {"title": title, "text": inspect.cleandoc(schema.doc or ""), "types": types}


def _element(type_: str) -> str:
    return type_[7:-1] if type_.startswith("tensor(") else type_


def weight_facts(array: np.ndarray[Any, Any]) -> Facts:
    """Statistics and a histogram of the finite numbers, taken a piece at a time to spare memory."""
    flat = array.reshape(-1)
    first = clip(np.array2string(flat[:12], precision=4, separator=", ", max_line_width=MAX_TEXT), MAX_TEXT)
    if flat.dtype.kind in "OSU":
        return {"numbers": {"elements": flat.size}, "first": first}

    def pieces() -> Any:
        for start in range(0, flat.size, _CHUNK):
            piece = flat[start : start + _CHUNK]
            piece = (np.abs(piece) if piece.dtype.kind == "c" else piece).astype(np.float64)
            yield piece[np.isfinite(piece)]

    with np.errstate(all="ignore"):
        sums = [(p.size, p.sum(), p.size - np.count_nonzero(p), p.min(), p.max()) for p in pieces() if p.size]
        if not sums:
            return {"numbers": {"elements": flat.size, "not finite": flat.size}, "first": first}
        sizes, totals, zeros, lows, highs = zip(*sums, strict=True)
        size, low, high = sum(sizes), min(lows), max(highs)
        mean = sum(totals) / size
        deviation = math.sqrt(sum(np.square(piece - mean).sum() for piece in pieces()) / size)
        span = high / 2 - low / 2 or 1  # halved, so that the widest float64 range does not overflow
        bins = (np.minimum((p / 2 - low / 2) / span * BINS, BINS - 1).astype(int) for p in pieces())
        histogram = np.sum([np.bincount(found, minlength=BINS) for found in bins], axis=0)
    measures = {"min": low, "max": high, "mean": mean, "std": deviation}
    numbers: Facts = {name: f"{number:.4g}" for name, number in measures.items()}
    numbers |= {"elements": flat.size, "zeros": f"{sum(zeros) / flat.size:.1%}"}
    if size < flat.size:
        numbers["not finite"] = flat.size - size
    return {"numbers": numbers, "histogram": histogram.tolist(), "first": first}
