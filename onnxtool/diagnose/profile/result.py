"""The result of `profile`."""

from __future__ import annotations

import json
import math
import statistics
from typing import TYPE_CHECKING, Any

from onnxtool.backends.timings import Timings
from onnxtool.core.display import count
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.core.result import Result
from onnxtool.diagnose.profile import tables
from onnxtool.experiment.setup import Setup
from onnxtool.graph.sizes import open_sizes, shapes_of
from onnxtool.graph.types import shape_text

if TYPE_CHECKING:
    import pandas as pd

_HOTTEST = 10


class ProfileResult(Result):
    """`seconds` is the median of `latencies`, taken with the profiler off, and `spread` their quartiles' gap.

    `nodes`, `ops` and `kernels` list the hottest first. Their shares are of `kernel_seconds`, the sum over
    all kernels, of which `overhead_seconds` belong to no node.
    """

    def __init__(self, setup: Setup, outcome: Outcome) -> None:
        backend, graph = setup.backend, setup.graph
        timings: Timings = outcome.value if outcome.ok else Timings([])
        self.model, self.backend, self.version = setup.model, backend.name, backend.version()
        self.latencies = timings.latencies
        self.seconds = statistics.median(self.latencies) if outcome.ok else math.nan
        self.spread = tables.spread(self.latencies)
        self.kernels = tables.kernels_table(graph, timings.kernels)
        self.nodes = tables.nodes_table(graph, self.kernels, setup.feeds)
        self.ops = tables.ops_table(self.nodes, self.kernels)
        self.kernel_seconds = float(self.kernels["seconds"].sum())
        self.overhead_seconds = float(self.kernels["seconds"][self.kernels["nodes"].map(len) == 0].sum())
        if not outcome.ok:
            reason = backend.reason(outcome) or outcome.message
            row = Problem(
                stage="run", cause=backend.stated_cause(outcome), message=reason, detail=outcome.text
            )
            headline = f"{self.model.name} could not be timed on {backend.title()}"
            remedy = "Try fewer `runs` or a longer `timeout`." if outcome.status == "timeout" else ""
            super().__init__(False, headline, [row], [remedy or "`compare` finds the nodes at fault."])
            return
        self._is_verdict = False
        headline = f"{self.model.name} takes {duration(self.seconds)} on {backend.title()}"
        notes = [*self._accounts(timings), *timings.notes, *_on_inputs(setup)]
        on_device = self.kernels["device"] == backend.accelerator
        if backend.accelerator and not on_device.any():
            headline += ", where no node runs on the device"
        elif timings.launches_only:
            headline += ", but its nodes' times are only those of launching them"
            notes.insert(
                0, "The GPU works in the background, and a copy back to the CPU waits for all of it."
            )
        if on_device.any() and (left := self.kernels["share"][~on_device].sum()):
            notes.append(f"{left:.1%} of the sum is spent off the device. `check` tells why.")
        super().__init__(True, headline, notes=notes)

    def _accounts(self, timings: Timings) -> list[str]:
        ratio = self.kernel_seconds / self.seconds
        runs = count(len(self.latencies), "run")
        varies = f", with a spread of {duration(self.spread)}" if self.latencies[1:] else ""
        stray = f". Of this sum, {duration(self.overhead_seconds)} belongs to no node"
        notes = [
            f"A run's time is the median of {runs} after {timings.warmups} to warm up{varies}.",
            f"With the profiler on, the kernels add up to {duration(self.kernel_seconds)} "
            f"({ratio:.0%} of that){stray if self.overhead_seconds else ''}.",
        ]
        if self.spread > self.seconds / 2:
            notes.append("The runs vary widely. Measure again when the machine is idle.")
        elif ratio < 0.5 and not timings.launches_only:
            notes.append("The rest passes between the kernels, or the machine was busy with other work.")
        elif ratio > 1.2:
            notes.append("The profiler adds to each kernel, so the small ones look larger than they are.")
        if guessed := self.nodes["share"][self.nodes["inferred"]].sum():
            notes.append(
                f"For {guessed:.0%} of the sum the node is inferred. A fused kernel's time is divided by its "
                "nodes' multiply-accumulates, or else evenly."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        totals = ("seconds", "spread", "kernel_seconds", "overhead_seconds")
        return (
            super().to_dict()
            | {"model": self.model.name, "backend": self.backend, "version": self.version}
            | {name: None if math.isnan(value := getattr(self, name)) else value for name in totals}
            | {"latencies": self.latencies}
            | {
                name: json.loads(getattr(self, name).to_json(orient="records"))
                for name in ("nodes", "ops", "kernels")
            }
        )

    def _tables(self) -> list[pd.DataFrame]:
        if not self.ok:
            return super()._tables()
        hot = self.nodes[self.nodes["seconds"] > 0].head(_HOTTEST)
        nodes = tables.for_reading(hot, ["id", "op", "ms", "spread", "%", "inferred", "source", "name"])
        ops = tables.for_reading(self.ops.head(_HOTTEST), ["op", "count", "ms", "%"])
        return [table for table in (nodes, ops) if len(table)]


def duration(seconds: float) -> str:
    size, unit = (1, "s") if seconds >= 0.9995 else (1e-3, "ms") if seconds >= 0.9995e-3 else (1e-6, "µs")
    return f"{seconds / size:.3g} {unit}"


def _on_inputs(setup: Setup) -> list[str]:
    notes = []
    if open_sizes(setup.graph):
        sizes = ", ".join(
            f"{name} {shape_text(tuple(dims))}" for name, dims in shapes_of(setup.feeds).items()
        )
        whose = "Set others with `shapes` or `inputs`." if setup.given_inputs is None else ""
        notes.append(f"Timed at these sizes: {sizes}. {whose}".strip())
    return notes
