"""The one table in which every stage reports what is wrong."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import pandas as pd

Stage = Literal["read", "compile", "placement", "run", "numbers", "convert"]
Evidence = Literal["measured", "table"]
Cause = Literal[
    "op",
    "opset",
    "dtype",
    "attribute",
    "shape",
    "constant",
    "optional",
    "remark",
    "function",
    "combination",
    "crash",
    "timeout",
    "memory",
    "wrong-result",
    "ill-conditioned",
    "overflow",
    "precision",
    "handler",
    "ir-version",
    "name",
    "order",
    "cycle",
    "weights",
    "invalid",
    "unknown",
]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A row of `problems`. A fault of the whole model has no node."""

    node: int | None = None
    name: str | None = None
    op: str | None = None
    output: str | None = None
    stage: Stage
    cause: Cause
    message: str
    detail: str = ""
    evidence: Evidence = "measured"
    source: str | None = None  # the line of the user's code that made the node: model.py:70
    module: str | None = None  # self.norm (GroupNorm)

    @property
    def detail_title(self) -> str:
        """A backend that gives wrong numbers says nothing, so that `detail` is onnxtool's."""
        return "Details" if self.stage == "numbers" else "The backend's own words"

    def to_dict(self) -> dict[str, Any]:
        return {column: getattr(self, column) for column in COLUMNS}


_FIGURE = re.compile(r"(?<=off by )[\d.,e+-]+%?")  # differs from node to node, where the fault is the same

COLUMNS = [field.name for field in fields(Problem)]


def problems_table(problems: Iterable[Problem]) -> pd.DataFrame:
    import pandas as pd

    rows = [[getattr(problem, column) for column in COLUMNS] for problem in problems]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"node": "Int64"})


def summary_table(problems: Iterable[Problem]) -> pd.DataFrame:
    """Problems grouped by op and cause: the whole model's first, then the largest groups."""
    import pandas as pd

    groups: dict[tuple[str, str, str], list[Problem]] = {}
    for p in problems:
        groups.setdefault((p.op or "", p.cause, _FIGURE.sub("", p.message)), []).append(p)
    rows = []
    for (op, cause, _), group in groups.items():
        labels = [p.name or p.output or f"#{p.node}" for p in group if p.node is not None]
        where = ", ".join(labels[:3]) + (", …" if labels[3:] else "")
        message = group[0].message
        if any(p.message != message for p in group):
            message += " The others' figures differ."
        rows.append((op or "(model)", len(labels), cause, message, where))
    rows.sort(key=lambda row: (row[1] > 0, -row[1]))
    return pd.DataFrame(rows, columns=["op", "nodes", "cause", "message", "where"])


def sources_table(problems: Iterable[Problem]) -> pd.DataFrame:
    """Problems grouped by their line of the user's code, the largest groups first."""
    import pandas as pd

    groups: dict[str, list[Problem]] = {}
    for problem in problems:
        if problem.source:
            groups.setdefault(problem.source, []).append(problem)
    rows = [
        (
            source,
            _first_few((p.module for p in group), 2),
            len({p.node for p in group}),
            _first_few((p.op for p in group), 3),
            _first_few((p.cause for p in group), 3),
        )
        for source, group in groups.items()
    ]
    rows.sort(key=lambda row: -row[2])
    return pd.DataFrame(rows, columns=["source", "module", "nodes", "ops", "causes"])


def _first_few(words: Iterable[str | None], most: int) -> str:
    distinct = list(dict.fromkeys(filter(None, words)))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most:,} more" if distinct[most:] else "")
