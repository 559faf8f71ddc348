"""The base of the backends that are programs: they take a file, and write files and a log."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.build import Build
from onnxtool.backends.links import faulting_lines
from onnxtool.core import cleanup
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node


class Program(Backend):
    """A subclass needs `build`, and `play` if it can run what it has built."""

    def trial(self, build: Build) -> Outcome:
        """The least work that tells whether the model compiles."""
        return self.build(build)

    def play(self, build: Build, inputs: Feeds) -> Outcome:
        """Build, and run the result."""
        return build.call(self.execute, None, inputs)

    def hints(self, build: Build, outcome: Outcome) -> list[Node]:
        """The nodes to try first after a failure."""
        return self.blamed(build, outcome)

    def attempt(self, graph: Graph, *, timeout: float | None, memory: int | None = None) -> Outcome:
        with _throwaway(graph, timeout, memory) as build:
            outcome = self.trial(build)
            # The log can be read only beside the files that it speaks of, and they are about to go.
            return replace(outcome, value=None if outcome.ok else [n.id for n in self.hints(build, outcome)])

    def run(
        self, graph: Graph, inputs: Feeds, *, timeout: float | None, memory: int | None = None
    ) -> Outcome:
        with _throwaway(graph, timeout, memory) as build:
            outcome = self.play(build, inputs)
            if outcome.ok:
                return outcome
            return replace(outcome, value=[node.id for node in self.hints(build, outcome)])

    def suspects(self, graph: Graph, outcome: Outcome) -> list[Node]:
        return [graph.nodes[number] for number in outcome.value or () if number < len(graph.nodes)]

    def reason(self, outcome: Outcome) -> str:
        if outcome.status in ("timeout", "memory"):
            return outcome.message
        lines = faulting_lines(outcome) or outcome.log.strip().rsplit("\n", 1)[-1:]
        return lines[0].strip()[:500] or outcome.message


@contextlib.contextmanager
def _throwaway(graph: Graph, timeout: float | None, memory: int | None) -> Iterator[Build]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(cleanup.scratch())

        def model() -> Path:
            path = stack.enter_context(graph.on_disk())
            build.aliases[str(path)] = "model.onnx"
            return path

        build = Build(graph, model, folder, timeout=timeout, memory=memory, throwaway=True)
        # Without the random names of folders, the same failure reads the same each time.
        build.aliases[str(folder / "_")[:-1]] = ""
        yield build


def stamp(program: str | Path) -> str:
    """Tells one build of a program from the next, which its version may not."""
    facts = Path(program).stat()
    return f"{program} {facts.st_size} {facts.st_mtime_ns}"
