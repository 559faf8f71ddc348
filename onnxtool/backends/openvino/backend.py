"""OpenVINO."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

from onnxtool.backends import feeds
from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.build import Build
from onnxtool.backends.openvino import fusions
from onnxtool.backends.placement import Place
from onnxtool.core import worker
from onnxtool.core.errors import BackendError
from onnxtool.core.process import Outcome
from onnxtool.graph.cut import ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

_NOISE = re.compile(
    r"Exception from src/|Check '.*' failed at |FrontEnd API failed|Model wasn't fully converted|Summary:"
    r"|-- .* with a message:|-- Conversion is failed|To facilitate the conversion"
    r"|While validating (ONNX )?node"
)
_NO_RULE = re.compile(
    r"(?:No conversion rule found for|does not support the following ONNX) operations: (.*)"
)


class OpenVino(Backend):
    formats = ("onnx", "openvino")
    causes = (
        (_NO_RULE.pattern, "op"),
        (r"Unsupported operation of type", "op"),
        (r"(?i)unsupported (element |data )?type|precision|element type", "dtype"),
        (r"(?i)\brank\b|\b\d-?D\b|shape|dimension", "shape"),
        (r"(?i)\bconstant\b", "constant"),
        (r"(?i)attribute|\bmode\b", "attribute"),
    )

    def __init__(self, device: str = "CPU") -> None:
        self.device = device.upper()
        self.name = "openvino" if self.device == "CPU" else f"openvino:{self.device}"

    def version(self) -> str:
        return _installed()[0]

    def about(self) -> str:
        return ", ".join(_installed()[1])

    def prepare(self) -> None:
        devices = _installed()[1]
        known = {"AUTO", "HETERO", "MULTI", *devices, *(device.partition(".")[0] for device in devices)}
        if missing := [name for name in re.split("[:,]", self.device) if name not in known]:
            raise BackendError(
                f"OpenVINO finds no device {missing[0]} here. "
                f"Install its driver, or choose from: {', '.join(devices)}."
            )

    def config(self) -> dict[str, str]:
        # Some processors default to 16-bit floats and quantized activations, which would hide real faults.
        exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
        return (exact if self.device == "CPU" else {}) | fusions.settings(self.flags)[0]

    def load(self, path: Path) -> Any:
        return core().compile_model(core().read_model(path), self.device, self.config())

    def execute(self, loaded: Any, inputs: Feeds) -> dict[str, Any]:
        return feeds.run_openvino(loaded, inputs)

    def products(self, stem: str) -> list[str]:
        return [f"{stem}.xml", f"{stem}.bin"]

    def is_product(self, suffix: str) -> bool:
        return suffix == ".xml"

    def build(self, build: Build) -> Outcome:
        out = build.folder / f"{build.stem}.xml"
        build.announce_own(self.name, out, self.flags)
        outcome = build.call(self._convert, build.graph, build.model, out)
        build.places = fusions.with_absorbed(build.graph, outcome.value) if outcome.ok else []
        return outcome

    def _convert(self, graph: Graph, path: Path, out: Path) -> list[Place]:
        half = fusions.settings(self.flags)[1]
        return fusions.convert(core(), graph, path, out, self.device, self.config(), half)

    def blamed(self, build: Build, outcome: Outcome) -> list[Node]:
        # An op without a rule is refused wherever it stands, unless nothing needs its result.
        lacking = [node for node in _without_rule(build.graph, outcome) if node in build.graph.live]
        named = super().blamed(build, outcome)
        # Behind a refused node the ranks are lost, and healthy nodes are refused for that.
        faulty = {*named, *lacking}
        first = [node for node in named if faulty.isdisjoint(ancestors(node.reads))]
        return list(dict.fromkeys([*first, *lacking]))

    def reason(self, outcome: Outcome) -> str:
        lines = [line.strip() for line in outcome.message.splitlines() if line.strip()]
        telling = [line.removeprefix("-- ") for line in lines if not _NOISE.match(line)]
        return (telling or lines or [""])[-1]

    def suspects(self, graph: Graph, outcome: Outcome) -> list[Node]:
        return [*super().suspects(graph, outcome), *_without_rule(graph, outcome)]


def _without_rule(graph: Graph, outcome: Outcome) -> list[Node]:
    listed = {op for line in _NO_RULE.findall(outcome.message) for op in line.split(", ")}
    ops = {re.sub(r"-\d+$", "", op).rpartition(".")[2] for op in listed}
    return [node for node in graph.nodes if node.op in ops]


@functools.cache
def core() -> Any:
    """The worker's one `openvino.Core`."""
    import openvino

    return openvino.Core()


@functools.cache
def _installed() -> tuple[str, list[str]]:
    failure = "OpenVINO does not start; reinstall it with `pip install openvino`"
    return worker.value(_describe, failure=failure, error=BackendError)


def _describe() -> tuple[str, list[str]]:
    import openvino

    return openvino.__version__.partition("-")[0], core().available_devices
