"""Works out what each column of a vendor's table holds."""

from __future__ import annotations

import re

from onnxtool.backends.tables import cells, titles
from onnxtool.backends.tables.pages import OP_HEADING
from onnxtool.core.errors import InputError

_BOUND = r"(?:(?:onnx|op ?sets?|versions?|supported|up|ops?) ?)*"
_ROLES = {  # the first that fits a whole heading gives the column its role
    "domain": r".*\b(domain|namespace)",
    "notes": r"(\w+ )*(note|limit|limitation|comment|remark|restriction|constraint|detail|caveat)s?( .*)?",
    "opset": r"(onnx )?(op ?set( version)? ?|v)?\d\d?",
    "first": rf"{_BOUND}(min|minimum|since|from|first|lowest|start) ?{_BOUND}",
    "last": rf"{_BOUND}(max|maximum|until|to|last|highest|end) ?{_BOUND}",
    "opsets": rf".*op ?set.*|{_BOUND}versions?( range)?",
    "place": r"(runs?|execute[sd]) (on|by)|device|target|placement|backend|hardware|engine|framework",
    "limit": r".*\b(dynamic|static|constant|rank|dim\w*|batch|kernel|strides?|axis)\b.*",
    "about": r"no|nr|id|index|category|group|class|(\w+ )?(op|layer|node) type|type|description"
    r"|link|doc\w*",
    "release": r".*(sdk|release).*",
    "mapping": rf".*\b(equivalent|maps to|mapping)|{OP_HEADING.pattern}",
    "skipped": r"out(put)?s? (data ?|d)?types?",  # those of the inputs are held against the whole node
    "types": r".*(type|precision).*",
}
# A heading under which a yes means supported: it says so, or is a device such as `Acme NPU` or `WebGL`.
_TARGET = re.compile(
    r"(?i:.*(support|status|implemented|available|accelerated|unterstützt|支持).*|ok|works|cpu)"
    r"|(?!.*CPU)(\w+ )?([A-Z]{2,4}|\S*\d\S*|\w+[a-z][A-Z]\w*|(?i:[a-z]pu|dsp))"
)


def roles(heading: list[str], columns: list[list[str]], chosen: str | None, file: str) -> list[str]:
    """A role for each column. One that is not recognized is a `limit`, whose cells are read as remarks."""
    found = [
        _role(title, [cell for cell in column if cell])
        for title, column in zip(heading, columns, strict=True)
    ]
    if "types" not in found:
        found = ["types" if role == "skipped" else role for role in found]
    for role in ("types", "opsets"):  # `NPU types` beside `GPU types`
        rivals = [i for i, its in enumerate(found) if its == role and not re.search("(?i)put", heading[i])]
        if len(rivals) > 1:
            found = ["target" if i in rivals else its for i, its in enumerate(found)]
    targets = [i for i, role in enumerate(found) if role == "target"]
    named = [i for i, title in enumerate(heading) if chosen and cells.words(title) == cells.words(chosen)]
    if named:
        others = [
            i for i in targets if not re.fullmatch(r"(is )?support(ed)?|status", cells.words(heading[i]))
        ]
        found = ["skipped" if i in others else role for i, role in enumerate(found)]
        found[named[0]] = "target"
    elif chosen and "place" not in found and targets:
        raise InputError(f"{file} has no column {chosen!r}. It has: {', '.join(filter(None, heading))}.")
    elif len(targets) > 1:
        raise InputError(
            f"{file} has several columns of yes and no ({', '.join(heading[i] for i in targets)}). Keep "
            f"that of your target, or name it: OpTable(path, column={heading[targets[0]]!r})."
        )
    elif targets and not _TARGET.fullmatch(title := heading[targets[0]]):
        raise InputError(
            f"In {file}, it is not clear what a yes under {title!r} means. If it means supported, say so: "
            f"OpTable(path, column={title!r}). If not, remove that column."
        )
    return found


def _role(title: str, filled: list[str]) -> str:
    words = cells.words(title)
    role = next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, words)), "")
    typed = sum(cells.parses(cells.types_of, cell) for cell in filled) * 2 > len(filled)
    is_numeric = all(map(str.isdecimal, filled)) and set(filled) != {"0", "1"}
    answers = sum(cell in "xXoO○" or cells.answer_of(cell)[0] is not None for cell in filled)
    if titles.denies(title) or words == "deprecated":
        return "barred" if role == "types" else "denial" if answers * 2 >= len(filled) else "limit"
    if words == "parameters" and all(re.match(r"\(?(in|out) \w+:", cell) for cell in filled):
        return "about"  # the op's signature
    if cells.parses(cells.types_of, re.sub(r"support\w*", "", words)):
        return "type"
    if re.fullmatch(r"[a-z]pu|dsp", words):
        return "target"
    if role or not filled:
        role = "about" if role == "mapping" and not filled else role
        return "types" if words == "type" and typed else role or ("target" if "support" in words else "limit")
    if not words:
        return "about" if all(cell.isdecimal() for cell in filled) else "notes"
    ranged = any(re.search(r"\d\+", cell) and cells.parses(cells.opsets_of, cell) for cell in filled)
    says_so = re.search("support|status|implemented|available", words)
    marked = answers * 3 > len(filled) and not is_numeric and set(filled) != {"-"}
    if typed and not (says_so or marked or _TARGET.fullmatch(title)):
        return "types"
    return "target" if says_so or marked or typed or ranged else "limit"


def marks(column: list[str]) -> list[str]:
    """A column of ticks with its `x` spelt out: a no beside ticks, else a tick. Beside both, it stays."""
    column = ["yes" if cell in ("o", "O", "○") else cell for cell in column]
    said = {cells.answer_of(cell)[0] for cell in column if cell != "-"}
    meaning = "yes" if True not in said else "x" if False in said else "no"
    return [meaning if cell in ("x", "X") else cell for cell in column]


def places(title: str, column: list[str], chosen: str | None, file: str) -> list[str]:
    """A column such as `Runs on`, as yes for the target and no for the rest."""
    listed = [{cells.words(part) for part in re.split(r"[,;/]", cell)} - {""} for cell in column]
    every = sorted({place for row in listed for place in row})
    devices = [place for place in every if not re.search(rf"cpu|host|{cells.DENIAL}", place)] or ["cpu"]
    if cells.words(title) == "framework":
        devices = ["onnx"]
    elif chosen and cells.words(chosen) in every:
        devices = [cells.words(chosen)]
    elif chosen or len(devices) > 1:
        raise InputError(
            f"The column {title!r} of {file} names {', '.join(every)}. "
            f"Choose your target among them: OpTable(path, column={devices[0]!r})."
        )
    return ["yes" if devices[0] in row else "no" for row in listed]
