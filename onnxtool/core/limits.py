"""How much time and memory one call of a backend may take."""

from __future__ import annotations

import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

from onnxtool.core.errors import InputError
from onnxtool.core.worker import TIMEOUT


@dataclass(frozen=True)
class Limits:
    """Seconds and bytes. None is no limit."""

    timeout: float | None = TIMEOUT
    memory: int | None = None

    def __post_init__(self) -> None:
        for name, unit, limit in (("timeout", "seconds", self.timeout), ("memory", "bytes", self.memory)):
            if limit is not None and not (isinstance(limit, Real) and limit > 0):
                raise InputError(
                    f"`{name}` is a number of {unit} above 0, or None for no limit, not {limit!r}."
                )

    def at_most(self, seconds: float) -> Limits:
        return Limits(min(self.timeout or seconds, seconds), self.memory)


def in_bytes(memory: Any) -> int | None:
    if memory is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(memory).strip().lower())
    power = " kmgt".index(match[2] or " ") if match else 0
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** power) if match else 0
    if size < 1_000_000:
        raise InputError(f"`memory` is a size of 1 MB or more, in bytes or as in '4GB', not {memory!r}.")
    return size
