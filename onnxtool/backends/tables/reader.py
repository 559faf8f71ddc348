"""Reads a vendor's list of supported ops: plain names, CSV, a spreadsheet or Markdown tables."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from onnxtool.backends.tables import cells as cells
from onnxtool.backends.tables.cells import Key, Range, Support
from onnxtool.backends.tables.rows import OP_HEADING, Row, sections
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.graph.types import DTYPES

T = TypeVar("T")

MAX_BYTES = 4 << 20
_HEADINGS = {  # the first that fits a heading gives the column its role
    "domain": r"\b(domain|namespace)\b",
    "remark": r"note|limitation|comment|remark|restriction|constraint|description|detail|caveat",
    "types": r"type|precision",
    "first": r"^(?!.*\b(max|to)\b).*\b(min|minimum|since|from|first|lowest|start)(\b|opset)",
    "last": r"^(?!.*\b(min|from)\b).*\b(max|maximum|until|to|last|highest|end)(\b|opset)",
    "opsets": r"op ?set|version",
    "answer": r"support|status|implemented|available",
}
_ONE_OPSET = re.compile(r"(?:onnx )?(?:op ?set(?: version)? ?|v)?(\d\d?)")  # the heading of its column
_NEGATED = re.compile(rf"\b(?:{cells.DENIAL})\b")
_DOMAIN_ROW = re.compile(r"(?i)(?:\w+ )?domain:? +\*?([\w.]+)\*?")
_DOMAIN_OPSETS = re.compile(r"([a-z]\w*(?:\.\w+)+) ?\(([^()]*)\)")  # ai.onnx(6-12, 13+)
_LIMITS = ("opsets", "targets", "first", "last", "types")
# `SDK version` and `max rank` are no opsets.
_OPSET_WORDS = re.compile(
    r".*op ?set.*|((onnx|op|supported|min\w*|max\w*|since|from|first|lowest|start|up|until|to|last"
    r"|highest|end|versions?|range) ?)+"
)


@dataclass
class OpList:
    """The rows of each op; an op that is listed as unsupported has none."""

    ops: dict[Key, list[Support]] = field(default_factory=dict)
    unknown: dict[str, int] = field(default_factory=dict)  # names that ONNX does not have, with their lines
    notes: list[str] = field(default_factory=list)


def read_list(path: Path, data: bytes, column: str | None = None) -> OpList:
    reader = _Reader(path.name, column)
    tables = list(sections(path, data))
    for heading, body in tables:
        # What stands above a table, or on another sheet, and has no op in it, is a title or a remark.
        if (
            heading
            or len(tables) == 1
            or any(cells.is_surely_op(c.split(" ")[0]) for _, row in body for c in row)
        ):
            reader.read(heading, body)
    found = reader.finish()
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


def _parses(read: Callable[[str], Any], cell: str) -> bool:
    try:
        return bool(read(cell))
    except ValueError:
        return False


def _is_opsets(cell: str) -> bool:
    """Whether a cell under no heading is meant as opsets, unlike `2D only`."""
    is_numeric = re.fullmatch(r"(?i)[\W\d]*\d[\W\d]*|[a-z]{3}-\d+|\d+[-. ]+[a-z]{3}|\W*opsets?\W*\d.*", cell)
    return bool(is_numeric) or (any(map(str.isdigit, cell)) and _parses(cells.opsets_of, cell))


def _bare_answer(cell: str) -> bool | None:
    """The answer in a cell under no heading, where `no dilation` is a remark."""
    cell = cell.strip("()")
    is_remark = re.match(r"(?i)no \w", cell) or cells.names_op(cell)
    return None if is_remark else cells.answer_of(cell)


def _runs(opsets: list[int]) -> tuple[Range, ...]:
    starts = [n for n in opsets if n - 1 not in opsets]
    return tuple(zip(starts, (n for n in opsets if n + 1 not in opsets), strict=True))


class _Reader:
    def __init__(self, name: str, column: str | None) -> None:
        self.name, self.column = name, column
        self.found = OpList()
        self._domain = ""  # as a row across the table last gave it
        self._lone = False  # whether the row at hand gives one opset, and no range
        self._lone_rows: list[tuple[Key, int]] = []

    def finish(self) -> OpList:
        """A lone opset holds until the op's next row begins."""
        for key, place in self._lone_rows:
            rows = self.found.ops[key]
            first = rows[place].opsets[0][0]
            if later := [start for row in rows for start, _ in row.opsets if start > first]:
                rows[place] = replace(rows[place], opsets=((first, min(later) - 1),))
            else:
                self._note(
                    "A lone opset, such as 13, is read as 13 and later. Write 13-13 or <=13 otherwise."
                )
        return self.found

    def read(self, heading: list[str], body: list[Row]) -> None:
        if not body:
            return
        width = max(len(heading), *(len(row) for _, row in body))
        body = [(line, row + [""] * (width - len(row))) for line, row in body]
        heading = heading + [""] * (width - len(heading))
        columns = [[row[i] for _, row in body] for i in range(width)]
        known = [sum(cells.names_op(cell) for cell in column) for column in columns]
        named = [i for i, title in enumerate(heading) if OP_HEADING.fullmatch(cells.words(title))]
        at = max(named or range(width), key=lambda i: (known[i], "onnx" in heading[i].lower()))
        if any(heading) and not (named or known[at]):
            return  # a legend, or a table of something else
        if not any(heading):
            for line, row in body:
                self._free_row(line, row[at:] if known[at] > 2 * known[0] and row[at] else row)
            return
        listed = [row for _, row in body if cells.op_of(row[at])]
        roles = self._roles(heading, [[row[i] for row in listed] for i in range(width)], at)
        merged = {at, *(i for i, role in roles.items() if role in ("answer", "domain", *_LIMITS))}
        above = [""] * width
        for line, row in body:
            if domain := _DOMAIN_ROW.fullmatch(row[at]):
                self._domain = domain[1]
                continue
            # A row without an op goes on with the one above, as under a merged cell.
            if not row[at] and any(row[i] for i, role in roles.items() if role not in ("remark", "domain")):
                row = [cell or above[i] * (i in merged) for i, cell in enumerate(row)]
            if row[at]:
                self._table_row(line, row[at], heading, above := row, roles)
        self._domain = ""

    def _roles(self, heading: list[str], columns: list[list[str]], at: int) -> dict[int, str]:
        roles: dict[int, str] = {}
        for i, (title, column) in enumerate(zip(heading, columns, strict=True)):
            words, filled = cells.words(title), [cell for cell in column if cell]
            role = next((role for role, pattern in _HEADINGS.items() if re.search(pattern, words)), "")
            if i == at or OP_HEADING.fullmatch(words) or not (filled or _ONE_OPSET.fullmatch(words)):
                continue
            if _ONE_OPSET.fullmatch(words):
                roles[i] = "opset"
                continue
            if role in ("first", "last", "opsets") and not _OPSET_WORDS.fullmatch(words):
                continue
            answers = all(cells.answer_of(cell) is not None for cell in filled)
            if _parses(cells.types_of, re.sub(r"support\w*", "", words)) and answers:
                roles[i] = "type"
            elif role == "answer" and any(_parses(cells.types_of, cell) for cell in filled):
                roles[i] = "types"
            elif role == "answer" and not answers and all(_parses(cells.opsets_of, cell) for cell in filled):
                roles[i] = "targets"
            elif role == "types" and words == "type" and not any(_parses(cells.types_of, c) for c in filled):
                continue  # a category of ops
            elif role:
                roles[i] = role
            elif answers and words not in ("", "no", "id", "index") and not all(c == "-" for c in filled):
                roles[i] = "mark"
            elif all(_parses(cells.types_of, cell) for cell in filled):
                roles[i] = "types"
            elif any(re.search(r"\d\+", c) for c in filled) and all(
                _parses(cells.opsets_of, c) for c in filled
            ):
                roles[i] = "targets"  # opsets under a device's name, so that a blank is a no
            elif any(map(cells.is_denial, filled)):
                roles[i] = "remark"
                self._note(f"The column {title!r} is taken to say which ops are not supported.")
        return self._one_answer(heading, roles)

    def _one_answer(self, heading: list[str], roles: dict[int, str]) -> dict[int, str]:
        """Of the columns of yes and no, keep the one that says whether an op is supported."""
        marks = [i for i, role in roles.items() if role in ("answer", "mark", "targets")]
        titles = ", ".join(heading[i] for i in marks)
        if self.column:
            chosen = [i for i, title in enumerate(heading) if cells.words(title) == cells.words(self.column)]
            if not chosen:
                raise InputError(f"{self.name} has no column {self.column!r}. It has: {', '.join(heading)}.")
        else:
            chosen = [i for i in marks if re.fullmatch(r"(is )?support(ed)?|status", cells.words(heading[i]))]
            chosen = chosen or [i for i in marks if roles[i] == "answer"] or marks
            if len(chosen) > 1:
                raise InputError(
                    f"{self.name} has several columns of yes and no ({titles}). Keep that of your target, "
                    f"or name it: OpTable(path, column={heading[chosen[0]]!r})."
                )
            if chosen and roles[chosen[0]] == "mark":
                self._note(f"The column {heading[chosen[0]]!r} is taken to say which ops are supported.")
        return {i: role for i, role in roles.items() if i not in marks} | {
            i: "targets" if roles.get(i) == "targets" else "answer" for i in chosen
        }

    def _table_row(
        self, line: int, names: str, heading: list[str], row: list[str], roles: dict[int, str]
    ) -> None:
        def under(*wanted: str) -> list[str]:
            return [row[i] for i, role in roles.items() if role in wanted]

        for i, role in roles.items():
            if role in ("opsets", "targets") and (parts := _DOMAIN_OPSETS.findall(row[i])):
                for domain, spans in parts:
                    self._table_row(
                        line, f"{domain}.{names}", heading, [*row[:i], spans, *row[i + 1 :]], roles
                    )
                return None
        keys = self._keys(line, names, "".join(under("domain")[:1]) or self._domain)
        facts = [cell for i, cell in enumerate(row) if cell and i in roles]
        if not keys or (roles and not facts and not cells.is_known(keys[0]) and " " in names):
            return None
        ticks = {int(re.sub(r"\D", "", heading[i])): row[i] for i, role in roles.items() if role == "opset"}
        opsets = _runs(sorted(n for n, cell in ticks.items() if cell and cells.answer_of(cell) is not False))
        if (ticks and not opsets) or not self._is_supported(line, heading, row, roles):
            return self._add(line, keys, None)
        if set(facts) == {"-"}:
            self._note(
                "An op with nothing but dashes is taken as supported without limits. Write `none` if not."
            )
        opsets += tuple(span for cell in under("opsets", "targets") for span in self._opsets(line, cell))
        first, last = ([s for c in under(role) for s in self._bound(line, c)] for role in ("first", "last"))
        if first or last:
            self._lone = False
            opsets = ((first[0][0] if first else 1, last[-1][1] if last else None),)
        types: frozenset[str] = frozenset()
        barred: frozenset[str] = frozenset()
        for i in (i for i, role in roles.items() if role == "types"):
            if _NEGATED.search(heading[i].lower()):
                barred |= (
                    frozenset()
                    if cells.answer_of(row[i]) is False
                    else self._cell(line, cells.types_of, row[i])
                )
            elif not cells.answer_of(row[i]):
                types |= self._cell(line, cells.types_of, row[i])
        ticked = [heading[i] for i, role in roles.items() if role == "type" and cells.answer_of(row[i])]
        types |= cells.types_of(re.sub(r"support\w*", "", " ".join(ticked).lower()))
        types = (types or frozenset(DTYPES)) - barred if barred else types
        remark = " ".join(filter(None, under("remark")))
        return self._add(line, keys, None if under("type") and not types else Support(opsets, types, remark))

    def _is_supported(self, line: int, heading: list[str], row: list[str], roles: dict[int, str]) -> bool:
        for i, role in roles.items():
            cell, answer = row[i], cells.answer_of(row[i])
            negated = bool(_NEGATED.search(heading[i].lower()))
            if role == "answer":
                if cell and answer is None:
                    raise self._error(line, cell, "write yes or no")
                denied = bool(answer) == negated or cells.is_denial(cell)
            elif role == "targets":
                denied = not cell or answer is False
            elif role == "remark":
                denied = cells.is_denial(cell) and "answer" not in roles.values()
            else:
                denied = (
                    role in _LIMITS
                    and answer is False
                    and not (negated or cell == "-" or _parses(cells.types_of, cell))
                )
            if denied:
                return False
        return True

    def _free_row(self, line: int, row: list[str]) -> None:
        """A row under no heading: several names, or one and then whatever is said about it."""
        supported = not cells.is_denial(re.split(r"#|//", row[-1] if row else "")[-1])
        row = [cell for cell in (re.split(r"(?:^|\s)(?:#|//)", cell)[0].strip() for cell in row) if cell]
        row = row[1:] if row and row[0].isdecimal() else row
        if not row:
            return
        words = row[0].split()
        if len(row) == 1 and len(words) > 1 and all(cells.names_op(word) for word in words):
            row = words
        if not cells.op_of(row[0]) and (match := re.fullmatch(rf"({cells.NAME})\W+?(\S.*)", row[0])):
            row = [match[1], re.sub(r"^[- :]+(?=[A-Za-z])", "", match[2].strip(" :")), *row[1:]]
            if not cells.names_op(row[0]) and not re.match(r"\W*(opsets? *)?\d\d?\b", row[1]):
                return  # a title or a sentence
        names, numbers = row[:1], []
        types: set[str] = set()
        remarks: list[str] = []
        for cell in row[1:]:
            mixed = re.fullmatch(r"(.*?[\d+*])[) ,;:]+\(?(?!to\b|and\b)([A-Za-z].*)", cell)
            if _parses(cells.types_of, cell):
                types |= cells.types_of(cell)
            elif mixed and _parses(cells.opsets_of, mixed[1]) and _parses(cells.types_of, mixed[2]):
                numbers.append(mixed[1])
                types |= cells.types_of(mixed[2])
            elif cell != "0" and _is_opsets(cell):
                numbers.append(cell)
            elif (answer := _bare_answer(cell)) is not None:
                supported = supported and (answer or cell == "-")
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
            rows = self.found.ops.setdefault(key, [])
            self._lone_rows += [(key, len(rows))] if support and self._lone else []
            rows += [support] if support else []
            if not key[0] and not cells.is_known(key):
                self.found.unknown.setdefault(key[1], line)
        self._lone = False

    def _bound(self, line: int, cell: str) -> tuple[Range, ...]:
        return () if cell.lower() in ("latest", "current") else self._cell(line, cells.opsets_of, cell)

    def _opsets(self, line: int, cell: str) -> tuple[Range, ...]:
        spans = () if not cell[:1].isdigit() and cells.answer_of(cell) else self._bound(line, cell)
        if len(spans) == 1 and spans[0][0] == spans[0][1] and len(re.findall(r"[1-9]\d*", cell)) == 1:
            self._lone = True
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
