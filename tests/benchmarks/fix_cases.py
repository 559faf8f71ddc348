"""`fix` on the small models that fail as users' did, and on MiniLM for IREE.

python -m tests.benchmarks.fix_cases
"""

import onnxtool as ot
from tests.support import CASES, MINILM, cases, hub_file


def main():
    fixable = [case for case in cases() if case["fixable"]]
    fixed = 0
    for case in fixable:
        result = ot.fix(CASES / case["file"], case["backend"])
        fixed += result.ok
        print(result.headline, list(result.steps["rule"]))
    print(f"{fixed} of {len(fixable)} fixable cases\n")
    print(ot.fix(hub_file(*MINILM), "iree"))


if __name__ == "__main__":
    main()
