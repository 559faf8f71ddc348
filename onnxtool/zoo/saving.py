"""The output rule for the reports of a sweep or a matrix."""

from __future__ import annotations

import csv
import html
import io
import json
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from onnxtool.core import files
from onnxtool.core.sharing import without_paths
from onnxtool.zoo import reports
from onnxtool.zoo.entry import Entry
from onnxtool.zoo.records import Target

_MAX_REPORT = 1 << 30


class ReportFolder(files.Output):
    """`stem` as Markdown, HTML and JSON, and a CSV file for each table, named after it behind `prefix`."""

    def __init__(
        self, folder: Path, stem: str, tables: Sequence[str], *, prefix: str = "", protect: Iterable[Path]
    ) -> None:
        super().__init__(folder, maker=stem, protect=protect)
        self._forms = {suffix: stem + suffix for suffix in (".md", ".html", ".json")}
        self._tables = {table: f"{prefix}{table}.csv" for table in tables}
        self.check([*self._forms.values(), *self._tables.values()])

    def save(self, document: reports.Document) -> list[Path]:
        texts = {name: reports.FORMS[suffix](document) for suffix, name in self._forms.items()}
        texts |= {name: reports.csv_lines(document, table) for table, name in self._tables.items()}
        reports.write(self, texts)
        return [self.folder / name for name in texts]

    def recognized(self) -> Collection[Path]:
        """The forms say the same, so each shows whether another was edited."""
        try:
            data = json.loads(self._text(self._forms[".json"]))
            names = [self._forms[".json"]] if data["format_version"] and data["headline"] else []
            names += [name for table, name in self._tables.items() if self._holds(name, data[table])]
            page, markdown = self._text(self._forms[".html"]), self._text(self._forms[".md"])
            shown = re.sub(r"<[^>]*>", "", page.partition("<header>")[2].partition("<script")[0])
            title = _letters(data["headline"])
        except (ValueError, TypeError, KeyError, AttributeError, csv.Error):
            return ()
        if page.endswith("</script></html>\n") and _letters(shown).startswith(title):
            names.append(self._forms[".html"])
        if _letters(markdown) == _letters(shown) if page else _letters(markdown).startswith(title):
            names.append(self._forms[".md"])
        return [self.folder / name for name in names]

    def _holds(self, name: str, records: list[dict[str, Any]]) -> bool:
        rows = list(csv.reader(io.StringIO(self._text(name), newline="")))
        cells = [list(map(reports.csv_cell, record.values())) for record in records]
        return bool(rows) and [list(map(without_paths, row)) for row in rows[1:]] == cells

    def _text(self, name: str) -> str:
        return files.head(self.folder / name, _MAX_REPORT).decode(errors="replace")


def read_for(entries: Iterable[Entry], targets: Iterable[Target | None]) -> set[Path]:
    """The op tables, and those models that have the suffix of a report."""
    models = (entry.address for entry in entries if entry.address.lower().endswith(tuple(reports.FORMS)))
    return {*map(Path, models), *(path for target in targets if target for path in target.backend.sources())}


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", html.unescape(text))
