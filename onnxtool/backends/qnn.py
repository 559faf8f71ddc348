"""Qualcomm's NPU, through ONNX Runtime's QNN provider. Without the chip, its simulator runs the model."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxtool.backends.build import Build
from onnxtool.backends.onnxruntime.plugin import Plugin
from onnxtool.backends.onnxruntime.timed import Origins
from onnxtool.backends.placement import Place, with_absorbed
from onnxtool.backends.timings import Kernel, Timings, with_epilogues
from onnxtool.core.errors import BackendError, InputError
from onnxtool.core.limits import Limits
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

USUAL_CHIP = "SM8650"  # Snapdragon 8 Gen 3. With no chip named, the compiler fails on ordinary models.
_TRACE = "qnn_op_trace.json"
_CYCLES = "cycles.csv"
_COUNTED = re.compile(r",NODE,(\d+),CYCLES,\w+,SUB-EVENT,(.*)[: ]OpId_\d+ \(cycles\)")
_RESTATED = re.compile(r"\w+ node `.*` will not be assigned to QNN EP\.")
_IGNORED = re.compile(r"(?m)\[W:.* Parse\w+\] (.*?)\.?(?:\x1b\[m)?$")


class Qnn(Plugin):
    package = "onnxruntime_qnn"
    install = 'pip install "onnxtool-jupyter[qnn]"'
    stand_in = "simulated"
    precision = "float16"
    options = ("vtcm_mb", "op_packages", "extended_udma", "profiling_level", "qnn_saver_path", "backend_type")
    causes = (
        (r"(?i)operators? of type .* not supported|no op builder", "op"),
        (r"(?i)dynamic shape|\brank\b", "shape"),
        (r"(?i)constant|initializer", "constant"),
        (r"(?i)data ?type", "dtype"),
        (r"(?i)equation|\bmode\b", "attribute"),
        *Plugin.causes,
    )

    def __init__(self, chip: str = USUAL_CHIP) -> None:
        super().__init__("QNNExecutionProvider")
        self.chip = chip.upper()
        self.name = "qnn" if self.chip == USUAL_CHIP else f"qnn:{self.chip}"

    def defaults(self) -> dict[str, Any]:
        options = {"backend_type": "htp", "soc_model": self.chip}
        return super().defaults() | {"options": options, "log_level": 2}

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        if "backend_path" in settings["options"]:  # the provider takes only one of the two
            del settings["options"]["backend_type"]
        return settings

    def prepare(self) -> None:
        super().prepare()
        # It only warns of a value that it cannot read, and goes on without it.
        found, chip = _IGNORED.search(self._probe().log), self.settings()["options"]["soc_model"]
        if not chip.strip("0") or (found and "soc_model" in found[1]):
            raise BackendError(f"QNN knows no chip {chip}. {self.remedy('INVALID_CONFIG')}")
        if found:
            raise InputError(f"QNN would ignore one of the flags: {found[1]}. Correct its value.")

    def remedy(self, said: str) -> str:
        if "INVALID_CONFIG" in said:
            return "Name one such as qnn:SM8550, qnn:SM8750 or qnn:SC8380XP, or give its number."
        return super().remedy(said)

    def title(self) -> str:
        return super().title().replace(self.name, f"qnn:{self.settings()['options']['soc_model']}", 1)

    def tracing(self, folder: Path) -> dict[str, Any]:
        return {"enable_framework_op_trace": "1", "framework_op_trace_dir": str(folder)}

    def reasons(self, outcome: Outcome, folder: Path) -> dict[str, str]:
        trace = folder / _TRACE
        left = json.loads(trace.read_bytes()).get("unsupported_nodes", []) if trace.exists() else []
        return {node["node_name"]: _RESTATED.sub("", node["reason"]).strip() for node in left}

    def _with_kernels(self, outcome: Outcome, folder: Path) -> Outcome:
        outcome = super()._with_kernels(outcome, folder)
        # Every session says these, whatever the model.
        usual = r"(?m)^.*(File mapped weights|EPContext encryption|# LIBNATIVE).*\n*"
        return replace(outcome, log=re.sub(usual, "", outcome.log))

    def places(self, graph: Graph, compiled: Outcome, limits: Limits) -> list[Place]:
        places = super().places(graph, compiled, limits)
        if self.settings()["options"].get("offload_graph_io_quantization") == "0":
            return places
        ends = {node.id for node in graph.main.nodes if _quantizes_an_end(graph, node)}
        return [replace(p, on_purpose=True) if p.nodes and ends.issuperset(p.nodes) else p for p in places]

    def profiling(self, folder: Path) -> dict[str, Any]:
        settings = super().profiling(folder)
        settings["options"] |= {"profiling_level": "detailed", "profiling_file_path": str(folder / _CYCLES)}
        return settings

    def look_inside(self, build: Build, timings: Timings, origins: Origins) -> Timings:
        """The time of the subgraphs is divided among their kernels, by the cycles that QNN counts."""
        pieces = [kernel for kernel in timings.kernels if kernel.piece is not None]
        if not pieces or not (counted := _cycles(build.folder, len(pieces), len(pieces[0].seconds))):
            return timings
        seconds = np.sum([piece.seconds for piece in pieces], axis=0)
        rate = seconds / np.sum(list(counted.values()), axis=0).clip(1)
        inner = []
        for name, cycles in counted.items():
            ids = origins.of(name) or origins.of(name.rpartition("_")[0])  # a part of a node has a suffix
            op = build.graph.nodes[ids[0]].op if ids else re.sub(r"_token_\d+", "", name)
            share, median = list(cycles * rate), float(np.median(cycles))
            inner.append(Kernel(name, op, self.provider, ids, seconds=share, cycles=median))
        kernels = [*inner, *(kernel for kernel in timings.kernels if kernel.piece is None)]
        note = "The NPU's time is divided among its kernels by the cycles that QNN counts."
        if self.probed()["hardware"] == "CPU":
            note += " These cycles and times are the simulator's. They do not predict a chip's."
        return Timings(with_absorbed(build.graph, with_epilogues(build.graph, kernels)), [note])

    def products(self, stem: str) -> list[str]:
        return [f"{stem}_ctx.onnx"]


def _cycles(folder: Path, pieces: int, runs: int) -> dict[str, Any]:
    """The cycles of each kernel that has any, in each of the last `runs`."""
    text = (folder / _CYCLES).read_text("utf-8", "replace") if (folder / _CYCLES).exists() else ""
    found: dict[str, Any] = {}
    for call, part in enumerate(text.split("Accelerator (execute) time (cycles)")[1:][-pieces * runs :]):
        for cycles, name in _COUNTED.findall(part):
            found.setdefault(name, np.zeros(runs))[call // pieces] += int(cycles)
    return {name: cycles for name, cycles in found.items() if cycles.any()}


def _quantizes_an_end(graph: Graph, node: Node) -> bool:
    """By default, the provider has the CPU quantize the model's inputs and dequantize its outputs."""
    if node.op == "QuantizeLinear":
        return node.inputs[0] in graph.inputs
    return node.op == "DequantizeLinear" and node.outputs[0] in graph.outputs
