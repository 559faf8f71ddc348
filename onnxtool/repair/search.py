"""Finds the rewrites that mend a fault.

A fault is cut out as a piece, with the values that flow into it, and each move is tried on that. If the
new nodes are faulty in turn, the search goes on in them. Only a recipe that made the piece work is
applied to the model, to all the nodes of that kind at once.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from onnx import defs

from onnxtool.core import progress
from onnxtool.core.errors import InputError
from onnxtool.core.registry import Registry
from onnxtool.experiment.fault import Fault, rows_of
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.experiment.trials import SMALL_TIMEOUT
from onnxtool.graph.analysis.evaluate import RANDOM_OPS
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.graph.types import dtype_of
from onnxtool.repair import model_moves
from onnxtool.repair.corrections import FOLD_SIZES, corrections, shape_feeders
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Assessment, Judge
from onnxtool.repair.reasons import why_not
from onnxtool.repair.state import State, Task, matching, members, tasks
from onnxtool.repair.step import Step
from onnxtool.rewrite import edit, moves
from onnxtool.rewrite.moves import Move
from onnxtool.rewrite.tensor import Declined

MAX_DEPTH = 5  # rules that need other rules
MAX_TRIALS = 100  # for one fault of the model
_EXTRA_TRIALS = 12  # for a recipe that loses less than one that works
_ROUNDS = 6
_TRACED_DEPTH = 2
_SMALL = 200  # nodes

Recipe = list[tuple[Move, Hashable]]  # each move with the kind of node that it is for
Mended = tuple[State, list[Step]]
Path = tuple[tuple[Hashable, str, str], ...]  # the op, cause and move of each rewrite that led here


def _only_passes_on(graph: Graph) -> bool:
    return all(node.op == "Identity" for node in graph.nodes)


def _op(fault: Fault) -> str | None:
    return fault.nodes[0].op if fault.nodes else None


def _demand_progress(fault: Fault, path: Path) -> None:
    """Only a node with several bad attributes may need one rule after another for the same cause."""
    for entry in path:
        if entry[:2] == (_op(fault), fault.cause):
            if entry is not path[-1] and fault.cause != "attribute":
                raise Declined(f"it leads back to {_op(fault)}")
            if fault.cause not in ("attribute", "combination") or entry[2] in ("cast", "opset"):
                raise Declined("the node fails all the same")


class Stale(Exception):
    """The fault may be gone since it was found."""


@dataclass
class _Budget:
    """What the search for one fault may still spend."""

    trials: int = MAX_TRIALS
    loss: tuple[bool, float] | None = None  # that of a recipe which works; only smaller ones are of use


def _is_users(move: Move) -> bool:
    module = str(getattr(getattr(move.rule, "func", move.rule), "__module__", ""))
    return bool(move.rule) and not module.startswith("onnxtool.")


class Search:
    """Mends the faults that one judge finds, by nodes that its `peers` accept too."""

    @classmethod
    def for_each(cls, judges: Sequence[Judge], rules: Registry) -> dict[Judge, Search]:
        budget = _Budget()
        searches = {judge: cls(judge, rules, budget) for judge in judges}
        for search in searches.values():
            search.peers = [other for other in searches.values() if other is not search]
        return searches

    def __init__(self, judge: Judge, rules: Registry, budget: _Budget) -> None:
        self.judge, self.rules, self._budget = judge, rules, budget
        self.peers: list[Search] = []
        self._for_pieces = Judge(
            judge.setup.within(SMALL_TIMEOUT)
        )  # a small piece that takes long is hanging

    def mend(
        self, state: State, task: Task, *, avoid: set[int], stale: bool = False, path: Path = ()
    ) -> Mended:
        """Apply a recipe for `task` that passes no opset in `avoid`. Declines with what was tried."""
        if not path:
            self._budget.trials, self._budget.loss = MAX_TRIALS, None
        reasons: dict[str, str] = {}
        guilty = members(state, task, 0) if len(task.kinds) == 1 else []
        to_correct = guilty and not path and task.fault.stage in ("read", "compile")
        if to_correct and (step := self._corrected(state, task, guilty, avoid, stale, reasons)):
            return state.after(step), [step]
        if not task.groups:
            recipes = self._for_whole(state, task, reasons)
        else:
            recipes = self._for_nodes(state, task, reasons, stale, path)
        mended = self._mended(state, task, recipes, avoid, reasons, nested=bool(path))
        if found := next(mended, None):
            return self._least_lossy(found, mended)
        if task.fault.cause == "ill-conditioned":
            raise Declined("the node is right, and only magnifies the rounding of those before it")
        raise Declined(why_not(reasons, next(iter(guilty), None), state.types, self.rules))

    def _mended(
        self,
        state: State,
        task: Task,
        recipes: Iterator[tuple[int, Recipe]],
        avoid: set[int],
        reasons: dict[str, str],
        *,
        nested: bool,
    ) -> Iterator[Mended]:
        """What each recipe makes of the model, if it helps there as it did on the piece."""
        for position, recipe in recipes:
            try:
                if any(move.opset in avoid for move, _ in recipe):
                    raise Declined("the model had that opset before, and other nodes failed there")
                after, steps = self._replay(state, task, position, recipe)
                if not nested and task.kinds[1:] and task.fault.stage == "compile":
                    self._demand_gone(after.graph, task)  # a cut can break up a combination by itself
                if not nested and task.fault.stage == "placement":
                    self._demand_better_placement(state.graph, after.graph)
            except Declined as reason:
                reasons[recipe[0][0].name] = str(reason)
            else:
                yield after, steps

    def _least_lossy(self, best: Mended, others: Iterator[Mended]) -> Mended:
        """A rule of the user's is taken as it is. Ours must not lose what another one keeps."""
        budget = self._budget
        trials, loss = budget.trials, budget.loss
        budget.trials = _EXTRA_TRIALS
        try:
            while any(step.lossy for step in best[1]) and not _is_users(best[1][0].move):
                budget.loss = max(step.loss for step in best[1])
                if not (other := next(others, None)):
                    break
                best = min(best, other, key=lambda mended: max(step.loss for step in mended[1]))
        finally:
            budget.trials, budget.loss = trials, loss
        return best

    def _demand_better_placement(self, before: Graph, after: Graph) -> None:
        """A rewrite that the device takes alone can break a fusion. Pieces may grow until the end."""
        if (old := self.judge.fallback(before)) is None:
            return
        if (new := self.judge.fallback(after)) is None:
            raise Declined("the whole model no longer compiles")
        if new >= old:
            raise Declined("the whole model falls back no less")

    def _corrected(
        self,
        state: State,
        task: Task,
        guilty: list[Node],
        avoid: set[int],
        stale: bool,
        reasons: dict[str, str],
    ) -> Step | None:
        """The first move that rids the whole model of the fault, and leaves the nodes' ops as they are."""
        options = [pair for pair in corrections(state, task.fault, guilty) if pair[0].opset not in avoid]
        if task.fault.cause == "shape" and (feeders := shape_feeders(state, guilty)):
            # Folding helps only where we know sizes that the backend does not.
            with progress.unlogged():
                alone = self._for_pieces.trials.compile(state.cut(guilty[:1]).graph)
            options += [(FOLD_SIZES, feeders)] if alone.ok else []
        if options and stale:
            raise Stale
        for move, nodes in options:
            try:
                step = self.apply(state, move, nodes, task.fault.message)
                self._demand_gone(step.after.graph, task)
                if (
                    self._guilty(step.after.graph) - self._guilty(state.graph)
                    and move is model_moves.UNDECLARE
                ):
                    raise Declined("the nodes after it rely on what is declared")
            except Declined as reason:
                reasons[move.name] = str(reason)
            else:
                return step
        return None

    def _guilty(self, graph: Graph) -> set[str | None]:
        with progress.unlogged():
            return {row.output for row in rows_of(self.judge.refusals(graph))}

    def _demand_gone(self, graph: Graph, task: Task) -> None:
        names = {name for group in task.groups for name in group}
        with progress.unlogged():
            left = self.judge.refusals(graph)
        for fault in left:
            if fault.fingerprint == task.fault.fingerprint and any(n.output in names for n in fault.nodes):
                raise Declined("the model fails all the same")

    def _for_whole(self, state: State, task: Task, reasons: dict[str, str]) -> Iterator[tuple[int, Recipe]]:
        for move in model_moves.moves(self.judge, state.graph, task.fault):
            try:
                graph = self.apply(state, move, [], task.fault.message).after.graph
                model_moves.confirm(self.judge, graph, task.fault)
            except Declined as reason:
                reasons[move.name] = str(reason)
            else:
                yield 0, [(move, None)]

    def _for_nodes(
        self, state: State, task: Task, reasons: dict[str, str], stale: bool, path: Path
    ) -> Iterator[tuple[int, Recipe]]:
        places = range(len(task.kinds))
        group = [node for position in places for node in members(state, task, position, task.groups[:1])[:1]]
        if len(group) != len(places):
            raise Stale
        # The second writer of a name only seems dead: its readers are linked to the first.
        if not path and task.fault.cause != "name" and state.graph.live.isdisjoint(group):
            yield 0, [(model_moves.PRUNE, None)]
        fault = task.fault
        for position, move, piece, twins in self._options(state, group, fault, stale, path):
            group, node = twins, twins[position]
            progress.report(f"Trying to mend {path[0][0] if path else node.op}")
            self._budget.trials -= 1
            if self._budget.trials < 0:
                reasons["search"] = f"it gave up after {MAX_TRIALS} trials"
                return
            step = None
            try:
                step = self.apply(piece, move, [node], fault.message)
                if self._budget.loss and step.loss >= self._budget.loss:
                    raise Declined("it loses no less than another rewrite")
                if group[1:] and fault.stage == "compile":
                    self._demand_other_failure(piece, step)
                family = {member.output or "" for member in group} | step.added
                further = (*path, (node.op, "combination" if group[1:] else fault.cause, move.name))
                if piece is not state and move.rule and _only_passes_on(step.after.graph):
                    rest = []  # in the model, its readers will read its input
                    self._demand_equivalence(piece.after(step))
                else:
                    rest = self._settle(piece.after(step), family, further)
            except Declined as reason:
                if step or not move.keeps_op:  # a general means that does not apply explains nothing
                    reasons.setdefault(move.name, str(reason))
            else:
                yield position, [(move, task.kinds[position]), *rest]

    def _options(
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
        for position, move in sorted(
            single, key=lambda o: (len(group) > 1 and o[1].keeps_op, not twins[o[0]].bodies)
        ):
            yield position, move, piece, twins
        yield from jointly(after)

    def _demand_other_failure(self, piece: State, step: Step) -> None:
        """Most nodes of a combination only carry a value, and no rewrite of their rewrites will help."""
        trials = self._judge_of(piece).trials
        with progress.unlogged():
            failure = trials.fingerprint(trials.compile(piece.graph), piece.graph)
            if trials.fails_like(trials.compile(step.after.graph), step.after.graph, failure):
                raise Declined("the nodes fail all the same")

    def _judge_of(self, state: State) -> Judge:
        return self._for_pieces if len(state.graph.nodes) <= _SMALL else self.judge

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

    def _settle(self, state: State, family: set[str], path: Path) -> Recipe:
        """The further moves that the nodes of `family` need. Declines if they cannot be made to work."""
        recipe: Recipe = []
        # Tracing wrong numbers takes many runs, and seldom pays far down or where a fusion has the fault.
        blame = len(path) <= _TRACED_DEPTH and all(cause != "combination" for _, cause, _ in path)
        for _ in range(_ROUNDS):
            for search in (self, *self.peers):
                if own := search._tasks_in(state, family, blame):
                    break
            else:
                return recipe
            for task in own:
                _demand_progress(task.fault, path)
            fresh = state
            for task in own:
                try:
                    state, steps = search.mend(state, task, avoid=set(), stale=state is not fresh, path=path)
                except Stale:
                    continue
                except Declined:
                    where = "too" if search is self else f"on {search.judge.backend.name}"
                    raise Declined(f"it needs {_op(task.fault)}, which fails {where}") from None
                recipe += [(step.move, step.kind) for step in steps]
                family |= {name for step in steps for name in step.added}
                if any(step.move.opset for step in steps):
                    path = (*path[:-1], ("", "", "opset"), path[-1])
                    break
        raise Declined("each rewrite needs yet another")

    def _tasks_in(self, state: State, family: set[str], blame: bool) -> list[Task]:
        """What is left to mend in the nodes of `family`. Declines if they fail, and no node is to blame."""
        seen = self._judge_of(state).assess(state.graph, state.expected, state.floor, blame=blame)
        if not blame and (seen.ran is False or seen.matched is False):
            raise Declined("the result does not give the right numbers")
        own = [f for f in tasks(state, seen.faults) if any(family.intersection(group) for group in f.groups)]
        if seen.matched is False or (not own and seen.faults):
            self._demand_equivalence(state)
        # What fails elsewhere is another fault's business, unless this is all that there is.
        alone = all(n.output in family or n.is_constant for n in state.graph.main.nodes)
        if not own and alone and (seen.faults or seen.matched is False):
            said = seen.faults[0].message if seen.faults else f"it is {seen.gap}"
            raise Declined(f"the result fails too: {said}")
        return own

    def _demand_equivalence(self, state: State) -> None:
        """Tell a wrong rewrite from a right one that the backend gets wrong."""
        seen = self.judge.on_reference(Assessment(), state.graph, state.expected, state.floor)
        if seen.matched is False:
            raise Declined(f"it changes the numbers ({seen.gap})")

    def _replay(self, state: State, task: Task, position: int, recipe: Recipe) -> Mended:
        steps: list[Step] = []
        family = {group[position] for group in task.groups} if task.groups else set()
        why = task.fault.message
        for move, kind in recipe:
            nodes = matching(state, family, kind)
            if move.rule and not nodes:
                continue  # the piece had a node that the model's own constants make needless
            if steps and nodes:
                why = f"An earlier step leaves {nodes[0].op}, which fails too."
            steps.append(replace(self.apply(state, move, nodes, why), kind=kind))
            family |= steps[-1].added
            state = state.after(steps[-1])
        if not steps:
            raise Declined("it finds nothing to change")
        return state, steps

    def apply(self, state: State, move: Move, nodes: list[Node], why: str) -> Step:
        graph = state.graph
        if move.reach and not (nodes := list(move.reach(graph, state.types, nodes))):
            raise Declined("the nodes around it are not those that the rule is for")
        if move.whole:
            made = edit.Edit(move.whole(graph))
        else:
            facts = state.facts
            fallbacks = partial(moves.fallbacks, self.rules)
            if move.rule:
                made = edit.rewrite(graph, facts, nodes, move.rule, fallbacks)
            else:
                made = edit.shift(graph, facts, move.opset or 0, fallbacks)
        if made.graph.proto == graph.proto and not _only_passes_on(graph):
            raise Declined("it changes nothing")
        return Step.of(graph, made, move, nodes, why)
