"""Reads single cells of a vendor's list: an op, opsets, types, a yes or a no."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from onnx import defs

from onnxtool.core.errors import did_you_mean
from onnxtool.graph.index import standard
from onnxtool.graph.types import DTYPES

Key = tuple[str, str]  # a domain and an op
Range = tuple[int, int | None]

NAME = r"[A-Za-z_]\w*(?:(?:\.|::?)[A-Za-z_]\w*)*"
DENIAL = r"(?:un|not (?:yet |currently )?)(?:supported|implemented|available)|planned|todo|(?:cpu )?fallback"
_YES = re.compile(
    r"y(es)?|true|1|x|ok|(fully )?supported|full|partial(ly)?|limited|implemented|available|done|experimental"
    r"|ja|oui|s[ií]|是|支持|[✓✔✅☑●√⚠🟢🟡💚].*|:(white_|heavy_)check_mark:|:warning:"
)
_NO = re.compile(rf"no?|false|0|none|n/?a|{DENIAL}|not yet|nein|non|否|不支持|-|[✗✘✕✖❌×🔴🚧⛔🚫💔].*|:x:")
_ANY = ("", "*", "all", "any", "-")
_MONTH = r"jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz]"
_OPEN = r"\*|latest|newest|current|max|∞|inf"
_ALIASES = {"float": "float32", "single": "float32", "half": "float16", "double": "float64"}
_ALIASES |= {"boolean": "bool", "str": "string", "long": "int64"}
_PREFIXES = {"f": "float", "fp": "float", "bf": "bfloat", "i": "int", "s": "int", "u": "uint", "ui": "uint"}
_FAMILIES = {"int": "int", "integer": "int", "uint": "uint", "float8": "float8", "float4": "float4"}


@dataclass(frozen=True)
class Support:
    """A row of a list. Without `opsets` or `types`, it holds for all."""

    opsets: tuple[Range, ...] = ()
    types: frozenset[str] = frozenset()
    remark: str = ""


def plain(cell: str) -> str:
    """A cell without Markdown, HTML, footnote marks and odd spaces."""
    cell = re.sub(r"\[([^][]+)\]\[[^][]*\]", r"\1", cell)
    cell = re.sub(r"<sup>.*?</sup>|\[\^?\w{1,2}\](?!\()|[\u200b\ufeff\ufe0f¹²³†‡]", "", cell)
    cell = re.sub(r"\[([^][]*)\]\([^()]*\)", r"\1", re.sub(r"<br ?/?>", ", ", cell))
    cell = re.sub(r"</?[a-z][^<>]*>|`|\\(?=[_*|])", "", cell)
    cell = re.sub(r"(?<![\w*])(\*{1,2}|__)(?=\w)(.*?\S)\1", r"\2", cell)
    return " ".join(re.sub("[‐-―−]", "-", cell).split()).strip("'\"“”‘’ ")  # noqa: RUF001


def words(cell: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", cell.lower()))


def fold(name: str) -> str:
    return re.sub(r"[_ ]", "", name).casefold()


@functools.cache
def standard_ops() -> dict[str, Key]:
    schemas = sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.domain, reverse=True)
    return {fold(schema.name): (schema.domain, schema.name) for schema in schemas}


def op_of(cell: str, domain: str = "") -> Key | None:
    """The op that a cell names, spelt as the standard does if it is in it. None if this is no name."""
    cell = cell.rstrip("* ")
    if fold(cell) not in standard_ops() and not re.fullmatch(NAME, cell):
        return None
    prefix, _, name = re.sub(":+", ".", cell).rpartition(".")
    domain = (prefix or domain).lower()
    domain = "" if domain in ("onnx", "default", "-") else standard(domain)
    known = standard_ops().get(fold(name))
    return known if known and domain in ("", known[0]) else (domain, name)


def is_known(key: Key | None) -> bool:
    return key is not None and standard_ops().get(fold(key[1])) == key


def names_op(cell: str) -> bool:
    return is_known(op_of(cell))


def is_surely_op(cell: str) -> bool:
    """Whether a cell names a standard op that could not be a word of a heading."""
    return cell.lower() not in ("min", "max", "range", "not") and names_op(cell)


def is_denial(cell: str) -> bool:
    """Whether a remark says that its op is not supported at all, unlike `no dilation`."""
    return bool(re.fullmatch(rf"(?:currently )?(?:{DENIAL})(?: yet)?", words(cell)))


def answer_of(cell: str) -> bool | None:
    """Whether a cell says yes or no; None if it says neither. A remark may follow the answer."""
    word = re.split(r"\s*[(,;]|:(?= )| - |(?<=\w)\*", cell.lower())[0].strip()
    for text in (word, word.partition(" ")[0], " ".join(word.split()[:2])):
        if _NO.fullmatch(text) or _YES.fullmatch(text):
            return not _NO.fullmatch(text)
    return None


def opsets_of(cell: str) -> tuple[Range, ...]:
    """`7-12`, `13+`, `>= 9`, `6 - *`, `[6, 12]` or `1, 11, 13`. Raises ValueError for anything else."""
    text = cell.lower()
    if re.search(rf"\b({_MONTH})[a-z]*\b|\d+([-/.])\d+\2\d+", text):
        raise ValueError("a spreadsheet has turned it into a date; format the column as text and retype it")
    text = re.sub(r"op ?sets?|versions?|\bv(?=\d)|(?<=\d)[.,]0+\b", " ", text).strip(" :()")
    if text in _ANY:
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


def types_of(cell: str) -> frozenset[str]:
    """`fp32, INT8`, `tensor(float)` and the like. Raises ValueError for a word that is no type."""
    given, *excepted = re.split(r"\b(?:except|excluding|but not|not?)\b", cell.lower(), maxsplit=1)
    given = re.sub(r"(?<!\w)\((?![^()]*\d)[^()]*\)", " ", given) if re.match(r"\w", given) else given
    found = _types(given)
    if not excepted:
        return found
    gone = _types(excepted[0])
    return (found or frozenset(DTYPES)) - gone if gone else found


def _types(text: str) -> frozenset[str]:
    text = re.sub(r"\b\w+ *[=:]|\b(tensor|seq|optional|and|or|only|types?)\b|\bq(?=u?int)", " ", text)
    text = re.sub(r"\b(b?float|u?int|fp)[ _-](?=\d)", r"\1", text)
    text = re.sub(r"([a-z]+)\d+(?:/\d+)+", lambda run: re.sub(r"/", f" {run[1]}", run[0]), text)  # int8/16
    found: set[str] = set()
    for word in [] if text.strip(" (,") in _ANY else re.findall(r"\w+", text):
        short = re.fullmatch(r"([a-z]+)(\d+)", word)
        name = _PREFIXES.get(short[1], short[1]) + short[2] if short else _ALIASES.get(word, word)
        if name in _FAMILIES:
            found.update(dtype for dtype in DTYPES if dtype.startswith(_FAMILIES[name]))
        elif name in DTYPES or word in DTYPES:
            found.add(name if name in DTYPES else word)
        else:
            raise ValueError(f"{word!r} is no type.{did_you_mean(word, DTYPES)}".rstrip("."))
    return frozenset(found)
