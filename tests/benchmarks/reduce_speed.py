"""`onnxtool reduce` against `polygraphy debug reduce --mode bisect`, on one fault planted in MiniLM.

Both are whole commands from a cold start, and both write the reduced model.

python -m tests.benchmarks.reduce_speed [SEED]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

from onnxtool.core import worker
from onnxtool.core.privacy import QUIET_ENVIRONMENT
from tests.faults import compiles, float64_atan, plant
from tests.support import MINILM, hub_file

BIN = Path(sys.executable).parent


def timed(argv, folder):
    start = time.perf_counter()
    done = subprocess.run(
        argv, cwd=folder, env=os.environ | QUIET_ENVIRONMENT, capture_output=True, text=True
    )
    return time.perf_counter() - start, done.stdout


def describe(path):
    model = onnx.load(path)
    fails = "no longer fails" if compiles(model, "onnxruntime") else "still fails"
    return f"left {[node.op_type for node in model.graph.node][:8]}, which {fails}"


def main(seed, folder):
    model, _ = plant(hub_file(*MINILM), [float64_atan], seed)
    # Without shapes in the file, Polygraphy would run the model to get them, which the fault prevents.
    for info in model.graph.input:
        for dim, size in zip(info.type.tensor_type.shape.dim, (1, 8), strict=True):
            dim.dim_value = size
    onnx.save(onnx.shape_inference.infer_shapes(model, data_prop=True), folder / "faulty.onnx")
    worker.shut_down()

    ours, _ = timed([BIN / "onnxtool", "reduce", "faulty.onnx", "-b", "onnxruntime", "-o", "report"], folder)
    print(f"onnxtool: {ours:.1f} s, {describe(folder / 'report' / 'model.onnx')}", flush=True)
    polygraphy = [sys.executable, BIN / "polygraphy"]
    options = ["--mode", "bisect", "--fail-regex", "NOT_IMPLEMENTED", "-o", "reduced.onnx"]
    check = ["--check", *polygraphy, "run", "polygraphy_debug.onnx", "--onnxrt"]
    theirs, log = timed([*polygraphy, "debug", "reduce", "faulty.onnx", *options, *check], folder)
    if not (folder / "reduced.onnx").exists():
        sys.exit(f"Polygraphy wrote no model:\n{log[-3000:]}")
    print(
        f"polygraphy: {theirs:.1f} s, {log.count('Running check command')} runs, {describe(folder / 'reduced.onnx')}"
    )
    print(f"onnxtool is {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 0, Path(scratch))
