"""`check` over the whole ONNX node suite: is the verdict the backend's own, and how specific is the cause?

python -m tests.benchmarks.check_suite [BACKEND…]
"""

import sys
from collections import Counter

import onnxtool as ot
from onnxtool.core import progress
from tests.faults import compiles
from tests.support import node_suite


def main(backend, cases):
    tally, causes = Counter(), Counter()
    for name, case in cases.items():
        own = compiles(case.model, backend)
        with progress.watching(progress.Watcher()):
            result = ot.check(case.model, backend)
        found = {problem.cause for problem in result.findings}
        tally["same verdict"] += result.ok == own
        tally["refused"] += not result.ok
        tally["refused, with a row"] += bool(found)
        tally["refused, every cause specific"] += bool(found) and "unknown" not in found
        causes.update(found)
        if "unknown" in found:
            print(f"{name}: {next(p.message for p in result.findings if p.cause == 'unknown')}", flush=True)
        if result.ok != own:
            print(f"{name}: check says {result.ok}, {backend} says {own}")
    print(f"{backend}, {len(cases):,} cases: {dict(tally)}\n  cases by cause: {dict(causes.most_common())}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["onnxruntime", "openvino"]:
        main(name, node_suite())
