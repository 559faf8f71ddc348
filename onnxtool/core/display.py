"""Untrusted text and tables, made safe for a terminal or a notebook page."""

from __future__ import annotations

import html
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 60

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_STYLE = """<style>
.onnxtool-card{font-family:var(--jp-ui-font-family,sans-serif);font-size:13px}
.onnxtool-card table{margin:6px 0 10px!important;table-layout:auto!important}
.onnxtool-card :is(td,th){text-align:left!important;vertical-align:top!important;overflow-wrap:break-word}
.onnxtool-card summary{cursor:pointer}
.onnxtool-card pre{max-height:24em;overflow:auto;white-space:pre-wrap}
</style>"""


def printable(text: str) -> str:
    """`text` on one line, with control characters spelt out so that they cannot steer a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: float) -> str:
    from tqdm import tqdm

    return f"{size:.0f} B" if size < 1000 else re.sub(r"([\d.]+)", r"\1 ", tqdm.format_sizeof(size, "B"))


def _cells(table: pd.DataFrame, rows: int) -> list[list[str]]:
    shown = table.head(rows).astype(object)
    return [
        [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in shown.where(shown.notna(), "").itertuples(index=False)
    ]


def text_table(table: pd.DataFrame, *, rows: int = MAX_ROWS) -> str:
    cells = [[printable(cell) for cell in row] for row in [list(map(str, table)), *_cells(table, rows)]]
    widths = [min(max(map(len, column)), 70) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    if len(table) > rows:
        lines.append(f"… and {len(table) - rows:,} more")
    return "\n".join(lines)


def html_table(table: pd.DataFrame, *, rows: int = MAX_ROWS) -> str:
    head = "".join(f"<th>{html.escape(str(column))}</th>" for column in table)
    body = "".join(
        "<tr>" + "".join(f"<td>{html.escape(cell)}</td>" for cell in row) + "</tr>"
        for row in _cells(table, rows)
    )
    more = f"<p>… and {len(table) - rows:,} more</p>" if len(table) > rows else ""
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{more}"


def html_details(title: str, text: str) -> str:
    return f"<details><summary>{html.escape(title)}</summary><pre>{html.escape(text)}</pre></details>"


def html_card(headline: str, *parts: str, ok: bool | None = None) -> str:
    """A headline over `parts`, which must already be safe HTML."""
    sign = {
        None: "",
        True: '<span style="color:#2e9e4f">✔</span> ',
        False: '<span style="color:#e5484d">✘</span> ',
    }[ok]
    # The two extra classes keep MathJax from typesetting a `$` in a name.
    return (
        f'{_STYLE}<div class="onnxtool-card tex2jax_ignore mathjax_ignore">'
        f"<div><b>{sign}{html.escape(headline)}</b></div>{''.join(parts)}</div>"
    )
