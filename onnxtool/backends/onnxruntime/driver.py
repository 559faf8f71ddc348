"""Loads and runs models with ONNX Runtime."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import json
import mmap
import os
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_CPU = "CPUExecutionProvider"
_OWNERS = ("If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")
_PACKED = re.compile(r"tensor\((bfloat16|float[468]e|u?int[24]\))")


def _library() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # older builds for Windows ignore the variable
    return onnxruntime


def describe() -> dict[str, Any]:
    return {"version": _library().__version__, "devices": _library().get_available_providers()}


def _file(library: str) -> str:
    """The path of a native library, given as such or as the Python package that holds it."""
    _library()  # a package may import the runtime
    return library if os.path.isabs(library) else importlib.import_module(library).get_library_path()


def _devices(provider: str, plugin: str) -> list[Any]:
    """What a plugin provider can run on, with the real hardware first."""
    if not hasattr(_library(), "register_execution_provider_library"):
        raise RuntimeError(f"ONNX Runtime {_library().__version__} is too old for plugin providers")
    path = _file(plugin)

    def offered() -> list[Any]:
        devices = (device for device in _library().get_ep_devices() if device.ep_name == provider)
        return [
            device for device in devices if Path(device.ep_metadata.get("library_path", "")) == Path(path)
        ]

    if not offered():
        with contextlib.suppress(Exception):  # a process has one library of each name
            _library().unregister_execution_provider_library(provider)
        _library().register_execution_provider_library(provider, path)
    found = offered()
    if not found:
        raise RuntimeError(f"{plugin} offers no device for {provider}")
    return sorted(found, key=lambda device: ["NPU", "GPU", "CPU"].index(device.device.type.name))


def load(
    path: str | bytes,
    provider: str,
    level: str | None = None,
    log_level: int | None = None,
    entries: dict[str, str] | None = None,
    options: dict[str, str] | None = None,
    plugin: str | None = None,
    custom_ops: Sequence[str] = (),
    environment: dict[str, str] | None = None,
    save_as: str | None = None,
    profile_as: str | None = None,
) -> Any:
    """`entries` are the session's settings, and `options` the provider's."""
    onnxruntime = _library()
    for name, value in (environment or {}).items():
        os.environ.setdefault(name, value)
    setup = onnxruntime.SessionOptions()
    if level:
        setup.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    if log_level is not None:
        setup.log_severity_level = log_level
    if save_as:
        setup.optimized_model_filepath = save_as
    if profile_as:
        setup.enable_profiling, setup.profile_file_prefix = True, profile_as
    for library in custom_ops:
        setup.register_custom_ops_library(_file(library))
    for key, value in (entries or {}).items():
        setup.add_session_config_entry(key, value)
    if provider != _CPU and not hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info"):
        setup.log_severity_level = 0  # before version 1.24, only this log tells where the nodes are
    if plugin:
        device = _devices(provider, plugin)[0]
        setup.add_provider_for_devices([device], options or {})
    elif provider.startswith(("CUDA", "Tensorrt")) and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()  # finds NVIDIA's libraries where pip has put them
    providers = None if plugin else [(provider, options or {})]
    # With the fallback on, a refusal by the provider would pass as a success on the CPU.
    session = onnxruntime.InferenceSession(path, setup, providers=providers, enable_fallback=False)
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} failed to load, and the CPU took its place")
    return session


def facts(session: Any) -> dict[str, Any]:
    """The subgraphs that the model was split into: the provider of each, and its nodes' names and ops."""
    try:
        parts = session.get_provider_graph_assignment_info()
    except Exception:  # it was not asked to record them, or is too old to
        return {}
    return {"parts": [(part.ep_name, [(n.name, n.op_type) for n in part.get_nodes()]) for part in parts]}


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


def write(path: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Load a model for the files that `settings` ask for."""
    return facts(load(path, **settings))


def profile(path: str, settings: dict[str, Any], inputs: dict[str, Any], warmups: int, runs: int) -> Any:
    """The kernels in the order in which they first ended, and the `facts`."""
    session = load(path, **settings)
    made, deadline = 0, time.perf_counter() + 5  # a loop's events could otherwise fill the memory
    while made < warmups + runs and (made < warmups + 3 or time.perf_counter() < deadline):
        run(session, inputs)
        made += 1
    events = json.loads(Path(session.end_profiling()).read_text("utf-8", "replace"), strict=False)
    ended = sum(event["name"] == "model_run" for event in events)
    calls = 2 if ended > made else 1  # `run` may need two
    kept = ended // calls - warmups  # the profiler stops at a million events
    if kept < 1:
        raise RuntimeError("The model runs more kernels than ONNX Runtime's profiler can record.")
    kernels: dict[tuple[str, str], dict[str, Any]] = {}
    done: list[tuple[int, int, dict[str, Any]]] = []
    call = 0
    for event in events:
        call += event["name"] == "model_run"
        number, args = call // calls - warmups, event.get("args", {})
        if not (event["name"].endswith("_kernel_time") and 0 <= number < kept):
            continue
        name, start, own = event["name"][: -len("_kernel_time")], event["ts"], event["dur"]
        if (key := (name, args["op_name"])) not in kernels:
            kernels[key] = {"name": name, "op": key[1], "device": args["provider"], "within": None}
            kernels[key].update(index=int(args["node_index"]), seconds=[0.0] * kept)
        # The time of a node with a body includes that of the kernels in it, which ended before it.
        while key[1] in _OWNERS and done and done[-1][0] >= start:
            _, inner, kernel = done.pop()
            own, kernel["within"] = own - inner, name
        kernels[key]["seconds"][number] += max(own, 0) / 1e6
        done.append((start, event["dur"], kernels[key]))
    return list(kernels.values()), facts(session)


def probe(model: bytes, settings: dict[str, Any]) -> dict[str, Any]:
    """Start the provider on a tiny model, and tell what it is."""
    found, plugin = facts(load(model, **settings)), settings.get("plugin")
    if plugin:
        device = _devices(settings["provider"], plugin)[0]
        found["hardware"] = device.device.type.name
        found["version"] = getattr(sys.modules.get(plugin), "__version__", device.ep_metadata.get("version"))
    return found


def words(plugin: str | None) -> list[str]:
    """The texts in the runtime's libraries that could be names of settings. It has no list of those."""
    folder = Path(_library().__file__).parent / "capi"
    files = [*folder.glob("*pybind11_state*"), *folder.glob("*onnxruntime_providers_*")]
    found: set[bytes] = set()
    for file in [*files, Path(_file(plugin))] if plugin else files:
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            found.update(re.findall(rb"\0([a-z][\w.]{3,90})(?=\0)", data))
    return sorted(word.decode() for word in found)
