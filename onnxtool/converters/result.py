"""What `convert` returns."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onnxtool.converters.job import Job
from onnxtool.core import wiring
from onnxtool.core.display import count
from onnxtool.core.result import Result
from onnxtool.draw.cards import clip
from onnxtool.graph.io.source import FileSource
from onnxtool.model import Model, load

if TYPE_CHECKING:
    import pandas as pd

MODEL_FORMATS = ("onnx", "openvino")
_STATUSES = ("missing", "failed", "mapped", "waiting", "skipped", "unused")
_SHOWN_LINES = 400
_SHOWN_WIDTH = 300


class ConvertResult(Result):
    """`ok`, `problems`, the `files` written, the `ops` mapped, and the outcome as `model` or `text`.

    In a chain of converters this describes the last one that ran, and `earlier` holds the others' results.
    """

    def __init__(self, job: Job) -> None:
        ok = not job.findings
        guilty = len({problem.node for problem in job.findings} - {None})
        tally = f": {count(guilty, 'node')} at fault" if guilty else ""
        if ok and job.mapped:
            kinds = {job.model.graph.nodes[number].op for number in job.mapped}
            tally = f": {count(len(job.mapped), 'node')} of {count(len(kinds), 'op')} mapped"
        verdict = "was converted" if ok else "cannot be converted"
        headline = f"{job.model.name} {verdict} to {job.converter.target}{job.outcome if ok else ''}{tally}"
        if ok and job.untested:
            headline += f", but {job.untested}"
        super().__init__(ok, headline, job.findings, job.notes)
        self.job = job
        self.source = job.model  # `problems` and `nodes` hold the ids of this model's nodes
        self.target = job.converter.target
        self.files = job.files
        self._written = [FileSource(file) for file in job.files] if self.target in MODEL_FORMATS else []
        self.text = job.text if ok else None
        self.error = job.error  # what a failing handler raised
        self.earlier: list[ConvertResult] = []

    @cached_property
    def model(self) -> Model | None:
        """The converted model, if the target is a format that `load` opens."""
        unchanged = [file.local() for file in self._written]  # a later conversion must not pass for this one
        return load(unchanged[0]) if unchanged else None

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """A row per mapped node: its handler, and what that produced."""
        import pandas as pd

        nodes = self.source.graph.nodes
        rows = [
            (number, nodes[number].name, nodes[number].op, mapped.handler, mapped.produced)
            for number, mapped in sorted(self.job.mapped.items())
        ]
        return pd.DataFrame(rows, columns=["node", "name", "op", "handler", "produced"])

    @cached_property
    def ops(self) -> pd.DataFrame:
        """How many nodes of each op were mapped, and by which handler; most first."""
        import pandas as pd

        return pd.DataFrame(self._counts(), columns=["op", "handler", "count"])

    @cached_property
    def coverage(self) -> pd.DataFrame:
        """The handler table against this model: `missing` and `failed` first, `unused` last."""
        import pandas as pd

        counts = Counter((node.op, *self.status(node.id)) for node in self.source.graph.nodes)
        used = {(op, handler) for op, handler, _ in counts}
        for entry in self.job.converter.handlers or ():
            if (entry.op, entry.name) not in used:
                counts[entry.op, entry.name, "unused"] = 0
        rows = [(op, number, handler, status) for (op, handler, status), number in counts.items()]
        rows.sort(key=lambda row: (_STATUSES.index(row[3]), -row[1], row[0]))
        return pd.DataFrame(rows, columns=["op", "nodes", "handler", "status"])

    def status(self, node: int) -> tuple[str, str]:
        """The name of a node's handler, if it has one, and how far the node got."""
        mapped = self.job.mapped.get(node)
        entry = None if mapped else self.job.converter.handler(self.job, self.source.graph.nodes[node])
        name = mapped.handler if mapped else entry.name if entry else ""
        if node in self._causes:
            return name, "missing" if not name and self._causes[node] in ("op", "opset") else "failed"
        return name, "mapped" if mapped else "skipped" if self.ok else "waiting"

    @cached_property
    def _causes(self) -> dict[int | None, str]:
        return {problem.node: problem.cause for problem in self.findings}

    def _counts(self) -> list[tuple[str, str, int]]:
        nodes = self.source.graph.nodes
        counts = Counter((nodes[number].op, mapped.handler) for number, mapped in self.job.mapped.items())
        return sorted(((*key, number) for key, number in counts.items()), key=lambda row: (-row[2], row))

    def explore(self) -> Any:
        """The widget: source and result side by side, with the handlers."""
        return wiring.view_of(self, kind=ConvertResult)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "model": self.source.name,
            "target": self.target,
            "converters": [result.job.converter.name for result in (*self.earlier, self)],
            "files": [str(file) for file in self.files],
            "ops": [{"op": op, "handler": name, "count": number} for op, name, number in self._counts()],
        }

    def _tables(self) -> list[pd.DataFrame]:
        return [self.ops] if self.ok and self.job.mapped else super()._tables()

    def _texts(self) -> dict[str, str]:
        if not self.text:
            return dict(zip(["Details"], super()._texts().values(), strict=False))
        lines = [clip(line, _SHOWN_WIDTH) for line in self.text.splitlines()]
        more = [f"… and {len(lines) - _SHOWN_LINES:,} more lines in `.text`"] if lines[_SHOWN_LINES:] else []
        return {"The converted text": "\n".join(lines[:_SHOWN_LINES] + more)}
