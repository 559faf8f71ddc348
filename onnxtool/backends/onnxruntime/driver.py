"""Loads and runs models with ONNX Runtime."""

from __future__ import annotations

import ctypes
import os
import re
from typing import Any

_PACKED = re.compile(r"tensor\((bfloat16|float[468]e|u?int[24]\))")


def _library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # older builds for Windows ignore the variable
    return onnxruntime


def describe() -> dict[str, Any]:
    return {"version": _library().__version__, "devices": _library().get_available_providers()}


def load(
    path: str,
    provider: str,
    level: str | None = None,
    log_level: int | None = None,
    entries: dict[str, str] | None = None,
    save_as: str | None = None,
) -> Any:
    onnxruntime = _library()
    options = onnxruntime.SessionOptions()
    if level:
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    if log_level is not None:
        options.log_severity_level = log_level
    if save_as:
        options.optimized_model_filepath = save_as
    for key, value in (entries or {}).items():
        options.add_session_config_entry(key, value)
    # With the fallback on, a refusal by the provider would pass as a success on the CPU.
    return onnxruntime.InferenceSession(path, options, providers=[provider], enable_fallback=False)


def run(session: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    feeds = {name: _ort_value(x) if isinstance(x, tuple) else x for name, x in inputs.items()}
    outputs = session.get_outputs()
    packed = [output.name for output in outputs if _PACKED.match(output.type)]
    plain = [output.name for output in outputs if output.name not in packed]
    results = dict(zip(plain, session.run(plain, feeds))) if plain else {}
    if packed:  # only this second call returns them, and only the first one takes text and sequences
        values = session.run_with_ort_values(packed, {name: _ort_value(x) for name, x in inputs.items()})
        for name, value in zip(packed, values):
            data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
            results[name] = value.element_type(), value.shape(), data
    return {output.name: results[output.name] for output in outputs}


def _ort_value(item: Any) -> Any:
    if not isinstance(item, tuple):
        return _library().OrtValue.ortvalue_from_numpy(item)
    dtype, shape, data = item
    value = _library().OrtValue.ortvalue_from_shape_and_type(list(shape), dtype)
    ctypes.memmove(value.data_ptr(), data, min(len(data), value.tensor_size_in_bytes()))
    return value


def optimise(path: str, settings: dict[str, Any], saving: dict[str, Any]) -> list[tuple[str, str]]:
    """Write the optimised model, and return each node's name with the provider that took it."""
    print(f"Loading {path} as an application would")
    load(path, **settings)
    print(f"Writing {saving['save_as']}")
    session = load(path, **saving)
    parts: Any = getattr(session, "get_provider_graph_assignment_info", list)()  # since version 1.24
    return [(node.name, part.ep_name) for part in parts for node in part.get_nodes()]
