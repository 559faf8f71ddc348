"""`fix` on the node-suite cases that a backend refuses.

python -m tests.benchmarks.fix_suite [BACKEND…] [--baseline] [--limit SECONDS] [--only REGEX]

The suite's expected outputs are the judge. "Strictly" is by its own rtol and atol (1e-3 and 1e-7 for most),
which a backend's last digit can miss near zero. A claim is false if it misses them by more than rounding:
four steps of the type at the size of the largest expected value. A case that takes more CPU seconds than
the limit counts as not fixed. `--baseline` also tries onnx's converter and inliner alone. OpenVINO is held
to float32, since its default depends on the CPU.
"""

import argparse
import contextlib
import re
import time
from collections import Counter

import numpy as np
import onnx
import onnx.inliner
import psutil

import onnxtool as ot
from onnxtool.core import progress, worker
from onnxtool.core.errors import Cancelled
from tests.benchmarks.compare_healthy import cpu_seconds
from tests.rewrite.suite import data, is_ordinary
from tests.support import node_suite, parse, trials

FIXED = ("strictly", "within rounding")


def grade(backend, model, case):
    inputs, expected = data(case)
    outcome = trials(backend).within(60).run(ot.load(model).graph, inputs)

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


def attempt(backend, case, limit):
    end, due = cpu_seconds() + limit, time.monotonic() + 1

    def watch():
        nonlocal due
        if time.monotonic() > due:  # listing the workers takes time too
            due = time.monotonic() + 1
            with contextlib.suppress(psutil.Error):  # one has just crashed
                if cpu_seconds() > end:
                    raise Cancelled

    try:
        with progress.watching(progress.Watcher(on_wait=watch)):
            result = ot.fix(case.model, backend, inputs=data(case)[0])
    except Cancelled:
        return "out of time"
    except ot.OnnxToolError as error:
        return f"not fixed ({error})"
    return grade(backend, result.model, case) if result.ok else "not fixed"


def warm_up(backend):
    """Starting the workers, also after a crash, is no part of a case's time."""
    ot.fix(parse("g (double[2] x) => (double[2] y) { y = Erf(x) }"), backend)


def main(backend, cases, limit, baseline):
    backend = ot.backend(backend, flags="INFERENCE_PRECISION_HINT=f32" if backend == "openvino" else ())
    tally, mark = Counter(), None
    for name, case in cases.items():
        if not is_ordinary(case) or trials(backend).within(60).compile(ot.load(case.model).graph).ok:
            continue
        if mark not in FIXED:
            warm_up(backend)
        mark = attempt(backend, case, limit)
        tally.update(["refused", mark])
        if mark != "strictly":
            print(f"{name}: {mark}", flush=True)
        if baseline:
            forms = worker.call(by_onnx_alone, case.model, lane="shapes").value or ()
            tally["onnx"] += any(grade(backend, form, case) in FIXED for form in forms)
    fixed, refused = sum(tally[mark] for mark in FIXED), tally["refused"]
    print(
        f"{backend.name}: {fixed} of {refused} fixed ({fixed / max(refused, 1):.1%}), "
        f"{tally['strictly']} strictly; {tally['wrong']} false claims; {tally['out of time']} out of time"
    )
    if baseline:
        print(f"onnx alone {tally['onnx'] / max(refused, 1):.1%}; ratio {fixed / max(tally['onnx'], 1):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("backends", nargs="*", default=["onnxruntime", "openvino"])
    parser.add_argument("--baseline", action="store_true")
    parser.add_argument("--limit", type=float, default=5)
    parser.add_argument("--only", default="")
    args = parser.parse_args()
    chosen = {name: case for name, case in node_suite().items() if re.search(args.only, name)}
    with progress.watching(progress.Watcher()):
        for name in args.backends:
            main(name, chosen, args.limit, args.baseline)
