"""Where OpenVINO's numbers part from ONNX Runtime's on Kokoro, and that MiniLM has no such place.

python -m tests.benchmarks.compare_kokoro
"""

import time

import numpy as np

import onnxtool as ot
from onnxtool.core import progress
from onnxtool.diagnose.tolerance import percent
from tests.support import KOKORO, MINILM, hub_file

HELLO = [[0, 50, 83, 54, 156, 57, 135, 0]]  # the model's phoneme ids, between two pads


def report(result, seconds):
    print(f"{result.headline} [{len(result.errors):,} tensors, {seconds:.0f} s]", flush=True)
    for problem in result.findings:
        before = result.errors[: (result.errors["node"] == problem.node).argmax()]
        print(f"  {problem.name} ({problem.cause}): {problem.message}")
        print(f"  the largest error anywhere before it is {percent(before['error'].max())}")


def main():
    voice = np.fromfile(hub_file(KOKORO[0], "voices/af.bin"), np.float32).reshape(-1, 1, 256)
    runs = [
        (KOKORO, {"input_ids": HELLO, "style": voice[len(HELLO[0]) - 2]}),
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
