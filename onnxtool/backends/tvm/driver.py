"""Compiles and runs models with Apache TVM, whose importer needs onnx."""

from __future__ import annotations

import traceback
import warnings
from typing import Any

import numpy as np


def describe() -> dict[str, Any]:
    import tvm

    return {"version": tvm.__version__, "devices": ["CPU"]}


def processors(triple: str) -> list[str]:
    """Those that LLVM knows for this system. It would take any other name for `generic`."""
    import tvm

    target = tvm.target.Target({"kind": "llvm", "mtriple": triple} if triple else "llvm")
    return list(map(str, tvm.target.codegen.llvm_get_cpu_archlist(target)))


def features(target: dict[str, Any]) -> None:
    """Has LLVM read the features of a target. It only logs those that it does not know."""
    import tvm

    tvm.target.codegen.llvm_get_cpu_features(tvm.target.Target(target))


def _imported(model: Any) -> Any:
    from tvm.relax.frontend.onnx import from_onnx

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Renaming name")
            return from_onnx(model)
    except Exception as error:
        # The error names no node, but the importer's loop still holds it.
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        for frame in [frame for frame in frames if frame.f_code.co_name == "_construct_nodes"][:1]:
            if node := frame.f_locals.get("node"):
                print(f"Cannot import the {node.op_type} that writes '{''.join(node.output[:1])}'")
        raise


def load(path: str, target: dict[str, Any] | None) -> Any:
    """Without a target, the model is only imported."""
    import onnx
    import tvm

    model = onnx.load(path)
    module = _imported(model)
    if target is None:
        return module
    module = tvm.relax.transform.DecomposeOpsForInference()(module)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value.name for value in model.graph.input if value.name not in weights]
    return (
        tvm.compile(module, tvm.target.Target(target)),
        inputs,
        [value.name for value in model.graph.output],
    )


def run(loaded: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    import tvm

    executable, input_names, output_names = loaded
    for name, array in inputs.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise TypeError(f"The type of the input {name} cannot be handed to TVM.")
    machine = tvm.relax.VirtualMachine(executable, tvm.cpu())
    results = machine["main"](*(tvm.runtime.tensor(inputs[name]) for name in input_names))
    return dict(zip(output_names, map(_plain, results if output_names[1:] else [results])))


def _plain(result: Any) -> Any:
    """TVM gives a tensor, a shape, a number or a sequence."""
    import tvm_ffi

    if hasattr(result, "numpy"):
        return result.numpy()
    if isinstance(result, tvm_ffi.Shape):
        return np.array(result, np.int64)
    return np.array(result) if isinstance(result, (int, float)) else [_plain(item) for item in result]


def export(path: str, out: str, settings: dict[str, Any]) -> None:
    load(path, **settings)[0].export_library(out)
