"""`check` and `compare` against the provider called directly, and what it costs to name the fallback nodes.

python -m tests.benchmarks.placement [qnn[:MODEL]] [webgpu[:MODEL]] [minilm]
"""

import sys

import numpy as np
import psutil

import onnxtool as ot
from onnxtool.core import worker
from onnxtool.diagnose.check.fallbacks import Fallbacks
from onnxtool.experiment.memory import SHARED
from onnxtool.experiment.setup import Setup
from tests.providers import directly
from tests.support import DATA, MINILM, hub_file

RIGHT = {"qnn": 0.02, "webgpu": 1e-3}  # how far off, as a share of the largest value, an output may be


def field(target, pattern):
    agreed, paths = 0, sorted((DATA / "field").glob(f"{pattern or '*'}.onnx"))
    for path in paths:
        inputs, expected = (dict(np.load(path.with_suffix(end))) for end in (".npz", ".expected.npz"))
        shapes = {name: x.shape for name, x in inputs.items()} if target == "qnn" else None
        truth = worker.call(directly, target, str(path), shapes, inputs)
        checked = ot.check(path, target, shapes=shapes)
        compared = ot.compare(path, target, shapes=shapes, inputs=inputs)
        wrong = [row for row in compared.findings if row.stage != "placement"]
        if truth.ok:
            left, _, outputs = truth.value
            pairs = zip(outputs, expected.values(), strict=True)
            off = max(np.abs(got.astype(float) - x).max() / np.abs(x).max() for got, x in pairs)
            table = checked.placement
            ours = set(table.kernel[table.device == "CPUExecutionProvider"])
            ours |= {p.kernel for p in checked.placed.places if p.on_purpose and p.device.startswith("CPU")}
            theirs = set(left)
            agrees = ours == theirs and bool(wrong) == (off > RIGHT[target])
            if target == "qnn":
                agrees &= sorted(table.kernel[table.left]) == sorted(left)
            said = f"{len(left)} kernels on the CPU, off by {off:.2g}; differing: {sorted(ours ^ theirs)}"
        else:
            said, agrees = "refused", any(row.stage == "compile" for row in checked.findings) and bool(wrong)
        agreed += agrees
        print(f"{target} {path.stem}: {said}, {'agrees' if agrees else 'DISAGREES'}\n  {compared.headline}")
        print(*(f"  {row.name} {row.cause}: {row.message}\n" for row in wrong[:4]), end="", flush=True)
    print(f"{target}: {agreed} of {len(paths)} models agree")


def cpu_seconds():
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def minilm():
    ot.check(ot.samples.load("classifier"), "qnn")  # warms the workers
    for name in (MINILM[1], "onnx/model_quantized.onnx"):
        path = hub_file(MINILM[0], name)
        shapes = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 16))
        start = cpu_seconds()
        plain = worker.call(directly, "qnn", str(path), shapes)
        SHARED.clear()
        once, start = cpu_seconds() - start, cpu_seconds()
        setup = Setup(path, "qnn", shapes=shapes)
        rows = setup.trials.placement(Fallbacks(setup.trials, setup.graph).sized(setup.graph)).rows()
        seconds = cpu_seconds() - start
        exact = {row.name for row in rows} == set(plain.value[0])
        print(f"{name}: {len(rows)} fallback nodes, {'exactly' if exact else 'NOT'} those of the provider")
        print(f"  named in {seconds / once:.2f} times one compile of {once:.1f} CPU seconds")


if __name__ == "__main__":
    for part in sys.argv[1:] or [*RIGHT, "minilm"]:
        minilm() if part == "minilm" else field(*part.partition(":")[::2])
