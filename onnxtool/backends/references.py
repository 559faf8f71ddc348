"""The references: what a backend's numbers are held against."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.catalog import resolve
from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from onnxtool.backends.openvino.backend import OpenVino
from onnxtool.core.errors import BackendError
from onnxtool.core.process import Outcome
from onnxtool.graph import walk
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Value
from onnxtool.graph.types import DTYPES, dtype_of, tensor_bytes

_EVALUATOR_WEIGHTS = 128 << 20  # above this, the evaluator is only asked about single nodes
_BAD_INPUTS = re.compile(
    r"out of (data )?(bounds|range)|cannot be reshaped|broadcast|dimension mismatch|Incompatible dimensions",
    re.IGNORECASE,
)


class Evaluator(Backend):
    """onnx's own evaluator: it has every standard op and type, but is slow and now and then wrong."""

    name = "onnx's evaluator"

    def version(self) -> str:
        return onnx.__version__

    def load(self, path: Path) -> Any:
        from onnx.reference import ReferenceEvaluator
        from onnx.reference.op_run import OpRun
        from onnx.reference.ops import op_dequantize_linear, op_loop

        class Optional(OpRun):
            """The evaluator's own wraps the value in a list, which nothing unwraps."""

            def _run(self, x: Any = None, type: Any = None) -> tuple[Any]:
                return (x,)

            def _check_and_fix_outputs(self, results: tuple[Any]) -> tuple[Any]:
                return results  # None is a value here

        class Loop(op_loop.Loop):
            """The evaluator's own never starts without a condition, and joins turns instead of stacking."""

            op_domain = ""
            _run_body: Any

            def _run(self, M: Any, cond: Any, *args: Any, **options: Any) -> tuple[Any, ...]:
                run_body, turns = self._run_body, []

                def recorded(*args: Any, **options: Any) -> Any:
                    turns.append(run_body(*args, **options))
                    return turns[-1]

                self._run_body = recorded
                try:
                    results = super()._run(M, np.True_ if cond is None else cond, *args, **options)
                finally:
                    self._run_body = run_body
                scans = zip(*(turn[1 + self.N :] for turn in turns), strict=True)
                return (*results[: self.N], *map(np.stack, scans))

        class DequantizeLinear(op_dequantize_linear.DequantizeLinear_23):
            """The evaluator has none before opset 19, though the later ones only add to it."""

            op_domain = ""

        return ReferenceEvaluator(onnx.load(path), new_ops=[Optional, Loop, DequantizeLinear])

    def execute(self, loaded: Any, inputs: Feeds) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore"):
            results = loaded.run(None, dict(inputs))
        arrays = (np.asarray(item) if isinstance(item, np.generic) else item for item in results)
        return dict(zip(loaded.output_names, arrays, strict=True))


class Unoptimized(OnnxRuntime):
    """ONNX Runtime's kernels, one node after another."""

    def __init__(self) -> None:
        super().__init__()
        self.name = "onnxruntime without optimisations"

    def settings(self) -> dict[str, Any]:
        # The faster 8-bit product saturates on x86 processors without VNNI.
        entries = {"session.x64quantprecision": "1"}
        entries["session.intra_op.allow_spinning"] = "0"  # idle threads would slow a busy machine severalfold
        return super().settings() | {"level": "ORT_DISABLE_ALL", "log_level": 4, "entries": entries}


def references(reference: Any = None, graph: Graph | None = None) -> list[Backend]:
    """The references to try in turn. `"onnx"` is the evaluator; `"onnxruntime"` has optimisations off."""
    if reference is None:
        if graph and graph.format not in Unoptimized.formats:
            return [resolve(OpenVino()).at_its_best()]
        return [resolve(Unoptimized()), Evaluator()]
    named = {"onnx": Evaluator, "onnxruntime": Unoptimized}.get(str(reference).strip().lower())
    try:
        found = resolve(named() if named else reference, graph)
        return [found.at_its_best() if isinstance(reference, str) else found]
    except BackendError as error:
        if named:
            raise
        raise BackendError(f'`reference` is "onnx", "onnxruntime" or a backend. {error}') from error


def second_opinions() -> list[Backend]:
    """Those to ask about a node on which a backend and its reference differ."""
    return [Unoptimized(), Evaluator(), OpenVino().at_its_best()]


def evaluator_first(backend: Backend, graph: Graph) -> bool:
    """ONNX Runtime cannot show a fault in its own kernels, so the evaluator leads while it is affordable."""
    own_kernels = backend.name == OnnxRuntime.family
    return own_kernels and sum(map(tensor_bytes, walk.tensors(graph.proto))) <= _EVALUATOR_WEIGHTS


def objects_to_inputs(outcome: Outcome) -> bool:
    """Whether a reference's failure says that a node cannot be computed from its inputs."""
    return bool(_BAD_INPUTS.search(outcome.text))


def as_typed(runner: Backend, results: Mapping[Value, Any], graph: Graph) -> dict[Value, Any]:
    """The evaluator follows numpy's rules of promotion in places, where ONNX keeps the type."""
    typed = dict(results)
    if isinstance(runner, Evaluator):
        for value, item in results.items():
            if (
                dtype := dtype_of(value.declared) or dtype_of(graph.types.get(value))
            ) in DTYPES.values() and isinstance(item, np.ndarray):
                with np.errstate(over="ignore"):
                    typed[value] = item.astype(onnx.helper.tensor_dtype_to_np_dtype(dtype), copy=False)
    return typed
