"""The interface behind which every runtime and compiler stands."""

from __future__ import annotations

import copy
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from onnxtool.backends.build import Build, Flags, split_flags
from onnxtool.backends.links import faulting_lines
from onnxtool.core import worker
from onnxtool.core.errors import BackendError
from onnxtool.core.problems import Cause, Problem
from onnxtool.core.process import Outcome
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

Feeds = Mapping[str, Any]


class Backend:
    """A runtime or compiler. A subclass needs `name` and `load`, and `execute` if it can run models.

    Those two hooks run in the worker process, so they may crash or hang. Import native libraries
    inside them.
    """

    name = "backend"
    formats: ClassVar[tuple[str, ...]] = ("onnx",)
    # Patterns in the backend's messages and the cause that each points to, for when no experiment tells.
    causes: ClassVar[tuple[tuple[str, Cause], ...]] = ()
    # It takes a tensor whose rank the model does not state for a scalar, so that healthy nodes fail on it.
    needs_ranks: ClassVar[bool] = False
    flags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # what to tell the user beside each verdict

    def load(self, path: Path) -> Any:
        """Compile the model at `path` and return what `execute` needs. Raise an exception to refuse it."""
        raise BackendError(f"{self.name} does not compile models.")

    def execute(self, loaded: Any, inputs: Feeds) -> dict[str, Any]:
        """Run a loaded model, and return its outputs by name."""
        raise BackendError(f"{self.name} does not run models.")

    def version(self) -> str:
        return ""

    def about(self) -> str:
        """A few words for `onnxtool backends`, such as the devices that were found."""
        return ""

    def why_unlisted(self) -> str:
        """Why a list of all backends does not try this one, if that would contact a service."""
        return ""

    def identity(self) -> str:
        """All that decides a verdict, as the key under which verdicts may be stored."""
        return f"{self.name} {self.version()} {shlex.join(self.flags)}".strip()

    def with_flags(self, flags: Flags) -> Self:
        """A copy that gives the compiler these flags too."""
        twin = copy.copy(self)
        twin.flags = (*self.flags, *split_flags(flags))
        return twin

    def prepare(self) -> None:
        """Raise `BackendError` if the backend cannot be used here."""

    def predict(self, graph: Graph) -> list[Problem] | None:
        """The problems according to a table; None if this backend is to be measured."""
        return None

    def attempt(self, graph: Graph, *, timeout: float | None, memory: int | None = None) -> Outcome:
        """Compile and throw the result away."""
        return worker.call(_attempt, self, graph, timeout=timeout, memory=memory)

    def run(
        self, graph: Graph, inputs: Feeds, *, timeout: float | None, memory: int | None = None
    ) -> Outcome:
        """Compile and run. The outcome's value holds the outputs by name."""
        return worker.call(_run, self, graph, inputs, timeout=timeout, memory=memory)

    def products(self, stem: str) -> list[str]:
        """What `build` is sure to write, the main file first, so that `compile` can refuse early."""
        return []

    def sources(self) -> list[Path]:
        """The user's files that this backend was read from, which no output may replace."""
        return []

    def is_product(self, suffix: str) -> bool:
        """Whether an `out` that ends in `suffix` names the file to make, not a folder."""
        return False

    def build(self, build: Build) -> Outcome:
        """Compile for `ot.compile`, and leave the files in `build.folder`."""
        return build.step(lambda timeout: self.attempt(build.graph, timeout=timeout))

    def blamed(self, build: Build, outcome: Outcome) -> list[Node]:
        """The nodes that a failed build's own words point at. Unlike `suspects`, the user is shown these."""
        return build.linked(faulting_lines(outcome))

    def reason(self, outcome: Outcome) -> str:
        """The line of a failure that says what went wrong."""
        lines = [line.strip() for line in outcome.text.splitlines() if line.strip()]
        return lines[-1] if lines else ""

    def suspects(self, graph: Graph, outcome: Outcome) -> list[Node]:
        """The nodes that a failure seems to name. They are only hints: errors name healthy nodes too."""
        words = set(re.findall(r"[^\s'\"(),<>]+", outcome.text[-100_000:]))
        words |= {word.rstrip(".:") for word in words}
        return [node for node in graph.nodes if node.name in words or node.output in words]

    def __repr__(self) -> str:
        return f"<Backend {self.name}>"


def _attempt(backend: Backend, graph: Graph) -> None:
    with graph.on_disk() as path:
        backend.load(path)


def _run(backend: Backend, graph: Graph, inputs: Feeds) -> dict[str, Any]:
    with graph.on_disk() as path:
        return backend.execute(backend.load(path), inputs)
