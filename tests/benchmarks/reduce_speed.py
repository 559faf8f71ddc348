"""`reduce` against `polygraphy debug reduce --mode bisect`, on one fault planted in MiniLM.

The fault is a Det, which OpenVINO lacks. It has to be one that ONNX Runtime runs, since Polygraphy folds
branches with that. Each side writes the reduced model.

python -m tests.benchmarks.reduce_speed [SEED]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx

import onnxtool as ot
from onnxtool.core import progress
from onnxtool.core.privacy import QUIET_ENVIRONMENT
from tests.faults import compiles, det, plant
from tests.support import MINILM, hub_file

BIN = Path(sys.executable).parent
CHECK = (
    "import sys; sys.modules['openvino_telemetry'] = None; import openvino; "
    "openvino.Core().compile_model('polygraphy_debug.onnx', 'CPU')"
)


def timed(function, *args, **options):
    start = time.perf_counter()
    result = function(*args, **options)
    return time.perf_counter() - start, result


def left(path):
    model = onnx.load(path)
    fails = "no longer fails" if compiles(model, "openvino") else "still fails"
    return f"left a model of {len(model.graph.node)} node(s) that {fails}"


def main(seed, folder):
    def command(*argv):
        env = os.environ | QUIET_ENVIRONMENT
        return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)

    onnx.save(plant(hub_file(*MINILM), [det], seed)[0], folder / "faulty.onnx")
    ot.reduce(ot.samples.load("denoiser"), "openvino")  # warms the workers, as earlier cells do
    warm, _ = timed(ot.reduce, folder / "faulty.onnx", "openvino", out=folder / "warm")
    print(f"ot.reduce, workers warm: {warm:.1f} s, {left(folder / 'warm' / 'model.onnx')}", flush=True)
    cold, _ = timed(command, BIN / "onnxtool", "reduce", "faulty.onnx", "-b", "openvino", "-o", "cold")
    print(f"onnxtool reduce, from cold: {cold:.1f} s, {left(folder / 'cold' / 'model.onnx')}", flush=True)

    shapes = [f"{name}:[1,8]" for name in ("input_ids", "attention_mask", "token_type_ids")]
    theirs, done = timed(
        command,
        *(BIN / "polygraphy", "debug", "reduce", "faulty.onnx", "--mode", "bisect", "-o", "reduced.onnx"),
        *("--model-input-shapes", *shapes, "--fail-regex", "No conversion rule"),
        *("--check", sys.executable, "-c", CHECK),
    )
    if not (folder / "reduced.onnx").exists():
        sys.exit(f"Polygraphy wrote no model:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")
    runs = done.stdout.count("RUNNING | Iteration")
    print(f"polygraphy: {theirs:.1f} s, {runs} runs of the backend, {left(folder / 'reduced.onnx')}")
    print(f"ot.reduce is {theirs / warm:.1f} times as fast, and the command {theirs / cold:.1f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, progress.watching(progress.Watcher()):
        main(int(sys.argv[1]) if sys.argv[1:] else 0, Path(scratch))
