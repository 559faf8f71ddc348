"""The EzPC compiler on the node suite, onnx's `light` models and long chains, beside Athos's counts.

python -m tests.benchmarks.ezpc
"""

import sys
import tempfile
import time
from collections import Counter

import onnxtool as ot
from onnxtool.core import progress
from tests.converters.ezpc.helpers import chain, light_models, suite_verdict
from tests.support import node_suite

ATHOS_RIGHT, ATHOS_WRONG = 46, 6  # at mpc-msri/EzPC f24bf3e, which compiles none of the light models


def timed(model):
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        return ot.convert(model, to="ezpc", out=folder), time.process_time() - start


def main():
    for name, path in light_models().items():
        result, seconds = timed(path)
        if result.ok:
            none, *_, both = result.costs.itertuples()
            saved = [1 - both.comparisons / none.comparisons, 1 - both.peak_bytes / none.peak_bytes]
            verdict = "converts; the passes save {:.0%} of comparisons and {:.0%} of memory".format(*saved)
        else:
            verdict = f"refused for {', '.join(set(result.problems['op']))}"
        print(f"{name}: {verdict} ({seconds:.1f} s of CPU)")

    (short, few), (long, many) = timed(chain(1_000)), timed(chain(10_000))
    print(
        f"10,000-node chain: ok={short.ok and long.ok} at recursion limit {sys.getrecursionlimit()}, "
        f"{many:.1f} s of CPU, {many / few:.1f} times that of 1,000 nodes"
    )

    verdicts = {name: suite_verdict(case) for name, case in node_suite().items()}
    counts = Counter(verdicts.values())
    print(f"node suite at scale 16: {dict(counts)}; Athos has {ATHOS_RIGHT} right and {ATHOS_WRONG} wrong")
    print(f"{counts['right'] / ATHOS_RIGHT:.1f} times as many right")
    print("wrong:", [name for name, verdict in verdicts.items() if verdict == "wrong"])


if __name__ == "__main__":
    with progress.watching(progress.Watcher()):
        main()
