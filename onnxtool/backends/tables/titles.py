"""What a title says of the ops under it."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from onnxtool.backends.tables import cells

_FILLER = (
    r"the|these|following|follows|list|lists|of|onnx|ai|ops?|operat(?:or|ion)s?|layers?|nodes?|types?|names?"
    r"|are|is|as|by|in|on|for|and|all|currently|yet|below|table|matrix|(?:sheet|tabelle|feuil)\d*"
)
_AFFIRMING = r"(?:fully )?support(?:ed|s)?|implemented|available"
_LIMITS = r"note|limitation|constraint|restriction"
_KINDS = (  # of ops, as vendors group them
    r"(?:activation|arithmetic|basic|binary|common|comparison|control|convolution(?:al)?|core|data|element"
    r"|elementwise|flow|function|general|generator|image|indexing|layout|linear|algebra|logic(?:al)?"
    r"|manipulation|math(?:ematic(?:al)?)?|misc(?:ellaneous)?|movement|network|neural|nn|normali[sz]ation"
    r"|other|pooling|quantization|recurrent|reduction|sequence|shape|standard|tensor|transform(?:ation)?"
    rf"|trigonometric|unary|vision|wise|{_LIMITS})s?"
)
_FRAMEWORKS = r"tensorflow|tf|tflite|litert|keras|(?:py)?torch|aten|caffe2?|darknet|mxnet|paddle\w*|jax"
_WARNS = re.compile(rf"\b(?:{cells.DENIAL}|{cells.TROUBLE}|not)\b")
_DENIES = re.compile(
    rf"(?:(?:{_FILLER}|that) )*{cells.DENIAL}(?: (?:{_FILLER}|work|releases?))*(?: (?:on|by|in|for) .*)?"
    rf"|.*\b(?:following|these|below)\b.*\b{cells.DENIAL}\b.*|.*\b{cells.DENIAL} (?:onnx )?op\w*s|not \w+ed"
)


def _words(title: str) -> str:
    return cells.words(re.sub(r"^[\d.) ]+", "", title[:300]))


def denies(title: str) -> bool:
    """`Unsupported ops` and `Roadmap` do; `Dynamic shapes are unsupported` does not."""
    text = _words(re.sub(r"(?<=\w) *\(.*", "", title))
    affirms = re.search(r"\bsupported\b", re.sub(cells.DENIAL, "", text))
    excepts = re.search(r"\bexcept(?: for| these| the following)?$", text)
    return bool(excepts or (not affirms and _DENIES.fullmatch(text)))


def is_foreign(title: str) -> bool:
    """Whether it names another framework, and not ONNX."""
    return "onnx" not in title.lower() and bool(re.search(rf"\b(?:{_FRAMEWORKS})\b", _words(title)))


@functools.lru_cache
def subject(title: str) -> frozenset[str]:
    """The words that say more than `supported ops` of some kind: a device, a release, a condition."""
    rest = re.sub(rf"\b(?:{_AFFIRMING}|{_FILLER}|{_KINDS})\b", " ", _words(title))
    return frozenset(word for word in rest.split() if word == "not" or not cells.names_op(word))


def is_category(title: str) -> bool:
    return not subject(title) and not re.search(rf"\b(?:{_AFFIRMING})\b", _words(title))


def announces_limits(title: str) -> bool:
    return bool(re.fullmatch(rf"(?:{_LIMITS})s?", _words(title)))


def doubts(paths: Sequence[Sequence[str]]) -> list[list[str]]:
    """For each of a page's lists, the titles above it that set it apart in a way that is not understood."""
    common = {title for path in paths[:1] for title in path if all(title in other for other in paths)}
    subjects = [{word for title in path if title not in common for word in subject(title)} for path in paths]
    shared = set.intersection(*subjects) if paths else set()  # such as the product's name
    affirmed = [re.search(rf"(?i)\b(?:{_AFFIRMING})\b", " ".join(path)) for path in paths]
    # Beside `Supported ops`, `Other ops` is not a category.
    other = r"(?i)\b(?:others?|misc\w*)\b" if any(affirmed) else "(?!)"

    def is_doubtful(title: str, sure: object) -> bool:
        if title in common:  # a page's own title is taken for the product's name, unless it warns
            return not any(affirmed) and bool(_WARNS.search(_words(title)))
        return bool(subject(title) - shared or (not sure and re.search(other, title)))

    return [
        [title for title in path if is_doubtful(title, sure)]
        for path, sure in zip(paths, affirmed, strict=True)
    ]
