"""`reduce`: for each fault of a model, the smallest model that still fails in the same way."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.backends.base import Backend
from onnxtool.backends.catalog import resolve
from onnxtool.core import files, progress
from onnxtool.core.display import byte_size, count, html_card, html_details, printable
from onnxtool.core.errors import InputError, ModelError
from onnxtool.core.problems import Problem
from onnxtool.core.result import Result
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.check.verb import CheckResult
from onnxtool.diagnose.compare.investigation import Fault
from onnxtool.diagnose.compare.verb import CompareResult, checked_setup, runs_models
from onnxtool.diagnose.reduce import anonymize, saving, smallest, smallest_ir
from onnxtool.diagnose.reduce.bug_report import write_report
from onnxtool.diagnose.reduce.smallest import Refusals, Specimen
from onnxtool.diagnose.reduce.survey import survey
from onnxtool.experiment.inputs.seeded import Unseeded
from onnxtool.experiment.inputs.workable import workable_inputs
from onnxtool.experiment.trials import Trials
from onnxtool.graph import mend, walk
from onnxtool.graph.analysis.validation import unreadable_weights
from onnxtool.graph.graph import Graph
from onnxtool.graph.sizes import Shapes, with_shapes
from onnxtool.graph.types import shape_of, tensor_bytes
from onnxtool.model import Model, load

if TYPE_CHECKING:
    import pandas as pd

Search = Callable[[], Specimen | None]

_WEIGHTS = {
    "none": "",
    "original": "The weights are those of the original model.",
    "random": "The weights are random.",
}


class Reproducer:
    """A small `model` that shows one fault on `inputs`, with the backend's `log` of that.

    `findings` speak of the nodes of the original model. `weights` is "original", "random" or "none".
    `expected` holds the reference's outputs, if the fault is in the numbers.
    """

    def __init__(
        self, specimen: Specimen, findings: list[Problem], backend: Backend, weights: str, protect: list[Path]
    ) -> None:
        self._specimen, self._backend, self._protect = specimen, backend, protect
        self.model = Model(specimen.graph)
        self.inputs = specimen.inputs
        self.expected = specimen.expected
        self.log = specimen.log
        self.findings = findings
        self.weights = weights

    def save(self, folder: files.PathLike) -> list[Path]:
        """Write a folder fit for a bug report: the model, inputs, a script, versions and the log."""
        return saving.save({"": self._write}, folder, self._protect)

    def _write(self, folder: Path) -> None:
        write_report(folder, self._specimen, self.findings, self._backend, _WEIGHTS[self.weights])

    def __repr__(self) -> str:
        return f"<Reproducer of {printable(self._title())}>"

    def _title(self) -> str:
        return f"{count(len(self.model.graph.nodes), 'node')}: {self.findings[0].message}"

    def _repr_html_(self) -> str:
        parts = html_details("Model", self.model.text()), html_details("Log", self.log)
        return html_card(self._title(), *parts)


class ReduceResult(Result):
    """A reproducer per fault in `reproducers`; `model` is the first one's. `ok` says that nothing fails."""

    def __init__(
        self,
        source: Model,
        backend: Backend,
        findings: list[Problem],
        made: list[Reproducer],
        notes: list[str],
        *,
        ran: bool = True,
    ) -> None:
        target = f"{backend.name} {backend.version()}".strip()
        if not findings:
            verdict = "does not fail" if ran else "compiles"
            headline = f"{source.name} {verdict} on {target}, so there is nothing to reduce"
        else:
            headline = f"{source.name} fails on {target}: {count(len(made), 'reproducer')}"
        super().__init__(not findings, headline, findings, notes)
        self.reproducers = made
        self.model = made[0].model if made else None
        self.backend = backend.name
        self.version = backend.version()
        self.files: list[Path] = []
        self._protect = source.graph.files

    def save(self, folder: files.PathLike) -> list[Path]:
        """Write the bug report into `folder`; if there are several, each into a numbered folder there."""
        names = [re.sub(r"[^A-Za-z0-9]+", "_", r.findings[0].op or "model")[:40] for r in self.reproducers]
        places = [f"{number}-{name}" * (len(names) > 1) for number, name in enumerate(names, 1)]
        writers = {place: r._write for place, r in zip(places, self.reproducers, strict=True)}
        self.files = saving.save(writers, folder, self._protect)
        return self.files

    def to_dict(self) -> dict[str, Any]:
        made = [
            {
                "nodes": len(r.model.graph.nodes),
                "weights": r.weights,
                "problems": list(map(asdict, r.findings)),
            }
            for r in self.reproducers
        ]
        facts = {"backend": self.backend, "version": self.version, "files": list(map(str, self.files))}
        return super().to_dict() | facts | {"reproducers": made}

    def _tables(self) -> list[pd.DataFrame]:
        import pandas as pd

        def row(number: int, made: Reproducer) -> tuple[Any, ...]:
            graph, problem = made.model.graph, made.findings[0]
            ops = ", ".join(node.op for node in graph.nodes[:4]) + ", …" * (len(graph.nodes) > 4)
            size = sum(map(tensor_bytes, walk.tensors(graph.proto)))
            weights = "none" if made.weights == "none" else f"{byte_size(size)}, {made.weights}"
            return number, len(graph.nodes), ops, weights, problem.stage, problem.message

        rows = [row(*item) for item in enumerate(self.reproducers, 1)]
        tables = [pd.DataFrame(rows, columns=["#", "nodes", "ops", "weights", "stage", "message"])]
        if folders := [str(path.parent) for path in self.files if path.name == "README.md"]:
            tables.append(pd.DataFrame({"written to": folders}))
        return tables if rows else super()._tables()

    def _texts(self) -> dict[str, str]:
        return {
            f"Reproducer {n}": f"{r.model.text()}\n\n{r.log}" for n, r in enumerate(self.reproducers[:20], 1)
        }


def reduce(
    model: Any,
    backend: Any,
    *,
    out: files.PathLike | None = None,
    node: int | None = None,
    random_weights: bool = False,
    inputs: Any = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    reference: Any = None,
    tolerance: float | None = None,
    timeout: float | None = TIMEOUT,
) -> ReduceResult:
    """For each fault of `model` on `backend`, cut the smallest model that fails in the same way.

    Nodes that fail alike count as one fault; `node`, an id, asks for that node's alone. `out` is a folder
    for the bug reports. With `random_weights`, the weights are replaced wherever the fault survives that.
    The other options are those of `compare`.
    """
    with progress.shown():
        model = load(model)
        if out is not None:
            saving.check(out, model.graph)
        if model.graph.format != "onnx" and (lost := next(iter(unreadable_weights(model.graph)), None)):
            raise ModelError(f"{model.name} cannot be reduced without its weights. {lost.message}")
        if node is not None and not (isinstance(node, Integral) and 0 <= node < len(model.graph.nodes)):
            raise InputError(f"`node` is an id from 0 to {len(model.graph.nodes) - 1}, not {node!r}.")
        graph = with_shapes(model.graph, shapes) if shapes else model.graph
        backend = resolve(backend, graph)
        setup = checked_setup(graph, backend, reference, tolerance, timeout)
        feeds = None
        notes: list[str] = []
        if runs_models(backend) and not any(unreadable_weights(graph)):
            try:
                feeds, notes = workable_inputs(graph, inputs, seed, timeout)
            except Unseeded as error:
                notes.append(f"The model was not run. {error}")
        surveyed = survey(model, graph, feeds, setup, node)
        checked, faults = surveyed.checked, surveyed.scene.faults if surveyed.scene else []
        if surveyed.obstacle:
            notes.append(f"The model was not run. {surveyed.obstacle}")
        if surveyed.scene and checked.ok and not faults and (unchecked := surveyed.scene.unreferenced()):
            notes.append(f"The numbers of {count(len(unchecked), 'node')} were not checked: see `compare`.")
        problems = checked.findings + [problem for fault in faults for problem in fault.findings]
        if node is not None and all(problem.node != node for problem in problems):
            raise InputError(f"Node {node} is not at fault on {backend.name}. `Model.cut` cuts out any node.")

        made: list[Reproducer] = []
        seen: set[tuple[Any, ...]] = set()
        for findings, search in _searches(graph, checked, faults, Trials(backend, timeout)):
            kind = _kind(graph, findings)
            if kind in seen or (node is not None and all(problem.node != node for problem in findings)):
                continue
            progress.report(f"Reducing fault {len(seen) + 1}")
            seen.add(kind)
            if not (found := _made(search, findings, backend, model.graph, seed if random_weights else None)):
                notes.append(f"No reproducer was found for this: {findings[0].message}")
                continue
            made.append(found)
            if random_weights and found.weights == "original":
                notes.append(f"Reproducer {len(made)} holds your own weights: random ones hide its fault.")
        reduced = ReduceResult(model, backend, problems, made, notes, ran=surveyed.scene is not None)
        if out is not None:
            reduced.save(out)
        return reduced


def reproducer(
    result: CheckResult | CompareResult,
    problem: Problem,
    *,
    backend: Any = None,
    random_weights: bool = False,
    timeout: float | None = TIMEOUT,
) -> Reproducer | None:
    """The reproducer of one of `result.findings`; None if no piece of the model shows it.

    For the result of a `check`, pass the `backend` again unless its name is enough to find it.
    """
    graph = result.model.graph
    if isinstance(result, CompareResult):
        graph, backend, checked, faults = (
            result.scene.graph,
            result.scene.backend,
            result.checked,
            result.scene.faults,
        )
    else:
        backend, checked, faults = resolve(backend or result.backend), result, []
    with progress.shown():
        for findings, search in _searches(graph, checked, faults, Trials(backend, timeout)):
            if problem in findings:
                return _made(search, findings, backend, graph, 0 if random_weights else None)
    return None


def _kind(graph: Graph, findings: list[Problem]) -> tuple[Any, ...]:
    """Equal for faults that are alike. Errors differ from node to node, so there the options must tell."""
    first = findings[0]
    nodes = [graph.nodes[problem.node] for problem in findings if problem.node is not None]
    options = tuple(frozenset((a.name, a.s) for a in node.proto.attribute) for node in nodes)
    ops = tuple(problem.op for problem in findings)
    return first.stage, first.cause, ops, options if first.stage == "numbers" else first.message


def _searches(
    graph: Graph, checked: CheckResult | None, faults: list[Fault], trials: Trials
) -> Iterator[tuple[list[Problem], Search]]:
    """The rows of each fault, with the way to its specimen."""
    is_onnx = graph.format == "onnx"
    if checked is not None:
        specimen: Callable[[list[Problem]], Specimen | None]
        if is_onnx:
            graph = mend.zero_filled(graph) if any(unreadable_weights(graph)) else graph
            specimen = Refusals(graph, checked.findings, trials).specimen
        else:
            specimen = partial(smallest_ir.of_refusal, graph, checked.findings, trials)
        by_node = {problem.node: problem for problem in checked.findings}
        groups = [[by_node[i] for i in ids if i in by_node] for ids in checked.together]
        grouped = {problem for group in groups for problem in group}
        groups += [[p] for p in checked.findings if p not in grouped and p.cause != "weights"]
        yield from ((group, partial(specimen, group)) for group in groups if group)
    of_run = smallest.of_run if is_onnx else smallest_ir.of_run
    yield from ((fault.findings, partial(of_run, fault)) for fault in faults)


def _made(
    search: Search, findings: list[Problem], backend: Backend, source: Graph, seed: int | None
) -> Reproducer | None:
    """The weights are drawn anew from `seed`, unless that is None."""
    with progress.unlogged():
        if (specimen := search()) is None:
            return None
        if source.format == "onnx":
            bare = _with_output_shapes(anonymize.without_remarks(specimen.graph))
            specimen = specimen if bare.proto == specimen.graph.proto else specimen.again(bare) or specimen
        weights = "original" if anonymize.weights_of(specimen.graph) else "none"
        if seed is not None and weights == "original":
            disguised = specimen.again(anonymize.with_random_weights(specimen.graph, seed))
            specimen, weights = (disguised, "random") if disguised else (specimen, weights)
        return Reproducer(smallest.with_inputs(specimen), findings, backend, weights, source.files)


def _with_output_shapes(graph: Graph) -> Graph:
    """onnx's checker, which a maintainer will run first, wants at least the rank of each output."""
    proto = walk.copy(graph.proto)
    for info, value in zip(proto.graph.output, graph.outputs, strict=True):
        if shape_of(value.declared) is None and shape_of(graph.types.get(value)) is not None:
            info.type.CopyFrom(graph.types[value])
    return graph.derive(proto)
