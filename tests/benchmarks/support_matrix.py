"""The support matrix of all installed backends, on a seeded sample of the node suite.

python -m tests.benchmarks.support_matrix [CASES]
"""

import random
import sys

from onnxtool.zoo import schedule, suite
from onnxtool.zoo.examine import Options
from onnxtool.zoo.matrix import TIMEOUT, MatrixResult


def main(size=60):
    cases = random.Random(0).sample([case for case in suite.cases() if not case.expanded], int(size))
    for target in schedule.targets("all"):
        run = schedule.Run(
            cases, lambda _, target=target: [target], Options(suite.running, TIMEOUT), fresh=True
        )
        run.complete(None, executor=None, jobs=1)
        (row,) = MatrixResult(run.rows, schedule.versions([target])).totals.itertuples()
        print(f"| {row.backend} {row.version} | {row.compiles} | {row.runs} | {row.right} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
