"""`matrix`: which ops compile, run and give the right numbers on the backends that are installed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from onnxtool.backends import catalog
from onnxtool.backends.base import Backend
from onnxtool.core import progress, wiring
from onnxtool.core.display import count
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.core.files import PathLike
from onnxtool.zoo import reports, schedule, suite, tally
from onnxtool.zoo.examine import Options
from onnxtool.zoo.records import Row
from onnxtool.zoo.result import Reported, frame
from onnxtool.zoo.saving import ReportFolder, read_for
from onnxtool.zoo.sweep import seconds

if TYPE_CHECKING:
    import pandas as pd

TIMEOUT = 60.0
STEPS = ("compiles", "runs", "right")
_EXPANDED = " (expanded)"
_TABLES = ("ops", "cases", "totals")
_STAGES = ("compile", "run", "numbers")


def matrix(
    backends: Any = None,
    *,
    ops: Iterable[str] | str | None = None,
    out: PathLike | None = None,
    timeout: float | None = TIMEOUT,
    fresh: bool = False,
    jobs: int | None = None,
    executor: Any = None,
) -> MatrixResult:
    """Run ONNX's node suite, or its cases for `ops`, on each backend. The other options are those of `sweep`.

    Without `backends`, these are the general-purpose runtimes that are installed; "all" adds the rest.
    """
    folder = None if out is None else Path(out).expanduser().absolute()
    with progress.shown():
        given = schedule.targets(backends or catalog.runtimes())
        twins = {target.name: twin for target in given if (twin := _at_float32(target.backend))}
        targets = schedule.targets([twins.get(target.name, target.backend) for target in given])
        saved = folder and ReportFolder(
            folder, "matrix", _TABLES, prefix="matrix-", protect=read_for((), targets)
        )
        options = Options(suite.running, seconds(timeout))
        run = schedule.Run(_choose(suite.cases(), ops), lambda _: targets, options, fresh=fresh)
        run.complete(folder, executor=executor, jobs=jobs)
        result = MatrixResult(run.rows, schedule.versions(targets), reused=run.reused, exact=list(twins))
        if saved:
            result._save_all(saved)
        return result


def _at_float32(backend: Backend) -> Backend | None:
    """The suite asks whether an op is right, which a narrow format would blur, unless the user chose one."""
    chosen = {flag.partition("=")[0] for flag in backend.flags}
    return None if any(flag.partition("=")[0] in chosen for flag in backend.exact_flags) else backend.exact()


def _choose(cases: list[suite.Case], ops: Iterable[str] | str | None) -> list[suite.Case]:
    names = ops.replace(",", " ").split() if isinstance(ops, str) else list(ops or ())
    known = {case.op.rpartition(".")[2]: case.op for case in cases}
    folded = {name.casefold(): op for short, op in known.items() for name in (short, op)}
    for name in names:
        if name.casefold() not in folded:
            raise InputError(f"The node suite has no case for {name!r}.{did_you_mean(name, known)}")
    wanted = {folded[name.casefold()] for name in names}
    return [case for case in cases if not wanted or case.op in wanted]


class MatrixResult(Reported):
    """The tables `ops`, `cases` and `totals`. `ok` says that every case passed."""

    def __init__(
        self, rows: list[Row], backends: Mapping[str, str], *, reused: int = 0, exact: Collection[str] = ()
    ) -> None:
        self.reused = reused
        self._cases = list(map(_case, rows))
        groups: dict[tuple[str, str], tally.Table] = {}
        for case in sorted(self._cases, key=lambda case: case["op"].casefold()):
            groups.setdefault((case["op"], case["backend"]), []).append(case)
        self._ops = [_op(op, backend, group) for (op, backend), group in groups.items()]
        self._totals = [self._total(name, version) for name, version in backends.items()]
        scores = (
            f"{t['compiles']:,} compile on {t['backend']}"
            if t["right"] is None
            else f"{t['right']:,} right on {t['backend']}{' at float32' if t['backend'] in exact else ''}"
            for t in self._totals
        )
        size = count(len({row.entry.name for row in rows}), "case")
        notes = [f"Took {count(reused, 'result')} from an earlier run."] if reused else []
        super().__init__(rows, backends, f"{size} of onnx {onnx.__version__}: {', '.join(scores)}", notes)

    def _total(self, backend: str, version: str) -> dict[str, Any]:
        cases = [case for case in self._cases if case["backend"] == backend]
        ops = [op for op in self._ops if op["backend"] == backend and not op["op"].endswith(_EXPANDED)]
        kinds = Counter(op["status"] for op in ops)
        by_op = {f"ops_{kind}": kinds[kind] for kind in ("supported", "partial", "unsupported")}
        return {"backend": backend, "version": version} | _counts(cases) | by_op

    @cached_property
    def ops(self) -> pd.DataFrame:
        """A row per op and backend: how many of its `cases` compile, run and are right."""
        return _frame(self._ops, "Int64")

    @cached_property
    def cases(self) -> pd.DataFrame:
        """A row per case and backend."""
        return _frame(self._cases, "boolean")

    @cached_property
    def totals(self) -> pd.DataFrame:
        """A row per backend."""
        return _frame(self._totals, "Int64")

    def explore(self) -> Any:
        """The matrix as a widget to search."""
        return wiring.view_of(self)

    def _by_op(self) -> dict[str, tally.Table]:
        found: dict[str, tally.Table] = {}
        for record in self._ops:
            found.setdefault(record["op"], []).append(record)
        return found

    def _grid(self) -> Iterator[list[Any]]:
        for op, records in self._by_op().items():
            cells = (" / ".join(str(r[step]) for step in STEPS if r[step] is not None) for r in records)
            signs = ({"supported": "✔", "partial": "◐", "unsupported": "✘"}[r["status"]] for r in records)
            yield [op, records[0]["cases"], *map("{} {}".format, signs, cells)]

    def _sections(self) -> Iterator[reports.Section]:
        yield reports.Section.of("Totals", self._totals)
        legend = "Each cell says how many cases compile / run / give the right numbers."
        yield reports.Section("Ops", ["Op", "Cases", *self.backends], self._grid(), [legend])
        columns = ["op", "case", "backend", "opset", "status", "error"]
        failed = [{name: case[name] for name in columns} for case in self._cases if case["status"] != "ok"]
        if failed:
            yield reports.Section.of("Cases that fail", failed)

    def _document(self) -> reports.Document:
        tables = {"ops": lambda: self._ops, "cases": lambda: self._cases, "totals": lambda: self._totals}
        return reports.Document(self._head() | {"onnx": onnx.__version__}, tables, self._sections)

    def _tables(self) -> list[pd.DataFrame]:
        columns = ["op", "cases", *(f"{name} (compile / run / right)" for name in self.backends)]
        return [self.totals, frame((dict(zip(columns, row, strict=True)) for row in self._grid()), columns)]


def _case(row: Row) -> dict[str, Any]:
    case, verdict = row.entry, row.verdict
    assert isinstance(case, suite.Case)
    reached = _STAGES.index(verdict.stage) if verdict.stage in _STAGES else 0
    # A backend that only compiles says nothing of the later steps.
    passed = [True] * reached + [bool(verdict.ok)] + [None if verdict.ok else False] * (2 - reached)
    return {
        "op": case.op + (_EXPANDED if case.expanded else ""),
        "case": case.name,
        "backend": row.backend,
        "opset": row.facts.opset,
        **dict(zip(STEPS, passed, strict=True)),
        "status": verdict.status,
        "error": verdict.error,
    }


def _counts(cases: tally.Table) -> dict[str, Any]:
    known = {step: all(case[step] is not None for case in cases) for step in STEPS}
    return {"cases": len(cases)} | {s: sum(case[s] for case in cases) if known[s] else None for s in STEPS}


def _op(op: str, backend: str, cases: tally.Table) -> dict[str, Any]:
    passed = sum(case["status"] == "ok" for case in cases)
    status = "supported" if passed == len(cases) else "partial" if passed else "unsupported"
    return {"op": op, "backend": backend} | _counts(cases) | {"status": status}


def _frame(records: tally.Table, dtype: str) -> pd.DataFrame:
    return frame(records, list(records[0])).astype(dict.fromkeys(STEPS, dtype))
