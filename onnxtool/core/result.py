"""What every verb returns."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onnxtool.core.display import html_card, html_details, html_table, printable, text_table
from onnxtool.core.errors import Cancelled
from onnxtool.core.problems import Problem, problems_table, sources_table, summary_table
from onnxtool.core.streams import encodable

if TYPE_CHECKING:
    import pandas as pd

JSON_VERSION = 1
GO_ON = "Run it again to go on: what was measured is remembered until Python ends."


class Result:
    """A verdict and its problems, which displays itself in a notebook and a terminal."""

    _is_verdict = True  # False where `ok` is neither good nor bad news, so that no sign is shown

    incomplete = False  # the search was stopped or ran out of time, so it is no verdict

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

    @cached_property
    def by_source(self) -> pd.DataFrame:
        """The problems, grouped by the line of PyTorch code that made their nodes."""
        return sources_table(self.findings)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data, as `--json` prints it."""
        return {
            "format_version": JSON_VERSION,
            "ok": self.ok,
            "incomplete": self.incomplete,
            "headline": self.headline,
            "notes": self.notes,
            "problems": [problem.to_dict() for problem in self.findings],
        }

    def _tables(self) -> list[pd.DataFrame]:
        if any(problem.source for problem in self.findings):
            return [self.summary, self.by_source]
        return [self.summary] if self.findings else []

    def _texts(self) -> dict[str, str]:
        """Long texts by title, shown folded in a notebook."""
        said = dict.fromkeys(problem.detail for problem in self.findings if problem.detail)
        return {"The backend's own words": "\n\n".join(list(said)[:20])} if said else {}

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        sign = ("✔ " if self.ok else "✘ ") if self._is_verdict else ""
        tables = ["\n" + text_table(table) for table in self._tables()]
        return "\n".join([f"{sign}{printable(self.headline)}", *map(printable, self.notes), *tables])

    def __str__(self) -> str:
        return encodable(repr(self))

    def _repr_html_(self) -> str:
        return html_card(
            self.headline,
            *(f"<div>{html.escape(note)}</div>" for note in self.notes),
            *map(html_table, self._tables()),
            *(html_details(title, text) for title, text in self._texts().items()),
            ok=self.ok if self._is_verdict else None,
        )


@contextmanager
def interruptible(so_far: Callable[[], Result]) -> Iterator[None]:
    """If the block is interrupted or cancelled, the exception carries and shows what was found: its `result`.

    It is still raised, or an interrupt could not stop a loop over models.
    """
    try:
        yield
    except (KeyboardInterrupt, Cancelled) as stop:
        result = so_far()
        result.ok, result.incomplete = False, True
        result.notes.append(GO_ON)
        shown = repr(result)
        # The last name is IPython's hook, which then prints no stack.
        vars(stop).update(result=result, __notes__=[shown], _render_traceback_=shown.splitlines)
        raise
