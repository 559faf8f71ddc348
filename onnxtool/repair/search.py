"""Finds the rewrites that mend a fault.

A fault is cut out as a piece, with the values that flow into it, and each move is tried on that. If the
new nodes are faulty in turn, the search goes on in them. Only a recipe that made the piece work is
applied to the model, to all the nodes of that kind at once.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from onnx import TensorProto, TypeProto, defs, helper

from onnxtool.core import progress
from onnxtool.core.errors import InputError
from onnxtool.core.problems import Problem
from onnxtool.core.registry import Registry
from onnxtool.diagnose.numbers.excerpt import within
from onnxtool.diagnose.numbers.inputs import make_inputs
from onnxtool.diagnose.numbers.tolerance import onnx_dtype, type_tolerance
from onnxtool.graph.constants import RANDOM_OPS, computed_constants
from onnxtool.graph.cut import cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.guess import guess_types
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import DTYPES, dtype_of, is_float, shape_of
from onnxtool.repair import edit, means, whole
from onnxtool.repair.declared import believable
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Judge, Verdict
from onnxtool.repair.means import Move
from onnxtool.repair.reasons import why_not
from onnxtool.repair.step import Step
from onnxtool.repair.tensor import Declined

MAX_DEPTH = 5  # rules that need other rules
MAX_TRIALS = 100  # for one fault of the model
_ROUNDS = 6
_TRACED_DEPTH = 2
_SMALL = 200  # nodes
_MAX_VARIANTS = 8

Recipe = list[tuple[Move, Hashable]]  # each move with the kind of node that it is for
Path = tuple[tuple[Hashable, str, str], ...]  # the op, cause and move of each rewrite that led here


class State:
    """A graph during the search, with the numbers that it must give."""

    def __init__(self, graph: Graph, expected: Expected | None, floor: float = 0.0) -> None:
        self.graph, self.expected, self.floor = graph, expected, floor

    @cached_property
    def _believed(self) -> Graph:
        return believable(self.graph)

    def _own(self, value: Value) -> Value:
        return self.graph.index.values[value.id]

    @cached_property
    def types(self) -> dict[Value, TypeProto]:
        """A type for every value. Where inference ends, a run knows better than a guess."""
        guessed = guess_types(self._believed)
        types = {self._own(value): type_ for value, type_ in guessed.types.items()}
        # Inference for ops outside the standard can be wrong, as it is for QGemm.
        foreign = (node for node in self.graph.main.nodes if node.domain and not node.function)
        for value in {
            *map(self._own, guessed.ranks | guessed.dtypes),
            *(v for n in foreign for v in n.writes),
        }:
            if isinstance(item := self.value(value), np.ndarray):
                dtype, guess = onnx_dtype(item.dtype), types.get(value)
                if (dtype, item.ndim) != (dtype_of(guess), len(shape_of(guess) or ())):
                    types[value] = helper.make_tensor_type_proto(dtype, [None] * item.ndim)
        return types

    @cached_property
    def constants(self) -> dict[Value, TensorProto]:
        found = computed_constants(self._believed, self._believed.types)
        return {self._own(value): tensor for value, tensor in found.items()}

    @property
    def facts(self) -> edit.Facts:
        types = {value.id: type_ for value, type_ in self.types.items()}
        return edit.Facts(types, {value.id: tensor for value, tensor in self.constants.items()})

    def value(self, value: Value) -> object:
        return self.expected.value(value.name) if self.expected and value.scope is self.graph.main else None

    def kind(self, node: Node) -> Hashable:
        """Equal for the nodes that one recipe serves."""
        plain = (
            a.SerializeToString() for a in node.proto.attribute if not (a.HasField("g") or a.HasField("t"))
        )
        inputs = (value and dtype_of(self.types.get(value)) for value in node.inputs)
        return node.op, node.domain, frozenset(plain), tuple(inputs)

    def after(self, step: Step) -> State:
        lost = [type_tolerance(DTYPES[dtype]) for dtype in step.precisions]
        return State(step.after.graph, self.expected, max([self.floor, *lost]))


@dataclass
class Fault:
    """Alike faults. Each group is one guilty node, or several that fail only together."""

    problem: Problem
    key: Hashable
    groups: list[list[str]] = field(default_factory=list)  # of nodes by their first outputs, which edits keep
    kinds: tuple[Hashable, ...] = ()
    problems: list[Problem] = field(default_factory=list)


def faults(state: State, verdict: Verdict) -> list[Fault]:
    """The verdict's findings, gathered into what one recipe can mend."""
    graph, found = state.graph, {}
    together = {id_: ids for ids in getattr(verdict.source, "together", ()) for id_ in ids}
    for problem in verdict.findings:
        if problem.node is None:
            key: Hashable = (problem.cause, problem.message)
            found[key] = Fault(problem, key, problems=[problem])
            continue
        nodes = [graph.nodes[id_] for id_ in together.get(problem.node, [problem.node])]
        groups = [nodes]
        if inner := next((node for node in nodes if node.scope.in_function), None):
            calls = (node for node in graph.nodes if node.function and not node.scope.in_function)
            groups = [[call] for call in calls if inner in within(call)]
        for group in groups:
            kinds = tuple(map(state.kind, group))
            traits = tuple(_traits(state, node) for node in group)
            key = (problem.stage, problem.cause if len(group) == 1 else "", kinds, traits)
            fault = found.setdefault(key, Fault(problem, key, kinds=kinds))
            fault.problems.append(problem)
            if (names := [node.output or "" for node in group]) not in fault.groups[-1:]:
                fault.groups.append(names)
    return list(found.values())


def _traits(state: State, node: Node) -> Hashable:
    """What else decides whether a rule applies: ranks, and which inputs are constants."""
    shapes = [shape_of(state.types.get(value)) for value in node.reads]
    fixed = [value.constant is not None or value in state.constants for value in node.reads]
    return tuple(None if shape is None else len(shape) for shape in shapes), tuple(fixed)


def members(
    state: State, fault: Fault, position: int, groups: Iterable[list[str]] | None = None
) -> list[Node]:
    names = {group[position] for group in (fault.groups if groups is None else groups)}
    return _matching(state, names, fault.kinds[position])


def _matching(state: State, names: set[str], kind: Hashable) -> list[Node]:
    nodes = (node for node in state.graph.nodes if node.output in names and not node.scope.in_function)
    return [node for node in nodes if state.kind(node) == kind]


def _only_passes_on(graph: Graph) -> bool:
    return all(node.op == "Identity" for node in graph.nodes)


def _demand_progress(problem: Problem, path: Path) -> None:
    """Only a node with several bad attributes may need one rule after another for the same cause."""
    for entry in path:
        if entry[:2] == (problem.op, problem.cause):
            if entry is not path[-1] and problem.cause != "attribute":
                raise Declined(f"it leads back to {problem.op}")
            if problem.cause not in ("attribute", "combination") or entry[2] in ("cast", "opset"):
                raise Declined("the node fails all the same")


def variants(state: State, fault: Fault) -> list[Fault]:
    """The fault split by sizes and constant indices, which can decide whether a rule applies."""

    def exactly(value: Value) -> Hashable:
        tensor = value.constant if value.constant is not None else state.constants.get(value)
        telling = isinstance(tensor, TensorProto) and not is_float(tensor.data_type)
        return shape_of(state.types.get(value)), telling and (tensor.raw_data, *tensor.int64_data)  # type: ignore[union-attr]

    found: dict[Hashable, Fault] = {}
    for node in members(state, fault, 0) if len(fault.kinds) == 1 else ():
        key = tuple(map(exactly, node.reads))
        found.setdefault(key, replace(fault, groups=[])).groups.append([node.output or ""])
    return list(found.values())[:_MAX_VARIANTS] if len(found) > 1 else []


class Stale(Exception):
    """The fault may be gone since it was found."""


class Search:
    def __init__(self, judge: Judge, rules: Registry) -> None:
        self.judge, self.rules = judge, rules
        self._for_pieces = judge.impatient()
        self._trials = 0

    def mend(
        self, state: State, fault: Fault, *, avoid: set[int], stale: bool = False, path: Path = ()
    ) -> tuple[State, list[Step]]:
        """Apply a recipe for `fault` that passes no opset in `avoid`. Declines with what was tried."""
        self._trials *= bool(path)
        reasons: dict[str, str] = {}
        if not fault.groups:
            recipes = self._for_whole(state, fault, reasons)
        else:
            recipes = self._for_nodes(state, fault, reasons, stale, path)
        for position, recipe in recipes:
            try:
                if any(move.opset in avoid for move, _ in recipe):
                    raise Declined("the model had that opset before, and other nodes failed there")
                return self._replay(state, fault, position, recipe)
            except Declined as reason:
                reasons[recipe[0][0].name] = str(reason)
        if fault.problem.cause == "ill-conditioned":
            raise Declined("the node is right, and only magnifies the rounding of those before it")
        guilty = members(state, fault, 0, fault.groups[:1]) if len(fault.kinds) == 1 else []
        raise Declined(why_not(reasons, next(iter(guilty), None), state.types, self.rules))

    def _for_whole(self, state: State, fault: Fault, reasons: dict[str, str]) -> Iterator[tuple[int, Recipe]]:
        for move in whole.moves(self.judge, state.graph, fault.problem):
            try:
                graph = self.apply(state, move, [], fault.problem.message).after.graph
                whole.confirm(self.judge, graph, fault.problem)
            except Declined as reason:
                reasons[move.name] = str(reason)
            else:
                yield 0, [(move, None)]

    def _for_nodes(
        self, state: State, fault: Fault, reasons: dict[str, str], stale: bool, path: Path
    ) -> Iterator[tuple[int, Recipe]]:
        places = range(len(fault.kinds))
        group = [
            node for position in places for node in members(state, fault, position, fault.groups[:1])[:1]
        ]
        if len(group) != len(places):
            raise Stale
        if not path and state.graph.live.isdisjoint(group):
            yield 0, [(whole.PRUNE, None)]
        piece, group = self._isolate(state, group, stale)
        problem = fault.problem
        options = [
            (i, move) for i, node in enumerate(group) for move in self._moves(piece, node, problem, path)
        ]
        for position, move in sorted(options, key=lambda option: len(group) > 1 and option[1].keeps_op):
            node = group[position]
            progress.report(f"Trying to mend {path[0][0] if path else node.op}")
            self._trials += 1
            if self._trials > MAX_TRIALS:
                reasons["search"] = f"it gave up after {MAX_TRIALS} trials"
                return
            step = None
            try:
                step = self.apply(piece, move, [node], problem.message)
                family = {member.output or "" for member in group} | step.added
                further = (*path, (node.op, "combination" if group[1:] else problem.cause, move.name))
                if piece is not state and move.rule and _only_passes_on(step.after.graph):
                    rest = []  # in the model, its readers will read its input
                    self._demand_equivalence(piece.after(step))
                else:
                    rest = self._settle(piece.after(step), family, further)
            except Declined as reason:
                if step or not move.keeps_op:  # a general means that does not apply explains nothing
                    reasons.setdefault(move.name, str(reason))
            else:
                yield position, [(move, fault.kinds[position]), *rest]

    def _moves(self, piece: State, node: Node, problem: Problem, path: Path) -> list[Move]:
        if problem.cause == "ill-conditioned" or len(path) >= MAX_DEPTH:
            return []
        computed = [value for value in node.reads if value.constant is None]
        foldable = any(value in piece.constants for value in computed) or not computed
        dtypes = dict.fromkeys(dtype_of(piece.types.get(value)) for value in node.reads)
        shifted = any(name == "opset" for *_, name in path)
        opsets = [] if shifted else self._opsets(piece, node)
        found = means.moves(self.rules, node, problem.cause, dtypes, foldable=foldable, opsets=opsets)
        return [move for move in found if not any((op, name) == (node.op, move.name) for op, _, name in path)]

    def _opsets(self, piece: State, node: Node) -> list[int]:
        if node.domain or not self.judge.predicts(piece.graph):
            return means.other_opsets(node)
        # A table can draw the line at any opset, and is cheap to ask.
        now = node.opset or 0

        def listed(opset: int) -> bool:
            rows = self.judge.backend.predict(whole.relabelled(piece.graph, opset=opset)) or ()
            return not any(row.node == node.id and row.cause in ("op", "opset") for row in rows)

        others = sorted(range(7, defs.onnx_opset_version() + 1), key=lambda opset: abs(opset - now))
        return [] if listed(now) else list(filter(listed, others))[:2]

    def _isolate(self, state: State, group: list[Node], stale: bool) -> tuple[State, list[Node]]:
        """The smallest model that shows the fault: the nodes alone if they fail so, else the whole."""
        graph = state.graph
        kept = {inner for node in group for inner in (node, *node.inner())}
        if all(node in kept or node.is_constant or node.scope.in_function for node in graph.nodes):
            return state, group
        piece = cut(graph, kept, types=state.types, constants=state.constants)
        given = {
            name: item for name, value in piece.inputs.items() if (item := state.value(value)) is not None
        }
        expected = None
        if state.expected and not any(node.op in RANDOM_OPS for node in kept):
            with contextlib.suppress(InputError):
                feeds = make_inputs(piece.graph, given)
                expected = Expected(piece.graph, feeds, state.expected.runners, self.judge.timeout)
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
            judge = self._for_pieces if len(state.graph.nodes) <= _SMALL else self.judge
            verdict = judge.verdict(state.graph, state.expected, state.floor, blame=blame)
            if not blame and (verdict.ran is False or verdict.matched is False):
                raise Declined("the result does not give the right numbers")
            own = [f for f in faults(state, verdict) if any(family.intersection(group) for group in f.groups)]
            if verdict.matched is False or (not own and verdict.findings):
                self._demand_equivalence(state)
            if not own:
                # What fails elsewhere is another fault's business, unless this is all that there is.
                alone = all(n.output in family or n.is_constant for n in state.graph.main.nodes)
                if alone and (verdict.findings or verdict.matched is False):
                    said = verdict.findings[0].message if verdict.findings else f"it is {verdict.gap}"
                    raise Declined(f"the result fails too: {said}")
                return recipe
            for fault in own:
                _demand_progress(fault.problem, path)
            fresh = state
            for fault in own:
                try:
                    state, steps = self.mend(state, fault, avoid=set(), stale=state is not fresh, path=path)
                except Stale:
                    continue
                except Declined:
                    raise Declined(f"it needs {fault.problem.op}, which fails too") from None
                recipe += [(step.move, step.kind) for step in steps]
                family |= {name for step in steps for name in step.added}
                if any(step.move.opset for step in steps):
                    path = (*path[:-1], ("", "", "opset"), path[-1])
                    break
        raise Declined("each rewrite needs yet another")

    def _demand_equivalence(self, state: State) -> None:
        """Tell a wrong rewrite from a right one that the backend gets wrong."""
        verdict = self.judge.on_reference(Verdict(), state.graph, state.expected, state.floor)
        if verdict.matched is False:
            raise Declined(f"it changes the numbers ({verdict.gap})")

    def _replay(self, state: State, fault: Fault, position: int, recipe: Recipe) -> tuple[State, list[Step]]:
        steps: list[Step] = []
        family = {group[position] for group in fault.groups} if fault.groups else set()
        why = fault.problem.message
        for move, kind in recipe:
            nodes = _matching(state, family, kind)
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
        if move.whole:
            made = edit.Edit(move.whole(graph))
        else:
            facts = state.facts
            fallbacks = partial(means.fallbacks, self.rules)
            if move.rule:
                made = edit.rewrite(graph, facts, nodes, move.rule, fallbacks)
            else:
                made = edit.shift(graph, facts, move.opset or 0, fallbacks)
        if made.graph.proto == graph.proto and not _only_passes_on(graph):
            raise Declined("it changes nothing")
        return Step.of(graph, made, move, nodes, why)
