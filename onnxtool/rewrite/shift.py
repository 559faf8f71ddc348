"""A whole model at another opset, with the built-in rules for the ops that this opset lacks."""

from functools import partial

from onnxtool.graph.analysis.constants import computed_constants
from onnxtool.graph.analysis.declared import believable
from onnxtool.graph.graph import Graph
from onnxtool.rewrite import edit, moves
from onnxtool.rewrite.rules import rules


def at_opset(graph: Graph, opset: int) -> edit.Edit:
    """`graph` must be sorted. Raises `Declined`."""
    believed = believable(graph)
    facts = edit.Facts.of(believed.types, computed_constants(believed, believed.types))
    return edit.shift(graph, facts, opset, partial(moves.fallbacks, rules))
