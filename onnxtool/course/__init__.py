"""What the tutorials need beside onnxtool itself: grading, and stepping aside for what is out of reach."""

from __future__ import annotations

from typing import Any

from onnxtool.backends.catalog import resolve
from onnxtool.core.errors import BackendError, InputError, ModelError, did_you_mean
from onnxtool.core.result import Result
from onnxtool.course.answers import Wrong
from onnxtool.course.exercises import EXERCISES
from onnxtool.course.vendor import vendor_table
from onnxtool.model import Model, load

__all__ = ["from_hub", "grade", "has_backend", "vendor_table"]


class Unanswered(Result):
    def __repr__(self) -> str:
        return self.headline

    def _repr_html_(self) -> str:
        return f"<i>{self.headline}</i>"


def grade(exercise: str, answer: Any) -> Result:
    """Say whether `answer` solves an exercise, and if not, in what way it misses."""
    if exercise not in EXERCISES:
        raise InputError(f"There is no exercise {exercise!r}.{did_you_mean(exercise, EXERCISES)}")
    if answer is ...:
        return Unanswered(False, "Put your answer in place of the three dots, and run the cell again.")
    try:
        return Result(True, f"Right. {EXERCISES[exercise](answer)}")
    except Wrong as wrong:
        return Result(False, f"Not yet. {wrong}")
    except BackendError as error:
        return Result(False, f"This exercise cannot be checked here. {error}")


def from_hub(uri: str) -> Model | None:
    """A model from the Hugging Face hub; or None, with a word on why, so that a tutorial can go on."""
    try:
        return load(uri)
    except ModelError as error:
        print(f"This part needs the Hugging Face hub, and is skipped.\n{error}")
        return None


def has_backend(name: str, *, otherwise: str = "") -> bool:
    """Whether a backend can be used here. If not, it says what happens `otherwise`, and how to get it."""
    try:
        resolve(name)
    except BackendError as error:
        print(otherwise or f"The parts that need {name} are skipped.", error, sep="\n")
        return False
    return True
