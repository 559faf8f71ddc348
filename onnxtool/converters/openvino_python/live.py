"""Carries what IR would lose from an `openvino.Model` in the user's process to the worker."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

from onnxtool.backends.openvino import nodes
from onnxtool.converters.openvino_python.spelling import literal
from onnxtool.model import Model, load


@dataclass
class _Extra:
    name: str
    tensors: list[set[str]]  # the names of each output
    info: list[dict[str, Any]]  # the plain rt_info of each of `_places`


class Snapshot(Model):
    """The model as IR, which alters some names and keeps only part of rt_info, and all that it left out."""

    def __init__(self, model: Any) -> None:
        twin = model.clone()
        self.extras = Extras(model, twin)
        super().__init__(load(twin).graph)


class Extras:
    def __init__(self, model: Any, twin: Any) -> None:
        """Note what even a clone may lose, and give the clone's nodes names by which they are found again."""
        self._info = _plain(model.get_rt_info())
        self._nodes: dict[str, _Extra] = {}
        for node, copy in zip(nodes.walk(model), nodes.walk(twin), strict=True):
            name = node.get_friendly_name()
            unique = name.replace("\0", "")  # at which IR would cut it
            while not unique or unique in self._nodes:
                unique += f"#{len(self._nodes)}"
            copy.set_friendly_name(unique)
            self._nodes[unique] = _Extra(
                name,
                [port.get_names() for port in node.outputs()],
                [_plain(place.get_rt_info()) for place in _places(node)],
            )

    def restore(self, model: Any) -> None:
        for key in set(model.get_rt_info().keys()) - set(self._info):  # what saving and reading added
            del model.get_rt_info()[key]
        for key, value in self._info.items():
            model.set_rt_info(value, key)
        for node in nodes.walk(model):
            if extra := self._nodes.get(node.get_friendly_name()):
                node.set_friendly_name(extra.name)
                for port, names in zip(node.outputs(), extra.tensors, strict=False):
                    if port.get_names() != names:
                        port.set_names(names)
                for place, info in zip(_places(node), extra.info, strict=False):
                    for key, value in info.items():
                        place.set_rt_info(value, key)


def _places(node: Any) -> list[Any]:
    return [node, *node.inputs(), *node.outputs()]


def _plain(info: Any) -> dict[str, Any]:
    found = {}
    for key, held in info.items():
        with contextlib.suppress(TypeError):  # one of OpenVINO's own attributes, which IR does keep
            value = _plain(held) if isinstance(held, dict) else getattr(held, "value", held)
            literal(value)
            found[key] = value
    return found
