"""What a row says of an op, cell by cell, and what all of an op's rows come to."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass

from onnxtool.backends.tables import cells
from onnxtool.backends.tables.cells import Key, Range
from onnxtool.backends.tables.remarks import read_remark
from onnxtool.backends.tables.support import Support
from onnxtool.graph.types import DTYPES

_ASIDE = re.compile(r"(?<=\S) \(([^()]*)\)")


@dataclass
class Entry:
    """What one row says."""

    line: int
    opsets: tuple[Range, ...] = ()
    types: frozenset[str] = frozenset()
    barred: frozenset[str] = frozenset()
    remarks: tuple[str, ...] = ()
    affirmed: bool = False
    denied: bool = False
    elsewhere: bool = False  # it speaks of another device
    lone: bool = False  # it gives one opset, and no range
    fault: str = ""

    def take(self, role: str, title: str, cell: str) -> None:
        try:
            self._take(role, title, cell)
        except ValueError as error:
            self.fault = f"cannot read {cell[:80]!r}: {error}"

    def take_unnamed(self, cell: str) -> None:
        both = re.fullmatch(r"(.*?[\d+*])[) ,;:]+\(?(?!to\b|and\b)([A-Za-z].*)", cell)  # 11-17 fp32
        answer, rest = cells.answer_of(cell.strip("()"))
        if role := role_of(cell):
            self.take(role, "", cell)
        elif both and role_of(both[1]) == "opsets":
            self.take("opsets", "", both[1])
            self.take_unnamed(both[2])
        elif answer is not None and not rest and cell != "-":
            self.take("target", "", cell.strip("()"))
        else:
            self.take("notes", "", cell)

    def _take(self, role: str, title: str, cell: str) -> None:
        answer, rest = cells.answer_of(cell)
        if role in ("opset", "type", "denial") and cell and answer is None:
            raise ValueError("write yes or no")
        if role == "opset" and answer:
            ticks = {n for a, b in self.opsets for n in range(a, (b or a) + 1)} | {
                int(re.sub(r"\D", "", title))
            }
            starts, ends = ([n for n in sorted(ticks) if n + step not in ticks] for step in (-1, 1))
            self.opsets = tuple(zip(starts, ends, strict=True))
            self._remark(rest)
        elif role == "type" and answer:
            self.types |= cells.types_of(re.sub(r"support\w*", "", cells.words(title)))
            self._remark(rest and f"{title}: {rest}")
        elif role == "denial":
            self.denied |= bool(answer)
        elif role == "place":
            self.elsewhere |= not answer
        elif role == "target":
            self._target(cell)
        elif role == "barred" and cell and answer is not False:
            self.barred |= cells.types_of(cell)
        elif role in ("first", "opsets", "types") and cell == "-":  # none, or no limit?
            self._remark(f"{title}: -")
        elif role in ("first", "last", "opsets", "types"):
            self._range_or_types(role, cell)
        elif role == "mapping" and (not cell or answer is False):
            self.denied = True
        elif role == "notes" or (role in ("about", "mapping") and cells.is_cautious(cell)):
            self._remark(cell)
        elif role == "release" and not re.fullmatch(r"(v?\d+(\.\d+)+\+?|v?\d\d?)?", cell):
            self._remark(f"{title}: {cell}")
        elif role == "limit" and cell not in ("", "-"):
            self._remark(cell if cells.is_denial(cell) and "ynamic" not in title else f"{title}: {cell}")

    def _target(self, cell: str) -> None:
        """A cell under a device's name: yes, no, or the opsets or types that it takes."""
        answer, rest = cells.answer_of(cell)
        if not cell or answer is False:
            self.denied = True
        elif answer:
            self.affirmed = True
            self._remark(rest)
        elif (role := role_of(_ASIDE.sub("", cell))) and not re.match(r"[vV]\d", cell):
            self._range_or_types(role, cell)
        else:
            raise ValueError("write yes or no")

    def _range_or_types(self, role: str, cell: str) -> None:
        answer = cells.answer_of(cell)[0]
        read = cells.types_of if role == "types" else cells.opsets_of
        if not cells.parses(read, cell):
            if answer is not None and cell != "-":
                return self._target(cell)
            for aside in _ASIDE.findall(cell):
                self._remark(aside)
            cell = _ASIDE.sub("", cell)
        if role == "types":
            self.types |= cells.types_of(cell)
        elif (spans := cells.opsets_of(cell)) and role == "opsets":
            self.lone = spans[0][0] == spans[0][1] and len(re.findall(r"[1-9]\d*", cell)) == 1
            self.opsets += ((spans[0][0], None),) if self.lone else spans
        elif spans:
            first, last = self.opsets[0] if self.opsets else (1, None)
            self.opsets = ((spans[0][0], last) if role == "first" else (first, spans[-1][1]),)
            if self.opsets[0][0] > (self.opsets[0][1] or self.opsets[0][0]):
                raise ValueError("the range ends before it starts")
        return None

    def _remark(self, text: str) -> None:
        if re.fullmatch(r"\(.*\)|\[[^][]*\]", text):
            text = text[1:-1].replace(") (", "; ")
        self.denied |= cells.is_denial(text)
        if text:
            self.remarks += (text,)


def role_of(cell: str) -> str:
    """What a cell holds, judged by itself."""
    if cells.parses(cells.types_of, cell):
        return "types"
    return "opsets" if cell != "0" and cells.parses(cells.opsets_of, cell) else ""


def supports(key: Key, entries: list[Entry]) -> list[Support]:
    """An op's rows. Those for the same opsets and types, or for all, hold together."""
    entries = [entry for entry in entries if not entry.elsewhere]
    starts = sorted({start for entry in entries for start, _ in entry.opsets})
    for entry in entries:
        if entry.lone and len(entry.opsets) > 1:
            entry.opsets = tuple((first, last or first) for first, last in entry.opsets)
        elif entry.lone and (later := [start for start in starts if start > entry.opsets[0][0]]):
            entry.opsets = ((entry.opsets[0][0], later[0] - 1),)
        if entry.barred:
            entry.types = (entry.types or frozenset(DTYPES)) - entry.barred
            entry.denied |= not entry.types
    forms: dict[tuple[tuple[Range, ...], frozenset[str]], list[Entry]] = {}
    for entry in entries:
        if not (entry.denied or entry.fault):
            forms.setdefault((entry.opsets, entry.types), []).append(entry)
    general = forms.pop(((), frozenset()), []) if len(forms) > 1 else []
    denials = [entry for entry in entries if entry.denied]
    rows = []
    for (opsets, types), its in forms.items():
        remarks = [remark for entry in (*its, *general) for remark in entry.remarks]
        remarks += [f"line {no.line} lists it as not supported" for no in denials if _overlap(no, its[0])][:1]
        remark = "; ".join(dict.fromkeys(remarks))
        affirmed = bool(opsets or types) or any(entry.affirmed for entry in its)
        rows.append(Support(opsets, types, remark, *read_remark(remark, key), affirmed))
    broken = (entry for entry in entries if entry.fault and not entry.denied)
    return rows + [Support(entry.opsets, remark=entry.fault, unread=(entry.fault,)) for entry in broken]


def _overlap(one: Entry, other: Entry) -> bool:
    pairs = itertools.product(one.opsets or [(1, None)], other.opsets or [(1, None)])
    opsets = any(a <= (d or a) and c <= (b or c) for (a, b), (c, d) in pairs)
    return opsets and (not (one.types and other.types) or bool(one.types & other.types))
