"""The sections of a sweep's reports. The two main tables are those of onnx-mlir's script."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from onnxtool.core.display import count
from onnxtool.zoo.records import Row
from onnxtool.zoo.reports import Section
from onnxtool.zoo.tally import Table, predicted

_OP_WORDS = {"unsupported": "not supported", "partial": "partly supported"}
_MODEL_WORDS = {"ok": "succeeded", "untried": "not tried"}


def sections(
    rows: Sequence[Row], ops: Table, totals: Table, plan: Table, skipped: list[str]
) -> Iterator[Section]:
    backends = [total["backend"] for total in totals]
    if totals:
        yield Section.of("Totals", totals, [_sentence(total, rows) for total in totals])
    for name in backends:
        if steps := [list(step.values())[1:] for step in plan if step["backend"] == name]:
            columns = [
                "Step",
                "Op",
                "Models unblocked",
                "Models compiled after it",
                "Models it blocks",
                "Causes",
            ]
            yield Section(f"What to implement next in {name}", columns, steps)
    columns = ["ONNX model", "Ops in the model"]
    for name in backends:
        columns += [f"Ops not supported in {name}", f"Compilable with {name}"]
    models = (_model(list(group)) for _, group in itertools.groupby(rows, lambda row: row.entry.name))
    yield Section("ONNX models and their ops", columns if backends else [*columns, "Error"], models)
    yield Section(
        "The number of models in which each op is used",
        ["Operator name", "Count", *(f"Supported in {name}" for name in backends)],
        ([op["op"], op["models"], *(_OP_WORDS.get(op[name], op[name]) for name in backends)] for op in ops),
    )
    if skipped:
        yield Section("Deprecated models, which were skipped", ["ONNX model"], ([name] for name in skipped))


def _sentence(total: dict[str, Any], rows: Sequence[Row]) -> str:
    own = [row for row in rows if row.backend == total["backend"]]
    if all(row.verdict.stage == "read" for row in own):
        form = "No model was tried on {backend}."
    elif predicted(own):
        form = (
            "Of {size}, {backend} is predicted to support the ops of {supported:,}, "
            "and to compile {compiled:,}."
        )
    else:
        form = (
            "Of {size}, {backend} supports the ops of {supported:,}: "
            "{compiled:,} of these compile, and {supported_yet_failing:,} fail all the same."
        )
    return form.format(size=count(total["models"], "model"), **total)


def _model(rows: list[Row]) -> list[Any]:
    flags = " ".join(dict.fromkeys(f"[{shlex.join(row.flags)}]" for row in rows if row.flags))
    cells: list[Any] = [f"{rows[0].entry.name} {flags}".rstrip(), list(rows[0].facts.ops)]
    for row in rows:
        verdict = row.verdict
        said = _MODEL_WORDS.get(verdict.status) or f"{verdict.status}: {verdict.error}"
        if verdict.evidence == "table":
            said = "predicted to succeed" if verdict.ok else f"predicted to fail: {verdict.error}"
        cells += [verdict.ops, said] if row.backend else [verdict.error]
    return cells
