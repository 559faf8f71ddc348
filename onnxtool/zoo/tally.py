"""Adds rows up: each op's status, the totals, and the order in which to implement missing ops."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from onnxtool.zoo.records import Row

Table = list[dict[str, Any]]

TOTALS = (
    "models",
    "supported",
    "compiled",
    "supported_yet_failing",
    "unsupported",
    "undiagnosed",
    "unreadable",
)
# These causes say that the backend has the op in some other form.
_SOME_FORMS = {"opset", "dtype", "attribute", "shape", "constant", "optional", "remark"}
_MAX_CANDIDATES = 200


def by_backend(rows: Iterable[Row], backends: Iterable[str]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {name: [] for name in backends}
    for row in rows:
        if row.backend is not None:
            groups[row.backend].append(row)
    return groups


def predicted(rows: Iterable[Row]) -> list[str]:
    """The backends that answered from a table."""
    return sorted({row.backend for row in rows if row.backend and row.verdict.evidence == "table"})


def ops(rows: Sequence[Row], backends: Iterable[str]) -> Table:
    used = Counter(op for facts in {row.entry.name: row.facts for row in rows}.values() for op in facts.ops)
    statuses = {name: _statuses(group) for name, group in by_backend(rows, backends).items()}
    return [
        {"op": op, "models": used[op]} | {name: known.get(op, "unknown") for name, known in statuses.items()}
        for op in sorted(used, key=lambda op: (-used[op], op))
    ]


def _statuses(rows: Iterable[Row]) -> dict[str, str]:
    cleared: set[str] = set()
    causes = defaultdict(set)
    for row in rows:
        for op, cause in row.verdict.unsupported:
            causes[op].add(cause)
        # The search names every node at fault, so the rest compiled, unless something else stood in the way.
        if row.verdict.diagnosed and not row.verdict.other:
            cleared.update(set(row.facts.ops).difference(row.verdict.ops))
    blamed = {op: "partial" if op in cleared or causes[op] & _SOME_FORMS else "unsupported" for op in causes}
    return dict.fromkeys(cleared, "supported") | blamed


def totals(rows: Sequence[Row], versions: Mapping[str, str]) -> Table:
    table = []
    for name, group in by_backend(rows, versions).items():
        kinds = Counter(map(_kind, group))
        kinds |= {"models": len(group), "supported": kinds["compiled"] + kinds["supported_yet_failing"]}
        table.append({"backend": name, "version": versions[name]} | {kind: kinds[kind] for kind in TOTALS})
    return table


def _kind(row: Row) -> str:
    verdict = row.verdict
    if verdict.status == "unreadable":
        return "unreadable"
    if not verdict.diagnosed:
        return "undiagnosed"
    return "compiled" if verdict.ok else "unsupported" if verdict.unsupported else "supported_yet_failing"


def priorities(rows: Sequence[Row], backends: Iterable[str]) -> Table:
    table = []
    for name, group in by_backend(rows, backends).items():
        compiling = sum(row.verdict.ok is True for row in group)
        blocks = Counter(op for row in group for op in row.verdict.ops)
        causes = defaultdict(set)
        for op, cause in (pair for row in group for pair in row.verdict.unsupported):
            causes[op].add(cause)
        # A model with another fault besides would still fail, so it gives no op a claim to come earlier.
        needs = [frozenset(r.verdict.ops) for r in group if r.verdict.unsupported and not r.verdict.other]
        gains = order(needs)
        gains |= {op: 0 for op in sorted(blocks, key=lambda op: (-blocks[op], op)) if op not in gains}
        for step, (op, gain) in enumerate(gains.items(), 1):
            compiling += gain
            figures = {"unblocks": gain, "compiled_after": compiling, "blocks": blocks[op]}
            table.append({"backend": name, "step": step, "op": op, **figures, "causes": sorted(causes[op])})
    return table


def order(needs: Iterable[frozenset[str]]) -> dict[str, int]:
    """Ops in the order to implement them, each with the number of `needs` that it is the last one for.

    The best order is NP-hard to find. This takes, time after time, the set of ops that frees the most
    models per op. Taking single ops instead would overlook two that free many models only together.
    """
    waiting = Counter(needs)
    gains: dict[str, int] = {}
    while waiting:
        chosen = set(_best(waiting))
        while chosen:
            wanted = Counter[str]()
            for need, models in waiting.items():
                wanted.update(dict.fromkeys(need & chosen, models))
            op = min(chosen, key=lambda op: (-waiting[frozenset([op])], -wanted[op], op))
            chosen.remove(op)
            for need in [need for need in waiting if op in need]:
                waiting[need - {op}] += waiting.pop(need)
            gains[op] = waiting.pop(frozenset(), 0)
    return gains


def _best(waiting: Counter[frozenset[str]]) -> frozenset[str]:
    needs = sorted(waiting, key=lambda need: (-waiting[need] / len(need), sorted(need)))
    column = {op: index for index, op in enumerate(frozenset().union(*needs))}
    has = np.zeros((len(needs), len(column)), np.float32)
    for row, need in enumerate(needs):
        has[row, [column[op] for op in need]] = 1
    candidates = has[:_MAX_CANDIDATES]
    freed = ((1 - candidates) @ has.T == 0) @ np.array([waiting[need] for need in needs])
    return needs[int(np.argmax(freed / candidates.sum(axis=1)))]
