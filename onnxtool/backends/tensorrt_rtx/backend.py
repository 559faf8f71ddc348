"""The TensorRT for RTX backend."""

from __future__ import annotations

import re
from typing import Any

from onnxtool.backends.base import Named
from onnxtool.backends.build import Build
from onnxtool.backends.exporter import Exporter
from onnxtool.backends.tensorrt_rtx import driver
from onnxtool.core.errors import BackendError, InputError, did_you_mean
from onnxtool.core.process import Outcome
from onnxtool.graph.sizes import open_sizes

_NODE = re.compile(r"In node (-?\d+) with name: .*? and operator: (\w*) \(\w+\): ")
_ERROR = re.compile(
    r"Error Code \d+: [\w ]+ \((?!In catchCudaError)(.*?)(?: In \w+ at /\S+)?\)?$", re.MULTILINE
)


class TensorRtRtx(Exporter):
    family = "tensorrt"
    driver = driver
    install = "pip install tensorrt-rtx-cu13-bindings tensorrt-rtx-cu13-libs"
    suffixes = (".engine", ".plan", ".trt")
    notes = (
        "TensorRT for RTX builds the engine without a GPU, and nothing is run. Open sizes are built for "
        f"{driver.RANGE[0]} to {driver.RANGE[2]}, unless --range says otherwise.",
    )
    prefers_fixed_sizes = True
    causes = (
        (r"UNSUPPORTED_NODE: false$|Plugin not found|not found in plugin registry", "op"),
        (r"UNSUPPORTED_NODE_DATATYPE|(?i:types?\b|uint8)", "dtype"),
        (r"UNSUPPORTED_NODE_ATTR", "attribute"),
        (r"(?i)shape|dimension|profile", "shape"),
    )
    meanings = (
        (r"UNSUPPORTED_NODE: false$", "{op} is not implemented."),
        (r"not supported by a dedicated kernel", "{op} has no dedicated kernel for these types and sizes."),
        (r"missing values for shape input", "{op} takes a shape from an input, which has to be a constant."),
    )

    def __init__(self, gpu: str = "") -> None:
        self.gpu = gpu.upper()
        self.name = f"tensorrt-rtx:{self.gpu}" if gpu else "tensorrt-rtx"

    def prepare(self) -> None:
        super().prepare()
        if self.gpu and self.gpu not in self.installed()["devices"]:
            raise BackendError(
                f"TensorRT for RTX does not build for {self.gpu}. Choose from: {self.about()}."
            )

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"gpu": self.gpu}
        for flag in self.flags:
            found = re.fullmatch(r"--range=(.+)=(\d+):(\d+):(\d+)", flag)
            if found and (sizes := list(map(int, found.groups()[1:]))) == sorted(sizes):
                settings.setdefault("ranges", {})[found[1]] = sizes
            elif re.fullmatch(r"--level=[0-5]", flag):
                settings["level"] = int(flag[-1])
            else:
                raise InputError(
                    f"TensorRT for RTX cannot use {flag}. It takes --level=0 to 5, and the least, usual and "
                    "greatest value of an open size, as in --range=batch=1:8:32."
                )
        return settings

    def build(self, build: Build) -> Outcome:
        """An engine for the usual range in place of a misspelt one would fail only once it is shipped."""
        sizes = list(open_sizes(build.graph))
        for name in self.settings().get("ranges", ()):
            if name not in sizes:
                raise InputError(
                    f"The model has no open size {name} for --range.{did_you_mean(name, sizes)} "
                    f"It has: {', '.join(sizes) or 'none'}."
                )
        return super().build(build)

    def reason(self, outcome: Outcome) -> str:
        if found := _ERROR.search(outcome.message) or (
            "No engine" in outcome.message and _ERROR.search(outcome.log)
        ):
            return re.sub(r"^\[.*?\] (MyelinCheckException: \S+ )?", "", found[1])
        return _NODE.sub("", outcome.message.partition("\n")[0])

    def named(self, build: Build, outcome: Outcome) -> Named:
        """The parser gives each node's position, which holds for those without a name too."""
        places = {(int(index), op) for index, op in _NODE.findall(outcome.message)}
        nodes = [node for index, node in enumerate(build.graph.main.nodes) if (index, node.op) in places]
        return Named(nodes, nodes) if nodes else super().named(build, outcome)
