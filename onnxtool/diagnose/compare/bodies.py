"""Takes the body of an If, Loop or Scan out as a model, with the values of one pass through it."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from onnxtool.experiment.closeness import difference
from onnxtool.experiment.excerpt import Excerpts, Known
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.reference import run_reference
from onnxtool.experiment.setup import Setup
from onnxtool.graph.cut import Piece, cut
from onnxtool.graph.index import Node, Scope

_EARLY = 8  # the turns that are tried one by one
_LATEST = 1 << 16
_PATIENCE = 20.0  # seconds for a loop that is cut short

Pass = tuple[int, Piece, dict[str, Any]]  # the turn, from 0; the body; its inputs


def faults_inside(
    setup: Setup, excerpts: Excerpts, owner: Node, known: Known, investigate: Callable[[Setup], list[Fault]]
) -> list[Fault]:
    """The faults in the first pass through a node's body that shows any."""
    if owner.domain or not owner.bodies or not excerpts.ready([owner], known):
        return []
    for turn, piece, feeds in _Passes(setup, excerpts, owner, known):
        if len(feeds) < len(piece.graph.inputs) or not setup.trials.compile(piece.graph).ok:
            break
        if faults := [fault for fault in investigate(setup.about(piece.graph, feeds)) if fault.nodes]:
            when = f" This is on turn {turn + 1:,} of {owner.op} {owner.label}." if turn else ""
            return [
                replace(f, message=f.message + when, nodes=[piece.origins[n.output or ""] for n in f.nodes])
                for f in faults
            ]
    return []


class _Passes:
    def __init__(self, setup: Setup, excerpts: Excerpts, node: Node, known: Known) -> None:
        self.setup, self.excerpts, self.node, self.known = setup, excerpts, node, known
        self.trials = setup.trials.within(_PATIENCE)
        self.given: list[Any] = [
            v and (known[v] if v in known else excerpts.graph.array(v)) for v in node.inputs
        ]
        options = {a.name: helper.get_attribute_value(a) for a in node.proto.attribute if not a.HasField("g")}
        count = options.get("num_scan_inputs", 0)
        axes, backwards = (options.get(f"scan_input_{key}", [0] * count) for key in ("axes", "directions"))
        # The position, axis and step of each input that a Scan slices.
        self.scanned = [(i - count, axes[i], -1 if backwards[i] else 1) for i in range(count)]

    def __iter__(self) -> Iterator[Pass]:
        node, given = self.node, self.given
        if node.op == "If":
            branch = "then_branch" if np.any(given[0]) else "else_branch"
            yield from ((0, *self._taken(body, [])) for body in node.bodies if body.path.endswith(branch))
        elif node.op == "Loop":
            limit, condition, *state = [*given, None][: max(len(given), 2)]
            if condition is None or np.any(condition):
                yield from self._turns(_LATEST if limit is None else min(_LATEST, int(limit.item())), state)
        elif node.op == "Scan" and (node.opset or 0) >= 9:
            position, axis, _ = self.scanned[0]
            yield from self._turns(given[position].shape[axis], given[:position])

    def _turns(self, turns: int, state: list[Any]) -> Iterator[Pass]:
        """The turn on which the two sides part, if that is a late one, and then the early ones."""
        loops = self.node.op == "Loop"
        if (late := self._first_bad_turn(turns)) and (before := self._after(late)[0]) is not None:
            yield self._turn(late, before[: len(state)])
        for turn in range(min(turns, _EARLY)):
            yield (step := self._turn(turn, state))
            if not (named := run_reference(step[1].graph, step[2], trials=self.trials).outputs):
                return
            found = {step[1].outputs[name]: item for name, item in named.items()}
            after = [found[value] for value in self.node.bodies[0].outputs]
            if loops and any(self.node.inputs[1:2]) and not np.any(after[0]):
                return
            state = (after[1:] if loops else after)[: len(state)]

    def _turn(self, turn: int, state: list[Any]) -> Pass:
        if self.node.op == "Loop":
            arguments = [np.array(turn, np.int64), np.array(True), *state]
        else:
            rows = (np.moveaxis(self.given[i], axis, 0)[::step] for i, axis, step in self.scanned)
            arguments = [*state, *(np.array(each[turn]) for each in rows)]
        return turn, *self._taken(self.node.bodies[0], arguments)

    def _taken(self, body: Scope, arguments: list[Any]) -> tuple[Piece, dict[str, Any]]:
        graph = self.excerpts.graph
        values = dict(zip(body.inputs, arguments, strict=False))
        values |= {value: self.known[value] for value in self.node.captures if value in self.known}
        types = dict(graph.types) | {value: self.excerpts.type_of(value, x) for value, x in values.items()}
        kept = [inner for top in body.nodes for inner in (top, *top.inner())]
        piece = cut(graph, kept, outputs=body.outputs, types=types)
        return piece, {name: values[value] for name, value in piece.inputs.items() if value in values}

    def _first_bad_turn(self, turns: int) -> int | None:
        """None if it is an early one, or if there is none."""
        if turns <= _EARLY or self._after(_EARLY)[1]:
            return None
        good = _EARLY
        while not self._after(bad := min(4 * good, turns))[1]:
            if bad == turns:
                return None
            good = bad
        return bisect.bisect_left(range(bad), True, good, key=lambda turn: self._after(turn + 1)[1])

    def _after(self, turns: int) -> tuple[list[Any] | None, bool]:
        """The node's outputs on the reference if it stops after these turns, and whether all is not well."""
        excerpt = self.excerpts.closed([self.node], self.known, outputs=self.node.writes)
        graph = excerpt.graph.edit()
        main = graph.proto.graph
        graph.proto.ir_version = max(graph.proto.ir_version, 4)
        shortened = {0: np.array(turns, np.int64)} if self.node.op == "Loop" else {}
        for position, axis, step in self.scanned:
            whole = self.given[position]
            shortened[position] = whole.take(range(whole.shape[axis])[::step][:turns][::step], axis)
        for position, array in shortened.items():
            main.node[-1].input[position] = name = f"onnxtool_turns{position}"
            main.initializer.append(numpy_helper.from_array(array, name))
        for info in main.output:
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
        if (right := run_reference(graph, excerpt.feeds, trials=self.trials).outputs) is None:
            return None, True
        ran, tolerance = self.trials.run(graph, excerpt.feeds), self.setup.tolerance
        well = ran.ok and all(
            difference(ran.value.get(n), y, tolerance=tolerance).ok for n, y in right.items()
        )
        return [right[name] for name in excerpt.outputs], not well
