"""`fix` on the small models that fail as users' did, and on MiniLM for IREE.

python -m tests.benchmarks.fix_cases [--only REGEX] [--no-minilm]
"""

import argparse
import re

import onnxtool as ot
from tests.support import CASES, MINILM, cases, hub_file


def main(only, minilm):
    fixable = [case for case in cases() if case["fixable"] and re.search(only, case["file"])]
    fixed = 0
    for case in fixable:
        result = ot.fix(CASES / case["file"], case["backend"])
        fixed += result.ok
        print(result.headline, list(result.steps["rule"]), flush=True)
    print(f"{fixed} of {len(fixable)} fixable cases\n", flush=True)
    if minilm:
        print(ot.fix(hub_file(*MINILM), "iree"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", default="")
    parser.add_argument("--no-minilm", action="store_true")
    args = parser.parse_args()
    main(args.only, not args.no_minilm)
