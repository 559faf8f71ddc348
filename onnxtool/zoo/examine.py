"""The work on one model: read it once, and try it on each backend. It may run on another machine."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import cloudpickle

from onnxtool.backends.base import Backend
from onnxtool.backends.placement import open_sizes_row
from onnxtool.core import cleanup, progress
from onnxtool.core.errors import Cancelled, ModelError, OnnxToolError, OutputError
from onnxtool.core.limits import Limits
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.experiment.fault import rows_of
from onnxtool.experiment.memory import Memory
from onnxtool.experiment.trials import Trials
from onnxtool.graph.analysis.validation import unreadable_weights
from onnxtool.graph.graph import Graph
from onnxtool.graph.sizes import open_sizes
from onnxtool.model import Model
from onnxtool.zoo.entry import Entry, parts
from onnxtool.zoo.records import Facts, Status, Verdict

LAST_DEPRECATED_OPSET = 3
# A node may be blamed for these, but implementing its op would not help.
_NOT_THE_OPS_FAULT = ("combination", "invalid", "name", "order", "cycle", "weights", "function")


@dataclass(frozen=True)
class Options:
    trial: Callable[[Job, Model, Backend], Verdict]
    timeout: float | None
    memory: int | None = None
    weights: bool = True
    skip_deprecated: bool = False
    keep: Path | None = None


@dataclass(frozen=True)
class Job:
    entry: Entry
    backends: list[Backend]
    options: Options


Answer = tuple[Facts | None, list[Verdict]]  # no facts for an unreadable model, and then a single verdict


def examine(job: Job, watcher: progress.Watcher | None = None) -> Answer:
    """Only a cancel or a full disk raises: whatever else goes wrong is the model's verdict."""
    with progress.watching(watcher or progress.Watcher()), cleanup.scratch() as folder:
        progress.checkpoint()
        try:
            model = job.entry.load(job.options.keep or folder, weights=job.options.weights)
            facts = _facts(model.graph, job.entry.name)
        except (Cancelled, OutputError):
            raise
        except Exception as error:
            return None, [mishap(error)]
        if facts.deprecated and job.options.skip_deprecated:
            return facts, []
        return facts, [_try(job, model, backend) for backend in job.backends]


def examine_packed(job: bytes) -> Answer:
    """For another's executor, whose own pickling may not carry a backend that was defined in a notebook."""
    return examine(cloudpickle.loads(job))


def mishap(error: BaseException) -> Verdict:
    if isinstance(error, ModelError):
        return Verdict("unreadable", "read", str(error), diagnosed=False)
    said = str(error) if isinstance(error, OnnxToolError) else f"{type(error).__name__}: {error}"
    return Verdict("error", error=said, diagnosed=False)


def _try(job: Job, model: Model, backend: Backend) -> Verdict:
    start = time.perf_counter()
    try:
        if model.graph.format not in backend.formats:
            return Verdict("unreadable", "read", f"{backend.name} cannot read OpenVINO IR.", diagnosed=False)
        verdict = job.options.trial(job, model, backend)
    except (Cancelled, OutputError):
        raise
    except Exception as error:
        verdict = mishap(error)
    verdict.seconds = time.perf_counter() - start
    return verdict


def ops_of(graph: Graph) -> tuple[str, ...]:
    """The ops that a backend needs: those in bodies too, and in place of a local function, those in it."""
    return tuple(sorted({graph.op_name(node) for node in graph.nodes if not node.function}))


def _facts(graph: Graph, name: str) -> Facts:
    opset = graph.opsets.get("", 1 if graph.proto.ir_version in (1, 2) else None)  # implied until IR 3
    old = graph.format == "onnx" and opset is not None and opset <= LAST_DEPRECATED_OPSET
    deprecated = old and any(not node.domain for node in graph.nodes)
    return Facts(ops_of(graph), len(graph.nodes), opset, deprecated, tuple(parts(graph, name)))


def trials_for(job: Job, backend: Backend) -> Trials:
    """With a memory of their own: a sweep has its store, and its size must not grow with the models."""
    return Trials(backend, Limits(job.options.timeout, job.options.memory), Memory())


def predicting(job: Job, model: Model, backend: Backend) -> Verdict:
    """The trial that needs no weights: what the backend's table says, if it has one."""
    if not backend.predicts:
        return Verdict("untried", "read", diagnosed=False)
    problems = trials_for(job, backend).compile(model.graph).value
    said = dict.fromkeys(problem.message for problem in problems)
    verdict = Verdict("refused" if problems else "ok", "compile", " ".join(said))
    if all(problem.evidence == "table" for problem in problems):
        verdict.evidence = "table"
    return _blame(verdict, model.graph, problems)


def compiling(job: Job, model: Model, backend: Backend) -> Verdict:
    """The usual trial: compile the model, and if that fails, search for the nodes at fault."""
    # Imported here: a sweep that finds everything stored has no use for the search.
    from onnxtool.diagnose.check.diagnosis import Diagnosis

    if (predicted := predicting(job, model, backend)).ok is not None:
        return predicted
    graph = model.graph
    for problem in unreadable_weights(graph):
        raise ModelError(problem.message)
    trials = trials_for(job, backend)
    if trials.compile(graph).status == "memory":  # a warm worker may have held on to an earlier model's
        trials = trials_for(job, backend)
    verdict = compile_verdict(trials, graph)
    if verdict.status in ("refused", "crash"):
        with contextlib.suppress(progress.OutOfTime), progress.within(job.options.timeout):
            faults = Diagnosis(trials, graph).run().faults
            together = {node.id for fault in faults if fault.nodes[1:] for node in fault.nodes}
            return _blame(verdict, graph, rows_of(faults), together)
    return verdict


def compile_verdict(trials: Trials, graph: Graph) -> Verdict:
    """A model that compiles counts as refused if some of it is not on the accelerator."""
    if trials.backend.needs_fixed_sizes and open_sizes(graph):
        return Verdict("refused", "placement", open_sizes_row(graph).message, diagnosed=False)
    if (placement := trials.placement(graph)) and not placement.ok:
        said = "\n".join(dict.fromkeys(row.message for row in placement.rows()))
        return Verdict("refused", "placement", f"It falls back: {placement}.", said, diagnosed=False)
    return verdict_of(trials.compile(graph), trials.backend)


def verdict_of(outcome: Outcome, backend: Backend) -> Verdict:
    if outcome.ok:
        return Verdict("ok")
    status: Status = "refused" if outcome.status == "error" else outcome.status
    error = (backend.reason(outcome) if status == "refused" else "") or outcome.message
    return Verdict(status, "compile", error, outcome.text, diagnosed=False)


def _blame(
    verdict: Verdict, graph: Graph, problems: Iterable[Problem], together: Container[int] = ()
) -> Verdict:
    unsupported, other = set(), set()
    for problem in problems:
        node = None if problem.node is None else graph.nodes[problem.node]
        if problem.node in together:  # whatever the cause, as when a fusion crashes
            other |= {"combination", problem.cause}
        elif node is None or node.function or problem.cause in _NOT_THE_OPS_FAULT:
            other.add(problem.cause)
        else:
            unsupported.add((graph.op_name(node), problem.cause))
    return replace(
        verdict, unsupported=tuple(sorted(unsupported)), other=tuple(sorted(other)), diagnosed=True
    )
