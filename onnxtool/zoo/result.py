"""What `sweep` returns."""

from __future__ import annotations

import glob
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.core import wiring
from onnxtool.core.display import count
from onnxtool.core.files import PathLike
from onnxtool.core.problems import Problem
from onnxtool.core.result import JSON_VERSION, Result
from onnxtool.model import Model
from onnxtool.zoo import layout, reports, tally
from onnxtool.zoo.find import choose_one
from onnxtool.zoo.records import COLUMNS, Row
from onnxtool.zoo.saving import ReportFolder, read_for

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS = 15


class Reported(Result):
    """A result that can be written as reports."""

    def __init__(
        self, rows: list[Row], backends: Mapping[str, str], headline: str, notes: Iterable[str]
    ) -> None:
        self.rows = rows  # for onnxtool's own parts; not part of the public contract
        self.backends = dict(backends)  # the version of each
        self.files: list[Path] = []
        problems = [_problem(row) for row in rows if row.verdict.ok is False]
        predictions = [
            f"The verdicts for {name} are predictions from a table." for name in tally.predicted(rows)
        ]
        super().__init__(not problems, headline, problems, [*notes, *predictions])

    def markdown(self) -> str:
        return "".join(reports.markdown(self._document()))

    def save(self, path: PathLike) -> Path:
        """Write the report that the suffix names: .md, .html, .json, or .csv (the main table)."""
        return reports.save(
            path, self._document(), read_for([r.entry for r in self.rows], [r.target for r in self.rows])
        )

    def to_dict(self) -> dict[str, Any]:
        return reports.plain(self._document())

    def _save_all(self, folder: ReportFolder) -> None:
        self.files = folder.save(self._document())

    def _head(self) -> dict[str, Any]:
        return {"format_version": JSON_VERSION, "ok": self.ok, "headline": self.headline, "notes": self.notes}

    def _document(self) -> reports.Document:
        raise NotImplementedError


class SweepResult(Reported):
    """The tables `models`, `ops`, `totals` and `priorities`. `ok` says that no model failed."""

    def __init__(
        self,
        rows: list[Row],
        backends: Mapping[str, str],
        *,
        skipped: Iterable[str] = (),
        reused: int = 0,
        downloads: Path | None = None,
    ) -> None:
        self.skipped = list(skipped)
        self.reused = reused
        self.downloads = downloads
        self._columns = {
            "models": COLUMNS,
            "ops": ["op", "models", *backends],
            "totals": ["backend", "version", *tally.TOTALS],
            "priorities": ["backend", "step", "op", "unblocks", "compiled_after", "blocks", "causes"],
        }
        self._ops = tally.ops(rows, backends)
        self._totals = tally.totals(rows, backends)
        self._priorities = tally.priorities(rows, backends)
        super().__init__(rows, backends, _headline(rows, backends, len(self._ops)), self._notes(rows))

    def _notes(self, rows: list[Row]) -> Iterable[str]:
        if self.skipped:
            yield f"Skipped {count(len(self.skipped), 'deprecated model')} (opset 3 or lower)."
        if untried := sorted({row.backend for row in rows if row.backend and row.verdict.ok is None}):
            yield f"Only the structure was read, so nothing was tried on {', '.join(untried)}."
        if self.reused:
            yield f"Took {count(self.reused, 'result')} from an earlier sweep."
        if self.downloads and glob.glob("*", root_dir=self.downloads):
            yield f"The downloads are kept in {self.downloads}."

    @cached_property
    def models(self) -> pd.DataFrame:
        """A row per model and backend."""
        table = frame((row.to_dict() for row in self.rows), COLUMNS)
        return table.astype({"ok": "boolean", "nodes": "Int64", "opset": "Int64"})

    @cached_property
    def ops(self) -> pd.DataFrame:
        """A row per op: how many models use it, most first, and its status on each backend."""
        return frame(self._ops, self._columns["ops"])

    @cached_property
    def totals(self) -> pd.DataFrame:
        """A row per backend."""
        return frame(self._totals, self._columns["totals"])

    @cached_property
    def priorities(self) -> pd.DataFrame:
        """For each backend, the order in which to implement missing ops so as to unblock the most models."""
        return frame(self._priorities, self._columns["priorities"])

    def load(self, model: str) -> Model:
        """Open one of the models by its name, fetching it if need be."""
        return choose_one([row.entry for row in self.rows], model).open(self.downloads)

    def explore(self) -> Any:
        """The dashboard."""
        return wiring.view_of(self)

    def _document(self) -> reports.Document:
        tables = {
            "models": lambda: (row.to_dict() for row in self.rows),
            "ops": lambda: self._ops,
            "totals": lambda: self._totals,
            "priorities": lambda: self._priorities,
        }
        sections = partial(
            layout.sections, self.rows, self._ops, self._totals, self._priorities, self.skipped
        )
        return reports.Document(self._head() | {"skipped": self.skipped}, tables, sections, self._columns)

    def _tables(self) -> list[pd.DataFrame]:
        failed = [row for row in self.rows if row.verdict.ok is False]
        faults = frame(
            (row.to_dict() for row in failed[:_SHOWN_ROWS]), ["model", "backend", "status", "error"]
        )
        if len(failed) > _SHOWN_ROWS:
            faults.loc[len(faults)] = [f"… and {len(failed) - _SHOWN_ROWS:,} more", "", "", ""]
        if not any(row.verdict.stage != "read" for row in self.rows):
            return [table for table in (self.ops[["op", "models"]], faults) if len(table)]
        plan = self.priorities[self.priorities.step <= 5]
        tables = (self.totals, plan.assign(causes=plan.causes.map(", ".join)), faults)
        return [table for table in tables if len(table)]


def _headline(rows: list[Row], backends: Iterable[str], ops: int) -> str:
    size = f"{count(len({row.entry.name for row in rows}), 'model')} with {count(ops, 'op')}"
    scores = []
    for name, group in tally.by_backend(rows, backends).items():
        if any(row.verdict.stage != "read" for row in group):
            predicted = "predicted to " * bool(tally.predicted(group))
            late = any(row.target and row.target.backend.refuses_late for row in group)
            claim = "load (not run)" if late else "compile"
            scores.append(f"{sum(row.verdict.ok is True for row in group):,} {predicted}{claim} on {name}")
    return f"{size}: {', '.join(scores)}" if scores else size


def frame(records: Iterable[Mapping[str, Any]], columns: list[str]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame([[record[column] for column in columns] for record in records], columns=columns)


def _problem(row: Row) -> Problem:
    """A failed row as a fault of its whole model."""
    verdict = row.verdict
    causes = [*(cause for _, cause in verdict.unsupported), *verdict.other]
    own = {"unreadable": "invalid", "wrong": "wrong-result", "refused": "unknown", "error": "unknown"}
    cause: Any = causes[0] if causes else own.get(verdict.status, verdict.status)
    where = f"{row.entry.name} on {row.backend}" if row.backend else row.entry.name
    return Problem(
        stage=verdict.stage, cause=cause, message=f"{where}: {verdict.error}", evidence=verdict.evidence
    )
