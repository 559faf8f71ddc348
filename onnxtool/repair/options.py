"""What to try for a fault: the moves, each with the smallest piece that it can be tested on."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator

from onnx import defs

from onnxtool.core.errors import InputError
from onnxtool.core.registry import Registry
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.graph.analysis.evaluate import RANDOM_OPS
from onnxtool.graph.index import Node
from onnxtool.graph.types import dtype_of
from onnxtool.repair import model_moves
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Judge
from onnxtool.repair.state import State
from onnxtool.rewrite import moves
from onnxtool.rewrite.moves import Move

MAX_DEPTH = 5  # rules that need other rules

Path = tuple[tuple[Hashable, str, str], ...]  # the op, cause and move of each rewrite that led here


class Stale(Exception):
    """The fault may be gone since it was found."""


class Options:
    def __init__(self, judge: Judge, rules: Registry) -> None:
        self.judge, self.rules = judge, rules

    def of(
        self, state: State, group: list[Node], fault: Fault, stale: bool, path: Path
    ) -> Iterator[tuple[int, Move, State, list[Node]]]:
        """The moves to try: each for the node at a position in `group`, on a piece with the group's twins."""
        piece, twins = self._isolate(state, group, stale)
        if fault.cause == "ill-conditioned" or len(path) >= MAX_DEPTH:
            return

        def jointly(found: list[Move]) -> Iterator[tuple[int, Move, State, list[Node]]]:
            for move in found:
                assert move.reach
                reached = (move.reach(state.graph, state.types, [node]) for node in group)
                position, parts = next((pair for pair in enumerate(reached) if pair[1]), (0, {}))
                if parts and all(name != move.name for *_, name in path):
                    more = (node for part in parts.values() for node in part)
                    wider, nodes = self._isolate(state, list(dict.fromkeys([*group, *more])), stale=False)
                    yield position, move, wider, nodes[: len(group)]

        before, after = moves.joint_moves(self.rules, fault.cause)
        if group[1:]:  # of nodes that fail together, the one with a body is the likeliest culprit
            before, after = [], before + after
        yield from jointly(before)
        single = [(i, move) for i, node in enumerate(twins) for move in self._moves(piece, node, fault, path)]
        shifts = {move.opset: (i, move) for i, move in reversed(single)}  # each changes all the nodes
        single = [option for option in single if not option[1].opset or option == shifts[option[1].opset]]
        for position, move in sorted(
            single, key=lambda o: (len(group) > 1 and o[1].keeps_op, not twins[o[0]].bodies)
        ):
            yield position, move, piece, twins
        yield from jointly(after)

    def _moves(self, piece: State, node: Node, fault: Fault, path: Path) -> list[Move]:
        computed = [value for value in node.reads if value.constant is None]
        foldable = any(value in piece.constants for value in computed) or not computed
        dtypes = dict.fromkeys(dtype_of(piece.types.get(value)) for value in node.reads)
        shifted = any(name == "opset" for *_, name in path)
        opsets = [] if shifted else self._opsets(piece, node)
        found = moves.moves(self.rules, node, fault.cause, dtypes, foldable=foldable, opsets=opsets)
        return [move for move in found if not any((op, name) == (node.op, move.name) for op, _, name in path)]

    def _opsets(self, piece: State, node: Node) -> list[int]:
        if node.domain or not self.judge.backend.predicts:
            return moves.other_opsets(node)
        # A table can draw the line at any opset, and is cheap to ask.
        now = node.opset or 0

        def listed(opset: int) -> bool:
            rows = self.judge.trials.compile(model_moves.relabelled(piece.graph, opset=opset)).value
            return not any(row.node == node.id and row.cause in ("op", "opset") for row in rows)

        others = sorted(range(7, defs.onnx_opset_version() + 1), key=lambda opset: abs(opset - now))
        return [] if listed(now) else list(filter(listed, others))[:2]

    def _isolate(self, state: State, group: list[Node], stale: bool) -> tuple[State, list[Node]]:
        """The smallest model that shows the fault: the nodes alone if they fail so, else the whole."""
        graph = state.graph
        kept = {inner for node in group for inner in (node, *node.inner())}
        if all(node in kept or node.is_constant or node.scope.in_function for node in graph.nodes):
            return state, group
        piece = state.cut(kept)
        given = {
            name: item for name, value in piece.inputs.items() if (item := state.value(value)) is not None
        }
        expected = None
        if state.expected and not any(node.op in RANDOM_OPS for node in kept):
            with contextlib.suppress(InputError):
                feeds = make_inputs(piece.graph, given)
                expected = Expected(piece.graph, feeds, self.judge.setup)
        if expected and len(given) < len(piece.inputs) and not expected.first:
            expected = None  # the made-up inputs make no sense to the node
        alone = State(piece.graph, expected)
        twins = {piece.origins.get(node.output or ""): node for node in piece.graph.nodes}
        if all(node in twins for node in group) and self.judge.fails(alone.graph, expected):
            return alone, [twins[node] for node in group]
        if stale:
            raise Stale
        return state, group
