"""The right outputs of a whole model, for callers that need no `Setup`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onnxtool.backends.base import Feeds
from onnxtool.backends.references import references
from onnxtool.core import progress
from onnxtool.experiment.trials import Trials
from onnxtool.graph.graph import Graph


@dataclass(frozen=True)
class Answer:
    """The `outputs` by name and the `reference` that gave them; None and "" if none could."""

    outputs: dict[str, Any] | None
    reference: str
    failures: dict[str, str]  # why each reference before it failed


def run_reference(graph: Graph, inputs: Feeds, reference: Any = None, trials: Trials | None = None) -> Answer:
    """Run `graph` on the first reference that can, under the limits of `trials`."""
    failures: dict[str, str] = {}
    for runner in references(reference, graph):
        with progress.unlogged():
            outcome = (trials.on(runner) if trials else Trials(runner)).run(graph, inputs)
        if outcome.ok:
            return Answer(outcome.value, runner.name, failures)
        failures[runner.name] = runner.reason(outcome)
    return Answer(None, "", failures)
