"""The time and peak memory of each tutorial, kernel and workers together, with the hub in reach.

python -m tests.benchmarks.tutorials [NUMBER…]
"""

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait

import nbformat
import psutil
from nbclient import NotebookClient

from tests.notebooks.test_tutorials import TUTORIALS


def memory():
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def main(path):
    notebook, peak, start = nbformat.read(path, as_version=4), 0, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        running = pool.submit(NotebookClient(notebook).execute, cwd=folder)
        while not wait([running], 0.2).done:
            peak = max(peak, memory())
        running.result()
    print(f"{path.stem}: {time.perf_counter() - start:.0f} s, {peak / 1e6:,.0f} MB", flush=True)
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        said = output.get("text") or output.get("data", {}).get("text/plain", "")
        if "skipped" in said or "MiniLM" in said:
            print("  ", said.strip().splitlines()[0][:150])


if __name__ == "__main__":
    for tutorial in TUTORIALS:
        if not sys.argv[1:] or int(tutorial.name[:2]) in map(int, sys.argv[1:]):
            main(tutorial)
