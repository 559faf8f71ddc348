"""`load(...).ops` against `onnx.load` on a 2 GB file of 3,000 nodes, each in a fresh process.

python -m tests.benchmarks.reader
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

MEASURE = """
import sys, time, onnx, pandas, psutil
from onnxtool import load

def peak():
    return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) * 1024

before, start = peak(), time.perf_counter()
kept = {}
print(time.perf_counter() - start, peak() - before)
"""


def write(path):
    weight = np.random.default_rng(0).random((577, 577), np.float32)
    ends = [helper.make_tensor_value_info(f"x{i}", 1, ["batch", 577]) for i in (0, 1500)]
    model = helper.make_model(helper.make_graph([], "big", ends[:1], ends[1:]))
    for i in range(1500):
        model.graph.initializer.append(numpy_helper.from_array(weight, f"w{i}"))
        model.graph.node.append(
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"y{i}"], f"/layer.{i}/MatMul")
        )
        model.graph.node.append(helper.make_node("Relu", [f"y{i}"], [f"x{i + 1}"], f"/layer.{i}/Relu"))
    onnx.save(model, path)


def measure(expression, path):
    command = [sys.executable, "-c", MEASURE.format(expression), path]
    runs = [list(map(float, subprocess.check_output(command).split())) for _ in range(3)]
    seconds, memory = map(statistics.median, zip(*runs, strict=True))
    print(f"{expression}: {seconds:.3f} s, {memory / 1e6:,.0f} MB")
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "big.onnx"
        write(file)
        print(f"{file.stat().st_size / 1e9:.2f} GB")
        theirs, ours = measure("onnx.load(sys.argv[1])", file), measure("load(sys.argv[1]).ops", file)
        print(f"{theirs / ours:.1f} times faster")
