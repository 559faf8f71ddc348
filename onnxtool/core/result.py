"""What every verb returns."""

from __future__ import annotations

import html
from collections.abc import Iterable
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onnxtool.core.display import html_card, html_details, html_table, printable, text_table
from onnxtool.core.problems import Problem, problems_table, summary_table

if TYPE_CHECKING:
    import pandas as pd

JSON_VERSION = 1


class Result:
    """A verdict and its problems, which displays itself in a notebook and a terminal."""

    _is_verdict = True  # False where `ok` is neither good nor bad news, so that no sign is shown

    def __init__(
        self, ok: bool, headline: str, findings: Iterable[Problem] = (), notes: Iterable[str] = ()
    ) -> None:
        self.ok = ok
        self.headline = headline
        self.findings = list(findings)
        self.notes = list(notes)

    @cached_property
    def problems(self) -> pd.DataFrame:
        """A row per guilty node."""
        return problems_table(self.findings)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The problems, grouped by op and cause."""
        return summary_table(self.findings)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        return {
            "format_version": JSON_VERSION,
            "ok": self.ok,
            "headline": self.headline,
            "notes": self.notes,
            "problems": [asdict(problem) for problem in self.findings],
        }

    def _tables(self) -> list[pd.DataFrame]:
        return [self.summary] if self.findings else []

    def _texts(self) -> dict[str, str]:
        """Long texts by title, shown folded in a notebook."""
        said = dict.fromkeys(problem.detail for problem in self.findings if problem.detail)
        return {"The backend's own words": "\n\n".join(list(said)[:20])} if said else {}

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        sign = ("✔ " if self.ok else "✘ ") * self._is_verdict
        tables = ["\n" + text_table(table) for table in self._tables()]
        return "\n".join([f"{sign}{printable(self.headline)}", *map(printable, self.notes), *tables])

    def _repr_html_(self) -> str:
        return html_card(
            self.headline,
            *(f"<div>{html.escape(note)}</div>" for note in self.notes),
            *map(html_table, self._tables()),
            *(html_details(title, text) for title, text in self._texts().items()),
            ok=self.ok if self._is_verdict else None,
        )
