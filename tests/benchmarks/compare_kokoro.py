"""Where OpenVINO's numbers part from ONNX Runtime's on Kokoro, and that MiniLM has no such place.

python -m tests.benchmarks.compare_kokoro
"""

import time

import numpy as np

import onnxtool as ot
from onnxtool.core import progress
from onnxtool.experiment.closeness import percent
from tests.support import KOKORO, MINILM, hub_file


def report(result, seconds):
    print(f"{result.headline} [{len(result.errors):,} tensors, {seconds:.0f} s]", flush=True)
    for problem in result.findings:
        before = result.errors[: (result.errors["node"] == problem.node).argmax()]
        print(f"  {problem.name} ({problem.cause}): {problem.message}")
        print(f"  the largest error anywhere before it is {percent(before['error'].max())}")


def main():
    quiet = {
        "input_ids": [[0, 50, 83, 54, 57, 0]],
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)),
    }
    runs = [
        (KOKORO, quiet),
        (KOKORO, None),
        (MINILM, None),
        ((MINILM[0], "onnx/model_quantized.onnx"), None),
    ]
    for source, inputs in runs:
        start = time.perf_counter()
        print("Given inputs:" if inputs else "Made-up inputs:", end=" ")
        report(ot.compare(hub_file(*source), "openvino", inputs=inputs), time.perf_counter() - start)


if __name__ == "__main__":
    with progress.watching(progress.Watcher()):
        main()
