"""The interface behind which every converter stands."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

from onnxtool.backends.base import Backend
from onnxtool.converters.job import Job
from onnxtool.converters.result import ConvertResult
from onnxtool.core.problems import Problem
from onnxtool.core.registry import Entry, Registry
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node
from onnxtool.model import Model


class Converter(Backend):
    """Turns a model in one of `formats` into `target`. A subclass needs `name`, `target` and `write`.

    It is a backend too: `check(model, converter)` reports what `survey` finds, and writes nothing.
    """

    name = "converter"
    target = ""
    suffix = ""  # of the main file; without one, the output is a folder
    handlers: Registry | None = None  # None for a converter that does not go node by node
    result_type: ClassVar[type[ConvertResult]] = ConvertResult

    # Declared as an attribute so that each subclass may have options of its own in the signature.
    write: Callable[..., Any]
    """`write(job, *, option=default, ...)` converts `job.model` and writes to `job.path` and beside it.

    Its keyword-only parameters are the converter's options, in `convert` and on the command line, where
    `Annotated[int, "help"]` gives the type and the help. Raise `ConversionError` to refuse the model.
    """

    def read(self, source: Any) -> Model | None:
        """Open a source in a format that `load` does not know; None if it is not this converter's."""
        return None

    def beside(self, stem: str) -> list[str]:
        """The files that `write` makes besides the main one, so that what is in their way is found early."""
        return []

    def recognize(self, folder: Path) -> list[Path]:
        """The files in `folder` that show by their content that this converter wrote them as they are."""
        return []

    def survey(self, job: Job) -> list[Problem]:
        """Everything that is known to stop the conversion before it starts."""
        if self.handlers is None:
            return []
        return [self.lack(job, node) for node in self.nodes(job) if not self.handler(job, node)]

    def nodes(self, job: Job) -> Iterable[Node]:
        """The nodes that need a handler."""
        return job.model.graph.nodes

    def key(self, job: Job, node: Node) -> tuple[str, str, int | None]:
        """The op, domain and opset under which a node's handler is looked up."""
        return node.op, node.domain, node.opset

    def handler(self, job: Job, node: Node) -> Entry | None:
        return self.handlers.find(*self.key(job, node)) if self.handlers else None

    def lack(self, job: Job, node: Node) -> Problem:
        """The problem of a node that has no handler."""
        op, domain, opset = self.key(job, node)
        label = f"{domain}.{op}" if domain else op
        if later := self.handlers.candidates(op, domain) if self.handlers else []:
            message = f"{self.name} handles {label} from opset {later[-1].since} on, not at opset {opset}."
            return node.problem("convert", "opset", message, evidence="table")
        remedy = " It is a local function, which `fix` can write out." if node.function else ""
        message = f"{self.name} has no handler for {label}.{remedy}"
        return node.problem("convert", "op", message, evidence="table")

    def defaults(self) -> dict[str, Any]:
        """The options by name, with their defaults; `inspect.Parameter.empty` for one that must be given."""
        parameters = inspect.signature(self.write).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    def identity(self) -> str:
        """Changes with the handlers, so that a stored verdict does not outlive them."""
        digest = hashlib.sha256()
        for entry in sorted(self.handlers or (), key=lambda entry: (entry.op, entry.domain, entry.since)):
            digest.update(repr((entry.op, entry.domain, entry.since, entry.name)).encode())
            if code := getattr(entry.handler, "__code__", None):
                plain = [item for item in code.co_consts if isinstance(item, str | int | float)]
                digest.update(code.co_code + repr((code.co_names, plain)).encode())
        return f"{super().identity()} {digest.hexdigest()[:12]}"

    def is_product(self, suffix: str) -> bool:
        return bool(self.suffix and suffix)

    @property
    def predicts(self) -> bool:
        return True

    def predict(self, graph: Graph) -> list[Problem]:
        return self.survey(Job(self, Model(graph), self.defaults()))

    def __repr__(self) -> str:
        return f"<Converter {self.name}: {' or '.join(self.formats)} to {self.target}>"
