"""From a backend's refusal of a model to its rows of `problems`."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnxtool.core.display import count
from onnxtool.core.errors import ModelError
from onnxtool.core.problems import Problem
from onnxtool.core.process import Outcome
from onnxtool.diagnose.check import model_faults
from onnxtool.diagnose.check.cause import abnormal, stated_cause
from onnxtool.diagnose.check.search import Findings, Verdict, search
from onnxtool.experiment.failure import short_reason
from onnxtool.experiment.trials import Trials
from onnxtool.graph import mend, schemas
from onnxtool.graph.analysis.validation import calls_itself
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Index, Node
from onnxtool.graph.types import dtype_of, shape_of

_TAG = "onnxtool node "


@dataclass
class Diagnosis:
    problems: list[Problem] = field(default_factory=list)
    together: list[list[int]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def diagnose(trials: Trials, graph: Graph, outcome: Outcome) -> Diagnosis:
    """Every fault behind `outcome`, the backend's refusal of `graph`. There is always at least one row."""
    if problem := model_faults.refuses_everything(trials, graph, outcome):
        return Diagnosis([problem])
    failure = trials.fingerprint(outcome, graph)
    mended, structure = model_faults.mend_structure(trials, _tagged(graph), graph, outcome)
    mended, versions = model_faults.mend_versions(trials, mended)
    mended, tensors = model_faults.mend_tensors(trials, mended)
    problems = structure + versions + tensors + model_faults.refused_ends(trials, mended)

    found = Findings()
    if not (problems and trials.attempt(mended).ok):
        forms = _forms(trials, mended)
        # Ranks that the backend fails to work out would make healthy nodes fail, so they are stated first.
        for form in [*map(_with_ranks, forms[:1]), *forms] if trials.backend.needs_ranks else forms:
            found = search(trials, form, failure)
            if found.guilty or found.whole:
                break

    def origin(node: Node) -> Node | None:
        tag = node.proto.doc_string
        return graph.nodes[int(tag.removeprefix(_TAG))] if tag.startswith(_TAG) else None

    problems += [
        Problem(stage="compile", cause=v.cause, message=v.message, detail=v.detail) for v in found.whole
    ]
    blamed = {problem.node for problem in problems}
    guilty = {node: (tried, v) for tried, v in found.guilty.items() if (node := origin(tried))}
    for node in sorted(guilty, key=lambda node: node.id):
        if node.id not in blamed:
            problems.append(_row(node, *guilty[node]))
    if not problems:
        problems.append(_unexplained(trials, outcome))
    groups = {tuple(sorted({node.id for node in map(origin, group) if node})) for group in found.together}
    return Diagnosis(
        problems, sorted(map(list, groups)), _notes([n for n in map(origin, found.unjudged) if n])
    )


def _row(node: Node, tried: Node, verdict: Verdict) -> Problem:
    if (
        verdict.by_standard
        and node.opset != tried.opset
        and schemas.schema_of(node) != schemas.schema_of(tried)
    ):
        # It broke the rules of the older opset that it was tried at, not those of its own.
        message = (
            f"{node.op} as used here needs opset {node.opset}, and the newest accepted is {tried.opset}."
        )
        return node.problem("compile", "opset", message, verdict.detail)
    return node.problem("compile", verdict.cause, verdict.message, verdict.detail)


def _tagged(graph: Graph) -> Graph:
    """A copy whose nodes carry their ids, which survive sorting and inlining."""
    edited = graph.edit()
    for node in Index(edited.proto).nodes:
        node.proto.doc_string = f"{_TAG}{node.id}"
    return edited


def _forms(trials: Trials, graph: Graph) -> list[Graph]:
    """A backend that expands functions sees their bodies first, so that the node inside gets the blame."""
    functions = [scope for scope in graph.index.scopes if scope.owner is None][1:]
    if any(map(calls_itself, functions)):
        return []
    if functions and model_faults.expands_functions(trials):
        try:
            return [mend.unique_names(mend.inlined(graph)), graph]
        except ModelError:
            pass
    return [graph]


def _with_ranks(graph: Graph) -> Graph:
    """A copy that states the inferred type of each tensor."""
    edited = graph.edit()
    for value, twin in zip(graph.index.values, Index(edited.proto).values, strict=True):
        type_ = graph.types.get(value)
        if value.producer and value.declared is None and dtype_of(type_) and shape_of(type_) is not None:
            twin.scope.proto.value_info.add(name=value.name, type=type_)
    return edited


def _unexplained(trials: Trials, outcome: Outcome) -> Problem:
    if outcome.status != "error":
        return model_faults.whole_problem(*abnormal(outcome, "the model as a whole"), outcome)
    message = f"The model is refused as a whole: {short_reason(trials.backend, outcome)}."
    return model_faults.whole_problem(stated_cause(trials.backend, outcome), message, outcome)


def _notes(unjudged: list[Node]) -> list[str]:
    if not unjudged:
        return []
    first = min(unjudged, key=lambda node: node.id)
    return [
        f"{count(len(unjudged), 'node')}, such as {first.label}, could not be judged without what a guilty "
        "node gives them. Check again once that is mended."
    ]
