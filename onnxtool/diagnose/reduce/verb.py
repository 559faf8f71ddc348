"""`reduce`: for each fault of a model, the smallest model that still fails in the same way."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Hashable
from dataclasses import replace
from numbers import Integral
from typing import Any

from onnxtool.core import files, progress
from onnxtool.core.display import count
from onnxtool.core.errors import BackendError, InputError
from onnxtool.core.worker import TIMEOUT
from onnxtool.diagnose.compare.survey import Survey
from onnxtool.diagnose.reduce import anonymize, remarks, saving
from onnxtool.diagnose.reduce.result import ReduceResult, Reproducer, Values
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.experiment.inputs.seeded import Unseeded
from onnxtool.experiment.scores import Metric
from onnxtool.experiment.setup import Setup
from onnxtool.graph.analysis.validation import unreadable_weights
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.onnx_graph import OnnxGraph
from onnxtool.graph.sizes import Shapes
from onnxtool.graph.types import shape_of, with_plain_sizes


def reduce(
    model: Any,
    backend: Any,
    *,
    out: files.PathLike | None = None,
    node: int | None = None,
    random_weights: bool = True,
    inputs: Any = None,
    shapes: Shapes | None = None,
    seed: int = 0,
    reference: Any = None,
    tolerance: float | None = None,
    metric: Metric | None = None,
    timeout: float | None = TIMEOUT,
    memory: int | str | None = None,
) -> ReduceResult:
    """For each fault of `model` on `backend`, cut the smallest model that fails in the same way.

    Nodes that fail alike count as one fault; `node`, an id, asks for that node's alone. `out` is a folder
    for the bug reports. They hold random weights and inputs; yours are written only with
    `random_weights=False`. The other options are those of `compare`.
    """
    with progress.shown():
        setup = Setup(
            model,
            backend,
            inputs=inputs,
            shapes=shapes,
            seed=seed,
            reference=reference,
            tolerance=tolerance,
            metric=metric,
            timeout=timeout,
            memory=memory,
        )
        if out is not None:
            saving.check(out, setup.model.graph)
        nodes = setup.graph.nodes
        if node is not None and not (isinstance(node, Integral) and 0 <= node < len(nodes)):
            raise InputError(f"`node` is an id from 0 to {len(nodes) - 1}, not {node!r}.")
        if not isinstance(setup.graph, OnnxGraph):  # only there can zeros stand in for lost weights
            setup.demand_weights("be reduced")
        survey = Survey(setup)
        with setup.doing("reduce", lambda: ReduceResult.stopped(setup, survey.faults, "reduced")):
            made_up = [value.name for value in setup.graph.inputs] if inputs is None else []
            reduced = _reduce(survey, None if node is None else nodes[node], random_weights, made_up)
        if out is not None:
            reduced.save(out)
        return reduced


def _reduce(
    survey: Survey, node: Node | None, random_weights: bool, made_up: Collection[str]
) -> ReduceResult:
    setup = survey.setup
    refused = any(node in fault.nodes for fault in survey.diagnosis.run().faults)
    ran, notes = (False, []) if refused else _run(survey)
    faults = [fault for fault in survey.faults if node is None or node in fault.nodes]
    if node and not faults:
        raise InputError(
            f"Node {node.id} is not at fault on {setup.backend.name}. `Model.cut` cuts out any node."
        )
    kinds: dict[Hashable, Fault] = {}
    for fault in faults:
        if fault.cause != "weights":
            kinds.setdefault(_kind(fault), fault)
    made = []
    for number, fault in enumerate(kinds.values()):
        progress.report("Reducing faults", number, len(kinds))
        if not (found := reproducer(setup, fault, random_weights=random_weights, made_up=made_up)):
            notes.append(f"No reproducer was found for this: {fault.message}")
            continue
        made.append(found)
        if found.withheld:
            notes.append(
                f"Reproducer {len(made)} needs your own weights or inputs: random ones hide its fault. "
                "So its report is only a description. To write them, pass `random_weights=False` "
                "(`--no-random-weights`)."
            )
    return ReduceResult(setup, survey.faults, made, notes, ran=ran)


def _run(survey: Survey) -> tuple[bool, list[str]]:
    """Look for the faults of a run, if there can be one. Returns whether there was, and notes."""
    setup = survey.setup
    if not setup.backend.runs_models or any(unreadable_weights(setup.graph)):
        return False, []
    try:
        unchecked = survey.run(brief=True).scene.unreferenced()
    except (Unseeded, BackendError) as error:  # such as a compiler that is here without its runtime
        return False, [f"The model was not run. {error}"]
    if unchecked and not survey.faults:
        return True, [
            *setup.notes,
            f"The numbers of {count(len(unchecked), 'node')} were not checked: see `compare`.",
        ]
    return True, list(setup.notes)


def _kind(fault: Fault) -> Hashable:
    """Equal for faults that are alike. Errors differ from node to node, so there the options must tell."""
    options = tuple(frozenset((a.name, a.s) for a in node.proto.attribute) for node in fault.nodes)
    ops = tuple(node.op for node in fault.nodes)
    return fault.stage, fault.cause, ops, options if fault.stage == "numbers" else fault.message


def reproducer(
    setup: Setup, fault: Fault, *, random_weights: bool = False, made_up: Collection[str] = ()
) -> Reproducer | None:
    """The fault's piece, made fit for a bug report; None if no piece of the model shows it.

    `made_up` names the inputs that are not the user's.
    """
    with progress.unlogged():
        if (piece := fault.piece) is None:
            return None
        graph, renamed = remarks.without_remarks(piece.graph)
        inputs = {renamed(name): item for name, item in piece.inputs.items()}
        bare = replace(piece, graph=graph, inputs=inputs)
        if isinstance(graph, OnnxGraph) and (shaped := _with_output_shapes(graph)).proto != graph.proto:
            bare = piece.again(shaped, inputs) or bare
        weights = "none" if anonymize.with_random_weights(graph) is graph else "original"
        values: Values = "withheld" if random_weights else "original"
        if random_weights and (drawn := anonymize.with_random_values(bare, setup.seed, made_up)):
            piece, values, weights = drawn, "random", "none" if weights == "none" else "random"
        else:
            piece = piece.again(bare.graph, inputs) or piece
        # A refused model needs no inputs to fail, but it does to show that a mended backend runs it.
        with contextlib.suppress(InputError):
            piece = replace(piece, inputs=piece.inputs or make_inputs(piece.graph))
        return Reproducer(piece, fault, setup, weights, values)


def _with_output_shapes(graph: Graph) -> Graph:
    """onnx's checker, which a maintainer will run first, wants at least the rank of each output."""
    edited = graph.edit()
    for info, value in zip(edited.proto.graph.output, graph.outputs, strict=True):
        if shape_of(value.declared) is None and shape_of(graph.types.get(value)) is not None:
            info.type.CopyFrom(with_plain_sizes(graph.types[value]))
    return edited
