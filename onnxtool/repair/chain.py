"""What `split` returns: the stages, and the ways to run, save and draw them."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.backends import scripts
from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.program import Program
from onnxtool.core import files, progress
from onnxtool.core.display import count
from onnxtool.core.errors import BackendError, InputError
from onnxtool.core.problems import problems_table, summary_table
from onnxtool.draw import saving, svg
from onnxtool.draw.overlay import Overlay
from onnxtool.draw.view import PROBLEM_BOXES, View
from onnxtool.experiment.closeness import percent
from onnxtool.experiment.fault import Fault, rows_of
from onnxtool.experiment.inputs.given import given_inputs
from onnxtool.experiment.result import FaultsResult
from onnxtool.experiment.setup import Setup
from onnxtool.experiment.trials import Trials
from onnxtool.model import Model
from onnxtool.repair.judge import Assessment
from onnxtool.repair.sizes import fixed_in

if TYPE_CHECKING:
    import pandas as pd

CPU = "cpu"

_SCRIPT = '''"""Runs the stages one after another: `python run.py INPUTS.npz OUTPUTS.npz`, or import `run`.

A stage with a module of its own runs as that says. The others run on ONNX Runtime's CPU.
"""

import os
import runpy
import sys
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
HERE = Path(__file__).resolve().parent
STAGES = [  # the model, its module, and its inputs
{stages}]
OUTPUTS = {outputs!r}


def load(model, module):
    if module:
        return runpy.run_path(str(HERE / module), {{"here": HERE, "model": HERE / model}})["infer"]
    import onnxruntime

    session = onnxruntime.InferenceSession(HERE / model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs)))


LOADED = [(load(model, module), names) for model, module, names in STAGES]


def run(inputs):
    values = dict(inputs)
    for infer, names in LOADED:
        values.update(infer({{name: values[name] for name in names}}))
    return {{name: values[name] for name in OUTPUTS}}


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    np.savez(sys.argv[2], **run(np.load(sys.argv[1])))
'''


@dataclass(frozen=True)
class Stage:
    """`device` is the backend's name or "cpu", and `nodes` are ids in the model that was split."""

    model: Model
    device: str
    nodes: tuple[int, ...] = field(repr=False)
    runner: Backend = field(repr=False)  # the CPU stands in for a device that cannot run models here


def run_stages(stages: Sequence[Stage], feeds: Feeds, trials: Trials) -> tuple[dict[str, Any], str | None]:
    """Every value that the stages hand on, and the narrow format that any of them computed in."""
    values, precision = dict(feeds), None
    for position, stage in enumerate(stages):
        graph = stage.model.graph
        with progress.unlogged():
            outcome = trials.on(stage.runner).run(graph, {v.name: values[v.name] for v in graph.inputs})
        if not outcome.ok:
            raise BackendError(
                f"Stage {position} fails on {stage.runner.name}: {stage.runner.reason(outcome)}"
            )
        values |= outcome.value
        precision = precision or stage.runner.precision_of(outcome)
    return values, precision


class Folder(files.Output):
    """Where `save` writes. The stages of an earlier, longer chain go."""

    def __init__(self, folder: files.PathLike, protect: Iterable[Path]) -> None:
        super().__init__(folder, maker="split", protect=protect)

    def leftovers(self, remembered: Collection[Path]) -> Iterable[Path]:
        return remembered


class SplitResult(FaultsResult):
    """The `stages` of `model`. `on_cpu` says why each node is there, and `problems` what is still wrong."""

    def __init__(
        self, setup: Setup, model: Model, stages: list[Stage], moved: list[Fault], seen: Assessment
    ) -> None:
        backend, faults = setup.backend, seen.faults
        self.stages, self.predicted = stages, backend.predicts
        self.error = seen.gap.error if seen.gap else None
        self._moved = rows_of(moved)
        on_cpu = [stage for stage in stages if stage.device == CPU]
        rest = f" in {seen.precision}" if seen.precision else ""
        rest += f" as {count(len(stages), 'stage')}"
        if on_cpu:
            rest += f", with {count(sum(len(stage.nodes) for stage in on_cpu), 'node')} on the CPU"
        if sizes := fixed_in(model.graph, setup.model.graph):
            rest += f", at {sizes} only"
        notes = list(setup.notes)
        if seen.matched and seen.gap:
            rest += setup.untested.remark
            size = f"off by {percent(seen.gap.error)}" if seen.gap.error else "exactly"
            notes.append(
                f"Tested: the chain matches the original on {seen.reference} for these inputs ({size})."
            )
        if any(stage.device != CPU and stage.runner is not backend for stage in stages):
            notes.append(f"Not tested: the numbers that {backend.name} gives. The CPU runs its stages here.")
        if not faults:
            claim = "is predicted to work on" if self.predicted else "works on"
        elif all((fault.stage, fault.cause) == ("numbers", "unknown") for fault in faults):
            claim, rest = "is accepted by", f"{rest}, but its numbers are not verified"
        else:
            claim = "does not work on"
        super().__init__(setup, faults, claim, notes, rest)
        self.model = model

    @cached_property
    def on_cpu(self) -> pd.DataFrame:
        """A row per node that the backend cannot take, as in `problems`."""
        return problems_table(self._moved)

    def run(self, inputs: Any) -> dict[str, Any]:
        """The outputs by name, from running the stages one after another."""
        graph = self.model.graph
        feeds = given_inputs(graph, inputs)
        if lacking := [value.name for value in graph.inputs if value.name not in feeds]:
            raise InputError(f"Give a value for {', '.join(lacking)} too.")
        values, _ = run_stages(self.stages, feeds, self.setup.trials)
        return {value.name: values[value.name] for value in graph.outputs}

    def save(self, folder: files.PathLike) -> Path:
        """Write `stage_0.onnx` and so on, and `run.py`, which chains them without onnxtool."""
        original, rows = self.setup.model.graph, []
        output = Folder(folder, original.files)
        with output.staged() as place:
            for position, stage in enumerate(self.stages):
                graph, stem = stage.model.graph, f"stage_{position}"
                graph.write(place / f"{stem}.onnx", external_data=original.has_sidecar or None)
                if module := _module(stage):
                    (place / f"{stem}.py").write_text(module, encoding="utf-8")
                rows.append((f"{stem}.onnx", module and f"{stem}.py", [v.name for v in graph.inputs]))
            script = _SCRIPT.format(
                stages="".join(f"    {row!r},\n" for row in rows), outputs=[v.name for v in original.outputs]
            )
            (place / "run.py").write_text(script, encoding="utf-8")
        return output.folder

    def svg(self) -> str:
        """The picture of `model`, coloured by stage."""
        return svg.render(self._view().picture())

    def save_picture(self, path: files.PathLike) -> Path:
        """Write what `svg` draws, in a format of `Model.save_picture`."""
        return saving.save(self._view(), path, self.model.title)

    def _view(self) -> View:
        graph = self.model.graph
        view = View(graph)
        labels = {
            inner.id: f"{position}: {stage.device}"
            for position, stage in enumerate(self.stages)
            for id_ in stage.nodes
            for inner in (graph.nodes[id_], *graph.nodes[id_].inner())
        }
        view.overlay, view.verdict = Overlay(graph, labels, "stage"), self
        moved = (graph.nodes[id_] for stage in self.stages if stage.device == CPU for id_ in stage.nodes)
        view.folding.reveal_some(moved, PROBLEM_BOXES)
        return view

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {
                "stage": position,
                "device": stage.device,
                "nodes": len(stage.nodes),
                "inputs": [value.name for value in stage.model.graph.inputs],
                "outputs": [value.name for value in stage.model.graph.outputs],
            }
            for position, stage in enumerate(self.stages)
        ]

    def to_dict(self) -> dict[str, Any]:
        on_cpu = [row.to_dict() for row in self._moved]
        return super().to_dict() | {"predicted": self.predicted, "stages": self._rows(), "on_cpu": on_cpu}

    def _tables(self) -> list[pd.DataFrame]:
        import pandas as pd

        stages = pd.DataFrame(self._rows())
        stages[["inputs", "outputs"]] = stages[["inputs", "outputs"]].map(", ".join)
        return [stages, *([summary_table(self._moved)] if self._moved else []), *super()._tables()]


def _module(stage: Stage) -> str | None:
    """The backend's own script, with its last line, the run, as a function. None for ONNX Runtime."""
    runner = stage.runner
    plain = runner.name == "onnxruntime" and not runner.flags
    if plain or isinstance(runner, Program) or not (script := runner.script(stage.model.graph, runs=True)):
        return None
    load, _, run = script.rstrip().rpartition("\n")
    head = '"""Loads the file `model`, which run.py names."""\n\nfrom __future__ import annotations\n\n'
    head += f"from pathlib import Path\n\n{scripts.prelude(script)}"
    return f"{head}{load}\n\n\ndef infer(inputs):\n{textwrap.indent(run, '    ')}\n    return outputs\n"
