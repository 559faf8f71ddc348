"""Builds engines with TensorRT for RTX, which needs no GPU. Running one does."""

from __future__ import annotations

import functools
from typing import Any

RANGE = (1, 8, 64)  # of an open size for which none is given


@functools.cache
def _library() -> tuple[Any, Any]:
    """The module, and the logger, of which a process may have only one."""
    import tensorrt_rtx_bindings as trt

    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            # That there is no CUDA driver is told beside any error, though a build needs none.
            if int(severity) <= int(trt.ILogger.WARNING) and "catchCudaError" not in message:
                print(f"{severity.name}: {message}", flush=True)

    return trt, Logger()


def describe() -> dict[str, Any]:
    trt = _library()[0]
    gpus = [name for name in trt.ComputeCapability.__members__ if name.startswith("SM")]
    return {"version": trt.__version__, "devices": gpus}


def load(path: str, gpu: str = "", level: int | None = None, ranges: dict[str, Any] | None = None) -> Any:
    trt, logger = _library()
    builder = trt.Builder(logger)
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(path):
        errors = [str(parser.get_error(index)) for index in range(parser.num_errors)]
        raise RuntimeError("\n".join(errors) or "The model was not parsed.")
    config = builder.create_builder_config()
    if gpu:
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, gpu), 0)
    if level is not None:
        config.builder_optimization_level = level
    config.add_optimization_profile(_profile(builder, network, ranges or {}))
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise RuntimeError("No engine was built.")  # it only logs the reason
    return engine


def _profile(builder: Any, network: Any, ranges: dict[str, Any]) -> Any:
    """The least, the usual and the greatest value of each open size."""
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if -1 in tuple(tensor.shape):
            sizes = []
            for axis, size in enumerate(tensor.shape):
                name = tensor.get_dimension_name(axis) or f"{tensor.name}[{axis}]"
                sizes.append(ranges.get(name, RANGE) if size < 0 else (size, size, size))
            profile.set_shape(tensor.name, *zip(*sizes))
    return profile


def export(path: str, out: str, settings: dict[str, Any]) -> None:
    engine = load(path, **settings)
    with open(out, "wb") as file:
        file.write(engine)
