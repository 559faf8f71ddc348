"""Reads a vendor's list of supported ops: plain names, CSV, a spreadsheet or Markdown tables."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from onnxtool.backends import op_cells as cells
from onnxtool.backends.op_cells import Key, Range, Support
from onnxtool.core.errors import InputError, did_you_mean

T = TypeVar("T")
Row = tuple[int, list[str]]  # a line's number, and its cells

MAX_BYTES = 4 << 20
_MAX_CELL = 2000
_OP = r"(onnx |supported )*(op(erator|eration)?|layer|node|kernel)s?( ?(name|type)s?)?( onnx)?|name|onnx"
_HEADINGS = {  # the first that fits a heading gives the column its role
    "domain": r"\b(domain|namespace)\b",
    "remark": r"note|limitation|comment|remark|restriction|constraint|description|detail|caveat",
    "types": r"type|precision",
    "first": r"^(?!.*\b(max|to)\b).*\b(min|minimum|since|from|first|lowest|start)(\b|opset)",
    "last": r"^(?!.*\b(min|from)\b).*\b(max|maximum|until|to|last|highest|end)(\b|opset)",
    "opsets": r"op ?set|version",
    "answer": r"support|status|implemented|available",
}
# `SDK version` and `max rank` are no opsets.
_OPSET_WORDS = re.compile(
    r".*op ?set.*|((onnx|op|supported|min\w*|max\w*|since|from|first|lowest|start|up|until|to|last"
    r"|highest|end|versions?|range) ?)+"
)
_RULE = re.compile(r"(?=.*\|)(?=.*-)[-:|+= ]+")
_TITLE = re.compile(r"(#{0,6}) ?([\w* ]{1,60}):?[,;\t]*")
_DENIAL = re.compile(r"(currently )?(un|not (yet )?)supported( onnx)?( (op|layer)\w*)?( yet)?")
_BULLET = re.compile(r"^\s*(?:[-*+•]|\d+[.)])\s+")


@dataclass
class OpList:
    """The rows of each op; an op that is listed as unsupported has none."""

    ops: dict[Key, list[Support]] = field(default_factory=dict)
    unknown: dict[str, int] = field(default_factory=dict)  # names that ONNX does not have, with their lines
    notes: list[str] = field(default_factory=list)


def read_list(path: Path, data: bytes, column: str | None = None) -> OpList:
    reader = _Reader(path.name, column)
    sections: list[tuple[list[str], list[Row]]] = []
    for rows in _sheets(path, data) if data.startswith(b"PK\3\4") else [_rows(path, data)]:
        cleaned = [(line, [cells.plain(cell[:_MAX_CELL]) for cell in row]) for line, row in rows]
        sections += _sections([row for row in cleaned if any(row[1])])
    for heading, body in sections:
        # What stands above a table, or on another sheet, and has no op in it, is a title or a remark.
        if heading or len(sections) == 1 or any(_is_op(cell.split(" ")[0]) for _, r in body for cell in r):
            reader.read(heading, body)
    found = reader.found
    if not any(cells.is_known(key) or key[0] for key in found.ops):
        near = did_you_mean(next(iter(found.unknown)), _names()) if found.unknown else ""
        raise InputError(f"{path} names no ONNX op.{near} Give one a line, or a table with a column of ops.")
    for name, line in found.unknown.items():
        found.notes.append(
            f"{path.name}, line {line}: ONNX has no op {name!r}.{did_you_mean(name, _names())}"
        )
    return found


def _names() -> list[str]:
    return [op for _, op in cells.standard_ops().values()]


def _sheets(path: Path, data: bytes) -> list[list[Row]]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        return [
            [(n, ["" if x is None else str(x) for x in row]) for n, row in enumerate(sheet.values, 1)]
            for sheet in book
            if sheet.sheet_state == "visible"
        ]
    except Exception as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}). Export it as CSV.") from error


def _rows(path: Path, data: bytes) -> list[Row]:
    from charset_normalizer import from_bytes

    text = str(from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best() or "")
    if "\0" in text:
        raise InputError(f"{path} is not text. Save the list of ops as text, CSV, Markdown or .xlsx.")
    lines = list(_claims(text.splitlines()))
    if any(_RULE.fullmatch(line.strip()) for line in lines):
        rows = [(n, line.strip()) for n, line in enumerate(lines, 1) if "|" in line]
        return [
            (n, re.split(r"(?<!\\)\|", line.removeprefix("|")))
            for n, line in rows
            if not _RULE.fullmatch(line)
        ]
    lines = [
        "" if re.match(r"\s*(#(?![,;\t])|//|sep=|```)", line) else _BULLET.sub("", line) for line in lines
    ]

    def split(delimiter: str) -> list[Row]:
        reader = csv.reader([line + "\n" for line in lines], delimiter=delimiter, skipinitialspace=True)
        try:
            return [(reader.line_num, row) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error

    def score(rows: list[Row]) -> int:
        return sum(cells.is_known(cells.op_of(cells.plain(c[:200]))) for _, row in rows[:500] for c in row)

    return max(map(split, "\t;|,"), key=score)


def _claims(lines: list[str]) -> Iterator[str]:
    """The lines, with those under a title such as `Unsupported operators` left blank."""
    denied = 0  # the level of that title
    for line in lines:
        if title := _TITLE.fullmatch(line.strip()):
            level, words = len(title[1]) or 7, _words(title[2])
            if _DENIAL.fullmatch(words):
                denied = level
            elif (title[1] and level <= denied) or words.startswith("supported"):
                denied = 0
        yield "" if denied else line


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", heading.lower()))


def _sections(rows: list[Row]) -> Iterator[tuple[list[str], list[Row]]]:
    """Each run of rows with the heading above it, if it has one."""
    heading: list[str] = []
    body: list[Row] = []
    for line, row in rows:
        first = next(cell for cell in row if cell)
        titled = any(re.fullmatch(_OP, _words(cell)) for cell in row)
        # Under a heading, `Layers` beside an op is its category.
        if not titled or any(map(_is_op, row if heading else [first])):
            body.append((line, row))
        elif sum(map(bool, row)) > 1:  # alone, it is a title
            yield heading, body
            heading, body = row, []
    yield heading, body


def _is_op(cell: str) -> bool:
    return cell.lower() not in ("min", "max", "range") and cells.is_known(cells.op_of(cell))


def _parses(read: Callable[[str], Any], cell: str) -> bool:
    try:
        return bool(read(cell))
    except ValueError:
        return False


class _Reader:
    def __init__(self, name: str, column: str | None) -> None:
        self.name, self.column = name, column
        self.found = OpList()

    def read(self, heading: list[str], body: list[Row]) -> None:
        if not body:
            return
        width = max(len(heading), *(len(row) for _, row in body))
        body = [(line, row + [""] * (width - len(row))) for line, row in body]
        heading = heading + [""] * (width - len(heading))
        columns = [[row[i] for _, row in body] for i in range(width)]
        known = [sum(cells.is_known(cells.op_of(cell)) for cell in column) for column in columns]
        named = [i for i, title in enumerate(heading) if re.fullmatch(_OP, _words(title))]
        at = max(named or range(width), key=lambda i: (known[i], "onnx" in heading[i].lower()))
        if not any(heading):
            for line, row in body:
                self._free_row(line, row[at:] if known[at] > 2 * known[0] and row[at] else row)
            return
        listed = [row for _, row in body if cells.op_of(row[at])]
        roles = self._roles(heading, [[row[i] for row in listed] for i in range(width)], at)
        names = ""
        for line, row in body:
            # A row without an op goes on with the one above, as under a merged cell.
            continues = any(row[i] for i, role in roles.items() if role not in ("remark", "domain"))
            names = row[at] or (names if continues else "")
            self._table_row(line, names, heading, row, roles)

    def _roles(self, heading: list[str], columns: list[list[str]], at: int) -> dict[int, str]:
        roles: dict[int, str] = {}
        for i, (title, column) in enumerate(zip(heading, columns, strict=True)):
            words, filled = _words(title), [cell for cell in column if cell]
            role = next((role for role, pattern in _HEADINGS.items() if re.search(pattern, words)), "")
            if i == at or re.fullmatch(_OP, words) or not filled:
                continue
            if role in ("first", "last", "opsets") and not _OPSET_WORDS.fullmatch(words):
                continue
            answers = all(cells.answer_of(cell) is not None for cell in filled)
            if _parses(cells.types_of, re.sub(r"support\w*", "", words)) and answers:
                roles[i] = "type"
            elif role == "answer" and any(_parses(cells.types_of, cell) for cell in filled):
                roles[i] = "types"
            elif role == "types" and words == "type" and not any(_parses(cells.types_of, c) for c in filled):
                continue  # a category of ops
            elif role:
                roles[i] = role
            elif answers and words not in ("", "no", "id", "index") and not all(c == "-" for c in filled):
                roles[i] = "mark"
            elif all(_parses(cells.types_of, cell) for cell in filled):
                roles[i] = "types"
        return self._one_answer(heading, roles)

    def _one_answer(self, heading: list[str], roles: dict[int, str]) -> dict[int, str]:
        """Of the columns of yes and no, keep the one that says whether an op is supported."""
        marks = [i for i, role in roles.items() if role in ("answer", "mark")]
        titles = ", ".join(heading[i] for i in marks)
        if self.column:
            chosen = [i for i, title in enumerate(heading) if _words(title) == _words(self.column)]
            if not chosen:
                raise InputError(f"{self.name} has no column {self.column!r}. It has: {', '.join(heading)}.")
        else:
            chosen = [i for i in marks if re.fullmatch(r"(is )?support(ed)?|status", _words(heading[i]))]
            chosen = chosen or [i for i in marks if roles[i] == "answer"] or marks
            if len(chosen) > 1:
                raise InputError(
                    f"{self.name} has several columns of yes and no ({titles}). Keep that of your target, "
                    f"or name it: OpTable(path, column={heading[chosen[0]]!r})."
                )
            if chosen and roles[chosen[0]] == "mark":
                self._note(f"The column {heading[chosen[0]]!r} is taken to say which ops are supported.")
        return {i: role for i, role in roles.items() if i not in marks} | dict.fromkeys(chosen, "answer")

    def _table_row(
        self, line: int, names: str, heading: list[str], row: list[str], roles: dict[int, str]
    ) -> None:
        def under(*wanted: str) -> list[str]:
            return [row[i] for i, role in roles.items() if role in wanted]

        keys = self._keys(line, names, "".join(under("domain")[:1]))
        facts = [cell for i, cell in enumerate(row) if cell and i in roles]
        if not keys or (roles and not facts and not cells.is_known(keys[0]) and " " in names):
            return None
        supported = True
        for cell in under("answer"):
            if cell and cells.answer_of(cell) is None:
                raise self._error(line, cell, "write yes or no")
            supported = bool(cells.answer_of(cell))
        limits = under("opsets", "first", "last", "types")
        if not supported or any(cell != "-" and cells.answer_of(cell) is False for cell in limits):
            return self._add(line, keys, None)
        opsets = tuple(span for cell in under("opsets") for span in self._opsets(line, cell))
        first, last = ([s for c in under(role) for s in self._bound(line, c)] for role in ("first", "last"))
        if first or last:
            opsets = ((first[0][0] if first else 1, last[-1][1] if last else None),)
        types = frozenset(name for cell in under("types") for name in self._cell(line, cells.types_of, cell))
        ticked = [heading[i] for i, role in roles.items() if role == "type" and cells.answer_of(row[i])]
        types |= cells.types_of(re.sub(r"support\w*", "", " ".join(ticked).lower()))
        remark = " ".join(filter(None, under("remark")))
        return self._add(line, keys, None if under("type") and not types else Support(opsets, types, remark))

    def _free_row(self, line: int, row: list[str]) -> None:
        """A row under no heading: several names, or one and then whatever is said about it."""
        row = [cell for cell in (re.split(r"(?:^|\s)(?:#|//)", cell)[0].strip() for cell in row) if cell]
        row = row[1:] if row and row[0].isdecimal() else row
        if not row:
            return
        words = row[0].split()
        if len(row) == 1 and len(words) > 1 and all(cells.is_known(cells.op_of(word)) for word in words):
            row = words
        if not cells.op_of(row[0]) and (match := re.fullmatch(rf"({cells.NAME})\W+?(\S.*)", row[0])):
            row = [match[1], match[2].strip(" :"), *row[1:]]
            if not cells.is_known(cells.op_of(row[0])) and not re.match(r"\W*(opsets? *)?\d\d?\b", row[1]):
                return  # a title or a sentence
        names, numbers, supported = row[:1], [], True
        types: set[str] = set()
        remarks: list[str] = []
        for cell in row[1:]:
            mixed = re.fullmatch(r"(.*?[\d+*])[) ,;:]+\(?(?!to\b|and\b)([A-Za-z].*)", cell)
            if _parses(cells.types_of, cell):
                types |= cells.types_of(cell)
            elif mixed and _parses(cells.opsets_of, mixed[1]) and _parses(cells.types_of, mixed[2]):
                numbers.append(mixed[1])
                types |= cells.types_of(mixed[2])
            elif re.match(r"(?i)\W*(opsets?|since|from|up to)?\W*\d|[a-z]{3}-\d+$", cell):
                numbers.append(cell)
            elif (answer := cells.answer_of(cell.strip("()"))) is not None and not cells.is_known(
                cells.op_of(cell)
            ):
                supported = answer or cell == "-"
            elif cells.op_of(cell) and not (numbers or types or remarks):
                names.append(cell)
            else:
                remarks.append(cell)
        bounds = len(numbers) == 2 and all(number.isdecimal() for number in numbers)
        opsets = self._opsets(line, ("-" if bounds else ",").join(numbers))
        keys = [key for name in names if (key := cells.op_of(name))]
        self._add(line, keys, Support(opsets, frozenset(types), ", ".join(remarks)) if supported else None)

    def _keys(self, line: int, names: str, domain: str) -> list[Key]:
        parts = re.split(r"\s*[,/;]\s*", re.sub(r"\s*\(.*\)", "", names))
        keys = [cells.op_of(part, domain) for part in parts]
        if names and not any(keys):
            self._note(f"{self.name}, line {line}: {names[:60]!r} is not the name of an op.")
        return [key for key in keys if key]

    def _add(self, line: int, keys: list[Key], support: Support | None) -> None:
        for key in keys:
            self.found.ops.setdefault(key, []).extend([support] if support else [])
            if not key[0] and not cells.is_known(key):
                self.found.unknown.setdefault(key[1], line)

    def _bound(self, line: int, cell: str) -> tuple[Range, ...]:
        return () if cell.lower() in ("latest", "current") else self._cell(line, cells.opsets_of, cell)

    def _opsets(self, line: int, cell: str) -> tuple[Range, ...]:
        spans = () if not cell[:1].isdigit() and cells.answer_of(cell) else self._bound(line, cell)
        if len(spans) == 1 and spans[0][0] == spans[0][1] and len(re.findall(r"[1-9]\d*", cell)) == 1:
            self._note("A lone opset, such as 13, is read as 13 and later. Write 13-13 or <=13 otherwise.")
            return ((spans[0][0], None),)
        return spans

    def _cell(self, line: int, read: Callable[[str], T], cell: str) -> T:
        try:
            return read(cell)
        except ValueError as error:
            raise self._error(line, cell, str(error)) from None

    def _error(self, line: int, cell: str, remedy: str) -> InputError:
        end = "" if remedy.endswith("?") else "."
        return InputError(f"{self.name}, line {line}: cannot read {cell[:80]!r}: {remedy}{end}")

    def _note(self, note: str) -> None:
        if note not in self.found.notes:
            self.found.notes.append(note)
