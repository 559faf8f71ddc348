"""A graph during the search, and its faults gathered by what one recipe can mend."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from onnx import TensorProto, TypeProto, helper

from onnxtool.experiment.closeness import onnx_dtype
from onnxtool.experiment.fault import Fault
from onnxtool.graph.analysis.constants import computed_constants
from onnxtool.graph.analysis.declared import believable
from onnxtool.graph.analysis.guess import guess_types
from onnxtool.graph.cut import Piece, cut
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node, Value
from onnxtool.graph.types import dtype_of, is_float, shape_of
from onnxtool.repair.expected import Expected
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
        return edit.Facts.of(self.types, self.constants)

    def cut(self, nodes: Iterable[Node]) -> Piece:
        return cut(self.graph, nodes, types=self.types, constants=self.constants)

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
        return State(step.after.graph, step.expected or self.expected, max(self.floor, step.loss[1]))


@dataclass
class Task:
    """Alike faults, which one recipe can mend. A group is a guilty node, or several that fail together."""

    fault: Fault  # the first
    key: Hashable
    groups: list[list[str]] = field(default_factory=list)  # of nodes by their first outputs, which edits keep
    kinds: tuple[Hashable, ...] = ()
    faults: list[Fault] = field(default_factory=list)

    @property
    def subject(self) -> str:
        return self.fault.nodes[0].op if self.fault.nodes else "the model"


def tasks(state: State, faults: Iterable[Fault]) -> list[Task]:
    found: dict[Hashable, Task] = {}
    for fault in faults:
        if not fault.nodes:
            key: Hashable = (fault.cause, fault.message)
            found[key] = Task(fault, key, faults=[fault])
            continue
        groups = [list(fault.nodes)]
        if inner := next((node for node in fault.nodes if node.scope.in_function), None):
            calls = (node for node in state.graph.nodes if node.function and not node.scope.in_function)
            groups = [[call] for call in calls if inner in call.within()]
        for group in groups:
            kinds = tuple(map(state.kind, group))
            traits = tuple(_traits(state, node) for node in group)
            key = (fault.stage, fault.cause if len(group) == 1 else "", kinds, traits)
            task = found.setdefault(key, Task(fault, key, kinds=kinds))
            task.faults.append(fault)
            if (names := [node.output or "" for node in group]) not in task.groups[-1:]:
                task.groups.append(names)
    return list(found.values())


def _traits(state: State, node: Node) -> Hashable:
    """What else decides whether a rule applies: ranks, and which inputs are constants."""
    shapes = [shape_of(state.types.get(value)) for value in node.reads]
    fixed = [value.constant is not None or value in state.constants for value in node.reads]
    return tuple(None if shape is None else len(shape) for shape in shapes), tuple(fixed)


def members(state: State, task: Task, position: int, groups: Iterable[list[str]] | None = None) -> list[Node]:
    names = {group[position] for group in (task.groups if groups is None else groups)}
    return matching(state, names, task.kinds[position])


def matching(state: State, names: set[str], kind: Hashable) -> list[Node]:
    nodes = (node for node in state.graph.nodes if node.output in names and not node.scope.in_function)
    return [node for node in nodes if state.kind(node) == kind]


def variants(state: State, task: Task) -> list[Task]:
    """The task split by sizes and constant indices, which can decide whether a rule applies."""

    def exactly(value: Value) -> Hashable:
        tensor = value.constant if value.constant is not None else state.constants.get(value)
        telling = isinstance(tensor, TensorProto) and not is_float(tensor.data_type)
        return shape_of(state.types.get(value)), telling and (tensor.raw_data, *tensor.int64_data)  # type: ignore[union-attr]

    found: dict[Hashable, Task] = {}
    for node in members(state, task, 0) if len(task.kinds) == 1 else ():
        key = tuple(map(exactly, node.reads))
        found.setdefault(key, replace(task, groups=[])).groups.append([node.output or ""])
    return list(found.values())[:_MAX_VARIANTS] if len(found) > 1 else []
