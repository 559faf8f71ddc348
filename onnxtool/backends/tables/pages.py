"""Splits a vendor's file into its lists and tables, each with the titles above it."""

from __future__ import annotations

import csv
import difflib
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from onnxtool.backends.tables import cells, titles
from onnxtool.core.errors import InputError

Row = tuple[int, list[str]]  # a line's number, and its cells

OP_HEADING = re.compile(
    r"(\w+ )?(onnx )?(op(erator|eration)?|layer|node)s?( ?(name|type)s?)?( onnx)?|kernels?|name|onnx"
)
_RULE = re.compile(r"(?=.*\|)(?=.*-)[-:|+= ]+")
_BULLET = re.compile(r"^\s*(?:[-*+•]|\d+[.)])\s+(?:\[[xX]\] +)?")
_DECOR = re.compile(r"\s*(sep=|```)|(\s*[-=+:|]){3}[-=+:| ]*$")
_LABEL = re.compile(r"([^:,;]{1,60}): +(\S.*)")  # Activations: Relu, Tanh
_FOOTNOTE = re.compile(r"\(footnote (\S+)\):? *(.+)|(\*+) ?([^*]+)")
_PROSE = 7  # the level of a title that is a line of text; Markdown's go from 1 to 6, and a sheet's is 0


@dataclass
class Block:
    """A table, or a list if it has no heading."""

    titles: tuple[str, ...]
    heading: list[str]
    rows: list[Row] = field(default_factory=list)


class Page:
    """A file's `blocks`, its `footnotes` by their marks, and the rest of its `prose`."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.blocks: list[Block] = []
        self.footnotes: dict[str, str] = {}
        self.prose: list[str] = []
        self._titles: list[tuple[int, str]] = []
        self._heading: list[str] = []
        self._headings: set[int] = set()  # the lines with which Markdown begins a table
        if data.startswith(b"PK\3\4"):
            for title, rows in _sheets(path, data):
                self._title(0, title)
                self._heading = []
                self._add(rows, {}, markdown=False)
        else:
            self._text(path, data)

    def _text(self, path: Path, data: bytes) -> None:
        from bs4 import UnicodeDammit

        text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup if data else ""
        if text is None or "\0" in text:
            raise InputError(f"{path} is not text. Save the list of ops as text, CSV, Markdown or .xlsx.")
        text = re.sub(r"(?s)<!--.*?(?:-->|\Z)", lambda comment: "\n" * comment[0].count("\n"), text)
        lines = _with_subitems(text.splitlines())
        markdown = path.suffix.lower() == ".md" or any(map(_RULE.fullmatch, lines))
        marked: dict[int, tuple[int, str]] = {}  # the titles that stand out as such, by their lines
        for i, (above, line, below) in enumerate(zip(["-", *lines], lines, [*lines[1:], ""], strict=False)):
            text = cells.plain(line).strip(",; ")
            if note := _FOOTNOTE.fullmatch(text):
                self.footnotes[note[1] or note[3]] = note[2] or note[4]
            if head := re.match(r"(#+(?![#,;\t]| *\|)|//)(.*)", text):
                title = head[2].strip(" #")
                # Outside Markdown this is a comment, which counts only if it may rule out what follows.
                warns = cells.is_cautious(title) and len(title.split()) < 4 and not cells.is_surely_op(title)
                marked[i + 1] = len(head[1]), title if markdown or warns or titles.denies(title) else ""
            elif not above.strip() and (below.strip() or markdown) and _is_word(text):
                marked[i + 1] = _PROSE, text
            elif not above.strip() and _RULE.fullmatch(below) and "+" not in below:
                self._headings.add(i + 1)
        lines = ["" if n in marked or _DECOR.match(x) else _unbulleted(x) for n, x in enumerate(lines, 1)]
        self._add(_markdown(lines) if markdown else _delimited(path, lines), marked, markdown)

    def _add(self, rows: list[Row], marked: dict[int, tuple[int, str]], markdown: bool) -> None:
        rows = [(line, [cells.plain(cell) for cell in row]) for line, row in rows]
        rows = [(line, row) for line, row in rows if any(row) or line in marked]
        for (line, row), (_, below) in itertools.pairwise([*rows, (0, [])]):
            texts = [cell for cell in row if cell]
            if line in marked:
                self._title(*marked[line])
            elif markdown and len(row) == 1:
                self._heading = []
                self._line(line, texts[0].split(","), is_title=_announces(texts[0]))
            elif (line in self._headings and not cells.names_op(texts[0])) or _is_heading(
                texts, below, self._heading
            ):
                self._heading = row
            elif not self._heading:
                self._line(line, row, is_title=True)
            elif len(texts) == 1 and self._is_across(row):
                self._title(_PROSE, texts[0])
            else:
                self._open().rows.append((line, row))

    def _is_across(self, row: list[str]) -> bool:
        """Whether the only cell of a table's row is a title, not an op or more about the op above."""
        text = next(filter(None, row))
        is_first = row.index(text) <= self._heading.index(next(filter(None, self._heading)))
        return is_first and not _is_entry(text) and not re.match(r"(?i)(\w+ )?domain", text)

    def _line(self, line: int, row: list[str], is_title: bool) -> None:
        """A line of a list, or a line of text."""
        row = [cell.strip() for cell in row if cell.strip()]
        label = _LABEL.fullmatch(row[0]) if row else None
        if (
            label
            and (cells.names_op(label[2]) or cells.is_surely_op(label[2]))
            and not cells.names_op(label[1])
        ):
            self.blocks.append(Block((*self._path(), label[1]), [], [(line, [label[2], *row[1:]])]))
        elif row and (_is_entry(row[0]) or any(map(cells.names_op, row[1:2]))):
            self._open().rows.append((line, row))
        elif is_title:
            self._title(_PROSE, ", ".join(row))
        else:
            self.prose.append(", ".join(row))

    def _title(self, level: int, text: str) -> None:
        if level < _PROSE:
            self._titles = [title for title in self._titles if title[0] < level]
        else:
            self.prose.append(text)
            if titles.is_category(text):
                return  # `Maths:` does not end `Unsupported:`
            if self.blocks and self.blocks[-1].rows and self.blocks[-1].titles == self._path():
                self._titles = [title for title in self._titles if title[0] < level]
        self._titles.append((level, text))

    def _path(self) -> tuple[str, ...]:
        return tuple(text for _, text in self._titles[-20:] if text)

    def _open(self) -> Block:
        """The block to which the next row belongs."""
        if not self.blocks or (self.blocks[-1].titles, self.blocks[-1].heading) != (
            self._path(),
            self._heading,
        ):
            self.blocks.append(Block(self._path(), self._heading))
        return self.blocks[-1]


def _unbulleted(line: str) -> str:
    """A tick or cross before an op goes behind it, where an answer is expected."""
    return re.sub(r"^([✓✔✅✗✘❌])\ufe0f? *([\w`]+)$", r"\2 \1", _BULLET.sub("", line))


def _is_entry(cell: str) -> bool:
    """Whether a line begins with an op, be it the vendor's own, and is no title."""
    if cells.names_op(cell) or all(map(cells.names_op, cell.split())):
        return True
    name, rest = cells.split_name(cell)
    is_marked = bool(rest) and not cells.words(rest)  # Relu ✓
    if cell.endswith(":") or titles.denies(cell) or not (is_marked or titles.subject(cell)):
        return False
    is_sentence = re.match(r"(If|Not|Where) [a-z]+ [a-z]", cell) and not cells.is_denial(rest)
    return not is_sentence and bool(cells.names_op(name) or re.fullmatch(rf"{cells.NAME}( \d\d?\b.*)?", cell))


def _is_word(text: str) -> bool:
    """Whether a line is a plain word, such as `Wishlist`, and no op or a slip of one."""
    is_plain = re.fullmatch(r"[A-Z]?[a-z]+|[A-Z]+", text)
    return bool(is_plain) and not difflib.get_close_matches(text.lower(), cells.standard_ops(), 1, 0.8)


def _announces(text: str) -> bool:
    """Whether a paragraph of Markdown speaks of the list below it."""
    points = re.search(r"(?i):$|\b(following|these|below)\b", text)
    return bool(points) or len(text.split()) <= 4 or cells.is_cautious(text)


def _is_heading(texts: list[str], below: list[str], current: list[str]) -> bool:
    named = any(OP_HEADING.fullmatch(cells.words(text)) for text in texts)
    if len(texts) < 2 or any(map(cells.names_op, texts if current else texts[:1])):
        return False
    if named or current:
        return named and not any(cells.answer_of(text)[0] and "support" not in text.lower() for text in texts)
    is_data = any(cells.is_surely_op(text) or text[0].isdigit() for text in texts[:2])
    return not is_data and sum(map(bool, below)) > 1 and any(map(cells.is_surely_op, below))


def _sheets(path: Path, data: bytes) -> Iterator[tuple[str, list[Row]]]:
    import openpyxl

    try:
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True):
            sheet.reset_dimensions()  # the stated size counts formatted cells, and every row is padded to it
            rows = [(n, row) for n, row in enumerate(sheet.values, 1) if row and row.count(None) < len(row)]
            found = [(n, {i: str(x) for i, x in enumerate(row) if x is not None}) for n, row in rows]
            used = sorted({i for _, row in found for i in row})
            if sheet.sheet_state == "visible":
                yield sheet.title, [(n, [row.get(i, "") for i in used]) for n, row in found]
    except Exception as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}). Export it as CSV.") from error


def _with_subitems(lines: list[str]) -> list[str]:
    """Moves what is indented under an op of a list to that op's line, as its remark."""
    owner, depth = None, 0
    for i, line in enumerate(lines):
        text, indent = cells.plain(_BULLET.sub("", line)), len(line) - len(line.lstrip())
        if cells.names_op(cells.split_name(text)[0]):
            owner, depth = i, indent
        elif (
            owner is not None
            and text
            and indent > depth
            and line[0] == " "
            and not re.search(r"^#|\S  ", line.strip())
        ):
            lines[owner], lines[i] = f"{lines[owner][:1000]} ({text})", ""
        else:
            owner = None
    return lines


def _markdown(lines: list[str]) -> list[Row]:
    split = (re.split(r"(?<!\\)\|", line.strip().removeprefix("|")) for line in lines)
    return list(enumerate(split, 1))


def _delimited(path: Path, lines: list[str]) -> list[Row]:
    """The rows, by the delimiter that sets the most ops apart."""

    def split(delimiter: str) -> list[Row]:
        reader = csv.reader([line + "\n" for line in lines], delimiter=delimiter, skipinitialspace=True)
        try:
            return [(reader.line_num, row) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error

    def score(rows: list[Row]) -> int:
        return sum(cells.names_op(cells.plain(c[:200])) for _, row in rows[:500] for c in row)

    aligned = [(n, re.split(r" {2,}", line.strip())) for n, line in enumerate(lines, 1)]
    return max([*map(split, ",\t;|"), aligned], key=score)
