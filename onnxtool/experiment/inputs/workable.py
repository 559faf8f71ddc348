"""Inputs for a whole model, whose made-up sizes are tried on the reference first."""

from typing import Any

from onnxtool.core import progress
from onnxtool.experiment.inputs.seeded import completed, free_images
from onnxtool.experiment.trials import Trials
from onnxtool.graph.graph import Graph
from onnxtool.graph.types import shape_text

# Exporters leave sizes open that a table of positions, or a dense layer, has in fact fixed.
_SIDES_BY_RANK = {4: (224, 256, 384, 512, 640, 32, 28), 3: (3000, 128, 512)}


def workable_inputs(
    graph: Graph, given: dict[str, Any], seed: int, reference: Trials
) -> tuple[dict[str, Any], list[str]]:
    """`make_inputs`, with larger images or spectrograms if the model needs them, and a note if it did."""
    feeds, free = completed(graph, given, seed), free_images(graph, given)
    sides = _SIDES_BY_RANK.get(max(free.values(), default=0))
    if not sides:
        return feeds, []
    first = next(iter(free))
    with progress.unlogged():
        progress.report("Trying the made-up inputs")
        if reference.run(graph, feeds).ok or not reference.compile(graph).ok:
            return feeds, []
        for side in sides:
            other = completed(graph, given, seed, side)
            if reference.run(graph, other).ok:
                failed, chosen = (shape_text(each[first].shape) for each in (feeds, other))
                return other, [
                    f"The model leaves sizes of {first} open, but fails at {failed} even on the reference. "
                    f"It was given {chosen}."
                ]
    return feeds, []
