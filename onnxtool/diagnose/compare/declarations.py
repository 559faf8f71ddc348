"""Finds declared sizes that a run proves untrue, and that the backend relies on."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np

from onnxtool.backends.references import Evaluator
from onnxtool.core.process import Outcome
from onnxtool.experiment.closeness import difference
from onnxtool.experiment.excerpt import Known
from onnxtool.experiment.failing_piece import FailingPiece, WrongNumbers, failing, smallest
from onnxtool.experiment.failure import own_words
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.trials import Trials
from onnxtool.graph import walk
from onnxtool.graph.cut import ancestors, cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import shape_of, shape_text, type_text
from onnxtool.rewrite.moves import Move

Axis = tuple[str, int]  # of the tensor with this name


def misdeclared(graph: Graph, trials: Trials, whole: Outcome, known: Known) -> Fault | None:
    """`whole` is the run that went wrong, and `known` holds the reference's tensors, inputs included."""
    untrue = _untrue(graph, known)
    if not untrue:
        return None
    feeds = {value.name: known[value] for value in graph.inputs}
    axes = [(value.name, axis) for value, axis in untrue]
    if any(value.is_input for value, _ in untrue):
        name, change = (
            "rename-sizes",
            "Give sizes that differ names of their own, and drop those declared inside.",
        )
    else:
        name, change = "undeclare", "Remove the declared types of inner tensors, and open the untrue sizes."
    remedy = Move(name, change, whole=partial(_opened, axes=axes))
    mended = trials.run(_opened(graph, axes), feeds)
    if not mended.ok or (
        whole.ok and all(difference(whole.value.get(n), y).ok for n, y in mended.value.items())
    ):
        return None
    failure = "" if whole.ok else trials.fingerprint(whole, graph)

    def show(nodes: list[Node]) -> FailingPiece | None:
        piece = cut(graph, {inner for node in nodes for inner in (node, *node.inner())})
        if any(value not in known for value in piece.inputs.values()):
            return None
        inputs = {name: known[value] for name, value in piece.inputs.items()}
        if not whole.ok:
            return failing(trials, failure, piece.graph, inputs)
        right = {name: known[value] for name, value in piece.outputs.items() if value in known}
        return WrongNumbers(trials, trials.on(Evaluator()), 0.0, None).against(piece.graph, inputs, right)

    live = ancestors(graph.outputs)
    return Fault(
        "numbers" if whole.ok else "run",
        "shape",
        f"{next(iter(untrue.values()))} The backend relies on the declaration, and "
        f"{'gives other results' if whole.ok else 'runs the model'} without it.",
        detail="\n".join([*dict.fromkeys(untrue.values()), own_words(whole)]).strip(),
        outcome=None if whole.ok else whole,
        fingerprint=failure,
        find_piece=partial(smallest, [], [node for node in graph.order if node in live], show),
        remedy=remedy,
    )


def _untrue(graph: Graph, known: Known) -> dict[tuple[Value, int], str]:
    """A sentence on each axis whose size is not the declared one, or not the one that its name has."""
    found: dict[tuple[Value, int], str] = {}
    first: dict[str, tuple[Value, int]] = {}
    for value in (*graph.inputs, *(value for node in graph.order for value in node.writes)):
        dims = shape_of(value.declared)
        if dims is None or not isinstance(item := known.get(value), np.ndarray):
            continue
        for axis, dim in enumerate(dims):
            size = item.shape[axis] if len(dims) == item.ndim else None
            if isinstance(dim, str) and size is not None:
                other, its = first.setdefault(dim, (value, size))
                if its != size:
                    givers = (
                        f"{value.name} gives" if other is value else f"{other.name} and {value.name} give"
                    )
                    found[value, axis] = (
                        f"{givers} `{dim}` two values ({its} and {size}), but one name declares one size."
                    )
            elif size is None or dim not in (None, size):
                declared, real = type_text(value.declared), shape_text(item.shape)
                found[value, axis] = f"{value.name} is declared as {declared}, but is {real}."
    return found


def _opened(graph: Graph, axes: Iterable[Axis]) -> Graph:
    """Without declarations inside, and with a name of its own for each of `axes` in the signature."""
    edited = graph.edit()
    for body in walk.graphs(edited.proto):
        del body.value_info[:]
    main = edited.proto.graph
    dims = {info.name: info.type.tensor_type.shape.dim for info in (*main.output, *main.input)}
    for name, axis in axes:
        if name in dims:
            dims[name][axis].dim_param = f"{name}_{dims[name][axis].dim_param or axis}"
    return edited
