"""How many of onnx-mlir's recorded verdicts a table predicts that was built without them.

With `--write`, the table that onnxtool ships is built again from all of them.
"""

import csv
import random
import sys

import onnxtool as ot
from onnxtool.backends.onnx_mlir.backend import TABLE
from onnxtool.backends.tables.learn import Verdict
from onnxtool.backends.tables.table import from_verdicts
from tests.support import DATA, node_suite

RECORDED = DATA / "onnx_mlir"
VERSION = "0.4.2 (commit cc5be7b94)"
FOLDS = 5


def recorded():
    """By case: the model's graph, and what the compiler said of it."""
    with (RECORDED / "verdicts.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    graphs = {row["case"]: ot.load(node_suite()[row["case"]].model).graph for row in rows}
    return [
        (graphs[row["case"]], Verdict.of(graphs[row["case"]], row["ok"] == "true", row["first_error_line"]))
        for row in rows
    ]


def build(cases):
    published = ot.OpTable(RECORDED / "published_opsets.txt")
    return from_verdicts([verdict for _, verdict in cases], "onnx-mlir", VERSION, published)


def held_out(cases):
    """A pair for each case: whether it is predicted to compile, by a table that never saw it, and did."""
    cases = random.Random(0).sample(cases, len(cases))
    pairs = []
    for fold in range(FOLDS):
        table = build([case for position, case in enumerate(cases) if position % FOLDS != fold])
        pairs += [(not table.predict(graph), verdict.ok) for graph, verdict in cases[fold::FOLDS]]
    return pairs


def main():
    cases = recorded()
    pairs = held_out(cases)
    published = ot.OpTable(RECORDED / "published_opsets.txt")
    ours = sum(predicted == ok for predicted, ok in pairs) / len(cases)
    theirs = sum((not published.predict(graph)) == verdict.ok for graph, verdict in cases) / len(cases)
    print(f"{len(cases)} verdicts, {FOLDS}-fold cross-validation")
    print(f"measured table: {ours:.1%} right; {pairs.count((False, True))} false alarms, ", end="")
    print(f"{pairs.count((True, False))} failures missed")
    print(f"published list: {theirs:.1%} right; it errs {(1 - theirs) / (1 - ours):.1f} times as often")
    if "--write" in sys.argv:
        print("wrote", build(cases).save(TABLE))


if __name__ == "__main__":
    main()
