"""Random stand-ins for numbers and text. Of the real ones they keep the type, the shape and a rough range."""

import math
import re
import string
from collections.abc import Mapping
from typing import Any, Literal

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, Any]
# even: over the range. magnitudes: as many zeros, tiny and huge numbers, in other places. ties: few levels,
# with halves. edges: around powers of two, where types end. wide: a little past the range.
# narrow: as little spread around a large mean. flat: some tensors all at one extreme, as a full mask is.
Kind = Literal["even", "magnitudes", "ties", "edges", "wide", "narrow", "flat"]

# A tensor that holds only one of these is part of a formula, a mask or a number format, and tells nothing.
_COMMON = (0, 1, -1, 2, 3, 6, 0.5, 127, 128, -128, 255, math.inf, -math.inf)
_ALPHABETS = (string.digits, string.ascii_uppercase, string.ascii_lowercase)
_BY_WIDTH = {1: string.ascii_lowercase, 2: "àéîõüßñç", 3: "日月火水木金土山", 4: "😀😁😂😃"}


class Draw:
    """One set of stand-ins. Equal words get equal ones, and a word keeps its length."""

    def __init__(self, *seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.kind: Kind = "even"
        self._keys: dict[Any, tuple[Any, ...]] = {}
        self._words: dict[str, str] = {"": ""}
        self._taken: set[str] = set()

    def look_up(self, numbers: Mapping[float, float]) -> None:
        """From now on, any key stands in for one of these keys or a word so far, so that look-ups still hit.

        Not its own stand-in: with a known vocabulary, its place would give it away.
        """
        for table in (numbers, {real: word for real, word in self._words.items() if real}):
            choices = tuple(table.values())
            self._keys |= dict.fromkeys(table, choices)

    def _key(self, real: Any, otherwise: Any) -> Any:
        choices = self._keys.get(real)
        return choices[self.random.integers(len(choices))] if choices else otherwise

    def like(self, item: Any) -> Any:
        """A stand-in for a tensor, a sequence, a map or a text; `item` itself if it tells nothing."""
        if isinstance(item, bytes):
            return self.like(item.decode(errors="replace")).encode()
        if isinstance(item, str):
            return self._key(item, self._word(item))
        if isinstance(item, list):
            return list(map(self.like, item))
        if isinstance(item, dict):
            keys, values = (self.like(np.array(list(part))).tolist() for part in (item, item.values()))
            return dict(zip(keys, values, strict=True))
        if item is None or (array := np.asarray(item)).size == 0:
            return item
        if array.dtype.kind in "OUS":
            return np.array(self.like(array.ravel().tolist()), object).reshape(array.shape)
        if array.dtype.kind == "c":
            return (self.like(array.real) + 1j * self.like(array.imag)).astype(array.dtype)
        real = array.ravel().astype(np.float64)
        if _tells_nothing(real):
            return item
        with np.errstate(all="ignore"):
            for attempt in range(
                20
            ):  # a short tensor can come out as it was, and the fault would favour that
                drawn = self._numbers(real, array.dtype)
                if attempt < 10 and real.size > 2 and (real[1:] >= real[:-1]).all():
                    drawn.sort()  # offsets and bounds must stay in order
                drawn = drawn.astype(array.dtype).reshape(array.shape)
                if drawn.tobytes() != array.tobytes():
                    return drawn
        return np.zeros_like(array)

    def _word(self, real: str) -> str:
        def letter(old: str) -> str:
            if old in " .,-":
                return old
            letters = next((a for a in _ALPHABETS if old in a), _BY_WIDTH[len(old.encode(errors="replace"))])
            return letters[self.random.integers(len(letters))]

        if real not in self._words:
            word = "".join(map(letter, real))
            while word == real or word in self._taken:
                word += letter("a")
            self._words[real] = word
            self._taken.add(word)
        return self._words[real]

    def _numbers(self, real: Array, dtype: np.dtype[Any]) -> Array:
        flat = self.kind == "flat" and self.random.random() < 0.5
        if dtype.kind == "b":
            if flat:
                return np.full(real.size, self.random.random() < 0.5)
            return self.random.random(real.size) < np.clip(round(real.mean(), 1), 0.1, 0.9)
        limits = ml_dtypes.iinfo(dtype) if "int" in dtype.name else ml_dtypes.finfo(dtype)
        least, most = float(limits.min), float(np.nextafter(float(limits.max), 0))
        odd = real[~np.isfinite(real)]
        finite = real[np.isfinite(real)] if odd.size else real
        drawn = np.empty(0)
        if finite.size:
            whole = "int" in dtype.name or (finite.size > 1 and bool((finite == np.rint(finite)).all()))
            drawn = np.clip(self._finite(finite, whole), least, most)
            drawn = np.minimum(np.rint(drawn), most if most > 2**53 else np.inf) if whole else drawn
        if flat:
            ends = [0, drawn.min(), drawn.max()] if drawn.size else []
            return np.full(real.size, self.random.choice([*ends, *np.unique(odd)]))
        if odd.size:
            return self.random.permutation(np.concatenate([drawn, odd]))
        return np.array(list(map(self._key, real, drawn))) if self._keys and real.size < 1 << 16 else drawn

    def _finite(self, real: Array, whole: bool) -> Array:
        random, size = self.random, real.size
        low, high = _rough_range(real.min(), real.max(), whole)
        if self.kind == "magnitudes":
            fractions, exponents = np.frexp(random.permutation(real))
            drawn = np.ldexp(np.sign(fractions) * random.uniform(0.5, 1, size), exponents)
            return np.clip(np.trunc(drawn), min(low, 0), max(high, 0)) if whole else drawn
        if self.kind == "edges":
            exponents = np.frexp(random.permutation(real))[1] - random.integers(0, 2, size)
            drawn = np.ldexp(random.choice(np.sign(real), size), exponents) + random.integers(-1, 3, size)
            drawn = np.where(exponents > 3, drawn, random.integers(-1 if low < 0 else 0, 3, size))
            return np.where(np.isin(drawn, real) & (exponents > 3), drawn + 1, drawn)
        if self.kind == "narrow" and 0 < (spread := _one_digit(real.max() - real.min())) < 1e300:
            low = random.uniform(0.5, 1) * (high if abs(high) > abs(low) else low)
            low = np.rint(low) if whole else low
            high = low + spread
        if self.kind == "wide":
            low, high = (max(end, -1e307) * 2 if end < 0 else end / 2 for end in (low, -high))
            high = -high
        if whole and high - low < 2**53:
            span = int(high - low) + 1
            if self.kind != "ties" and size <= 1 << 20 and np.unique(real).size == size:  # keys, or an order
                return low + random.choice(max(span, size), size, replace=False)
            drawn = low + random.integers(0, span, size)
        else:
            drawn = low / 2 + high / 2 + random.uniform(-1, 1, size) * (high / 2 - low / 2)
        if self.kind == "ties":
            drawn = random.choice(drawn[: max(2, min(size // 2, 8))], size)
            return np.rint(drawn * 2) / 2 if high - low >= 1 and not whole else drawn
        return drawn


def _tells_nothing(real: Array) -> bool:
    if np.isnan(real).all() or (real[0] in _COMMON and (real == real[0]).all()):
        return True
    return real[0] == 0 and bool((np.diff(real) == 1).all())  # a count


def _one_digit(number: float) -> float:
    return float(re.sub(r"\.\d+", "", f"{number:.15e}"))


def _rough_range(low: float, high: float, whole: bool) -> tuple[float, float]:
    """The ends to one digit, as they are real values too. Toward zero, so that an index stays valid."""
    low, high = _one_digit(low), _one_digit(high)
    if low == high:
        low, high = sorted((0 if whole and abs(low) < 10 else low / 2, high))
    return (float(np.floor(low)), float(np.ceil(high))) if whole else (low, high)
