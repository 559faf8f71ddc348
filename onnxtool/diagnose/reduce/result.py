"""What `reduce` returns."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from onnxtool.core import files
from onnxtool.core.display import byte_size, count, html_card, html_details, printable
from onnxtool.diagnose.reduce import anonymize, remarks, saving
from onnxtool.diagnose.reduce.bug_report import write_description, write_report
from onnxtool.experiment.failing_piece import FailingPiece
from onnxtool.experiment.fault import Fault
from onnxtool.experiment.result import FaultsResult
from onnxtool.experiment.setup import Setup
from onnxtool.graph import walk
from onnxtool.graph.types import tensor_bytes
from onnxtool.model import Model

if TYPE_CHECKING:
    import pandas as pd

Values = Literal["random", "original", "withheld"]

_VALUES = {
    "random": "Weights and inputs are random, over about the real ranges. Shapes and settings are real.",
    "original": "Any weights are those of the original model, and the inputs may be real too.",
}
_FAILS = {"numbers": "gives wrong numbers for", "run": "fails to run"}


class Reproducer:
    """A small `model` that shows one fault on `inputs`, with the backend's `log` of that.

    `findings` speak of the nodes of the original model. `weights` is "original", "random" or "none".
    `expected` holds the reference's outputs, if the fault is in the numbers. `withheld` says that only
    your own values show the fault: they are in this object, but `save` writes a description without them.
    """

    def __init__(self, piece: FailingPiece, fault: Fault, setup: Setup, weights: str, values: Values) -> None:
        self._piece, self._backend, self._protect = piece, setup.backend, setup.model.graph.files
        self.model = Model(piece.graph)
        self.inputs = piece.inputs
        self.expected = piece.expected
        self.log = piece.log
        self.findings = fault.rows()
        self.weights = weights
        self.withheld = values == "withheld"
        self._fault, self._values = fault, values

    def save(self, folder: files.PathLike) -> list[Path]:
        """Write a folder fit for a bug report: the model, inputs, a script, versions and the log."""
        return saving.save({"": self._write}, folder, self._protect)

    def _write(self, folder: Path) -> None:
        summary = f"{self._backend.name}: {self._summary()}"
        if self.withheld:
            graph = anonymize.with_random_weights(remarks.without_remarks(self._piece.graph)[0])
            write_description(folder, graph, summary, self._backend)
        else:
            write_report(folder, self._piece, summary, self._backend, _VALUES[self._values])

    def _summary(self) -> str:
        """The fault's message, unless that may quote or measure the real values."""
        fault = self._fault
        same_words = fault.piece is not None and fault.piece.log == self.log and not self.withheld
        quotes = fault.stage in _FAILS or (fault.cause == "attribute" and self.weights != "none")
        if self._values == "original" or (same_words and not quotes):
            return fault.message
        ops = ", ".join(dict.fromkeys(node.op for node in fault.nodes)) or "this model"
        refuses = "falls back on" if fault.stage == "placement" else "fails to compile"
        return f"It {_FAILS.get(fault.stage, refuses)} {ops}."

    def __repr__(self) -> str:
        return f"<Reproducer of {printable(self._title())}>"

    def _title(self) -> str:
        return f"{count(len(self.model.graph.nodes), 'node')}: {self.findings[0].message}"

    def _repr_html_(self) -> str:
        parts = html_details("Model", self.model.text()), html_details("Log", self.log)
        return html_card(self._title(), *parts)


class ReduceResult(FaultsResult):
    """A reproducer per fault in `reproducers`; `model` is the first one's. `ok` says that nothing fails."""

    def __init__(
        self, setup: Setup, faults: list[Fault], made: list[Reproducer], notes: list[str], *, ran: bool
    ) -> None:
        if faults:
            tail = f": {count(len(made), 'reproducer')}"
            if withheld := sum(reproducer.withheld for reproducer in made):
                tail += f", {withheld} of which cannot be shared without your own values"
            super().__init__(setup, faults, "fails on", notes, tail)
        else:
            claim = "does not fail on" if ran else "compiles on"
            super().__init__(setup, faults, claim, notes, ", so there is nothing to reduce")
        self.reproducers = made
        self.model = made[0].model if made else None
        self.files: list[Path] = []
        self._protect = setup.model.graph.files

    def save(self, folder: files.PathLike) -> list[Path]:
        """Write the bug report into `folder`; if there are several, each into a numbered folder there."""
        names = [re.sub(r"[^A-Za-z0-9]+", "_", r.findings[0].op or "model")[:40] for r in self.reproducers]
        places = [f"{number}-{name}" * (len(names) > 1) for number, name in enumerate(names, 1)]
        writers = {place: r._write for place, r in zip(places, self.reproducers, strict=True)}
        self.files = saving.save(writers, folder, self._protect)
        return self.files

    def to_dict(self) -> dict[str, Any]:
        made = [
            {
                "nodes": len(r.model.graph.nodes),
                "weights": r.weights,
                "withheld": r.withheld,
                "problems": [row.to_dict() for row in r.findings],
            }
            for r in self.reproducers
        ]
        return super().to_dict() | {"files": list(map(str, self.files)), "reproducers": made}

    def _tables(self) -> list[pd.DataFrame]:
        import pandas as pd

        def row(number: int, made: Reproducer) -> tuple[Any, ...]:
            graph, problem = made.model.graph, made.findings[0]
            ops = ", ".join(node.op for node in graph.nodes[:4]) + ", …" * (len(graph.nodes) > 4)
            size = sum(map(tensor_bytes, walk.tensors(graph.proto)))
            weights = "none" if made.weights == "none" else f"{byte_size(size)}, {made.weights}"
            return number, len(graph.nodes), ops, weights, problem.stage, problem.message

        rows = [row(*item) for item in enumerate(self.reproducers, 1)]
        tables = [pd.DataFrame(rows, columns=["#", "nodes", "ops", "weights", "stage", "message"])]
        if folders := [str(path.parent) for path in self.files if path.name == "README.md"]:
            tables.append(pd.DataFrame({"written to": folders}))
        return tables if rows else super()._tables()

    def _texts(self) -> dict[str, str]:
        return {
            f"Reproducer {n}": f"{r.model.text()}\n\n{r.log}" for n, r in enumerate(self.reproducers[:20], 1)
        }
