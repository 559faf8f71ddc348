"""The OpenVINO backend."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Self

from onnxtool.backends import scripts
from onnxtool.backends.base import Marked, Named
from onnxtool.backends.build import Build, Flags, split_flags, with_absolute_path
from onnxtool.backends.openvino import driver, fusions
from onnxtool.backends.openvino.nodes import Origin, locate
from onnxtool.backends.placement import Place
from onnxtool.backends.runtime import Runtime
from onnxtool.backends.timings import Timings
from onnxtool.core.errors import BackendError, InputError
from onnxtool.core.limits import Limits
from onnxtool.core.problems import Cause
from onnxtool.core.process import Outcome
from onnxtool.graph.cut import ancestors
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.io.read import read
from onnxtool.graph.io.source import Folder
from onnxtool.graph.types import shape_of

_NOISE = re.compile(
    r"Exception from src/|Check '.*' failed at |FrontEnd API failed|Model wasn't fully converted|Summary:"
    r"|-- .* with a message:|-- Conversion is failed|To facilitate the conversion"
    r"|While validating (ONNX )?node"
)
_FLOAT32 = "INFERENCE_PRECISION_HINT=f32"
_EXTENSION = "--extension"
_LEFT = """
devices = query(str(model), {settings})[1]
if left := [name for name, device in devices.items() if not device.startswith({device!r})]:
    sys.exit(f"Left to another device: {{left}}")
"""
_HALF = "--compress_to_fp16"
_NO_RULE = re.compile(
    r"(?:No conversion rule found for|does not support the following ONNX) operations: (.*)"
)


class OpenVino(Runtime):
    family = "openvino"
    driver = driver
    install = "pip install openvino"
    formats = ("onnx", "openvino")
    causes = (
        (_NO_RULE.pattern, "op"),
        (r"Unsupported operation of type|doesn't contain the operation", "op"),
        (r"from unsupported opset", "opset"),
        (r"is not a member", "attribute"),
        (r"(?i)unsupported (element |data )?type|precision|element type", "dtype"),
        (r"(?i)\brank\b|\b\d-?D\b|shape|dimension", "shape"),
        (r"(?i)\bconstant\b", "constant"),
        (r"(?i)attribute|\bmode\b", "attribute"),
    )
    meanings = (
        ("dynamic rank", "The rank of what {op} gives is unknown until it runs, and the device needs it."),
    )

    def __init__(self, device: str = "CPU") -> None:
        self.device = device.upper()
        self.name = "openvino" if self.device == "CPU" else f"openvino:{self.device}"
        if self.device.startswith(
            "HETERO:"
        ):  # the first device should take all, and the others are fallbacks
            self.accelerator = self.device.removeprefix("HETERO:").partition(",")[0]
        if "NPU" not in self.device:  # which has no float32
            self.exact_flags = (_FLOAT32, "DYNAMIC_QUANTIZATION_GROUP_SIZE=0")

    def with_flags(self, flags: Flags) -> Self:
        return super().with_flags([with_absolute_path(flag, [_EXTENSION]) for flag in split_flags(flags)])

    def prepare(self) -> None:
        super().prepare()
        config = self.settings()["config"]
        if self.device != "CPU" and (said := self._objection({})):
            devices = self.installed()["devices"]
            known = {"AUTO", "HETERO", "MULTI", "BATCH", *devices, *(d.partition(".")[0] for d in devices)}
            named = re.split("[:,]", re.sub(r"\(\d+\)|,?-[\w.]+", "", self.device))
            missing = [name for name in named if name and name not in known]
            problem = f"finds no device {missing[0]} here" if missing else f"cannot use {self.device}: {said}"
            raise BackendError(
                f"OpenVINO {problem}. Install its driver, or choose from: {', '.join(devices)}."
            )
        extensions = self.settings().get("extensions", ())
        if (config or extensions) and (said := self._objection(config, extensions)):
            raise InputError(
                f"OpenVINO refuses a setting for {self.device}: {said}. Correct it or leave it out."
            )

    def _objection(self, config: dict[str, str], extensions: Sequence[str] = ()) -> str:
        outcome = self.asked("objection", self.device, config, extensions)
        return self.reason(replace(outcome, message=outcome.value) if outcome.ok else outcome).rstrip(".")

    def settings(self) -> dict[str, Any]:
        settings = {"device": self.device, "config": self._parsed()[0]}
        extensions = [flag.partition("=")[2] for flag in self.flags if flag.startswith(f"{_EXTENSION}=")]
        return settings | {"extensions": extensions} if extensions else settings

    def identity(self) -> str:
        return f"{super().identity()} at its defaults"  # verdicts stored without these words are for float32

    def precision_of(self, outcome: Outcome) -> str | None:
        # At float32, a narrow kernel is one that the model asks for.
        name, _, float32 = _FLOAT32.partition("=")
        return None if self.settings()["config"].get(name) == float32 else super().precision_of(outcome)

    def _parsed(self) -> tuple[dict[str, str], bool]:
        """The properties to compile with, and whether to store the weights as float16."""
        properties, half = {}, False
        for flag in self.flags:
            key, equals, value = flag.partition("=")
            if key.replace("-", "_") == _HALF.replace("-", "_"):
                half = value.lower() not in ("false", "0", "no")
            elif equals and not key.startswith("-"):
                properties[key] = value
            elif key != _EXTENSION or not value:
                raise InputError(
                    f"OpenVINO has no flag {flag}. It takes {_HALF}, {_EXTENSION}=PATH, and properties as "
                    "NAME=VALUE."
                )
        return properties, half

    def products(self, stem: str) -> list[str]:
        return [f"{stem}.xml", f"{stem}.bin"]

    def is_product(self, suffix: str) -> bool:
        return suffix == ".xml"

    def build(self, build: Build) -> Outcome:
        graph, out = build.graph, build.folder / f"{build.stem}.xml"
        build.announce_own(self.name, out, self.flags, self.python)
        # IR that was given sizes is still the user's own file, so they are applied after reading it.
        sized = [] if graph.format == "onnx" or graph.verbatim else graph.inputs
        shapes = {value.name: shape for value in sized if (shape := shape_of(value.declared)) is not None}
        sizes = {name: [dim if isinstance(dim, int) else -1 for dim in dims] for name, dims in shapes.items()}
        job = (str(build.model), str(out), sizes, self._parsed()[1], self.settings())
        outcome = self.drive(build, "convert", *job)
        if outcome.ok:
            limits = Limits(build.timeout, build.memory)
            split = self.accelerator and self.places(graph, outcome, limits)
            build.places = split or fusions.places(graph, *outcome.value)
        return outcome

    def places(self, graph: Graph, compiled: Outcome, limits: Limits) -> list[Place]:
        with Build.throwaway_of(graph, limits) as build:
            asked = self.drive(build, "query", str(build.model), self.settings())
        if not asked.ok:
            raise BackendError(f"OpenVINO does not tell where the nodes run: {self.reason(asked)}")
        operations, devices = asked.value
        return fusions.queried(graph, operations, devices, self.accelerator)

    def with_wide_nodes(self, graph: Graph, nodes: Collection[Node], limits: Limits) -> Marked | None:
        folder = Folder()
        with Build.throwaway_of(graph, limits) as build:
            listed = self.drive(build, "listing", str(build.model), self.settings())
            if not listed.ok:
                return None
            owners = locate(graph, [Origin(**facts) for facts in listed.value])
            positions = [position for position, owner in enumerate(owners) if owner in nodes]
            out = folder.path / "model.xml"
            marked = self.drive(build, "mark", str(build.model), str(out), positions, self.settings())
        if not marked.ok:
            return None
        ir = read(out)
        ir.name, ir.weights.source.temporary = graph.name, folder
        return Marked(ir, list(dict.fromkeys(filter(None, (owners[position] for position in marked.value)))))

    def timings(self, build: Build, reported: Any) -> Timings:
        note = "OpenVINO gives means in whole microseconds, so a kernel's spread is among batches of runs."
        return Timings(fusions.timed(build.graph, *reported), [note])

    def placement_script(self) -> str:
        return _LEFT.format(settings=scripts.spelt(self.settings()), device=self.accelerator)

    def named(self, build: Build, outcome: Outcome) -> Named:
        linked, mentioned = super().named(build, outcome)
        without_rule = _without_rule(build.graph, outcome)
        # An op without a rule is refused wherever it stands, unless nothing needs its result.
        lacking = [node for node in without_rule if node in build.graph.live]
        # Behind a refused node the ranks are lost, and healthy nodes are refused for that.
        faulty = {*linked, *lacking}
        first = [node for node in linked if faulty.isdisjoint(ancestors(node.reads))]
        return Named(list(dict.fromkeys([*first, *lacking])), [*mentioned, *without_rule])

    def stated_cause(self, outcome: Outcome) -> Cause:
        cause = super().stated_cause(outcome)
        if cause == "unknown" and "While validating node" in outcome.message:
            return "shape" if "shape_inference" in outcome.message else "invalid"
        return cause

    def reason(self, outcome: Outcome) -> str:
        lines = [line.strip() for line in outcome.message.splitlines() if line.strip()]
        telling = [line.removeprefix("-- ") for line in lines if not _NOISE.match(line)]
        return (telling or lines or [""])[-1]


def _without_rule(graph: Graph, outcome: Outcome) -> list[Node]:
    listed = {op for line in _NO_RULE.findall(outcome.message) for op in line.split(", ")}
    ops = {re.sub(r"-\d+$", "", op).rpartition(".")[2] for op in listed}
    return [node for node in graph.nodes if node.op in ops]
