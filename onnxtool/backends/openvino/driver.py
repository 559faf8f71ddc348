"""Loads and runs models with OpenVINO."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

# The element types that numpy lacks, with their numbers in ONNX.
_PACKED = {"bf16": 16, "f8e4m3": 17, "f8e5m2": 19, "u4": 21, "i4": 22, "f4e2m1": 23, "f8e8m0": 24, "u2": 25}
_NARROW = {"bf16": "bfloat16", "f16": "float16"}
_HINT = "INFERENCE_PRECISION_HINT"
_CARRIERS = {"Input", "Output", "Const", "Convert", "Reorder"}  # kernels that compute nothing
_OPAQUE = {"If", "TensorIterator", "Loop"}  # kernels that do not show those inside them


def _library() -> Any:
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # or the import reports home
    import openvino

    return openvino


@functools.cache
def core(*extensions: str) -> Any:
    made = _library().Core()
    for path in extensions:
        made.add_extension(path)
    return made


def describe() -> dict[str, Any]:
    return {"version": _library().__version__.partition("-")[0], "devices": core().available_devices}


def load(path: str, device: str, config: dict[str, str], extensions: Sequence[str] = ()) -> Any:
    return core(*extensions).compile_model(core(*extensions).read_model(path), device, config)


def query(path: str, settings: dict[str, Any]) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """A model's operations, and the device that each would get, by its name."""
    own = core(*settings.get("extensions", ()))
    model = own.read_model(path)
    devices = own.query_model(model, settings["device"], settings["config"])
    return operations(model.get_ordered_ops()), dict(devices)


def facts(compiled: Any) -> dict[str, Any]:
    """The narrow format in use, if any. A device may ignore the hint, so the kernels are asked."""
    try:
        kernels = [kernel.get_rt_info() for kernel in compiled.get_runtime_model().get_ordered_ops()]
        used = {(k["layerType"].astype(str), k["runtimePrecision"].astype(str)) for k in kernels}
    except RuntimeError:  # not every device shows them
        used = set()
    formats = {precision for kind, precision in used if kind not in _CARRIERS}
    asked = _hints(compiled)
    if not used or any(kind in _OPAQUE for kind, _ in used):
        formats |= asked
    # Fused MatMuls round inside a kernel that is listed as f32. Only their numbers show it.
    return {"precision": _narrow(formats), "asked": _narrow(asked)}


def _narrow(formats: set[str]) -> str | None:
    return next((name for short, name in _NARROW.items() if short in formats), None)


def _hints(compiled: Any) -> set[str]:
    if _HINT in compiled.get_property("SUPPORTED_PROPERTIES"):
        return {compiled.get_property(_HINT).get_type_name()}
    devices = (
        name for name in _devices(compiled) if _HINT in core().get_property(name, "SUPPORTED_PROPERTIES")
    )
    return {core().get_property(name, _HINT).get_type_name() for name in devices}


def _devices(compiled: Any) -> list[str]:
    used = compiled.get_property("EXECUTION_DEVICES")
    return [name.strip("()") for name in ([used] if isinstance(used, str) else used)]


def objection(device: str, config: dict[str, str], extensions: Sequence[str] = ()) -> str:
    """What OpenVINO says against a device or its settings, whatever the model; empty if nothing."""
    library = _library()
    given = library.opset8.parameter([1, 4], np.float32)
    model = library.Model([library.opset8.relu(given)], [given])
    try:
        compiled = core(*extensions).compile_model(model, device, config)
        if (chooser := device.partition(":")[0]) in ("AUTO", "MULTI", "HETERO"):
            # These drop without a word what the device that they choose does not know.
            own = core().get_property(chooser, "SUPPORTED_PROPERTIES")
            passed = {name: value for name, value in config.items() if name not in own}
            core().compile_model(model, _devices(compiled)[0], passed)
    except RuntimeError as error:
        return str(error)
    return ""


def _feeds(compiled: Any, inputs: dict[str, Any]) -> dict[int, Any]:
    # An input can lose its name to an Identity or Dropout behind it; then its position tells.
    unclaimed = [name for name in inputs if not any(name in port.names for port in compiled.inputs)]
    feeds = {}
    for index, port in enumerate(compiled.inputs):
        name = next((name for name in inputs if name in port.names), None) or unclaimed.pop(0)
        feeds[index] = _tensor(inputs[name], port)
    return feeds


def run(compiled: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    request = compiled.create_infer_request()
    arrays = request.infer(_feeds(compiled, inputs))
    results: dict[str, Any] = {}
    for index, port in enumerate(compiled.outputs):
        item = arrays[index]
        if dtype := _PACKED.get(port.element_type.get_type_name()):
            item = dtype, list(request.get_output_tensor(index).shape), item.tobytes()
        elif item.dtype.kind == "U":
            item = item.astype(object)
        # An output can lose its name too, but its Result node is still called after it.
        for name in port.names:
            results.setdefault(name, item)
        name, suffix, _ = port.node.friendly_name.rpartition("/sink_port_")
        if suffix:
            results.setdefault(name, item)
    return results


def _tensor(item: Any, port: Any) -> Any:
    if isinstance(item, tuple):
        _, shape, data = item
        tensor = _library().Tensor(port.element_type, list(shape))
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(data, np.uint8)
        return tensor
    array = np.asarray(item)
    return array.astype(str) if array.dtype == object else array


def convert(
    path: str, out: str, sizes: dict[str, list[int]], half: bool, settings: dict[str, Any]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]], dict[str, str]]:
    """Write IR. Returns its operations, the kernels that they compile to, and each operation's device."""
    own, device, config = core(*settings.get("extensions", ())), settings["device"], settings["config"]
    print(f"Reading {path}")
    model = own.read_model(path)
    names = [(*port.names, port.node.friendly_name) for port in model.inputs]
    if given := {i: sizes[name] for i, own in enumerate(names) for name in own if name in sizes}:
        model.reshape(given)
    listed = operations(model.get_ordered_ops())
    print(f"Compiling {len(listed):,} operations for {device}")
    compiled = own.compile_model(model, device, config)
    used = _devices(compiled)
    devices = own.query_model(model, device, config) if len(used) > 1 else {}
    kernels = _kernels(compiled)
    print(f"Writing {out} with {'float16' if half else 'unchanged'} weights")
    _library().save_model(model, out, compress_to_fp16=half)
    return listed, kernels, dict(devices)


def listing(path: str, settings: dict[str, Any]) -> list[dict[str, Any]]:
    return operations(core(*settings.get("extensions", ())).read_model(path).get_ordered_ops())


def mark(path: str, out: str, positions: list[int], settings: dict[str, Any]) -> list[int]:
    """Write IR in which these operations are to stay in float32. Returns those whose kernels do not.

    The mark takes effect only once it has been read from a file, and not on every device.
    """
    model = core(*settings.get("extensions", ())).read_model(path)
    nodes = model.get_ordered_ops()
    for position in positions:
        nodes[position].get_rt_info()["precise_0"] = ""
    _library().save_model(model, out, compress_to_fp16=False)
    narrow = {
        name
        for kernel in _kernels(load(out, **settings))
        if kernel["runtimePrecision"] in _NARROW and kernel["layerType"] not in _CARRIERS
        for name in kernel["originalLayersNames"].split(",")
    }
    return [position for position in positions if nodes[position].get_friendly_name() in narrow]


def _kernels(compiled: Any) -> list[dict[str, Any]]:
    device = _devices(compiled)[0]
    return [
        {key: value.astype(str) for key, value in kernel.get_rt_info().items()}
        | {"name": kernel.friendly_name, "device": device}
        | {"reads": [port.get_node().friendly_name for port in kernel.input_values()]}
        for kernel in compiled.get_runtime_model().get_ordered_ops()
    ]


def bare_run(compiled: Any, inputs: dict[str, Any]) -> Any:
    return functools.partial(compiled.create_infer_request().infer, _feeds(compiled, inputs))


def profile(path: str, settings: dict[str, Any], inputs: dict[str, Any], warmups: int, runs: int) -> Any:
    """The kernels that ran, and then what `convert` returns."""
    own, device, config = core(*settings.get("extensions", ())), settings["device"], settings["config"]
    model = own.read_model(path)
    listed = operations(model.get_ordered_ops())
    compiled = own.compile_model(model, device, {**config, "PERF_COUNT": "YES"})
    request, feeds, used = compiled.create_infer_request(), _feeds(compiled, inputs), _devices(compiled)
    # Except on an NPU, a counter is the mean of all runs so far, in whole microseconds. A batch's time is the
    # difference of two totals, and batches grow so that the rounding stays small beside them.
    is_mean = not used[0].startswith("NPU")
    rows: dict[str, dict[str, Any]] = {}
    totals: dict[str, float] = {}
    before = 0
    for done in range(1, warmups + runs + 1):
        request.infer(feeds)
        if done not in (warmups, warmups + runs) and (done < warmups or (is_mean and done < before * 1.25)):
            continue
        for counter in request.profiling_info:
            name, seconds = counter.node_name, counter.real_time.total_seconds()
            if is_mean:
                earlier, totals[name] = totals.get(name, 0), seconds * done
                seconds = max(totals[name] - earlier, 0) / (done - before)
            if done > warmups and counter.status.name == "EXECUTED":
                row = rows.setdefault(name, {"name": name, "op": counter.node_type, "seconds": []})
                row["seconds"].append(seconds)
        before = done
    try:
        kernels = _kernels(compiled)
    except RuntimeError:  # not every device shows them
        kernels = [{"name": name, "layerType": row["op"], "device": used[0]} for name, row in rows.items()]
    devices = own.query_model(model, device, config) if len(used) > 1 else {}
    return list(rows.values()), listed, kernels, dict(devices)


def operations(nodes: list[Any]) -> list[dict[str, Any]]:
    """OpenVINO's nodes as plain data. `reader` is the position of a node that reads this one."""
    readers: dict[int, int] = {}
    for position, node in enumerate(nodes):
        for port in node.input_values():
            readers.setdefault(port.get_node().get_instance_id(), position)
    return [
        {
            "name": node.get_friendly_name(),
            "op": node.get_type_name(),
            "version": node.get_type_info().version_id,
            "tensors": tuple(tuple(sorted(port.get_names())) for port in node.outputs()),
            "reader": readers.get(node.get_instance_id()),
        }
        for node in nodes
    ]
