"""`compare`: does the model run, with the right numbers, and if not, which nodes are at fault."""

from __future__ import annotations

import math
import pkgutil
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnxtool.backends.base import Backend
from onnxtool.backends.catalog import resolve
from onnxtool.backends.program import Program
from onnxtool.backends.references import references
from onnxtool.core import progress
from onnxtool.core.display import count, html_card
from onnxtool.core.errors import BackendError, InputError, ModelError, did_you_mean
from onnxtool.core.problems import Problem
from onnxtool.core.result import Result
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.check.verb import CheckResult, check
from onnxtool.diagnose.compare import error_plot, error_tables, messages
from onnxtool.diagnose.compare.investigation import Investigation, Setup
from onnxtool.diagnose.compare.outputs_only import OutputsOnly
from onnxtool.experiment.closeness import chosen_tolerance, percent, worst
from onnxtool.experiment.failure import short_reason
from onnxtool.experiment.inputs.workable import workable_inputs
from onnxtool.graph.analysis.validation import unreadable_weights
from onnxtool.graph.graph import Graph
from onnxtool.graph.sizes import Shapes, with_shapes
from onnxtool.model import Model, load

if TYPE_CHECKING:
    import pandas as pd


class Pair(NamedTuple):
    """A tensor on the backend and on the reference; None on a side that did not compute it."""

    actual: Any
    expected: Any


class CompareResult(Result):
    """`ok`, `problems`, the `errors` of every tensor, and the `inputs` and `reference` that were used."""

    def __init__(self, model: Model, scene: Investigation, checked: CheckResult | None) -> None:
        self.model = model
        self.scene, self.checked = scene, checked  # for `reduce`; not part of the public contract
        self.backend = scene.backend.name
        self.version = scene.backend.version()
        self.inputs = scene.feeds
        self.log = scene.whole.text
        groups = ([p.node for p in fault.findings if p.node is not None] for fault in scene.faults)
        self.together = (checked.together if checked is not None else []) + [
            ids for ids in groups if len(ids) > 1
        ]
        shares = scene.expected.shares()
        used = [runner for runner, _ in shares.most_common() if scene.panel.is_reference(runner)]
        self.reference = used[0].name if used else ""
        findings = (checked.findings if checked is not None else []) + [
            p for f in scene.faults for p in f.findings
        ]
        notes = [*_notes(scene, used), *scene.notes, *(checked.notes if checked is not None else [])]
        super().__init__(not findings, self._headline(findings), findings, notes)

    def _headline(self, findings: list[Problem]) -> str:
        start, target = self.model.name, f"{self.backend} {self.version}".strip()
        guilty = len({problem.node for problem in findings} - {None})
        blame = f": {count(guilty, 'node')} at fault" if guilty else ""
        stages = {problem.stage for problem in findings}
        if stages - {"numbers"}:
            verb = "compile" if stages - {"run", "numbers"} else "run"
            return f"{start} does not {verb} {'properly ' * self.scene.whole.ok}on {target}{blame}"
        if findings and all(problem.cause == "ill-conditioned" for problem in findings):
            return f"{start} gives other numbers on {target}: rounding noise grows, but no node is wrong"
        if findings:
            return f"{start} gives wrong numbers on {target}{blame}"
        if not self.scene.ends or (self.scene.excerpts.nodes and not self.reference):
            return f"{start} runs on {target}, but its numbers could not be checked"
        error = worst(self.scene.ends.values()).error
        part = " where it could be checked" if self.scene.unreferenced() else ""
        if self.reference == self.backend:
            part += ", but was only compared with itself"
        if disputed := sum(map(self.scene.panel.is_reference, self.scene.panel.pinned.values())):
            part += f", though the references disagree on {count(disputed, 'node')}"
        return f"{start} matches on {target}{part}" + (f" (off by {percent(error)})" if error else "")

    @cached_property
    def errors(self) -> pd.DataFrame:
        """A row per tensor, in running order."""
        return error_tables.errors(self.scene)

    @property
    def node_errors(self) -> pd.Series:
        """The largest error among each node's results, by node id."""
        return self.errors.dropna(subset="error").groupby("node")["error"].max()

    def values(self, tensor: str) -> Pair:
        """A tensor's value on the backend and on the reference."""
        scene = self.scene
        named = scene.graph.main.values
        if tensor not in named:
            hint = did_you_mean(str(tensor), named) or " `errors` lists them."
            raise InputError(f"The model's main graph has no tensor {tensor!r}.{hint}")
        value = named[tensor]
        if value.constant is not None:
            return Pair(*[scene.graph.array(value)] * 2)
        untouched = scene.whole.value if scene.whole.ok else {}
        actual = untouched[tensor] if tensor in untouched else scene.actual.values.get(value)
        return Pair(actual, scene.expected.values.get(value))

    def explore(self) -> Any:
        """A widget with the errors on the picture of the model, their plot, and any tensor's values."""
        return pkgutil.resolve_name("onnxtool.widgets.errors:ErrorsExplorer")(self)

    def to_dict(self) -> dict[str, Any]:
        def plain(cell: Any) -> Any:
            cell = cell.item() if isinstance(cell, np.generic) else cell
            if isinstance(cell, float) and not math.isfinite(cell):  # JSON has neither
                return None if math.isnan(cell) else "Infinity"
            return cell

        def records(table: pd.DataFrame) -> list[dict[str, Any]]:
            return [{key: plain(cell) for key, cell in row.items()} for row in table.to_dict("records")]

        return super().to_dict() | {
            "model": self.model.name,
            "backend": self.backend,
            "version": self.version,
            "reference": self.reference,
            "together": self.together,
            "inputs": records(error_tables.described(self.inputs)),
            "errors": records(self.errors),
        }

    def _tables(self) -> list[pd.DataFrame]:
        return super()._tables() + [error_tables.described(self.inputs)] * bool(self.inputs)

    def _texts(self) -> dict[str, str]:
        return dict(zip(["Details"], super()._texts().values(), strict=False))

    def _repr_html_(self) -> str:
        plot = error_plot.svg(self.errors)
        return super()._repr_html_() + (html_card("Error along the graph", plot) if plot else "")


def compare(
    model: Any,
    backend: Any,
    *,
    inputs: Any = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    reference: Any = None,
    tolerance: float | None = None,
    timeout: float | None = TIMEOUT,
) -> CompareResult:
    """Run `model` on `backend` and on a reference, and name the nodes that fail or give wrong numbers.

    `inputs` is a dict, an .npz file or an ONNX test-data folder; what it leaves out is made up from `seed`.
    `shapes` fixes sizes first, as in `check`. `reference` is "onnxruntime" (optimisations off), "onnx" (its
    evaluator) or another backend. `tolerance` is the error allowed to floating-point tensors, as a share
    of their largest value; without it, the backend's own or that of each type holds.
    """
    with progress.shown():
        model = load(model)
        graph = with_shapes(model.graph, shapes) if shapes else model.graph
        backend = resolve(backend, graph)
        if not runs_models(backend):
            raise BackendError(f"{backend.name} does not run models, so it has no numbers. Use `check`.")
        if unreadable := next(iter(unreadable_weights(graph)), None):
            raise ModelError(f"{model.name} cannot run without its weights. {unreadable.message}")
        setup = checked_setup(graph, backend, reference, tolerance, timeout)
        feeds, notes = workable_inputs(graph, inputs, seed, timeout)
        progress.report(f"Running on {backend.name}")
        whole = backend.run(graph, feeds, timeout=timeout)
        with progress.unlogged():
            checked = None if whole.ok else check(model, backend, shapes=shapes, timeout=timeout)
            refusals = checked.findings if checked is not None else []
            kind = Investigation if graph.format == "onnx" else OutputsOnly
            scene = kind(graph, feeds, setup, whole, refusals).run()
            scene.notes += notes
        return CompareResult(model, scene, checked if refusals else None)


def checked_setup(
    graph: Graph, backend: Backend, reference: Any, tolerance: float | None, timeout: float | None
) -> Setup:
    """Refuses a wrong option before the work, not after."""
    if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise InputError("`timeout` is a number of seconds above 0, or None for no limit.")
    references(reference, graph)
    return Setup(backend, reference, chosen_tolerance(backend, tolerance), timeout)


def runs_models(backend: Backend) -> bool:
    kind = type(backend)
    if isinstance(backend, Program):
        return type(backend).play is not Program.play
    return kind.execute is not Backend.execute or kind.run is not Backend.run


def _is_blank(item: Any) -> bool:
    if not isinstance(item, np.ndarray):
        return False
    return not (np.isfinite(item).any() if item.dtype.kind == "f" else item.size)


def _notes(scene: Investigation, used: list[Backend]) -> list[str]:
    def some(nodes: Any) -> str:
        ops = dict.fromkeys(node.op for node in nodes)
        return f"{count(len(nodes), 'node')} ({messages.listed(ops)})"

    notes = []
    if used:
        ran = scene.expected.runners
        others = [f"{r.name} for {some([n for n in ran if ran[n] is r])}" for r in used[1:]]
        notes.append(f"Reference: {'; '.join([f'{used[0].name} {used[0].version()}'.strip(), *others])}.")
        if scene.panel.is_kin(used[0]):
            notes[0] += (
                ' It shares code with the backend; pass another `reference`, such as "onnx", to test that.'
            )
    known = scene.expected.values
    if blank := [value.name for value in scene.graph.outputs if _is_blank(known.get(value))]:
        notes.append(
            f"The reference has no finite number in {messages.listed(blank)}, so a match there says little. "
            "Try other `inputs`."
        )
    if not scene.traced:
        return [*notes, "Only the outputs of OpenVINO IR are compared. Use the ONNX model to see inside."]
    failing = [node for node in scene.unreferenced() if node in scene.expected.failures]
    if unchecked := [node for node in failing if node not in scene.marks and node not in scene.refused]:
        runner, outcome = next(iter(scene.expected.failures[unchecked[0]].items()))
        reason = short_reason(runner, outcome)
        notes.append(f"Not checked, since no reference can run {some(unchecked)}: {reason}.")
    computed = scene.actual.runners.keys() | scene.actual.failures.keys()
    skipped = [node for node in scene.excerpts.nodes if node not in computed]
    if stepped := [node for node in skipped if node in scene.refused and node in scene.expected.runners]:
        notes.append(f"Stepped over {some(stepped)} with the reference's values.")
    if random := [node for node in skipped if node in scene.excerpts.random]:
        notes.append(f"{some(random)} gave random numbers, so both sides went on with the reference's.")
    lost = [node for node in skipped if node not in scene.refused and node not in scene.excerpts.random]
    lost += [node for node in scene.actual.failures if node not in scene.marks]
    if lost:
        notes.append(f"{some(lost)} could not be run, and so could not be compared.")
    if not scene.faults and any(not gap.ok for gap in scene.ends.values()):
        notes.append("The outputs are held to the tolerance of the coarser numbers inside the model.")
    return notes
