"""`fix` on the node-suite cases that a backend refuses, against onnx's converter and inliner alone.

python -m tests.benchmarks.fix_suite [BACKEND…]

The suite's expected outputs are the judge. "Strictly" is by its own rtol and atol (1e-3 and 1e-7 for most),
which a backend's last digit can miss near zero. A claim is false if it misses them by more than rounding:
four steps of the type at the size of the largest expected value.
"""

import contextlib
import sys
from collections import Counter

import numpy as np
import onnx
import onnx.inliner

import onnxtool as ot
from onnxtool.backends.catalog import resolve
from onnxtool.core import progress, worker
from tests.repair.suite import data, is_ordinary
from tests.support import node_suite


def grade(backend, model, case):
    inputs, expected = data(case)
    outcome = backend.run(ot.load(model).graph, inputs, timeout=60)

    def close(name, steps):
        got, wanted = outcome.value[name], expected[name]
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype) or wanted.dtype.kind != "f":
            return got.dtype == wanted.dtype and np.array_equal(got, wanted)
        slack = steps * float(np.spacing(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)))
        return np.allclose(got, wanted, case.rtol, case.atol + (slack if steps else 0), equal_nan=True)

    if not outcome.ok or not all(close(name, 4) for name in expected):
        return "wrong"
    return "strictly" if all(close(name, 0) for name in expected) else "within rounding"


def by_onnx_alone(model):
    """What onnx's inliner and version converter can make of a model."""
    forms = [model]
    with contextlib.suppress(Exception):
        ops = [(node.domain, node.op_type) for node in model.graph.node]
        forms.append(onnx.inliner.inline_selected_functions(model, ops, inline_schema_functions=True))
    for form in list(forms):
        for opset in (28, 21):
            with contextlib.suppress(Exception):
                forms.append(onnx.version_converter.convert_version(form, opset))
    return forms[1:]


def main(backend, cases):
    backend, tally = resolve(backend), Counter()
    for name, case in cases.items():
        if not is_ordinary(case) or backend.attempt(ot.load(case.model).graph, timeout=60).ok:
            continue
        tally["refused"] += 1
        result = ot.fix(case.model, backend, inputs=data(case)[0])
        mark = grade(backend, result.model, case) if result.ok else "not fixed"
        tally[mark] += 1
        if mark != "strictly":
            print(f"{name}: {mark}", flush=True)
        forms = worker.call(by_onnx_alone, case.model, lane="shapes").value or ()
        tally["onnx"] += any(grade(backend, form, case) != "wrong" for form in forms)
    fixed, refused = tally["strictly"] + tally["within rounding"], tally["refused"]
    print(
        f"{backend.name}: {fixed} of {refused} fixed ({fixed / refused:.1%}), {tally['strictly']} strictly; "
        f"{tally['wrong']} false claims; onnx alone {tally['onnx'] / refused:.1%}; "
        f"ratio {fixed / max(tally['onnx'], 1):.2f}"
    )


if __name__ == "__main__":
    with progress.watching(progress.Watcher()):
        for name in sys.argv[1:] or ["onnxruntime", "openvino"]:
            main(name, node_suite())
