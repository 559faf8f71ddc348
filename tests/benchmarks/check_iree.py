"""`compile` and `check` of MiniLM, as published, on IREE.

python -m tests.benchmarks.check_iree
"""

import onnxtool as ot
from tests.support import MINILM, hub_file

if __name__ == "__main__":
    model = ot.load(hub_file(*MINILM))
    print(ot.compile(model, "iree").problems[["name", "op"]])
    result = ot.check(model, "iree")
    print(result, f"{result.seconds:.0f} s", sep="\n")
    print(model.ops[model.ops.op.isin(result.problems.op)])
