"""The OpenCV backend."""

from __future__ import annotations

import re
from typing import Any

from onnx import helper

from onnxtool.backends.base import Named
from onnxtool.backends.build import Build
from onnxtool.backends.landmarks import members_of
from onnxtool.backends.opencv import driver
from onnxtool.backends.runtime import Runtime
from onnxtool.backends.timings import Kernel, Timings
from onnxtool.core.errors import InputError
from onnxtool.core.process import Outcome

_FLAGS = {"--no-fusion": "fusion", "--no-winograd": "winograd"}
_PLACE = re.compile(r"OpenCV\([^)]*\) \S+: error: \([^)]*\)|in function '[^']*'|^>[ :]*", re.MULTILINE)


class OpenCv(Runtime):
    name = family = "opencv"
    driver = driver
    install = "pip install opencv-python-headless"
    refuses_late = True
    notes = ("OpenCV looks at types and shapes only when it runs a model, so use `compare` too.",)
    causes = (
        (r"Unsupported operations", "op"),
        (r"(?i)unsupported (data )?type|CV_(\d+[FSU]|Bool)", "dtype"),
        (r"(?i)attribute|\bmode\b", "attribute"),
        (r"(?i)shape|dims", "shape"),
    )

    def settings(self) -> dict[str, Any]:
        for flag in self.flags:
            if flag not in _FLAGS:
                raise InputError(f"OpenCV has no flag {flag}. It takes {' and '.join(_FLAGS)}.")
        return {_FLAGS[flag]: False for flag in self.flags}

    def build(self, build: Build) -> Outcome:
        build.announce_own(self.name, build.folder, self.flags, self.python)
        build.notes.append("OpenCV has no compiled form, so no file is written: ship the ONNX model.")
        return self.trial(build)

    def timings(self, build: Build, reported: Any) -> Timings:
        layers = [helper.make_node(row["op"], row["inputs"], row["outputs"], row["name"]) for row in reported]
        after = build.graph.derive(helper.make_model(helper.make_graph(layers, "layers", [], [])))
        members, kernels = members_of(build.graph, after), []
        for layer, row in zip(after.main.nodes, reported, strict=True):
            nodes = [] if layer.op == "TransformLayout" else members.get(layer, [])
            ids = tuple(node.id for node in nodes)
            kernels.append(Kernel(layer.name, layer.op, "CPU", ids, seconds=row["seconds"]))
        return Timings(kernels)

    def reason(self, outcome: Outcome) -> str:
        text = outcome.message
        if "empty net" in text:
            entries = re.split(r"(?m)^\[ ?[A-Z]+:.*?\] global \S+ \S+ (?:DNN/ONNX: )?", outcome.log)
            text = next((entry for entry in entries if "error: " in entry), entries[-1]) or text
            text = re.sub(r"(?s)^.*?(?=OpenCV\(|Unsupported operations)", "", text, count=1)
        if found := re.search(r"'input' is \d+ \((CV_\w+)\)", text):  # after a list of all that it takes
            return f"unsupported type {found[1]}"
        return " ".join(_PLACE.sub("", text).split())

    def named(self, build: Build, outcome: Outcome) -> Named:
        lacking = re.findall(r"\w+", self.reason(outcome).partition("Unsupported operations:")[2])
        nodes = [node for node in build.graph.nodes if node.op in lacking]
        return Named(nodes, nodes) if nodes else super().named(build, outcome)
