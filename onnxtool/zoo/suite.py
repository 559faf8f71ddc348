"""The ONNX node suite as entries of a sweep, and the trial that runs a case and judges its numbers."""

from __future__ import annotations

import functools
import hashlib
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxtool.backends.base import Backend
from onnxtool.core import progress, worker
from onnxtool.experiment.closeness import difference, format_tolerance, onnx_dtype, type_tolerance
from onnxtool.graph.analysis.evaluate import RANDOM_OPS
from onnxtool.graph.index import standard
from onnxtool.graph.types import is_float
from onnxtool.model import Model, load
from onnxtool.zoo.entry import Entry
from onnxtool.zoo.examine import Job, compile_verdict, predicting, trials_for, verdict_of
from onnxtool.zoo.records import Verdict


@dataclass(slots=True)
class Case(Entry):
    op: str
    expanded: bool  # the op is replaced by the body that the standard defines it with
    model: bytes
    inputs: list[Any]
    outputs: list[Any]
    tolerance: float
    random: bool

    def digest(self, part: str) -> str:
        data = [
            np.asarray(a).tolist() if a.dtype == object else a.tobytes()
            for a in _arrays([self.inputs, self.outputs])
        ]
        return hashlib.sha256(repr((self.model, data, self.tolerance)).encode()).hexdigest()

    def load(self, folder: Path, *, weights: bool) -> Model:
        model = load(self.model)
        model.graph.name = self.name
        return model


@functools.cache
def cases() -> list[Case]:
    # In the worker, since making the cases seeds NumPy's global generator.
    progress.report("Making the cases of the node suite")
    return worker.value(_collect, failure="Cannot make ONNX's node suite", lane="shapes")


def _collect() -> list[Case]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return from_onnx({case.name: case for case in collect_testcases(None)})


def from_onnx(suite: dict[str, Any]) -> list[Case]:
    """Entries for onnx's test cases. An expanded case has the op of the one that it is named after."""
    found = []
    for name, case in sorted(suite.items()):
        plain = suite.get(name.partition("_expanded")[0], case)
        node = plain.model.graph.node[0]
        op = ".".join(filter(None, (standard(node.domain), node.op_type)))
        inputs, outputs = map(_value, map(list, case.data_sets[0]))
        # In training, Dropout draws its mask, unless its ratio is 0.
        drawing = node.op_type == "Dropout" and len(inputs) == 3 and bool(inputs[1] and inputs[2])
        random = drawing or node.op_type in RANDOM_OPS
        model = case.model.SerializeToString()
        found.append(Case(name, name, op, plain is not case, model, inputs, outputs, case.rtol, random))
    return found


def _value(item: Any) -> Any:
    if isinstance(item, TensorProto):
        return numpy_helper.to_array(item)
    return (
        [_value(inner) for inner in item]
        if isinstance(item, list)
        else None
        if item is None
        else np.asarray(item)
    )


def _arrays(value: Any) -> list[np.ndarray[Any, Any]]:
    if isinstance(value, list):
        return [array for item in value for array in _arrays(item)]
    return [] if value is None else [value]


def running(job: Job, model: Model, backend: Backend) -> Verdict:
    """Compile, run and compare. The verdict's stage is the one that failed, or the last there is."""
    case, graph = job.entry, model.graph
    assert isinstance(case, Case)
    if (predicted := predicting(job, model, backend)).ok is not None:
        return predicted
    trials = trials_for(job, backend)
    if not backend.runs_models:
        return compile_verdict(trials, graph)
    if backend.accelerator and not (verdict := compile_verdict(trials, graph)).ok:
        return verdict
    inputs = {value.name: data for value, data in zip(graph.inputs, case.inputs, strict=False)}
    ran = trials.run(graph, inputs)
    if not ran.ok:
        compiled = trials.compile(graph)
        return (
            replace(verdict_of(ran, backend), stage="run") if compiled.ok else verdict_of(compiled, backend)
        )
    precision = backend.precision_of(ran)
    known_error = backend.tolerance or (format_tolerance(precision) if precision else 0.0)
    for output, expected in zip(graph.outputs, case.outputs, strict=False):
        if wrong := _wrong(case, known_error, ran.value.get(output.name), expected):
            return Verdict("wrong", "numbers", f"{output.name}: {wrong}")
    return Verdict("ok", "numbers")


def _wrong(case: Case, known_error: float, actual: Any, expected: Any) -> str:
    # The suite states one tolerance for all types, which is less than one step of the narrow ones.
    dtypes = filter(is_float, (onnx_dtype(array.dtype) for array in _arrays(expected)))
    tolerance = max(case.tolerance, known_error, *map(type_tolerance, dtypes))
    found = difference(actual, expected, tolerance=tolerance)
    return found.mismatch if case.random else "" if found.ok else str(found)
