"""What `check` returns, for one backend and for several."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onnxtool.backends.placement import Placement
from onnxtool.core.display import count
from onnxtool.core.problems import Problem
from onnxtool.core.result import Result
from onnxtool.diagnose.check.diagnosis import Diagnosis
from onnxtool.experiment.result import FaultsResult, partly
from onnxtool.experiment.setup import Setup
from onnxtool.model import Model

if TYPE_CHECKING:
    import pandas as pd

_NAMED_OPS = 5
_OF_THE_MODEL = {"shape": "open sizes", "opset": "the opset", "ir-version": "the IR version"}


class CheckResult(FaultsResult):
    """`ok`, `problems`, their `summary`, and the backend's `log` for the whole model."""

    def __init__(self, setup: Setup, diagnosis: Diagnosis, seconds: float, *, stopped: bool = False) -> None:
        faults = diagnosis.faults
        self.predicted = setup.backend.predicts and all(fault.evidence == "table" for fault in faults)
        rest = None
        if faults and all(fault.cause == "remark" for fault in faults):
            claim = "is not known to compile on"
            rest = f": its remarks on {count(len(faults), 'node')} were not understood"
        elif self.predicted:
            claim = f"is predicted {'not to' if faults else 'to'} compile on"
        else:
            claim = "does not compile on" if faults else "compiles on"
        claim, rest = (
            partly("checked", faults) if stopped else diagnosis.fallbacks.claim(faults) or (claim, rest)
        )
        super().__init__(setup, faults, claim, [*diagnosis.notes, *setup.backend.notes], rest)
        self.placed = diagnosis.fallbacks.placement or Placement(setup.graph, [])  # for onnxtool's own parts
        self.findings.sort(key=lambda row: -1 if row.node is None else row.node)
        self.log = diagnosis.outcome.text
        self.seconds = seconds

    @cached_property
    def placement(self) -> pd.DataFrame:
        """A row per node with its device. Empty unless the backend splits models, and this one compiles."""
        return self.placed.table()

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"predicted": self.predicted, "placement": self.placed.records()}


class CheckResults(Result):
    """The checks of one model on several backends. `results["openvino"]` is one of them."""

    def __init__(self, results: Sequence[CheckResult], model: Model) -> None:
        self.results = {result.backend: result for result in results}
        self.model = model
        passed = sum(result.ok for result in results)
        headline = f"{self.model.name} compiles on {passed} of {count(len(results), 'backend')}"
        if loading := [r.backend for r in results if r.ok and r.setup.backend.refuses_late]:
            headline += f"; on {' and '.join(loading)} it may still fail when run"
        if undecided := sum(result.incomplete for result in results):
            headline += f"; could not tell for {undecided}"
            self.incomplete = passed + undecided == len(results)
        findings = [_attributed(p, r) for r in results for p in r.findings]
        notes = [note for result in results for note in (result.headline, *result.notes)]
        super().__init__(passed == len(results), headline, findings, notes)

    def __getitem__(self, backend: str) -> CheckResult:
        return self.results[backend]

    @cached_property
    def backends(self) -> pd.DataFrame:
        """A row per backend: its verdict, the share of the nodes on its device, and the ops in the way."""
        import pandas as pd

        columns = ["backend", "version", "verdict", "on_device", "in_the_way"]
        return pd.DataFrame(self._rows(), columns=columns).astype({"on_device": float})

    def _rows(self) -> list[tuple[Any, ...]]:
        return list(map(_row, self.results.values()))

    @cached_property
    def ops(self) -> pd.DataFrame:
        """A row per op and a column per backend: `ok`, or how many of its nodes fail and why."""
        table = self.model.ops[["op", "domain", "count"]].copy()
        nodes = self.model.graph.nodes
        for name, result in self.results.items():
            causes: dict[tuple[str, str], Counter[str]] = {}
            for problem in result.findings:
                if problem.node is not None:
                    node = nodes[problem.node]
                    causes.setdefault((node.op, node.domain), Counter())[problem.cause] += 1
            table[name] = [
                ", ".join(f"✘ {number} {cause}" for cause, number in causes.get(key, Counter()).items())
                or ("?" if result.incomplete else "ok")
                for key in zip(table["op"], table["domain"], strict=True)
            ]
        failing = ~table[list(self.results)].isin(["ok", "?"]).all(axis=1)
        return table.loc[failing.sort_values(ascending=False, kind="stable").index].reset_index(drop=True)

    def to_dict(self) -> dict[str, Any]:
        rows = [dict(zip(self.backends.columns, row, strict=True)) for row in self._rows()]
        results = [result.to_dict() for result in self.results.values()]
        return super().to_dict() | {"backends": rows, "results": results}

    def _tables(self) -> list[pd.DataFrame]:
        return [self.ops, *super()._tables()]


class Everywhere(CheckResults):
    """The checks on all installed backends. `failed` tells why some gave no verdict."""

    def __init__(
        self, results: Sequence[CheckResult], model: Model, failed: Mapping[str, str], left_out: list[str]
    ) -> None:
        super().__init__(results, model)
        self._failed = failed
        self.notes = [note for result in results if result.ok for note in result.setup.backend.notes]
        if devices := [r.setup.backend.title() for r in results if r.setup.backend.accelerator]:
            self.notes.append(f"The placement is that on {' and '.join(devices)}.")
        if slow := [result.backend for result in results if result.incomplete]:
            self.notes.append(f"Not finished: {', '.join(slow)}. Check on one backend alone to give it time.")
        if any(row.op for row in self.findings):
            self.notes.append("For one backend, `check` gives the reasons, and `fix` rewrites those nodes.")
        if left_out:
            self.notes.append(f"Not tried: {', '.join(left_out)}. `onnxtool backends` says why.")

    def _rows(self) -> list[tuple[Any, ...]]:
        return super()._rows() + [(name, "", "not checked", None, why) for name, why in self._failed.items()]

    def _tables(self) -> list[pd.DataFrame]:
        shares = self.backends["on_device"].map(lambda share: f"{int(100 * share)}%", na_action="ignore")
        return [self.backends.assign(on_device=shares.astype(object).fillna(""))]


def _row(result: CheckResult) -> tuple[Any, ...]:
    if result.ok:
        verdict = "loads (not run)" if result.setup.backend.refuses_late else "compiles"
    elif result.incomplete and not any(problem.op for problem in result.findings):
        verdict = "could not tell"
    elif any(problem.stage != "placement" for problem in result.findings):
        verdict = "does not compile"
    else:
        verdict = "falls back" if any(problem.op for problem in result.findings) else "needs fixed sizes"
    obstacles = Counter(p.op or _OF_THE_MODEL.get(p.cause, f"the model ({p.cause})") for p in result.findings)
    in_the_way = ", ".join(f"{op} ×{n}" if n > 1 else op for op, n in obstacles.most_common(_NAMED_OPS))
    if len(obstacles) > _NAMED_OPS or (obstacles and result.incomplete):
        in_the_way += ", …"
    share = result.placed.share if result.placed.places else None
    verdict += " (predicted)" if result.predicted else ""
    return result.backend, result.version, verdict, share, in_the_way


def _attributed(problem: Problem, result: CheckResult) -> Problem:
    """Unless its message already says whose it is, as a table's do."""
    if result.predicted or problem.message.startswith(f"{result.backend} "):
        return problem
    return replace(problem, message=f"{result.backend}: {problem.message}")
