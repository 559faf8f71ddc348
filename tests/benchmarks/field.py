"""The field models on each backend, before and after `fix`, judged by the backend called directly.

python -m tests.benchmarks.field [FOLDER] [-b BACKEND ...] [-m MODEL ...] [--limit SECONDS]

A folder of other models has NAME.onnx, its inputs in NAME.npz, and the right outputs in NAME.expected.npz.
Take those of a quantized model from ONNX Runtime without optimizations, since its fused kernels can saturate.
"""

import argparse
import signal
import tempfile
from pathlib import Path

import onnx
import pandas as pd

import onnxtool as ot
from onnxtool.experiment.memory import SHARED
from tests import direct
from tests.benchmarks.placement import cpu_seconds
from tests.support import DATA

HANGING = 300  # seconds for a direct call


def judged(target, original, model):
    files = map(original.with_suffix, (".npz", ".expected.npz"))
    # In 8 bits, a single rounding that falls the other way is about 1% of the largest value.
    quantized = any(node.op_type == "QuantizeLinear" for node in onnx.load(original).graph.node)
    tolerance = 0.04 if quantized else 0.02 if target == "qnn" else 1e-3
    return direct.verdict(target, model, *files, tolerance=tolerance, timeout=HANGING)


def fixed(target, path, limit):
    """The result, or None if the time ran out, and the CPU seconds."""
    backend = ot.backend(target).at_its_best() if target == "openvino" else target
    SHARED.clear()
    start = cpu_seconds()

    def watch(*_):
        if cpu_seconds() - start > limit:
            raise KeyboardInterrupt  # which is how a user stops a search
        signal.alarm(2)

    signal.signal(signal.SIGALRM, watch)
    watch()
    try:
        result = ot.fix(path, backend, inputs=path.with_suffix(".npz"))
    except KeyboardInterrupt:
        if signal.alarm(0):  # it was the user
            raise
        result = None
    signal.alarm(0)
    return result, cpu_seconds() - start


def measure(target, path, limit):
    row = {"model": path.stem, "backend": target, "before": judged(target, path, path)}
    if row["before"] == "ok":
        return row
    result, seconds = fixed(target, path, limit)
    row |= {"after": "stopped", "claimed": bool(result), "seconds": round(seconds, 1)}
    if result is None:
        return row
    with tempfile.TemporaryDirectory() as folder:
        row["after"] = judged(target, path, result.save(Path(folder, "fixed.onnx")))
    row["off by"] = f"{result.error or 0:.2%}"
    row["steps"] = ", ".join(step.rule for step in result.history)
    return row | ({} if result else {"left": result.findings[0].message})


def cell(row):
    if row["before"] == "ok":
        return "ok"
    return f"{row['before']} → {row['after']} ({row['seconds']:.0f} s)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DATA / "field")
    parser.add_argument("-b", "--backends", nargs="+", choices=direct.TARGETS, default=list(direct.TARGETS))
    parser.add_argument("-m", "--models", nargs="+", help="their names; by default all")
    parser.add_argument("--limit", type=int, default=120, help="CPU seconds for each `fix`")
    args = parser.parse_args()
    models = {path.stem: path for path in sorted(args.folder.resolve().glob("*.onnx"))}
    if missing := ", ".join(name for name in args.models or () if name not in models) or not models:
        parser.error(f"{args.folder} has no model {missing if models else 'at all'}")
    rows = []
    for target in args.backends:
        for name in args.models or models:
            rows.append(measure(target, models[name], args.limit))
            print(*(f"{key}={value}" for key, value in rows[-1].items()), sep="; ", flush=True)
    table = pd.DataFrame(rows).assign(cell=list(map(cell, rows)))
    print(table.pivot(index="model", columns="backend", values="cell").to_string())
    failing = [row for row in rows if row["before"] != "ok"]
    mended = sum(row["claimed"] and row["after"] == "ok" for row in failing)
    false = sum(row["claimed"] and row["after"] != "ok" for row in failing)
    print(
        f"{mended} of {len(failing)} failing pairs mended, with {false} false claims. Times are CPU seconds."
    )


if __name__ == "__main__":
    main()
