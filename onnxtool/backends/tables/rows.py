"""Finds the tables in a vendor's file, and leaves out what it lists under a title such as `Unsupported`."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from onnxtool.backends.tables import cells as cells
from onnxtool.core.errors import InputError

Row = tuple[int, list[str]]  # a line's number, and its cells
Section = tuple[list[str], list[Row]]  # a heading, which may be empty, and the rows under it

OP_HEADING = re.compile(
    r"(onnx |supported )*(op(erator|eration)?|layer|node|kernel)s?( ?(name|type)s?)?( onnx)?|name|onnx"
)
_MAX_CELL = 2000
_RULE = re.compile(r"(?=.*\|)(?=.*-)[-:|+= ]+")
_BULLET = re.compile(r"^\s*(?:[-*+•]|\d+[.)])\s+(?:\[[xX]\] +)?")
_LABEL = re.compile(r"[\s*_]*([\w &/()-]{1,60})[*_]*:[*_]* +(\S.*)")
# `Anything else is not supported` and `Dynamic shapes are unsupported` deny nothing that follows.
_FILLER = r"(?:\d+|the|these|following|list|of|onnx|op|op(?:erator|eration)?s|layers|nodes|are|currently|yet)"
_DENIAL = re.compile(rf"(?:{_FILLER} )*(?:{cells.DENIAL})(?: {_FILLER})*(?: (?:on|by|in|cpu) .*)?")


def sections(path: Path, data: bytes) -> Iterator[Section]:
    for rows in _sheets(path, data) if data.startswith(b"PK\3\4") else _tables(path, data):
        cleaned = [(line, [cells.plain(cell[:_MAX_CELL]) for cell in row]) for line, row in rows]
        for heading, body in _headed(_without_denied([row for row in cleaned if any(row[1])])):
            yield from _side_by_side(heading, body)


def _sheets(path: Path, data: bytes) -> Iterator[list[Row]]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = [
            [["" if x is None else str(x) for x in row] for row in sheet.values]
            for sheet in book
            if sheet.sheet_state == "visible" and not _denies(sheet.title)
        ]
    except Exception as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}). Export it as CSV.") from error
    for rows in sheets:
        kept = _claims(["\t".join(row) for row in rows])
        yield [(n, row) for n, (row, line) in enumerate(zip(rows, kept, strict=True), 1) if line]


def _tables(path: Path, data: bytes) -> Iterator[list[Row]]:
    from charset_normalizer import from_bytes

    text = str(from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best() or "")
    if "\0" in text:
        raise InputError(f"{path} is not text. Save the list of ops as text, CSV, Markdown or .xlsx.")
    text = re.sub(r"(?s)<!--.*?(?:-->|\Z)", lambda comment: "\n" * comment[0].count("\n"), text)
    lines = list(_claims(text.splitlines()))
    if any(_RULE.fullmatch(line.strip()) for line in lines):
        yield from _markdown(lines)
    else:
        yield _delimited(path, lines)


def _markdown(lines: list[str]) -> list[list[Row]]:
    """Each table, and then the bullets that name ops of which no table speaks."""
    tables: list[list[Row]] = [[]]
    for n, line in enumerate(map(str.strip, lines), 1):
        if _RULE.fullmatch(line):
            if (
                len(tables[-1]) > 1 and tables[-1][-2][0] < n - 2 and "+" not in line
            ):  # the row above heads a new one
                tables.append([tables[-1].pop()])
        elif "|" in line:
            tables[-1].append((n, re.split(r"(?<!\\)\|", line.removeprefix("|"))))
    tabled = set(re.findall(r"\w+", " ".join(line for line in lines if "|" in line).lower()))
    bullets = [
        (n, _BULLET.sub("", line).split(",")) for n, line in enumerate(lines, 1) if _BULLET.match(line)
    ]
    named = [(n, [cells.plain(cell[:_MAX_CELL]) for cell in row]) for n, row in bullets]
    return [
        *tables,
        [(n, r) for n, r in named if all(cells.names_op(c) and c.lower() not in tabled for c in r)],
    ]


def _delimited(path: Path, lines: list[str]) -> list[Row]:
    skipped = re.compile(r"\s*(#(?![,;\t])|//|sep=|```|[-=+]{3}[-=+ ]*$)")
    lines = ["" if skipped.match(line) else _unlabelled(_BULLET.sub("", line)) for line in lines]

    def split(delimiter: str) -> list[Row]:
        reader = csv.reader([line + "\n" for line in lines], delimiter=delimiter, skipinitialspace=True)
        try:
            return [(reader.line_num, row) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error

    def score(rows: list[Row]) -> int:
        return sum(cells.names_op(cells.plain(c[:200])) for _, row in rows[:500] for c in row)

    aligned = [(n, re.split(r" {2,}", line.strip())) for n, line in enumerate(lines, 1)]
    return max([*map(split, "\t;|,"), aligned], key=score)


def _unlabelled(line: str) -> str:
    """The ops of `Activations: Relu, Tanh`."""
    label = _LABEL.fullmatch(line)
    first = label and cells.plain(re.split(r"[,; ]", label[2])[0][:200])
    return label[2] if label and first and cells.names_op(first) and not cells.names_op(label[1]) else line


def _denies(title: str) -> bool:
    return bool(_DENIAL.fullmatch(cells.words(re.sub(r"(?<=\w) *\(.*", "", title))))


def _claims(lines: list[str]) -> Iterator[str]:
    """The lines, with those under a title such as `Unsupported operators` left blank."""
    denied = 0  # the level of that title
    for line in lines:
        label = _LABEL.fullmatch(line)
        title = label[1] if label else line[:200].rstrip(",;\t ")
        title = "" if re.search(r"[,;|\t]", title) else title
        level = len(line) - len(line.lstrip("#")) or 7
        if not _denies(title):
            words = cells.words(title)
            affirms = words.startswith("supported") or (denied == 7 and words.endswith("are supported"))
            denied = 0 if affirms or (level <= denied and level < 7) else denied
        elif label and not line.rstrip().endswith(","):  # its ops end with the line
            line = ""
        else:
            denied = min(denied or 7, level)
        yield "" if denied else line


def _without_denied(rows: list[Row]) -> list[Row]:
    """Of a column of ops under `Supported` and one under `Unsupported`, only the first."""
    for place, (_, heading) in enumerate(rows[:20]):
        below = rows[place + 1 :]
        gone = [i for i, title in enumerate(heading) if _denies(title)]
        gone = [
            i for i in gone if any(cells.is_surely_op(cell) for _, row in below for cell in row[i : i + 1])
        ]
        if gone and not any(map(cells.is_surely_op, heading)):
            kept = [(n, [cell for i, cell in enumerate(row) if i not in gone]) for n, row in rows[place:]]
            return [row for row in kept[sum(map(bool, kept[0][1])) < 2 :] if any(row[1])]
    return rows


def _headed(rows: list[Row]) -> Iterator[Section]:
    """Each run of rows with the heading above it, if it has one."""
    heading: list[str] = []
    body: list[Row] = []
    started = False
    for (line, row), (_, following) in itertools.pairwise([*rows, (0, [])]):
        first = next(cell for cell in row if cell)
        titled = any(OP_HEADING.fullmatch(cells.words(cell)) for cell in row)
        if not (titled or started) and sum(map(cells.is_surely_op, following)) == 1:
            titled = sum(map(bool, row)) > 1 and all(map(_may_be_heading, filter(None, row)))
        # Under a heading, `Layers` beside an op is its category.
        if not titled or any(map(cells.is_surely_op, row if heading else [first])):
            body.append((line, row))
        elif sum(map(bool, row)) > 1:  # alone, it is a title
            yield heading, body
            heading, body = row, []
        started = started or bool(heading) or any(cells.is_surely_op(cell.partition(" ")[0]) for cell in row)
    yield heading, body


def _may_be_heading(cell: str) -> bool:
    is_fact = cells.answer_of(cell) is not None and "support" not in cell.lower()
    return not (is_fact or cells.is_surely_op(cell) or cell[0].isdigit() or "." in cell)


def _side_by_side(heading: list[str], body: list[Row]) -> Iterator[Section]:
    """A table that repeats its columns to save room is several."""
    first = next(filter(None, heading), None)
    starts = [i for i, title in enumerate(heading) if title == first]
    for start, end in itertools.pairwise([0, *starts[1:], None]):
        yield heading[start:end], [(line, row[start:end]) for line, row in body]
