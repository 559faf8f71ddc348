"""What it costs to open 100,000 nodes in the explorer, against 10,000: with name scopes, and without."""

import gc
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import onnx
import psutil
from onnx import helper

import onnxtool as ot
from onnxtool.core import cleanup

BLOCK = ("Relu", "Mul", "Tanh", "Neg", "Sigmoid", "Mul", "Abs", "Sqrt", "Exp", "Add")


def write(path, size, named):
    """Residual blocks of ten nodes, each with weights of its own."""
    nodes, weights = [], []
    for n in range(size):
        op = BLOCK[n % 10]
        second = {"Mul": [f"w{n}"], "Add": [f"t{n - 9}"]}.get(op, [])
        name = f"/stage.{n // 2000}/block.{n // 10}/{op}_{n}" if named else ""
        nodes.append(helper.make_node(op, [f"t{n}", *second], [f"t{n + 1}"], name))
        weights += [helper.make_tensor(f"w{n}", 1, [16], [0.5] * 16)] if op == "Mul" else []
    ends = [[helper.make_tensor_value_info(f"t{n}", 1, ["batch", 16])] for n in (0, size)]
    onnx.save(helper.make_model(helper.make_graph(nodes, "large", *ends, weights)), path)


def cpu_seconds():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in family)


def measure(path):
    """In a process of its own, with imports and workers warm, so that only the model's size counts."""
    ot.explore(ot.samples.load("denoiser")).wait()
    gc.collect()
    memory, cpu, start = psutil.Process().memory_info().rss, cpu_seconds(), time.thread_time()
    explorer = ot.explore(path)
    first = time.thread_time() - start
    explorer.wait()
    explorer.selected = len(explorer.model.graph.nodes) // 2
    return first, cpu_seconds() - cpu, (psutil.Process().memory_info().rss - memory) / 1e6


def main():
    titles = ("CPU s to the first picture", "CPU s with shapes, tables and a selection", "MB")
    with cleanup.scratch() as folder:
        for named in (True, False):
            costs = []
            for size in (10_000, 100_000):
                write(folder / "large.onnx", size, named)
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    costs.append(pool.submit(measure, os.fspath(folder / "large.onnx")).result())
            print("With name scopes:" if named else "With no names:")
            for title, small, large in zip(titles, *costs, strict=True):
                print(f"  {title}: {small:.2f} and {large:.2f}, {large / small:.1f}× (goal 12× at most)")


if __name__ == "__main__":
    main()
