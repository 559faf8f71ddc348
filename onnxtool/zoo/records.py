"""What a sweep learns: the facts of a model, a backend's verdict on it, and the row that joins them."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any, Literal

from onnxtool.backends.base import Backend
from onnxtool.core.problems import Evidence, Stage
from onnxtool.zoo.entry import Entry

Status = Literal["ok", "refused", "wrong", "crash", "timeout", "memory", "unreadable", "error", "untried"]

# These may go away by themselves (a permission, the network, a lost machine), so they are never stored.
PASSING = ("unreadable", "error", "untried")
COLUMNS = [
    *("model", "backend", "ok", "status", "ops", "unsupported", "causes", "error", "detail"),
    *("evidence", "nodes", "opset", "flags", "seconds"),
]
MAX_ERROR = 400
MAX_DETAIL = 2000


@dataclass(slots=True)
class Facts:
    ops: tuple[str, ...] = ()
    nodes: int | None = None
    opset: int | None = None
    deprecated: bool = False
    parts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.ops, self.parts = tuple(map(sys.intern, self.ops)), tuple(self.parts)


@dataclass(slots=True)
class Verdict:
    status: Status
    stage: Stage = "compile"  # how far the model got
    error: str = ""
    detail: str = ""
    unsupported: tuple[tuple[str, str], ...] = ()  # each op at fault, with the cause
    other: tuple[str, ...] = ()  # the causes of the faults that are no single op's
    diagnosed: bool = True  # false if the search for the nodes at fault did not run to its end
    evidence: Evidence = "measured"
    seconds: float = 0.0

    def __post_init__(self) -> None:
        error = " ".join(self.error.split())
        error = error if len(error) <= MAX_ERROR else error[: MAX_ERROR - 1] + "…"
        half = MAX_DETAIL // 2
        detail = (
            self.detail
            if len(self.detail) <= MAX_DETAIL
            else f"{self.detail[:half]}…{self.detail[1 - half :]}"
        )
        # A message may quote a file name that is not UTF-8, which no report could be written with.
        self.error, self.detail = (
            text.encode(errors="backslashreplace").decode() for text in (error, detail)
        )
        self.unsupported = tuple((op, cause) for op, cause in self.unsupported)
        self.other = tuple(self.other)

    @property
    def ok(self) -> bool | None:
        return None if self.status == "untried" else self.status == "ok"

    @property
    def ops(self) -> list[str]:
        return sorted({op for op, _ in self.unsupported})


@dataclass(frozen=True)
class Target:
    """A backend as one model meets it."""

    name: str
    version: str
    identity: str
    backend: Backend
    flags: tuple[str, ...] = ()


@dataclass(slots=True)
class Row:
    entry: Entry
    target: Target | None
    facts: Facts
    verdict: Verdict

    @property
    def backend(self) -> str | None:
        return self.target.name if self.target else None

    @property
    def flags(self) -> tuple[str, ...]:
        return self.target.flags if self.target else ()

    def to_dict(self) -> dict[str, Any]:
        """A row of `SweepResult.models`."""
        verdict = self.verdict
        return {
            "model": self.entry.name,
            "backend": self.backend,
            "ok": verdict.ok,
            "status": verdict.status,
            "ops": list(self.facts.ops),
            "unsupported": verdict.ops,
            "causes": sorted({*verdict.other, *(cause for _, cause in verdict.unsupported)}),
            "error": verdict.error,
            "detail": verdict.detail,
            "evidence": verdict.evidence,
            "nodes": self.facts.nodes,
            "opset": self.facts.opset,
            "flags": list(self.flags),
            "seconds": round(verdict.seconds, 3),
        }
