"""Applies a move to a graph, and a recipe that worked on a piece to the whole model."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from onnxtool.core.registry import Registry
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.repair.state import State, Task, matching
from onnxtool.repair.step import Step
from onnxtool.rewrite import edit, moves
from onnxtool.rewrite.moves import Move
from onnxtool.rewrite.tensor import Declined

Recipe = list[tuple[Move, Hashable]]  # each move with the kind of node that it is for
Mended = tuple[State, list[Step]]


def only_passes_on(graph: Graph) -> bool:
    return all(node.op == "Identity" for node in graph.nodes)


def applied(rules: Registry, state: State, move: Move, nodes: list[Node], why: str) -> Step:
    graph = state.graph
    if move.reach and not (nodes := list(move.reach(graph, state.types, nodes))):
        raise Declined("the nodes around it are not those that the rule is for")
    if move.whole:
        made = edit.Edit(move.whole(graph))
    else:
        facts = state.facts
        fallbacks = partial(moves.fallbacks, rules)
        if move.rule:
            made = edit.rewrite(graph, facts, nodes, move.rule, fallbacks)
        else:
            made = edit.shift(graph, facts, move.opset or 0, fallbacks)
    if made.graph.proto == graph.proto and not only_passes_on(graph):
        raise Declined("it changes nothing")
    return Step.of(graph, made, move, nodes, why)


def replayed(rules: Registry, state: State, task: Task, position: int, recipe: Recipe) -> Mended:
    steps: list[Step] = []
    family = {group[position] for group in task.groups} if task.groups else set()
    why = task.fault.message
    for move, kind in recipe:
        nodes = matching(state, family, kind)
        if move.rule and not nodes:
            continue  # the piece had a node that the model's own constants make needless
        if steps and nodes:
            why = f"An earlier step leaves {nodes[0].op}, which fails too."
        steps.append(replace(applied(rules, state, move, nodes, why), kind=kind))
        family |= steps[-1].added
        state = state.after(steps[-1])
    if not steps:
        raise Declined("it finds nothing to change")
    return state, steps
