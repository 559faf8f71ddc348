"""One run of one converter: what it reads, where it writes, and what became of each node."""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxtool.core import progress
from onnxtool.core.errors import Cancelled, ModelError, OnnxToolError, OutputError
from onnxtool.core.problems import Cause, Problem
from onnxtool.graph.index import Node
from onnxtool.model import Model
from onnxtool.rewrite.tensor import Declined


class Unsupported(Exception):
    """Raised by a handler that cannot express its node. The message is one sentence for the user."""

    def __init__(self, message: str, cause: Cause = "attribute") -> None:
        super().__init__(message)
        self.cause = cause


class ConversionError(OnnxToolError):
    """A conversion cannot go on. `convert` turns this into a result; `findings` are its problems."""

    def __init__(self, findings: Iterable[Problem]) -> None:
        self.findings = list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(
            problem.message
            if problem.node is None
            else f"{problem.name or problem.output or problem.node} ({problem.op}): {problem.message}"
            for problem in self.findings
        )


@dataclass
class Mapped:
    """The handler that took a node, and what it made of it, as text."""

    handler: str
    produced: str = ""
    nodes: list[str] = field(default_factory=list)  # the labels of those it became, if the result is a model


class Job:
    """What a converter works with. It reads `model` and writes to `path`."""

    path: Path  # the main file, or the folder of a converter without a suffix; set while `write` runs

    def __init__(self, converter: Any, model: Model, options: Mapping[str, Any]) -> None:
        self.converter = converter  # a `Converter`, whose methods take jobs
        self.model = model
        self.input: Path | None = None  # in a chain, what the converter before this one wrote
        self.options = dict(options)  # every option of the converter, the defaults too
        self.mapped: dict[int, Mapped] = {}  # by node id
        self.notes: list[str] = []
        self.outcome = ""  # what the headline says of the result, such as "in float16"
        self.untested = ""  # what the headline must add, such as "its numbers were not tested"
        self.text: str | None = None  # the result as a person reads it, if it is text
        self.value: Any = None  # what `write` returned
        self.findings: list[Problem] = []
        self.error: BaseException | None = None
        self.files: list[Path] = []  # where they came to lie, the main one first

    def handle(self, node: Node, /, *args: Any, **keywords: Any) -> Any:
        """Call a node's handler with `args`, or else with the node. Text that it returns is recorded."""
        progress.checkpoint()
        entry = self.converter.handler(self, node)
        if entry is None:
            raise ConversionError([self.converter.lack(self, node)])
        try:
            made = entry.handler(*(args or [node]), **keywords)
        except (Cancelled, ConversionError, ModelError, OutputError):
            raise
        except Exception as error:
            cause, message, detail = explain(entry.name, error)
            raise ConversionError([node.problem("convert", cause, message, detail)]) from error
        self.mapped[node.id] = Mapped(entry.name, made if isinstance(made, str) else "")
        return made

    def record(self, node: Node, produced: str, *, handler: str = "") -> None:
        """Say what a node became. Name a `handler` for a node that did not go through `handle`."""
        earlier = self.mapped.get(node.id)
        self.mapped[node.id] = Mapped(handler or (earlier.handler if earlier else ""), produced)

    def link(self, node: Node, label: str, line: str, *, handler: str = "") -> None:
        """Add a node of the resulting model, with a line that shows it, to what `node` became."""
        mapped = self.mapped.setdefault(node.id, Mapped(handler))
        mapped.nodes.append(label)
        mapped.produced += "\n" * bool(mapped.produced) + line


def explain(handler: str, error: Exception) -> tuple[Cause, str, str]:
    """The cause, message and detail of the problem for a handler that raised `error`."""
    if isinstance(error, Unsupported):
        return error.cause, str(error), ""
    if isinstance(error, Declined):
        return error.cause, f"The handler {handler} cannot build its nodes: {error}.", ""
    said = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
    return "handler", f"The handler {handler} failed with {said}", "".join(traceback.format_exception(error))
