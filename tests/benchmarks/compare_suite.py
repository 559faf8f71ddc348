"""`compare` on the ONNX node suite, judged by the suite's own expected outputs.

python -m tests.benchmarks.compare_suite [EVERY_NTH_CASE] [BACKEND ...]
"""

import sys
from collections import Counter

from onnx import TensorProto, numpy_helper

import onnxtool as ot
from onnxtool.core import progress
from onnxtool.experiment.closeness import difference
from onnxtool.experiment.inputs.given import make_inputs
from tests.support import node_suite, trials


def judge(case, backend):
    model = ot.load(case.model)
    graph = model.graph
    given, wanted = case.data_sets[0]
    inputs = make_inputs(graph, {v.name: item for v, item in zip(graph.inputs, given, strict=True)})
    ran = trials(backend).within(60).run(graph, inputs)
    if not ran.ok and not trials(backend).within(60).compile(graph).ok:
        return "does not compile", ""
    result = ot.compare(model, backend, inputs=inputs)
    if "random" in set(result.errors["verdict"]):
        return ("random, not blamed" if result.ok or not ran.ok else "FALSE ALARM"), result
    expected = {v.name: _array(item) for v, item in zip(graph.outputs, wanted, strict=True)}
    if ran.ok and difference(ran.value, expected).ok:
        return ("right, and passed" if result.ok else "FALSE ALARM"), result
    return ("MISSED" if result.ok else "wrong or failing, and found"), result


def _array(item):
    return numpy_helper.to_array(item) if isinstance(item, TensorProto) else item


def main(step, backends):
    cases = [case for name, case in sorted(node_suite().items()) if "expanded" not in name][::step]
    for backend in backends:
        tally = Counter()
        for case in cases:
            verdict, result = judge(case, backend)
            tally[verdict] += 1
            if verdict.isupper():
                print(verdict, case.name, [p.message for p in result.findings][:1], result.notes, flush=True)
        print(backend, dict(tally))


if __name__ == "__main__":
    with progress.watching(progress.Watcher()):
        main(int(sys.argv[1]) if sys.argv[1:] else 1, sys.argv[2:] or ["onnxruntime", "openvino"])
