"""Finds the rewrites that mend a fault.

A fault is cut out as a piece, with the values that flow into it, and each move is tried on that. If the
new nodes are faulty in turn, the search goes on in them. Only a recipe that made the piece work is
applied to the model, to all the nodes of that kind at once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxtool.core import progress
from onnxtool.core.registry import Registry
from onnxtool.experiment.trials import SMALL_TIMEOUT
from onnxtool.repair import demand, model_moves, sizes
from onnxtool.repair.corrections import corrected
from onnxtool.repair.judge import Judge
from onnxtool.repair.options import Options, Path, Stale
from onnxtool.repair.reasons import why_not
from onnxtool.repair.recipe import Mended, Recipe, applied, only_passes_on, replayed
from onnxtool.repair.state import State, Task, members, tasks
from onnxtool.rewrite.moves import Move
from onnxtool.rewrite.tensor import Declined

MAX_TRIALS = 100  # for one fault of the model
_EXTRA_TRIALS = 12  # for a recipe that loses less than one that works
_ROUNDS = 6
_TRACED_DEPTH = 2
_SMALL = 200  # nodes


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
        self._options = Options(judge, rules)
        self._for_pieces = Judge(judge.setup.within(SMALL_TIMEOUT))  # a small piece that takes long hangs

    def mend(
        self, state: State, task: Task, *, avoid: set[int], stale: bool = False, path: Path = ()
    ) -> Mended:
        """Apply a recipe for `task` that passes no opset in `avoid`. Declines with what was tried."""
        if not path:
            self._budget.trials, self._budget.loss = MAX_TRIALS, None
        reasons: dict[str, str] = {}
        guilty = members(state, task, 0) if len(task.kinds) == 1 else []
        if guilty and all(sizes.depend_on_data(state, node, self.judge.backend) for node in guilty):
            name = self.judge.backend.name
            raise Declined(f"its sizes are known only at run time, and {name} takes only fixed ones")
        to_correct = guilty and not path and task.fault.stage in ("read", "compile")
        if to_correct and (
            step := corrected(self.judge, self.rules, state, task, guilty, avoid, stale, reasons)
        ):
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
                after, steps = replayed(self.rules, state, task, position, recipe)
                if not nested and task.kinds[1:] and task.fault.stage == "compile":
                    demand.fault_gone(
                        self.judge, after.graph, task
                    )  # a cut can break up a combination by itself
                if not nested and task.fault.stage == "placement":
                    demand.better_placement(self.judge, state.graph, after.graph)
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

    def _for_whole(self, state: State, task: Task, reasons: dict[str, str]) -> Iterator[tuple[int, Recipe]]:
        for move in model_moves.moves(self.judge, state.graph, task.fault):
            try:
                graph = applied(self.rules, state, move, [], task.fault.message).after.graph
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
        for position, move, piece, twins in self._options.of(state, group, fault, stale, path):
            group, node = twins, twins[position]
            progress.report(f"Trying to mend {path[0][0] if path else node.op}")
            self._budget.trials -= 1
            if self._budget.trials < 0:
                reasons["search"] = f"it gave up after {MAX_TRIALS} trials"
                return
            step = None
            try:
                step = applied(self.rules, piece, move, [node], fault.message)
                if self._budget.loss and step.loss >= self._budget.loss:
                    raise Declined("it loses no less than another rewrite")
                if group[1:] and fault.stage == "compile":
                    demand.other_failure(self._judge_of(piece), piece, step)
                family = {member.output or "" for member in group} | step.added
                further = (*path, (node.op, "combination" if group[1:] else fault.cause, move.name))
                if piece is not state and move.rule and only_passes_on(step.after.graph):
                    rest = []  # in the model, its readers will read its input
                    demand.equivalence(self.judge, piece.after(step))
                else:
                    rest = self._settle(piece.after(step), family, further)
            except Declined as reason:
                if step or not move.keeps_op:  # a general means that does not apply explains nothing
                    reasons.setdefault(move.name, str(reason))
            else:
                yield position, [(move, task.kinds[position]), *rest]

    def _judge_of(self, state: State) -> Judge:
        return self._for_pieces if len(state.graph.nodes) <= _SMALL else self.judge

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
                demand.progress_on(task, path)
            fresh = state
            for task in own:
                try:
                    state, steps = search.mend(state, task, avoid=set(), stale=state is not fresh, path=path)
                except Stale:
                    continue
                except Declined:
                    where = "too" if search is self else f"on {search.judge.backend.name}"
                    raise Declined(f"it needs {task.subject}, which fails {where}") from None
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
            demand.equivalence(self.judge, state)
        # What fails elsewhere is another fault's business, unless this is all that there is.
        alone = all(n.output in family or n.is_constant for n in state.graph.main.nodes)
        if not own and alone and (seen.faults or seen.matched is False):
            said = seen.faults[0].message if seen.faults else f"it is {seen.gap}"
            raise Declined(f"the result fails too: {said}")
        return own
