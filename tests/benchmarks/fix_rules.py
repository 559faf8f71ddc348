"""Every rule of `fix` on every node-suite case of its op, whether or not a backend would need it.

python -m tests.benchmarks.fix_rules [RULE…]
"""

import sys
from collections import Counter

import onnxtool as ot
from onnxtool.rewrite.tensor import Declined
from tests.rewrite.suite import cases_of, data, frozen, mistake, rewritten
from tests.support import node_suite


def outcome(rule, model, case):
    try:
        edit = rewritten(model, rule)
    except Declined as reason:
        return ("wrong", reason) if str(reason).startswith("it raised") else ("declined", "")
    said = mistake(edit.graph, *data(case))
    return "right" if not said else "differs, with a caveat" if edit.caveats else "wrong", said


def main(suite, names):
    tally = Counter()
    for entry in ot.rules:
        for name, case in cases_of(entry, suite) if not names or entry.name in names else ():
            for model in [case.model, frozen(case)][: len(case.model.graph.input)]:
                mark, said = outcome(entry.handler, model, case)
                tally[mark] += 1
                if said:
                    print(f"{entry.name} on {name}: {mark}: {said}", flush=True)
    print(dict(tally))


if __name__ == "__main__":
    main(node_suite(), sys.argv[1:])
