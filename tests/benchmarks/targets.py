"""Do `check` and `compare` agree with each target called directly, on the field models?

python -m tests.benchmarks.targets [TARGET ...] [MODEL ...]
"""

import sys

import onnxtool as ot
from tests import direct
from tests.benchmarks.compare_healthy import cpu_seconds
from tests.support import DATA

USUAL = ["opencv", "tract", "tvm", "tensorrt-rtx"]


def main(names):
    models = sorted((DATA / "field").glob("*.onnx"))
    pairs = agreed = 0
    for target in [name for name in names if name in direct.TARGETS] or USUAL:
        for path in [path for path in models if path.stem in names] or models:
            inputs = path.with_suffix(".npz")
            truth = direct.verdict(target, path, inputs, path.with_suffix(".expected.npz"))
            start = cpu_seconds()
            result = ot.check(path, target)
            cost = f"`check` took {cpu_seconds() - start:.0f} s of CPU"
            agrees = result.ok == (truth != "refused")
            if ot.backend(target).runs_models:
                result = ot.compare(path, target, inputs=inputs)
                agrees &= result.ok == (truth == "ok")
            pairs, agreed = pairs + 1, agreed + agrees
            print(f"{target} {path.stem}: {truth}, {'agrees' if agrees else 'DISAGREES'}; {cost}", flush=True)
            if result.findings:
                print(result.summary.to_string(index=False, header=False), flush=True)
    print(f"{agreed} of {pairs} pairs agree")


if __name__ == "__main__":
    main(sys.argv[1:])
