"""Reads single cells of a vendor's list: an op, opsets, types, a yes or a no."""

from __future__ import annotations

import functools
import html
import re
from collections.abc import Callable

from onnx import defs

from onnxtool.core.errors import did_you_mean
from onnxtool.graph.index import standard
from onnxtool.graph.types import DTYPES

Key = tuple[str, str]  # a domain and an op
Range = tuple[int, int | None]

NAME = r"[A-Za-z_]\w*(?:(?:\.|::?)[A-Za-z_]\w*)*"
# These words only tell a plain no from a remark. One that is missing here still passes nothing.
DENIAL = (
    r"(?:(?:un|not (?:yet |currently )?)(?:supported|implemented|available)|no support|not yet|planned|todo"
    r"|tb[ad]"
    r"|(?:coming )?soon|upcoming|roadmap|future|will be \w+"
    r"|in (?:progress|development)|removed|missing"
    r"|(?:cpu )?fallback|(?:runs? on|falls? back to) (?:the )?(?:cpu|host)|cpu only|不支持)"
)
TROUBLE = r"broken|emulated|fall\w* back|issues|(?:block|black|deny) ?list\w*"
FOOTNOTE = r"<sup>(.{1,9}?)</sup>|\[\^?(\d{1,2}|[a-z])\](?![(\[])|([¹²³⁴-⁹†‡])"
_YES = (
    r"y(?:es)?|true|1|ok|(?:fully )?supported|full|implemented|available|done|stable|ja|oui|s[ií]|是|支持"
    r"|[✓✔✅☑●√🟢💚]|:(?:white_|heavy_)check_mark:"
)
_NO = rf"{DENIAL}|n/?a|no?|false|0|none|nein|non|否|-|[✗✘✕✖❌×🔴🚧⛔🚫💔]|:x:"
_PARTLY = r"partial|limited|experimental|[⚠🟡]|:warning:"
_ANSWER = re.compile(rf"(?i)(?:(?P<yes>{_YES})|(?P<no>{_NO}))(?:\.0)?(?![\w+-]|[.,] ?\d)|(?={_PARTLY})")
_MAX_CELL = 5000
_ANY = ("", "*", "all", "any", "-")
_MONTH = r"jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz]"
_OPEN = r"\*|latest|newest|current|max|∞|inf"
_ALIASES = {"float": "float32", "single": "float32", "half": "float16", "double": "float64"}
_ALIASES |= {"boolean": "bool", "str": "string", "long": "int64"}
_PREFIXES = {"f": "float", "fp": "float", "bf": "bfloat", "i": "int", "s": "int", "u": "uint", "ui": "uint"}
_FAMILIES = {"int": "int", "integer": "int", "uint": "uint", "float8": "float8", "float4": "float4"}


@functools.lru_cache(1024)
def plain(cell: str) -> str:
    """A cell without Markdown, HTML and odd spaces. A footnote's mark becomes `(footnote 1)`."""
    cell = cell if len(cell) < _MAX_CELL else cell[:_MAX_CELL] + " (cut short)"
    cell = re.sub(r"\[([^][]+)\](?:\[[^][]*\]|\([^()]*\))", r"\1", cell)
    cell = re.sub(FOOTNOTE, lambda mark: f" (footnote {mark[mark.lastindex or 0]})", cell)
    cell = re.sub(r"<br ?/?>|(?<=\S) *\n(?=.)", "; ", cell)
    cell = re.sub(r"</?(?:a|b|i|p|em|strong|code|span|div)\b[^<>]*>|[`\u200b\ufeff\ufe0f]", "", cell)
    cell = re.sub(r"(?<![\w*])(\*{1,2}|__)(?=\w)(.{0,200}?\S)\1", r"\2", re.sub(r"\\(?=\W|_)", "", cell))
    cell = re.sub(r"(?<=[\w✓✔✅])(\*+)(?= *(?:[,;]|$))", r" (footnote \1)", html.unescape(cell))
    return " ".join(re.sub("[‐-―−]", "-", cell).split()).strip("'\"“”‘’ ")  # noqa: RUF001


def words(cell: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", cell.lower()))


def fold(name: str) -> str:
    return re.sub(r"[_ ]", "", name).casefold()


@functools.cache
def standard_ops() -> dict[str, Key]:
    schemas = sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.domain, reverse=True)
    return {fold(schema.name): (schema.domain, schema.name) for schema in schemas}


@functools.lru_cache(1024)
def op_of(cell: str, domain: str = "") -> Key | None:
    """The op that a cell names, spelt as the standard does if it is in it. None if this is no name."""
    if fold(cell) not in standard_ops() and not re.fullmatch(NAME, cell):
        return None
    prefix, _, name = re.sub(":+", ".", cell).rpartition(".")
    domain = (prefix or domain).lower()
    domain = "" if domain in ("onnx", "default", "-") else standard(domain)
    known = standard_ops().get(fold(name))
    return known if known and domain in ("", known[0]) else (domain, name)


def split_name(cell: str) -> tuple[str, str]:
    """The name with which a cell begins, and what it says after it."""
    name, rest = (cell, "") if op_of(cell) else re.split(r"(?=\()|:? |$", cell, maxsplit=1)
    return name, re.sub(r"^[- :]+(?=\D)", "", rest)


def is_known(key: Key | None) -> bool:
    return key is not None and standard_ops().get(fold(key[1])) == key


def names_op(cell: str) -> bool:
    return is_known(op_of(cell))


def is_surely_op(cell: str) -> bool:
    """Whether a cell begins with a standard op that could not be a word of a heading."""
    first = re.split(r"[ ,(/]", cell)[0]
    return first.lower() not in ("min", "max", "range", "not", "shape", "constant") and names_op(first)


def is_denial(cell: str) -> bool:
    """Whether a remark says that its op is not supported at all, unlike `no dilation`."""
    return bool(re.fullmatch(rf"(?:currently )?{DENIAL}(?: yet| (?:on|by) th\w+ \w+)?", words(cell)))


def is_cautious(cell: str) -> bool:
    """Whether a description or a comment may hold a limit, and so must count as a remark."""
    limiting = r"only|must|should|no|not|unless|except|limited|requires?|up to|static|cpu|host|deprecated"
    limiting += rf"|dsp|software|next|{TROUBLE}"
    return bool(re.search(rf"(?i)\b(?:{limiting}|{DENIAL})\b|{_PARTLY}|[<>≤≥?]", cell)) and not names_op(cell)


@functools.lru_cache(1024)
def answer_of(cell: str) -> tuple[bool | None, str]:
    """Whether a cell begins with yes, no or neither, and the rest of it. `Partial` is a yes and its rest."""
    match = _ANSWER.match(cell)
    return (not match["no"], cell[match.end() :].strip(" ,;:.-")) if match else (None, cell)


def opsets_of(cell: str) -> tuple[Range, ...]:
    """`7-12`, `13+`, `>= 9`, `6 - *`, `[6, 12]` or `1, 11, 13`. Raises ValueError for anything else."""
    text = cell.lower()
    if re.search(rf"\b({_MONTH})[a-z]*\b|\d+([-/.])\d+\2\d+", text):
        raise ValueError("a spreadsheet has turned it into a date; format the column as text and retype it")
    text = re.sub(r"op ?sets?|versions?|\bv(?=\d)|(?<=\d)[.,]0+\b", " ", text).strip(" :()")
    if text in _ANY or re.fullmatch(_OPEN, text):
        return ()
    text = re.sub(r"\[(\d+), *(\d+)\]", r"\1-\2", text)
    text = re.sub(r"(>=|≥) *(\d+)[ ,]*(?:and )?(?:<=|≤)", r"\2-", text)
    text = re.sub(r"(?:and|or) (?:above|later|newer|higher|up)|onwards?", "+", text)
    text = re.sub(r"(?:>=|≥|since|from|min) *(\d+)", r"\1+", text)
    text = re.sub(r"<=|≤|up to|until|^max", "1-", text)
    text = re.sub(r"> *(\d+)", lambda match: f"{int(match[1]) + 1}+", text)
    text = re.sub(r"< *(\d+)", lambda match: f"1-{int(match[1]) - 1}", text)
    text = re.sub(r"\+? *(?:\.\.+|…|~|\bto\b|through|-) *", "-", text)
    text = re.sub(rf"-(?:{_OPEN}|(?!\d))| *\+", "+", text)
    ranges: list[Range] = []
    for part in re.split(r"(?:[,;/ ]|and)+", text.strip()):
        if not (match := re.fullmatch(r"(\d{1,3})(?:(\+)|-(\d{1,3}))?", part)):
            raise ValueError("write opsets as 7-12, 13+ or 1, 11, 13")
        first, last = int(match[1]), None if match[2] else int(match[3] or match[1])
        if last is not None and last < first:
            raise ValueError("the range ends before it starts")
        ranges.append((first, last))
    return tuple(ranges)


@functools.lru_cache(1024)
def types_of(cell: str) -> frozenset[str]:
    """`fp32, INT8`, `tensor(float)` and the like. Raises ValueError for a word that is no type."""
    main = re.search(r"\bT = [^=]*?(?=\w+ =|$)", cell)  # of `T = float; Tind = int64`, the data's
    given, *excepted = re.split(r"\b(?:except|excluding|but not|not?)\b", (main[0] if main else cell).lower())
    found = _types(given)
    if not excepted:
        return found
    gone = _types(" ".join(excepted))
    return (found or frozenset(DTYPES)) - gone if gone else found


def _types(text: str) -> frozenset[str]:
    text = re.sub(
        r"\b\w+ = |\b((?:sparse_)?tensor|seq|map|optional|and|or|only|types?)\b|\bq(?=u?int)", " ", text
    )
    text = re.sub(r"\b(b?float|u?int|fp)[ _-](?=\d)", r"\1", text)
    text = re.sub(r"([a-z]+)\d+(?:/\d+)+", lambda run: re.sub(r"/", f" {run[1]}", run[0]), text)  # int8/16
    found: set[str] = set()
    for word in [] if text.strip(" (,") in _ANY else re.findall(r"[^\s,;/|()&+.]+", text):
        short = re.fullmatch(r"([a-z]+)(\d+)", word)
        name = _PREFIXES.get(short[1], short[1]) + short[2] if short else _ALIASES.get(word, word)
        if name in _FAMILIES:
            found.update(dtype for dtype in DTYPES if dtype.startswith(_FAMILIES[name]))
        elif name in DTYPES or word in DTYPES:
            found.add(name if name in DTYPES else word)
        else:
            raise ValueError(f"{word!r} is no type.{did_you_mean(word, DTYPES)}".rstrip("."))
    return frozenset(found)


def parses(read: Callable[[str], object], cell: str) -> bool:
    try:
        return bool(read(cell))
    except ValueError:
        return False
