"""Finds the `opsetN` function that makes a node, by trying it: their signatures are not to be trusted."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onnxtool.converters.openvino_python.spelling import Code, call, literal, shortened

# Where a function's name is not its op's in lower case, or a parameter's is not its attribute's.
_FUNCTIONS = {"abs": "absolute"}
_PARAMETERS = {
    "kernel": ("kernel_shape",),
    "mode": ("broadcast_spec",),
    "min": ("min_value",),
    "max": ("max_value",),
    "ctc_merge_repeated": ("merge_repeated",),
    "stride": ("strides",),
    "num_classes": ("classes",),
}
_ATTRIBUTE_DICTS = ("attrs", "attributes")


@dataclass(frozen=True)
class Typed:
    """A call of an opset's function, with the places for a node's inputs."""

    function: str
    positional: int
    keyword_inputs: tuple[str, ...]
    listed: bool  # the inputs go as one list
    settings: dict[str, Any]

    def source(self, inputs: list[Code]) -> Code:
        if self.listed:
            return call(self.function, inputs, **self.settings)
        by_name = dict(zip(self.keyword_inputs, inputs[self.positional :], strict=True))
        return call(self.function, *inputs[: self.positional], **by_name, **self.settings)


@functools.cache
def opsets() -> dict[str, Any]:
    """OpenVINO's `opsetN` modules by name, oldest first."""
    import openvino

    names = [m.name for m in pkgutil.iter_modules(openvino.__path__) if re.fullmatch(r"opset\d+", m.name)]
    return {
        name: importlib.import_module(f"openvino.{name}") for name in sorted(names, key=lambda n: int(n[5:]))
    }


def version(node: Any) -> str:
    return node.get_type_info().version_id


@functools.cache
def _functions(kind: str, own: str) -> list[tuple[str, list[inspect.Parameter]]]:
    """The distinct functions that are named like an op, that of its own opset first."""
    wanted = _FUNCTIONS.get(kind.lower(), kind.lower())
    found: dict[Any, tuple[str, list[inspect.Parameter]]] = {}
    for opset, module in sorted(opsets().items(), key=lambda item: item[0] != own):
        for name, function in vars(module).items():
            if name.replace("_", "") == wanted and inspect.isfunction(function):
                parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "name"]
                found.setdefault(function, (f"{opset}.{name}", parameters))
    return list(found.values())


def role(consumer: Any, position: int) -> str:
    """What an op's function calls the input at `position`; empty if that is not known."""
    for _, parameters in _functions(consumer.get_type_name(), version(consumer))[:1]:
        inputs = [p.name for p in parameters if "Node" in str(p.annotation)]
        return inputs[position] if position < len(inputs) else ""
    return ""


def find(node: Any, namespace: dict[str, Any]) -> Typed | None:
    """The tersest call that gives the very same node."""
    attributes = node.get_attributes()
    for function, parameters in _functions(node.get_type_name(), version(node)):
        for typed in _bindings(function, parameters, attributes, node.get_input_size()):
            if remakes(node, typed.source(placeholders(node)), namespace):
                return typed
    return None


def _bindings(
    function: str, parameters: list[inspect.Parameter], attributes: dict[str, Any], inputs: int
) -> Iterator[Typed]:
    defaults = {p.name: p.default for p in parameters}
    given = {}
    for key, value in attributes.items():
        spellings = (key.replace("-", "_"), *_PARAMETERS.get(key, ()))
        if name := next((name for name in spellings if name in defaults), None):
            given[name] = value
    given |= {name: attributes for name in _ATTRIBUTE_DICTS if name in defaults}
    free = [name for name in defaults if name not in given][:inputs]
    listed = str(parameters[0].annotation).lower().startswith(("list", "typing.list"))
    if len(free) < inputs and not listed:
        return
    positional = sum(name == p.name for name, p in zip(free, parameters, strict=False))
    terse = {
        name: shortened(value) for name, value in given.items() if not _is_default(value, defaults[name])
    }
    for settings in (terse, given):
        yield Typed(function, positional, tuple(free[positional:]), listed, settings)


def _is_default(value: Any, default: Any) -> bool:
    return str(value).lower() == str(default).lower() or (default is None and value in ([], "explicit"))


def placeholders(node: Any) -> list[Code]:
    return [Code(f"inputs[{position}]") for position in range(node.get_input_size())]


def remakes(node: Any, source: str, namespace: dict[str, Any]) -> bool:
    """Whether `source`, run on the node's own `placeholders`, gives its twin."""
    inputs = node.input_values()
    try:
        with warnings.catch_warnings(action="error"):  # a deprecated spelling has no place in a new script
            twin = eval(source, namespace, {"inputs": inputs})
    except Exception:  # the functions refuse in many ways, all of which mean "not like this"
        return False
    return twin.input_values() == inputs and signature(twin) == signature(node)


def signature(node: Any) -> tuple[Any, ...]:
    """All that decides how a node is written, other than its names."""
    types = [
        [port.get_element_type().to_string() for port in ports] for ports in (node.inputs(), node.outputs())
    ]
    return node.get_type_name(), version(node), literal(node.get_attributes()), str(types)
