"""Reads a vendor's list of supported ops. Whatever it does not understand stays with the row, as a remark."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxtool.backends.tables import cells, columns, titles
from onnxtool.backends.tables.cells import Key
from onnxtool.backends.tables.entries import Entry, role_of, supports
from onnxtool.backends.tables.pages import OP_HEADING, Block, Page, Row
from onnxtool.backends.tables.remarks import read_remark
from onnxtool.backends.tables.support import Support
from onnxtool.core.errors import InputError, did_you_mean

MAX_BYTES = 4 << 20
_MAX_PEERS = 500
_RULING = re.compile(r"(?i)\b(only|must|requires?|limited|opset \d+|cpu|falls? back)\b.*\.")
_DOMAIN_ROW = re.compile(r"(?i)(?:\w+ )?domain:? +\*?([\w.]+)\*?")
_DOMAIN_OPSETS = re.compile(r"([a-z]\w*(?:\.\w+)+) ?\(([^()]*)\)")  # ai.onnx(6-12, 13+)


@dataclass
class OpList:
    """The rows of each op; an op that is listed as unsupported has none."""

    ops: dict[Key, list[Support]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_list(path: Path, data: bytes, column: str | None, sections: Sequence[str]) -> OpList:
    page, found = Page(path, data), OpList()
    blocks = [part for block in page.blocks for part in _side_by_side(block)]
    blocks = list(filter(_lists_ops, blocks)) or blocks
    # A sentence such as `Static shapes only.` holds for every op.
    general = tuple(text for text in page.prose if read_remark(text, ("", ""))[1:] == ((),))
    listed: dict[Key, list[Entry]] = {}
    ruled_out: list[tuple[Key, Entry]] = []
    chosen = list(_chosen(blocks, sections, path.name))
    alike: dict[tuple[str, ...], list[Row]] = {}
    for block, _ in chosen:
        alike.setdefault(tuple(block.heading), []).extend(block.rows)
    for block, doubt in chosen:
        peers = alike[tuple(block.heading)][:_MAX_PEERS]
        for key, entry in _table(block, peers, column, path.name, found) if block.heading else _list(block):
            if doubt is None:
                ruled_out.append((key, replace(entry, denied=True)))
            else:
                # An op that stands under `Limitations` has one, even if the page does not say which.
                unsaid = (f"listed under {t!r}" for t in block.titles[-1:] if titles.announces_limits(t))
                own = entry.remarks or (() if block.heading else tuple(unsaid))
                remarks = (_with_footnotes(text, page) for text in (*own, *doubt, *general))
                listed.setdefault(key, []).append(replace(entry, remarks=tuple(remarks)))
    for key, entry in ruled_out:
        listed.get(key, []).append(entry)
    names = [op for _, op in cells.standard_ops().values()]
    if not any(cells.is_known(key) or key[0] for key in listed):
        near = did_you_mean(next(iter(listed))[1], names) if listed else ""
        raise InputError(
            f"{path} names no ONNX op as supported.{near} Give one a line, or a table with a column of ops."
        )
    if column and not any(cells.words(column) in cells.words(str(block)) for block in blocks):
        raise InputError(f"{path.name} has no column {column!r}. Leave out `column`.")
    for key, entries in listed.items():
        found.ops[key] = supports(key, entries)
        faults = [
            (entry.line, f"{entry.fault}. That row passes no node.") for entry in entries if entry.fault
        ]
        if not key[0] and not cells.is_known(key):
            near = did_you_mean(key[1], names) if len(found.warnings) < 100 else ""
            faults.append((entries[0].line, f"ONNX has no op {key[1]!r}.{near}"))
        found.warnings += [f"{path.name}, line {line}: {text}".replace("?.", "?") for line, text in faults]
    if any(entry.lone and not entry.opsets[0][1] for entries in listed.values() for entry in entries):
        found.notes.append(
            "A lone opset, such as 13, is read as 13 and later. Write 13-13 or <=13 otherwise."
        )
    unread = [text for text in page.prose if text not in general and _RULING.search(text[:500])]
    found.notes += [f"Not checked, but {path.name} also says: {text[:200]}" for text in unread[:5]]
    return found


def _with_footnotes(remark: str, page: Page) -> str:
    return re.sub(r"footnote ([^\s()]+)", lambda mark: page.footnotes.get(mark[1], mark[0]), remark)


def _side_by_side(block: Block) -> Iterator[Block]:
    """A table that repeats its columns to save room is several; so is `Supported | Unsupported`."""
    heading, rows = block.heading, block.rows
    if any(
        titles.denies(title) and any(cells.names_op(cell) for _, row in rows for cell in row[i : i + 1])
        for i, title in enumerate(heading)
    ):
        for i, title in enumerate(heading):
            yield Block((*block.titles, title), [], [(n, [row[i]]) for n, row in rows if any(row[i : i + 1])])
        return
    starts = [i for i, title in enumerate(heading) if title == next(filter(None, heading))]
    for start, end in itertools.pairwise([0, *starts[1:], None]):
        yield Block(block.titles, heading[start:end], [(line, row[start:end]) for line, row in rows])


def _lists_ops(block: Block) -> bool:
    """Unlike a legend, or a page's table of contents."""
    keys = (cells.op_of(cells.split_name(cell.split(",")[0])[0]) for _, row in block.rows for cell in row)
    named = block.rows and any(OP_HEADING.fullmatch(cells.words(title)) for title in block.heading)
    return bool(named) or any(key and (key[0] or cells.is_known(key)) for key in keys)


def _chosen(
    blocks: list[Block], sections: Sequence[str], file: str
) -> Iterator[tuple[Block, tuple[str, ...] | None]]:
    """The blocks for the target, each with the titles that are not understood; None if they deny its ops."""
    every = list(dict.fromkeys(title for block in blocks for title in block.titles))
    asked = set()
    for section in sections:
        fitting = [title for title in every if cells.words(section) == cells.words(title)]
        fitting = fitting or [title for title in every if cells.words(section) in cells.words(title)]
        if len(fitting) != 1:
            raise InputError(
                f"{file} has no single section {section!r}. It has: {_quoted(fitting or every)}."
            )
        asked.add(fitting[0])
    kept: list[tuple[Block, Sequence[str]]] = []
    for block in blocks:
        depth = max((i + 1 for i, title in enumerate(block.titles) if title in asked), default=0)
        above = block.titles[depth:]
        named = [title for title in block.heading if OP_HEADING.fullmatch(cells.words(title))]
        if (asked and not depth) or any(map(titles.is_foreign, [*above, " ".join(named)])):
            continue
        if any(map(titles.denies, above)):
            yield block, None
        else:
            kept.append((block, above))
    doubts = titles.doubts([above for _, above in kept])
    if doubts and all(doubts):
        choices = list(dict.fromkeys(doubt[0] for doubt in doubts))
        which = "several titles" if choices[1:] else "a title that may rule them out"
        raise InputError(
            f"{file} lists ops under {which}: {_quoted(choices)}. Name the one of your target, or "
            f"a list of them: OpTable(path, section={choices[0]!r})."
        )
    for (block, _), doubt in zip(kept, doubts, strict=True):
        yield block, tuple(f"listed under {title!r}" for title in doubt)


def _quoted(texts: list[str]) -> str:
    return ", ".join(repr(text[:80]) for text in texts[:20]) or "no titles"


def _table(
    block: Block, peers: list[Row], chosen: str | None, file: str, found: OpList
) -> Iterator[tuple[Key, Entry]]:
    """`peers`, the page's rows under the same heading, show what an `X` or a `CPU` stands against."""
    lines = [block.heading, *(row for _, row in (*block.rows, *peers))]
    used = sorted({i for row in lines for i, cell in enumerate(row) if cell})
    heading, *rows = ([row[i] if i < len(row) else "" for i in used] for row in lines)
    table = [list(column) for column in zip(*rows, strict=True)]
    named = [i for i, title in enumerate(heading) if OP_HEADING.fullmatch(cells.words(title))]
    at = max(
        named or range(len(used)),
        key=lambda i: ("onnx" in heading[i].lower(), sum(map(cells.names_op, table[i]))),
    )
    if not table[at][0]:  # the second row of a heading
        heading = [
            sub if role_of(sub) else f"{title} {sub}".strip()
            for title, sub in zip(heading, rows[0], strict=True)
        ]
        table = [["", *column[1:]] for column in table]
    names = table.pop(at)
    del heading[at]
    roles = columns.roles(heading, table, chosen, file)
    for i, role in enumerate(roles):
        if role == "place":
            table[i] = columns.places(heading[i], table[i], None if chosen in heading else chosen, file)
        elif role in ("target", "denial", "type", "opset"):
            table[i] = columns.marks(table[i])
    domain, above, name = "", [""] * len(roles), ""
    for place, (line, _) in enumerate(block.rows):
        row = [column[place] for column in table]
        if across := _DOMAIN_ROW.fullmatch(names[place]):
            domain = across[1]
            continue
        if not names[place]:  # it goes on with the row above, as under a merged cell
            if not any(row):
                continue
            row = [cell or old for cell, old in zip(row, above, strict=True)]
        name, above = names[place] or name, row
        stated = next((cell for role, cell in zip(roles, row, strict=True) if role == "domain"), "")
        for its_domain, its_row in _by_domain(row, stated or domain):
            entry = Entry(line)
            for role, title, cell in zip(roles, heading, its_row, strict=True):
                entry.take(role, title, cell)
            entry.denied |= ("opset" in roles and not entry.opsets) or ("type" in roles and not entry.types)
            bare = re.sub(r"\s*\([^()]*\)", "", name)
            parts = [cells.split_name(part) for part in re.split(r"\s*[,/;]\s*", bare)]
            for aside in (*re.findall(r"\(([^()]*)\)", name), *(rest for _, rest in parts)):
                entry.take("notes", "", aside)
            keys = [key for part, _ in parts if (key := cells.op_of(part, its_domain))]
            if name and not keys:
                found.warnings.append(f"{file}, line {line}: {name[:60]!r} is not the name of an op.")
            yield from ((key, entry) for key in keys)


def _by_domain(row: list[str], domain: str) -> list[tuple[str, list[str]]]:
    for i, cell in enumerate(row):
        if parts := _DOMAIN_OPSETS.findall(cell):
            rest = _DOMAIN_OPSETS.sub("", cell).strip(",; ")
            return [(its, [*row[:i], f"{spans} {rest}".strip(), *row[i + 1 :]]) for its, spans in parts]
    return [(domain, row)]


def _list(block: Block) -> Iterator[tuple[Key, Entry]]:
    """Rows under no heading: several names, or one and then whatever is said about it."""
    for line, row in block.rows:
        text, *comment = re.split(r"(?:^|\s)(?:#|//)", "\t".join(row), maxsplit=1)
        row = [cell.strip() for cell in text.split("\t") if cell.strip()]
        if len(row) == 1 and not cells.names_op(row[0]) and all(map(cells.names_op, row[0].split())):
            row = row[0].split()
        if row[1:] and not cells.is_surely_op(row[0]) and (row[0].isdecimal() or titles.is_category(row[0])):
            row = row if cells.names_op(row[0]) else row[1:]
        several = sum(map(cells.is_surely_op, row)) > 1
        ops: list[tuple[Key, str]] = []
        said: list[str] = []
        for cell in row:
            name, rest = cells.split_name(cell)
            key = cells.op_of(name)
            is_bare = not rest or rest.startswith("(")
            is_name = cells.is_known(key) or "." in name or (several and not cells.is_cautious(name))
            if key and (not (ops or said) or (is_bare and is_name and not role_of(name))):
                ops.append((key, rest))
            else:
                said.append(cell)
        if len(said) > 1 and all(map(str.isdecimal, said[:2])) and not "".join(said[2:3]).isdecimal():
            said[:2] = ["-".join(said[:2])]
        for key, rest in ops:
            entry = Entry(line)
            for cell in filter(None, (rest, *said)):
                entry.take_unnamed(cell)
            entry.take("about", "", "".join(comment).strip())
            yield key, entry
