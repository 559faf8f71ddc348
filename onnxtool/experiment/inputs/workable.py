"""Inputs for a whole model, whose made-up sizes are tried on the reference first."""

from typing import Any

from onnxtool.backends.references import references
from onnxtool.core import progress
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.graph.graph import Graph
from onnxtool.graph.types import shape_text

# Exporters leave sizes open that a table of positions, or a dense layer, has in fact fixed.
_SIDES_BY_RANK = {4: (224, 256, 384, 512, 640, 32, 28), 3: (3000, 128, 512)}


def workable_inputs(
    graph: Graph, given: Any, seed: int, timeout: float | None
) -> tuple[dict[str, Any], list[str]]:
    """`make_inputs`, with larger images or spectrograms if the model needs them, and a note if it did."""
    feeds = make_inputs(graph, given, seed=seed)
    probe = make_inputs(graph, given, seed=seed, side=1)
    free = [name for name in feeds if getattr(feeds[name], "shape", ()) != getattr(probe[name], "shape", ())]
    sides = _SIDES_BY_RANK.get(max((feeds[name].ndim for name in free), default=0))
    if not sides:
        return feeds, []
    runner = references(None, graph)[0]
    with progress.unlogged():
        progress.report("Trying the made-up inputs")
        if runner.run(graph, feeds, timeout=timeout).ok or not runner.attempt(graph, timeout=timeout).ok:
            return feeds, []
        for side in sides:
            other = make_inputs(graph, given, seed=seed, side=side)
            if runner.run(graph, other, timeout=timeout).ok:
                failed, chosen = (shape_text(each[free[0]].shape) for each in (feeds, other))
                return other, [
                    f"The model leaves sizes of {free[0]} open, but fails at {failed} even on the reference. "
                    f"It was given {chosen}."
                ]
    return feeds, []
