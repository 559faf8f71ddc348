"""A graph during the search, and its faults gathered by what one recipe can mend."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from onnx import TensorProto, TypeProto, helper

from onnxtool.core.problems import Problem
from onnxtool.diagnose.compare.excerpt import within
from onnxtool.experiment.closeness import onnx_dtype, type_tolerance
from onnxtool.graph.analysis.constants import computed_constants
from onnxtool.graph.analysis.guess import guess_types
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import DTYPES, dtype_of, is_float, shape_of
from onnxtool.repair.declared import believable
from onnxtool.repair.expected import Expected
from onnxtool.repair.judge import Verdict
from onnxtool.repair.step import Step
from onnxtool.rewrite import edit

_MAX_VARIANTS = 8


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
    return matching(state, names, fault.kinds[position])


def matching(state: State, names: set[str], kind: Hashable) -> list[Node]:
    nodes = (node for node in state.graph.nodes if node.output in names and not node.scope.in_function)
    return [node for node in nodes if state.kind(node) == kind]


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
