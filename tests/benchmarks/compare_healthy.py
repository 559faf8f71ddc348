"""That `compare` finds nothing in healthy models, and its cost beside one compile and run on each side.

The baseline runs one sample, though `compare` tries more where it makes the inputs up.

python -m tests.benchmarks.compare_healthy [MODEL ...]
"""

import sys
from pathlib import Path

import psutil

import onnxtool as ot
from onnxtool.backends.references import Evaluator, Unoptimized
from onnxtool.core import progress
from onnxtool.core.limits import Limits
from onnxtool.experiment.memory import SHARED
from tests.support import MINILM, hub_file

FIELD = Path(__file__).parents[1] / "data" / "field"
BACKENDS = {
    "onnxruntime": ("onnxruntime", ""),
    "openvino at f32": ("openvino", "INFERENCE_PRECISION_HINT=f32"),
    "openvino": ("openvino", ""),
}


def cpu_seconds():
    """Of this process and its workers."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def timed(work):
    """The CPU seconds of the cheaper of two calls, and the result."""
    times = []
    for _ in range(2):
        SHARED.clear()
        start = cpu_seconds()
        result = work()
        times.append(cpu_seconds() - start)
    return min(times), result


def report(path, label, backend):
    inputs = path.with_suffix(".npz") if path.with_suffix(".npz").exists() else None
    if not ot.check(path, backend).ok:
        print(f"{path.stem} on {label}: does not compile")
        return
    seconds, result = timed(lambda: ot.compare(path, backend, inputs=inputs))
    reference = Evaluator() if result.reference == Evaluator.name else Unoptimized()

    def both():
        graph = ot.load(path).graph
        return [side.run(graph, [result.inputs], Limits()) for side in (backend, reference)]

    print(f"{seconds / timed(both)[0]:4.1f} times, {seconds:5.2f} s, {label}: {result.headline}", flush=True)


def main():
    paths = list(map(Path, sys.argv[1:])) or [
        *sorted(FIELD.glob("*.onnx")),
        Path(hub_file(*MINILM)),
        Path(hub_file(MINILM[0], "onnx/model_quantized.onnx")),
    ]
    for path in paths:
        for label, (name, flags) in BACKENDS.items():
            report(path, label, ot.backend(name, flags=flags))


if __name__ == "__main__":
    with progress.watching(progress.Watcher()):
        main()
