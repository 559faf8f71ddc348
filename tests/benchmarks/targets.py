"""Do `check` and `compare` agree with each target called directly, on the field models?

python -m tests.benchmarks.targets [TARGET ...]
"""

import sys

import onnxtool as ot
from tests import direct
from tests.support import DATA


def main(targets):
    pairs = agreed = 0
    for target in targets:
        for path in sorted((DATA / "field").glob("*.onnx")):
            inputs = path.with_suffix(".npz")
            truth = direct.verdict(target, path, inputs, path.with_suffix(".expected.npz"))
            result = ot.check(path, target)
            agrees = result.ok == (truth != "refused")
            if ot.backend(target).runs_models:
                result = ot.compare(path, target, inputs=inputs)
                agrees &= result.ok == (truth == "ok")
            pairs, agreed = pairs + 1, agreed + agrees
            print(f"{target} {path.stem}: {truth}, {'agrees' if agrees else 'DISAGREES'}", flush=True)
            if result.findings:
                print(result.summary.to_string(index=False, header=False), flush=True)
    print(f"{agreed} of {pairs} pairs agree")


if __name__ == "__main__":
    main(sys.argv[1:] or ["opencv", "tract", "tvm", "tensorrt-rtx"])
