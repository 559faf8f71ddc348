"""What a model's samples leave untested: outputs that stay blank, and branches that never run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from onnxtool.backends.base import Feeds
from onnxtool.core import progress
from onnxtool.core.display import count
from onnxtool.core.errors import ModelError
from onnxtool.core.process import Outcome
from onnxtool.experiment.trials import Trials
from onnxtool.graph import mend
from onnxtool.graph.analysis.constants import known_before_running
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Scope
from onnxtool.graph.types import is_empty

_PATIENCE = 30.0  # seconds for a reference that is not the first
_FEW = 4  # fewer numbers than this are often equal by chance, though seldom 0.0


@dataclass(frozen=True)
class Untested:
    """`blank` tells what each such output holds. `branches` are in words."""

    blank: dict[str, str] = field(default_factory=dict)
    branches: list[str] = field(default_factory=list)

    @property
    def remark(self) -> str:
        """The end of a headline; empty if all was tested."""
        parts = []
        if self.blank:
            name, holds = next(iter(self.blank.items()))
            parts.append(f"{name} is {holds}{_besides(len(self.blank), 'output')}")
        if self.branches:
            parts.append(f"no input reached {self.branches[0]}{_besides(len(self.branches), 'subgraph')}")
        return "".join(f"; {part}" for part in parts)


def _besides(total: int, noun: str) -> str:
    return f" (and {count(total - 1, f'other {noun}')})" if total > 1 else ""


def untested(graph: Graph, samples: Sequence[Feeds], references: list[Trials]) -> Untested:
    with progress.unlogged():
        for position, reference in enumerate(references):
            reference = reference.within(_PATIENCE) if position else reference
            outcomes = reference.run_each(graph, samples)
            if any(outcome.ok for outcome in outcomes):
                return Untested(blank_outputs(graph, outcomes), _unreached(graph, samples, reference))
    return Untested()


def flat(items: Iterable[Any]) -> str:
    """How the values of one tensor fail to test anything, such as "all zeros"; empty if they do not."""
    items = list(items)
    if not items or not all(isinstance(x, np.ndarray) and x.dtype.kind not in "OSUT" for x in items):
        return ""
    if not (arrays := [x for x in items if x.size]):
        return "empty"
    if all((x != x).all() for x in arrays):
        return "all NaN"
    one = arrays[0].flat[0]
    by_chance = max(x.size for x in arrays) < _FEW and (one or arrays[0].dtype.kind != "f")
    if by_chance or not all((x == one).all() for x in arrays):
        return ""
    return f"{one!s} throughout" if one else "all zeros"


def blank_outputs(graph: Graph, outcomes: Sequence[Outcome]) -> dict[str, str]:
    """The outputs that should follow the inputs, but are the same everywhere in all these runs."""
    runs = [outcome.value for outcome in outcomes if outcome.ok]
    found = {value: holds for value in graph.outputs if (holds := flat(run.get(value.name) for run in runs))}
    if not found:
        return {}
    fixed = known_before_running(graph, sized=lambda value: True)
    fixed |= {value for value in found if is_empty(graph.types.get(value))}
    lively = any(value not in found and value not in fixed for value in graph.outputs)

    def excused(name: str) -> bool:
        """Labels and masks are often uniform, and the scores beside them tell the rest."""
        return lively and any(run[name].size and run[name].dtype.kind in "biu" for run in runs)

    return {
        v.name: holds
        for v, holds in found.items()
        if v not in fixed and not v.is_input and not excused(v.name)
    }


def _unreached(graph: Graph, samples: Sequence[Feeds], reference: Trials) -> list[str]:
    if not any(node.bodies for node in graph.nodes) or graph.format != "onnx":
        return []
    with contextlib.suppress(ModelError):
        graph = mend.inlined(graph) if graph.proto.functions else graph
    settled = known_before_running(graph)
    watched = [
        body
        for node in graph.nodes
        if node in graph.live and node.op in ("If", "Loop") and not node.domain
        if not settled.issuperset(filter(None, node.inputs[:2]))
        for body in node.bodies
        if any(inner.op != "Identity" and not inner.is_constant for inner in body.nodes)
    ]
    if not watched:
        return []
    progress.report("Finding the branches that ran")
    counting = graph.edit()
    scopes = dict(zip(graph.index.scopes, counting.index.scopes, strict=True))
    name = _count_visits(counting.main, [scopes[body] for body in watched])
    counting.proto.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [len(watched)]))
    outcomes = reference.run_each(graph.derive(counting.proto), samples)
    if not (visits := [outcome.value[name] for outcome in outcomes if outcome.ok]):
        return []
    missed = [body for body, times in zip(watched, np.sum(visits, 0), strict=True) if not times]
    return [_in_words(body) for body in missed if not any(s in missed for s in list(body.chain())[1:])]


def _count_visits(scope: Scope, watched: list[Scope]) -> str:
    """Add a tensor to `scope` that counts the runs of each `watched` body in it, and return its name."""
    proto, stem = scope.proto, f"onnxtool_visits_{scope.path}_{scope.owner and scope.owner.id}"
    own = numpy_helper.from_array(np.array([body is scope for body in watched], np.float32))
    proto.node.insert(0, helper.make_node("Constant", [], [f"{stem}_own"], value=own))
    terms = [f"{stem}_own"]
    for node in scope.nodes:
        if not node.bodies or node.domain or node.op not in ("If", "Loop", "Scan"):
            continue
        name = f"{stem}_{node.id}"
        for body in node.bodies:
            assert isinstance(body.proto, GraphProto)
            total = _count_visits(body, watched)
            if node.op != "If":  # the count is a state, which goes first among those of a Loop or Scan
                body.proto.input.insert(2 if node.op == "Loop" else 0, _counts(f"{name}_before", watched))
                body.proto.node.append(helper.make_node("Add", [total, f"{name}_before"], [f"{name}_after"]))
                total = f"{name}_after"
            body.proto.output.insert(1 if node.op == "Loop" else 0, _counts(total, watched))
        if node.op != "If":
            zeros = numpy_helper.from_array(np.zeros(len(watched), np.float32))
            proto.node.insert(0, helper.make_node("Constant", [], [f"{name}_start"], value=zeros))
            node.proto.input.extend([""] * (2 - len(node.proto.input)) if node.op == "Loop" else [])
            node.proto.input.insert(2 if node.op == "Loop" else 0, f"{name}_start")
        node.proto.output.insert(0, name)
        terms.append(name)
    proto.node.append(helper.make_node("Sum", terms, [stem]))
    return stem


def _counts(name: str, watched: list[Scope]) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [len(watched)])


def _in_words(body: Scope) -> str:
    assert body.owner
    part = next(
        (f"{side} branch" for side in ("then", "else") if body.path.endswith(f"{side}_branch")), "body"
    )
    return f"the {part} of {body.owner.op} {body.owner.label}"
