"""Reads the limits in a vendor's remark. A clause counts only if every word of it is understood."""

from __future__ import annotations

import math
import re
from typing import Any

from onnx import defs

from onnxtool.backends.tables.cells import Key, answer_of, fold
from onnxtool.backends.tables.limits import Limit
from onnxtool.graph import schemas

_TEXT = (defs.OpSchema.AttrType.STRING, defs.OpSchema.AttrType.STRINGS)
_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional
_NUMBER = r"-?\d+(?:\.\d+)?"
_SIZE = rf"{_NUMBER}(?:x\d+)*"
_LIST = r" ?[,/] ?(?:or |and )?| or | and "
_NOTHING = re.compile(
    r"-|none|n/?a|yes|ok|(fully )?supported|full support|.*: (any|all|unlimited)|m(ax|in).*: (none|n/a)"
    r"|no (known )?(restriction|limit|limitation|constraint)s?"
    r"|dynamic (input )?shapes? ((is|are) )?(supported|allowed|ok)"
)
_SYMBOLS = {
    r"≤|=<|\b(?:up to|at most|no (?:more|greater|larger) than|less than or equal to)": "<=",
    r"\bmax(?:imum)?(?= -?\d)|\b(?:must |may |can)?not exceed": "<=",
    r"(\d+d?) or (?:less|fewer|lower|smaller)": r"<= \1",
    r"<= rank": "rank <=",
    r"\bone of|(?<=max)\.": "",
    r"\[(-?\d+), ?(-?\d+)\]": r"\1 to \2",
    r"between (-?\d+) and": r"\1 to",
    r"≥|\b(?:at least|greater than or equal to|min(?:imum)?(?= -?\d))": ">=",
    r"\b(?:less|smaller) than": "<",
    r"\b(?:greater|more|larger) than": ">",
    r"≠": "!=",
    r"(?<=\d) ?[x×] ?(?=\d)": "x",
    r"(?<=\d)-d\b": "d",
    r"\b(?:true|(?:empty or )?all ones|one)\b": "1",
    r"\b(?:false|zero(?![ _-]point))\b": "0",
    r"\bnon-negative": ">= 0",
    r"\bbilinear\b": "linear",
    r"\bzero[ -]point": "zero_point",
    r"\bkernel[ _](?:size|shape)s?": "kernel",
    r"\bbatch[ _]?size": "batch",
}
_FILLER = re.compile(
    r"\b(?:only|currently|the|an?(?= \w{4})|is|are|be|must|should|has to|needs? to|have|supports?|supported"
    r"|requires?|required|attributes?|values?|equal to|of|in|range)\b|if provided,?"
    r"|==|(?<![<>!])=|[:'\"{}[\]]"
)
_REFUSED = re.compile(
    r"(?:no|(?:does )?not supports?|without) (.+)"
    r"|(.+?):? (?:(?:is|are) )?(?:not (?:supported|allowed)|unsupported|no)"
)
_AND = r"(?:, (?:and )?| and )(?!-?\d+\b)"
_STANDS_ALONE = re.compile(r"\b(?:no|not|only|must|should|unsupported)\b|[<≤]")
_CONSTANT = r"(?:(?:build|compile)-time )?(?:const(?:ant)?s?(?: initializers?| tensors?)?|initializers?)"
_TENSORS = r"(?:(?:all )?(?:inputs?|tensors?|data) )*"
_ALIASES = {
    "kernel": "kernel_shape",
    "padding": "pads",
    "weight": "W|w",
    "filter": "W|w",
    "bias": "B",
    "bound": "starts|ends|axes|steps|min|max",
    "scale": r"\w*scales?",
    "zeropoint": r"\w*zero_point",
    "antialiasing": "antialias",
    "exponent": "Y",
}
_ORDINALS = ("first", "second", "third")
_ALIASES_IN_PRODUCTS = {"weight": "B|b", "bias": "C"}


def read_remark(remark: str, key: Key) -> tuple[tuple[Limit, ...], tuple[str, ...]]:
    """The limits that a remark sets for an op, and its clauses that are not understood."""
    limits: list[Limit] = []
    unread: list[str] = []
    for clause in re.split(r";|(?<![Mm]ax)\.(?: |$)", remark):
        clause = clause.strip(" ,.")
        found = [_limits(clause, key)]
        if found == [None]:
            parts = re.split(_AND, clause.lower())
            # In `no dilation, stride 2` it is not clear how far the `no` reaches.
            if not any(map(_REFUSED.fullmatch, parts)) or all(map(_STANDS_ALONE.search, parts)):
                found = [_limits(part, key) for part in re.split(_AND, clause)]
        if None in found:
            unread.append(clause)
        else:
            limits += [limit for part in found for limit in part or ()]
    return tuple(limits), tuple(unread)


def _limits(clause: str, key: Key) -> list[Limit] | None:
    text = clause.lower()
    if len(text) > 300:
        return None
    if not text or _NOTHING.fullmatch(text):
        return []
    title, _, cell = text.rpartition(": ")  # a cell under its column's heading
    if (
        re.match(r"dynamic|static|constant", title)
        and (said := answer_of(cell))[0] is not None
        and not said[1]
    ):
        if said[0] == title.startswith("dynamic"):
            return []
        text = title if said[0] else f"no {title.removesuffix(' support')}"
    for pattern, symbol in _SYMBOLS.items():
        text = re.sub(pattern, symbol, text)
    refused = _REFUSED.fullmatch(text)
    if not refused and "support" in text and not re.search("only|:|<", text):
        return None  # `3D is supported` rules nothing out
    text = " ".join(_FILLER.sub(" ", refused[1] or refused[2] if refused else text).split())
    fields = _refusal(text, key) if refused else _shape(text, key) or _demand(text, key)
    return [Limit(clause, **fields)] if fields else None


def _refusal(text: str, key: Key) -> dict[str, Any] | None:
    if re.fullmatch(rf"dynamic {_TENSORS}(?:shape|dim|dimension|size)s?", text):
        return {"kind": "static"}
    if names := _names(text, key, optional=True):
        return {"kind": "unused", "names": names}
    fields = _setting(text, key)
    if fields and "choices" in fields and len(fields["names"]) == 1:
        return fields | {"barred": not fields["barred"]}
    return None


def _shape(text: str, key: Key) -> dict[str, Any] | None:
    if re.fullmatch(
        rf"{_TENSORS}(?:static|fixed)(?: {_TENSORS}(?:shape|dim|dimension|size)s?)?|{_TENSORS}shapes static",
        text,
    ):
        return {"kind": "static"}
    text = re.sub(r"^(?:max|maximum) (\D+?) (?=\d)", r"\1 <= ", text)
    text = re.sub(r"^(?:min|minimum) (\D+?) (?=\d)", r"\1 >= ", text)
    if (match := re.fullmatch(r"batch (.+)", text)) and (bounds := _numbers(match[1])):
        return {"kind": "batch"} | bounds
    if match := re.fullmatch(
        rf"{_TENSORS}(?:ranks?|ndims?|dims|dimensions) (.+)|(.+) (?:dims|dimensions)", text
    ):
        bounds = _numbers(re.sub(r"(?<=\d)d\b", "", match[1] or match[2]))
        # `dims <= 4096` is about sizes.
        return {"kind": "rank"} | bounds if bounds and not re.search(r"\d\d", text) else None
    its_name = rf"{key[1].lower()}|(?:de)?conv(?:olutions?)?|pool(?:ing)?"
    if not (match := re.fullmatch(rf"({_TENSORS})(.*\dd)( (?:inputs?|tensors?))?(?: (?:{its_name}))?", text)):
        return None
    # Of an op on images, `2D` counts the spatial axes; of one that may be either, it is not clear.
    spatial = re.search("Conv|Pool|Resize|Upsample|GridSample", key[1])
    ranks = [int(n) for n in re.findall(r"\d+", match[2])]
    extra = 2 if spatial and max(ranks) < 4 and not (match[1] or match[3]) else 0
    if not extra and min(ranks) < 3 and (spatial or re.search("Normalization|Pad|Space", key[1])):
        return None
    bounds = _numbers(re.sub(r"(\d+)d?", lambda n: str(int(n[1]) + extra), match[2]))
    return bounds and {"kind": "rank"} | bounds


def _demand(text: str, key: Key) -> dict[str, Any] | None:
    if match := re.fullmatch(rf"{_CONSTANT} (.+)|(.+?) {_CONSTANT}", text):
        if re.fullmatch(r"(all )?inputs?", match[1] or match[2]):
            return {"kind": "constant"}
        inputs = {formal.name for schema in _versions(key) for formal in schema.inputs}
        if (names := _names(match[1] or match[2], key)) and inputs.issuperset(names):
            return {"kind": "constant", "names": names}
    if re.fullmatch(
        r"(?:(?:along|on|over) )?(?:last|innermost) (?:axis|dim|dimension)|axis last(?: \w+)?", text
    ):
        names = _names("axis", key) or _names("axes", key)
        return {"kind": "value", "names": names, "choices": ("-1",)} if names else None
    return _setting(text, key)


def _setting(text: str, key: Key) -> dict[str, Any] | None:
    """`kernel <= 7`, `max stride 2`, `mode nearest or linear`, `3x3 kernel`."""
    text = re.sub(r"^(?:max|maximum) (\D+?) (?=\d)", r"\1 <= ", text)
    text = re.sub(r"^(\d+) ?<= ?(\w+) ?<= ?(\d+)$", r"\2 \1-\3", text)
    words = re.sub(r"(?<=\w)(?=[<>!])", " ", text).removesuffix(f" {key[1].lower()}").split()
    for cut in range(1, len(words)):
        head, tail = " ".join(words[:cut]), " ".join(words[cut:])
        for subject, values in ((head, tail), (tail, head)):
            names = _names(subject, key, settings=True)
            if names and (allowed := _numbers(values) or _modes(values, names[0], key)):
                return {"kind": "value", "names": names} | allowed
    modes = _modes(text, "mode", key)  # `nearest only`
    return modes and {"kind": "value", "names": ("mode",)} | modes


def _numbers(text: str) -> dict[str, Any] | None:
    """`<= 7`, `1-4`, `[1, 4]`, `>= 3 & <= 5`, `1, 2 or 4`, `3x3`."""
    if span := re.fullmatch(rf"({_NUMBER}) ?(?:-|to|\.\.|~) ?({_NUMBER})", text):
        return {"low": float(span[1]), "high": float(span[2])}
    if re.fullmatch(rf"(?:!= ?)?{_SIZE}(?:(?:{_LIST}){_SIZE})*", text):
        sizes = (size if "x" in size else f"{float(size):g}" for size in re.findall(_SIZE, text))
        return {"choices": tuple(sizes), "barred": text.startswith("!")}
    bounds: dict[str, Any] = {}
    for part in re.split(r" ?(?:&+|,|and) ?", text):
        if not (match := re.fullmatch(rf"([<>])(=?) ?({_NUMBER})(?:x\3)*", part)):
            return None
        side, inward = ("high", -math.inf) if match[1] == "<" else ("low", math.inf)
        bounds[side] = float(match[3]) if match[2] else math.nextafter(float(match[3]), inward)
    return bounds


def _modes(text: str, name: str, key: Key) -> dict[str, Any] | None:
    """Choices for a text attribute, if the standard knows every one of them."""
    formals = [formal for schema in _versions(key) if (formal := schemas.attributes(schema).get(name))]
    described = " ".join(formal.description for formal in formals if formal.type in _TEXT)
    known = set(re.findall(r"\w{3,}", described.lower())) - {"default", "the", "not", "all", "for", "mode"}
    choices = tuple(re.split(_LIST, text.removeprefix("!=").strip()))
    return {"choices": choices, "barred": text.startswith("!")} if known.issuperset(choices) else None


def _versions(key: Key) -> list[defs.OpSchema]:
    return schemas.versions(key[1], key[0])


def _names(text: str, key: Key, *, optional: bool = False, settings: bool = False) -> tuple[str, ...]:
    """The op's attributes, inputs and outputs that a phrase lists; none unless all its words are such."""
    known: set[str] = set()
    for schema in _versions(key):
        operands = [*schema.inputs[1:], *schema.outputs] if optional or settings else schema.inputs
        if optional:
            operands = [formal for formal in operands if formal.option == _OPTIONAL]
        if settings:  # `weights <= 4096` is about a size, not about values
            operands = [
                f for f in operands if "int" in f.type_str or re.search("zero_point|steps|axes", f.name)
            ]
        known |= {*schemas.attributes(schema), *(formal.name for formal in operands)}
    aliases = _ALIASES | (_ALIASES_IN_PRODUCTS if re.search("Gemm|MatMul", key[1]) else {})
    found: list[str] = []
    for phrase in re.split(_LIST, text):
        word = fold(re.sub(r"\b(?:inputs?|outputs?|tensors?|all|quantization)\b", "", phrase))
        forms = {word, word + "s", word.removesuffix("s"), word.removesuffix("es")}
        named = [name for name in known if fold(name) in forms]
        alias = next((aliases[form] for form in forms if form in aliases), "")
        named = named or [name for name in known if re.fullmatch(alias, name)]
        if not named and word in _ORDINALS and not (optional or settings):
            named = [
                formal.name
                for schema in _versions(key)
                for formal in schema.inputs[_ORDINALS.index(word) :][:1]
            ]
        if not named:
            return ()
        found += sorted(named)
    return tuple(dict.fromkeys(found))
