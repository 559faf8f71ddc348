"""`check` with a warm worker against one plain compile, and faults planted in MiniLM and Kokoro.

python -m tests.benchmarks.check_speed [SEEDS]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import onnx

import onnxtool as ot
from onnxtool.core import progress, worker
from onnxtool.experiment.memory import SHARED
from tests.faults import FAULTS, compile_directly, plant, relu_clip
from tests.support import KOKORO, MINILM, hub_file


def timed(function, *args):
    SHARED.clear()  # or a repeated check would cost nothing
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def main(seeds, folder):
    ot.check(ot.samples.load("denoiser"), list(FAULTS))  # warms the workers
    for source in (MINILM, KOKORO):
        path = hub_file(*source)
        for backend, faults in FAULTS.items():
            plain, healthy = [], []
            for _ in range(5):
                plain.append(timed(worker.call, compile_directly, str(path), backend)[0])
                healthy.append(timed(ot.check, path, backend)[0])
            base = statistics.median(plain)
            print(f"{source[0]} on {backend}: a plain compile takes {base:.2f} s")
            print(f"  healthy: {statistics.median(healthy) / base:.2f} times that")
            fused = [relu_clip] if source is KOKORO and backend == "onnxruntime" else []  # needs opset 14
            ratios, planted, missed, false = [], 0, 0, 0
            for seed in range(seeds):
                model, guilty = plant(path, faults + fused, seed)
                onnx.save(model, folder / "faulty.onnx")
                seconds, result = timed(ot.check, folder / "faulty.onnx", backend)
                found = {problem.output for problem in result.findings}
                ratios.append(seconds / base)
                planted, missed, false = (
                    planted + len(guilty),
                    missed + len(guilty - found),
                    false + len(found - guilty),
                )
                if found != guilty:
                    print(f"  seed {seed}: missed {guilty - found}, false alarms {found - guilty}")
            print(
                f"  {len(faults + fused)} faults: {statistics.median(ratios):.1f} times that "
                f"(worst {max(ratios):.1f}); "
                f"{planted} guilty nodes, {missed} missed, {false} false alarms"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, progress.watching(progress.Watcher()):
        main(int(sys.argv[1]) if sys.argv[1:] else 5, Path(scratch))
