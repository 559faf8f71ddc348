"""What the boxes for the inputs and the original show: a text, and a tag that says what a run would get."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from onnxtool.core.display import count
from onnxtool.core.errors import InputError, OnnxToolError
from onnxtool.graph.analysis.validation import unreadable_weights
from onnxtool.graph.graph import Graph
from onnxtool.graph.types import bits
from onnxtool.model import Model, load
from onnxtool.widgets.given import variables
from onnxtool.widgets.session import Session

_HINTS = {
    "inputs": "an .npz, a folder or a variable",
    "original": "the float32 model: a path, URL or variable",
}


class _Tag(NamedTuple):
    kind: str = ""
    label: str = ""
    about: str = ""


def given_boxes(session: Session) -> dict[str, dict[str, Any]]:
    options = dict(session.settings.options or {})
    graph = session.opened.graph
    tags = {
        "inputs": _Tag("made-up", "made up", "Seeded values. A fault may show only on real ones."),
        "original": _Tag(),
    }
    boxes: dict[str, dict[str, Any]] = {name: {"hint": hint} for name, hint in _HINTS.items()}
    for name in ("original", "inputs"):  # the inputs are the original's
        if (given := options.pop(name, None)) is None:
            continue
        typed, is_path = session.typed.get(name, ""), isinstance(given.value, str | Path)
        hint = Path(given.value).name if is_path else "given from Python"
        boxes[name] = {"given": True, "text": typed or given.variable() or "", "hint": hint}
        try:
            if typed.isidentifier() and typed not in variables() and not Path(typed).exists():
                tags[name] = _Tag("unusable", "not found", f"There is no variable or file named {typed}.")
            elif name == "inputs":
                tags[name] = _whose(graph, given.value)
            elif is_path and "://" in str(given.value):  # the page must not wait for a server
                tags[name] = _Tag("remote", "remote", "It is fetched when Compare or Fix needs it.")
            else:
                graph = _whole(load(given.value))
                tags[name] = _Tag("yours", count(len(graph.nodes), "node"), Model(graph).title)
        except OnnxToolError as error:
            tags[name] = _Tag("unusable", "not usable", str(error))
    if options:
        others = "".join(f", {name}={given.code()}" for name, given in options.items())
        tags["inputs"], boxes["inputs"]["given"] = (
            tags["inputs"]._replace(label=tags["inputs"].label + others),
            True,
        )
    boxes["original"]["wanted"] = _looks_converted(session.opened.graph)
    return {name: box | tags[name]._asdict() for name, box in boxes.items()}


def candidates(name: str) -> list[str]:
    """The notebook's variables that a box could take."""
    fits = _could_be_inputs if name == "inputs" else lambda value: isinstance(value, Model | onnx.ModelProto)
    return [variable for variable, value in variables().items() if fits(value)]


def _could_be_inputs(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        first = next(iter(value.values() if isinstance(value, Mapping) else value), None)
        return isinstance(first, Mapping) or hasattr(type(first), "__array__")
    return hasattr(type(value), "__array__") and not hasattr(type(value), "columns")


def _looks_converted(graph: Graph) -> bool:
    kinds = {tensor.data_type for tensor in graph.proto.graph.initializer} - {onnx.TensorProto.BOOL}
    return any(0 < bits(kind) <= 16 for kind in kinds)


def _whole(model: Model) -> Graph:
    if lost := next(iter(unreadable_weights(model.graph)), None):
        raise InputError(f"The original cannot run without its weights. {lost.message}")
    return model.graph


def _whose(graph: Graph, inputs: Any) -> _Tag:
    from onnxtool.experiment.inputs.given import given_samples

    samples = given_samples(graph, inputs)
    if rest := [value.name for value in graph.inputs if any(value.name not in each for each in samples)]:
        return _Tag("made-up", "partly yours" if any(samples) else "made up", f"Made up: {', '.join(rest)}")
    label = f"yours, {count(len(samples), 'sample')}" if len(samples) > 1 else "yours"
    return _Tag("yours", label, f"Given: {', '.join(samples[0])}")
