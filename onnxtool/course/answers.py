"""Reads a learner's answer by what it means, whatever its form, and words the ways in which it can miss."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from onnxtool.core.errors import did_you_mean
from onnxtool.core.result import Result
from onnxtool.model import Model, load

T = TypeVar("T")


class Wrong(Exception):
    """Its message tells the learner how the answer misses."""


def need(holds: object, otherwise: str) -> None:
    if not holds:
        raise Wrong(otherwise)


def need_ok(result: Result) -> None:
    """A headline only counts the faults, so their reasons are given too."""
    reasons = list(dict.fromkeys(problem.message for problem in result.findings))
    need(result.ok, " ".join([f"{result.headline}.", *reasons[:3]]))


def of_type(answer: Any, kind: type[T], what: str) -> T:
    if not isinstance(answer, kind):
        raise _other_type(answer, what)
    return answer


def model(answer: Any) -> Model:
    """A model, or the one that a result holds."""
    import onnx

    held = getattr(answer, "model", None) if isinstance(answer, Result) else answer
    if not isinstance(held, Model | onnx.ModelProto):
        raise _other_type(answer, "a model, such as the `.model` of a result")
    return load(held)


def whole_number(answer: Any) -> int:
    """864, 864.0, "864" and an array of that one number are all the same."""
    items = _items(answer)
    if len(items) == 1 and not isinstance(items[0], bool | np.bool_):
        with contextlib.suppress(TypeError, ValueError):
            number = float(items[0])
            need(number.is_integer(), f"The answer is a whole number, and {number:g} is not.")
            return int(number)
    raise _other_type(answer, "a whole number")


def names(answer: Any, known: Iterable[str], what: str) -> set[str]:
    """The names among `known` that are meant, in any letter case. `what` is as in "op of the U-Net"."""
    items = answer.replace(",", " ").split() if isinstance(answer, str) else _items(answer)
    need(items, f"Your answer is empty. Name at least one {what}.")
    spellings = {each.casefold(): each for each in known}
    found = set()
    for item in items:
        if not isinstance(item, str):
            raise _other_type(item, "a name in quotes, or a list of names")
        key = item.strip().casefold()
        need(key in spellings, f"{item!r} is no {what}.{did_you_mean(item, list(spellings.values()))}")
        found.add(spellings[key])
    return found


def name(answer: Any, known: Iterable[str], what: str) -> str:
    found = names(answer, known, what)
    need(len(found) == 1, f"Name one {what}, not {len(found)}.")
    return found.pop()


def need_exactly(given: set[str], wanted: set[str], *, extra: str, lacking: str) -> None:
    """`extra` follows a name that does not belong, and `lacking` the count of those left out."""
    if wrong := sorted(given - wanted):
        raise Wrong(f"{wrong[0]} {extra}")
    need(given == wanted, f"Right so far, but you lack {len(wanted - given)} more. {lacking}")


def _items(answer: Any) -> list[Any]:
    if isinstance(answer, np.ndarray):
        return list(answer.ravel())
    return list(answer) if isinstance(answer, Iterable) and not isinstance(answer, str) else [answer]


def _other_type(answer: Any, what: str) -> Wrong:
    return Wrong(f"The answer should be {what}; yours is of type {type(answer).__name__}.")
