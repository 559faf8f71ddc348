"""Takes the body of an If, Loop or Scan out as a model, with the values of one pass through it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from onnxtool.diagnose.compare.excerpt import Excerpts, Known
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.reference import run_reference
from onnxtool.experiment.setup import Setup
from onnxtool.graph.cut import Piece, cut
from onnxtool.graph.index import Node, Scope, Value

MAX_PASSES = 8

Pass = tuple[Piece, dict[str, Any]]


def faults_inside(
    setup: Setup, excerpts: Excerpts, owner: Node, known: Known, investigate: Callable[[Setup], list[Fault]]
) -> list[Fault]:
    """The faults in the first pass through a node's body that shows any."""

    def results(piece: Piece, feeds: dict[str, Any]) -> Any:
        return run_reference(piece.graph, feeds, trials=setup.trials).outputs

    for piece, feeds in passes(excerpts, owner, known, results):
        if len(feeds) < len(piece.graph.inputs) or not setup.trials.compile(piece.graph).ok:
            break
        if faults := [fault for fault in investigate(setup.about(piece.graph, feeds)) if fault.nodes]:
            return [replace(f, nodes=[piece.origins[node.output or ""] for node in f.nodes]) for f in faults]
    return []


def passes(
    excerpts: Excerpts, node: Node, known: Known, results: Callable[[Piece, dict[str, Any]], Any]
) -> Iterator[Pass]:
    """The first passes that `node` makes. `results` gives a pass's outputs by name, or None."""
    graph = excerpts.graph
    if node.domain or not node.bodies or not excerpts.ready([node], known):
        return
    given: list[Any] = [v and (known[v] if v in known else graph.array(v)) for v in node.inputs]
    options = {a.name: helper.get_attribute_value(a) for a in node.proto.attribute if not a.HasField("g")}

    def taken(body: Scope, arguments: list[Any]) -> Pass:
        values = dict(zip(body.inputs, arguments, strict=False))
        values |= {value: known[value] for value in node.captures if value in known}
        types = dict(graph.types) | {value: excerpts.type_of(value, x) for value, x in values.items()}
        kept = [inner for top in body.nodes for inner in (top, *top.inner())]
        piece = cut(graph, kept, outputs=body.outputs, types=types)
        return piece, {name: values[value] for name, value in piece.inputs.items() if value in values}

    def outputs(body: Scope, step: Pass) -> list[Any]:
        named = results(*step) or {}
        found: dict[Value, Any] = {step[0].outputs[name]: x for name, x in named.items()}
        return [found[value] for value in body.outputs] if found else []

    body = node.bodies[0]
    if node.op == "If":
        branch = "then_branch" if np.any(given[0]) else "else_branch"
        yield from (taken(body, []) for body in node.bodies if body.path.endswith(branch))
    elif node.op == "Loop":
        limit, condition, *state = [*given, None][: max(len(given), 2)]
        state.insert(0, np.array(True) if condition is None else condition)
        for turn in range(MAX_PASSES if limit is None else min(MAX_PASSES, int(limit.item()))):
            if not state or (condition is not None and not np.any(state[0])):
                return
            yield (step := taken(body, [np.array(turn, np.int64), *state]))
            state = outputs(body, step)[: len(state)]
    elif node.op == "Scan" and (node.opset or 0) >= 9:
        count = options["num_scan_inputs"]
        axes, backwards = (options.get(f"scan_input_{key}", [0] * count) for key in ("axes", "directions"))
        state = given[:-count]
        scanned = zip(given[-count:], axes, backwards, strict=True)
        rows = [np.moveaxis(x, axis, 0)[:: -1 if back else 1][:MAX_PASSES] for x, axis, back in scanned]
        for slices in zip(*rows, strict=False):
            yield (step := taken(body, [*state, *map(np.array, slices)]))
            if not (after := outputs(body, step)):
                return
            state = after[: len(state)]
