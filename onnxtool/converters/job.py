"""One run of one converter: what it reads, where it writes, and what became of each node."""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.core import progress
from onnxtool.core.errors import Cancelled, ModelError, OnnxToolError, OutputError
from onnxtool.core.problems import Cause, Problem
from onnxtool.graph.index import Node
from onnxtool.model import Model

if TYPE_CHECKING:
    from onnxtool.converters.base import Converter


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


class Job:
    """What a converter works with. It reads `model` and writes to `path`."""

    path: Path  # the main file, or the folder of a converter without a suffix; set while `write` runs

    def __init__(self, converter: Converter, model: Model, options: Mapping[str, Any]) -> None:
        self.converter = converter
        self.model = model
        self.options = dict(options)  # every option of the converter, the defaults too
        self.mapped: dict[int, Mapped] = {}  # by node id
        self.notes: list[str] = []
        self.text: str | None = None  # the result as a person reads it, if it is text
        self.value: Any = None  # what `write` returned
        self.findings: list[Problem] = []
        self.error: BaseException | None = None
        self.files: list[Path] = []  # where they came to lie, the main one first

    def handle(self, node: Node, *args: Any) -> Any:
        """Call the node's handler with `args`, and return what it does. Text counts as what it produced."""
        progress.checkpoint()
        entry = self.converter.handler(self, node)
        if entry is None:
            raise ConversionError([self.converter.lack(self, node)])
        try:
            made = entry.handler(*args)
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


def explain(handler: str, error: Exception) -> tuple[Cause, str, str]:
    """The cause, message and detail of the problem for a handler that raised `error`."""
    if isinstance(error, Unsupported):
        return error.cause, str(error), ""
    said = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
    return "handler", f"The handler {handler} failed with {said}", "".join(traceback.format_exception(error))
