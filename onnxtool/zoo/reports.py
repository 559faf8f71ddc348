"""Writes tables as Markdown, HTML, CSV and JSON, a row at a time. Every cell is untrusted text.

Reports get passed on, so none holds an absolute path.
"""

from __future__ import annotations

import csv
import functools
import html
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxtool.core import files
from onnxtool.core.display import printable
from onnxtool.core.errors import InputError
from onnxtool.core.sharing import shareable, without_paths
from onnxtool.draw.frontend import shell

Records = Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class Section:
    title: str
    columns: Sequence[str]
    rows: Iterable[Iterable[Any]]
    text: Sequence[str] = ()

    @classmethod
    def of(cls, title: str, records: Sequence[Mapping[str, Any]], text: Sequence[str] = ()) -> Section:
        columns = [name.replace("_", " ").capitalize() for name in records[0]]
        return cls(title, columns, (record.values() for record in records), text)


@dataclass(frozen=True)
class Document:
    """A result as `tables` for programs, the main one first, and as `sections` for people."""

    head: dict[str, Any]
    tables: Mapping[str, Callable[[], Records]]
    sections: Callable[[], Iterable[Section]]
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of the tables that can be empty


def check_suffix(path: files.PathLike) -> None:
    if Path(path).suffix.lower() not in FORMS:
        raise InputError(f"Cannot tell the format of {path}. End the name with one of: {', '.join(FORMS)}.")


def save(path: files.PathLike, document: Document, protect: Iterable[Path]) -> Path:
    check_suffix(path)
    path = Path(path).expanduser().absolute()
    write(files.named(path, protect=protect), {path.name: FORMS[path.suffix.lower()](document)})
    return path


def write(output: files.Output, texts: Mapping[str, Iterable[str]]) -> None:
    with output.staged() as stage:
        for name, pieces in texts.items():
            with (stage / name).open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines(pieces)


def plain(document: Document) -> dict[str, Any]:
    return document.head | {name: list(table()) for name, table in document.tables.items()}


def _json(document: Document) -> Iterator[str]:
    yield json.dumps(shareable(document.head), indent=1).removesuffix("\n}")
    for name, table in document.tables.items():
        yield f',\n "{name}": ['
        yield from (
            f"{',' * bool(index)}\n  {json.dumps(shareable(row))}" for index, row in enumerate(table())
        )
        yield "\n ]"
    yield "\n}\n"


def _text(cell: Any) -> str:
    return ", ".join(cell) if isinstance(cell, list) else "" if cell is None else str(cell)


_remembering = functools.lru_cache(1024)  # most cells repeat, and escaping is most of the work


# A spreadsheet also starts a cell after a semicolon, where that is the locale's separator.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


@_remembering
def _csv_text(text: str) -> str:
    return _FORMULA.sub(r"\1'", printable(without_paths(text)))


def csv_cell(cell: Any) -> str:
    return _csv_text(_text(cell))


def csv_lines(document: Document, name: str) -> Iterator[str]:
    table, line = document.tables[name], io.StringIO()
    writer = csv.writer(line)
    header = document.columns.get(name) or next(iter(table()))
    for cells in itertools.chain([header], (record.values() for record in table())):
        writer.writerow(map(csv_cell, cells))
        yield line.getvalue()
        line.seek(0)
        line.truncate()


# An underscore inside a word is no emphasis. The last three would make a link of an address.
_MARKUP = re.compile(r"[\\`*\[\]~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;"})


@_remembering
def _markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(without_paths(text))).translate(_ENTITIES)


def markdown(document: Document) -> Iterator[str]:
    def line(cells: Iterable[Any]) -> str:
        return f"| {' | '.join(_markdown_text(_text(cell)) for cell in cells)} |\n"

    yield f"# {_markdown_text(document.head['headline'])}\n"
    yield from (f"\n{_markdown_text(note)}\n" for note in document.head["notes"])
    for section in document.sections():
        yield f"\n## {_markdown_text(section.title)}\n\n"
        yield from (f"{_markdown_text(text)}\n\n" for text in section.text)
        yield line(section.columns) + line(["---"] * len(section.columns))
        yield from map(line, section.rows)


@_remembering
def _html_text(text: str) -> str:
    return html.escape(printable(without_paths(text)))


def _html(document: Document) -> Iterator[str]:
    title = printable(without_paths(document.head["headline"]))
    return shell(title, "report.css", "report.js", _html_body(document))


def _html_body(document: Document) -> Iterator[str]:
    def tags(tag: str, cells: Iterable[Any]) -> str:
        return "".join(f"<{tag}>{_html_text(_text(cell))}</{tag}>" for cell in cells)

    yield f"<header>{tags('h1', [document.head['headline']])}{tags('p', document.head['notes'])}</header>\n"
    for section in document.sections():
        yield f"<section>{tags('h2', [section.title])}{tags('p', section.text)}"
        yield f"<div><table><thead><tr>{tags('th', section.columns)}</tr></thead><tbody>\n"
        yield from (f"<tr>{tags('td', row)}</tr>\n" for row in section.rows)
        yield "</tbody></table></div></section>\n"


FORMS: dict[str, Callable[[Document], Iterator[str]]] = {
    ".md": markdown,
    ".html": _html,
    ".json": _json,
    ".csv": lambda document: csv_lines(document, next(iter(document.tables))),
}
