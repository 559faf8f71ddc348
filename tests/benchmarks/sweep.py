"""Sweeps the node suite on ONNX Runtime, beside a process for each model; then again; then ten times as many.

The peer only loads each model. The sweep also reads its ops, finds the nodes at fault and writes reports.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import onnx
import psutil

from onnxtool.core import cleanup
from onnxtool.core.privacy import QUIET_ENVIRONMENT
from tests.support import node_suite

JOBS = 2
PEER = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
AGAIN = """
import sys, time, onnxtool as ot
ot.sweep(sys.argv[1], "onnxruntime", first=1)
start = time.perf_counter()
ot.sweep(sys.argv[1], "onnxruntime", out=sys.argv[2], skip_deprecated=False)
print(time.perf_counter() - start)
"""


def write(folder, models, copies):
    for copy in range(copies):
        (folder / str(copy)).mkdir(parents=True)
        for name, model in models:
            model.doc_string = f"{name} {copy}"  # or equal files would share one stored result
            onnx.save(model, folder / str(copy) / f"{name}.onnx")
    return folder


def clocks():
    times = os.times()
    return time.perf_counter(), times.children_user + times.children_system


def peer(paths):
    def loads(path):
        argv = [sys.executable, "-c", PEER, path]
        return subprocess.run(argv, capture_output=True, env=os.environ | QUIET_ENVIRONMENT).returncode == 0

    wall, cpu = clocks()
    with ThreadPoolExecutor(JOBS) as pool:
        verdicts = list(pool.map(loads, paths))
    return clocks()[0] - wall, clocks()[1] - cpu, verdicts


def sweep(folder, out):
    """The whole command: its wall time, and the CPU time and peak memory of all its processes."""
    words = ["sweep", folder, "-b", "onnxruntime", "--deprecated", "-j", str(JOBS), "-o", out]
    start, cpu, peak = time.perf_counter(), {}, 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([sys.executable, "-m", "onnxtool", *words], **quiet) as command:
        while command.poll() is None:
            try:
                tree = [command, *command.children(recursive=True)]
                cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in tree}
                peak = max(peak, sum(member.memory_info().rss for member in tree))
            except psutil.Error:
                continue
            time.sleep(0.05)
    assert command.returncode in (0, 1)
    return time.perf_counter() - start, sum(cpu.values()), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, help="a seeded sample of the suite, in place of all of it")
    parser.add_argument("--peer", type=int, default=100, help="how many models the peer is timed on")
    parser.add_argument("--copies", type=int, default=10, help="for the memory figure; 1 leaves it out")
    args = parser.parse_args()
    seeded = random.Random(0)
    models = [(name, case.model) for name, case in node_suite().items()]
    models = seeded.sample(models, args.models or len(models))
    with cleanup.scratch() as scratch:
        folder, out = write(scratch / "suite", models, 1), scratch / "out"
        wall, cpu, peak = sweep(folder, out)
        swept = {row["model"]: row["ok"] for row in json.loads((out / "report.json").read_text())["models"]}
        print(f"{len(swept):,} models, {JOBS} at a time; {sum(swept.values()):,} compile")
        print(f"onnxtool sweep:      {wall:.1f} s, {cpu:.1f} s of CPU")

        names = seeded.sample(sorted(swept), min(args.peer, len(swept)))
        *times, verdicts = peer([folder / name for name in names])
        assert verdicts == [swept[name] for name in names]
        peer_wall, peer_cpu = (seconds * len(swept) / len(names) for seconds in times)
        print(f"a process per model: {peer_wall:.1f} s, {peer_cpu:.1f} s of CPU (scaled from {len(names)})")
        print(f"  the sweep is {peer_wall / wall:.1f} times faster, {peer_cpu / cpu:.1f} times by CPU")

        second, second_cpu, _ = sweep(folder, out)
        print(f"the command again:   {second:.1f} s, {second_cpu:.1f} s of CPU")
        print(f"  {wall / second:.1f} times faster, {cpu / second_cpu:.1f} times by CPU")
        warm = float(subprocess.run([sys.executable, "-c", AGAIN, folder, out], capture_output=True).stdout)
        print(f"again, in a kernel:  {warm:.2f} s, {wall / warm:.0f} times faster", flush=True)

        if args.copies > 1:
            *_, more = sweep(write(scratch / "copies", models, args.copies), scratch / "more")
            print(
                f"peak memory of all processes: {peak / 1e6:.0f} MB; with {args.copies} times as many models"
            )
            print(f"  {more / 1e6:.0f} MB, {more / peak:.2f} times as much")


if __name__ == "__main__":
    main()
