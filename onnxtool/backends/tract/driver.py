"""Loads and runs models with tract."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np


def _library() -> Any:
    os.environ["RUST_BACKTRACE"] = os.environ["RUST_LIB_BACKTRACE"] = "0"  # or each error ends in a stack
    import tract

    return tract


def describe() -> dict[str, Any]:
    return {"version": _library().version(), "devices": ["CPU"]}


def _typed(path: str) -> Any:
    return _library().onnx().load(path).into_model()


def load(path: str) -> Any:
    model = _typed(path)
    inputs = [model.input_name(index) for index in range(model.input_count())]
    return model.into_runnable(), inputs, path


def _arrays(names: list[str], inputs: dict[str, Any]) -> list[Any]:
    for name, array in inputs.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise TypeError(f"tract's Python API has no form for the type of the input {name}.")
    return [inputs[name] for name in names]


def run(loaded: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    runnable, names, path = loaded
    arrays = _arrays(names, inputs)
    results = runnable.run(arrays)
    if sizes := [index for index, fact in enumerate(runnable.output_facts()) if "tdim" in str(fact).lower()]:
        # An output that holds sizes comes as symbols. Its numbers come from a copy in which those are set.
        shapes = zip(runnable.input_facts(), arrays)
        values = {str(dim): size for fact, x in shapes for dim, size in zip(fact.dims(), x.shape)}
        model = _typed(path)
        model.transform(_library().SetSymbols({k: v for k, v in values.items() if k.isidentifier()}))
        numbers = model.into_runnable().run(arrays)
        for index in sizes:
            results[index] = numbers[index].convert_to(_library().DatumType.I64)
    return {name: tensor.to_numpy() for name, tensor in zip(_output_names(path), results)}


def bare_run(loaded: Any, inputs: dict[str, Any]) -> Any:
    runnable, names, _ = loaded
    return functools.partial(runnable.run, _arrays(names, inputs))


def profile(path: str, settings: dict[str, Any], inputs: dict[str, Any], warmups: int, runs: int) -> Any:
    """tract chooses the number of runs itself, and gives their mean."""
    runnable, names, _ = load(path)
    arrays = _arrays(names, inputs)
    for _ in range(warmups):
        runnable.run(arrays)
    nodes = json.loads(runnable.profile_json(arrays))["nodes"]
    # The time of a loop includes that of the nodes in it.
    outer = (node for node in nodes if "secs_per_iter" in node and not node["qualified_id"][0])
    timed = sorted(outer, key=lambda node: node["qualified_id"][1])
    return [{"name": n["node_name"], "op": n["op_name"], "seconds": [n["secs_per_iter"]]} for n in timed]


def export(path: str, out: str, settings: dict[str, Any]) -> None:
    model = _typed(path)
    nnef = _library().nnef().with_onnx().with_tract_transformers().with_extended_identifier_syntax()
    (nnef.write_model_to_tar_gz if out.endswith(".tgz") else nnef.write_model_to_tar)(model, out)
    model.into_runnable()  # some models are refused only at this step, which the device would take


def _output_names(path: str) -> list[str]:
    """tract calls an output after its node, so `graph.output.name` is read from the protobuf."""
    with open(path, "rb") as file:
        graphs = _fields(file, 7, os.path.getsize(path))
        outputs = (output for graph in graphs for output in _fields(file, 12, graph))
        return [file.read(size).decode() for output in outputs for size in _fields(file, 1, output)]


def _fields(file: BinaryIO, number: int, size: int) -> Iterator[int]:
    """Stops at each field of this number in the next `size` bytes, and gives its length."""
    end = file.tell() + size
    while file.tell() < end:
        field, kind = divmod(_varint(file), 8)
        value = _varint(file) if kind in (0, 2) else 0
        after = file.tell() + {0: 0, 1: 8, 2: value, 5: 4}[kind]
        if (field, kind) == (number, 2):
            yield value
        file.seek(after)


def _varint(file: BinaryIO) -> int:
    (byte,) = file.read(1)
    return byte if byte < 128 else byte - 128 + 128 * _varint(file)
