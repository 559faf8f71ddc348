"""The inputs of a run: the user's, checked against the model, and seeded ones for the rest."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, TypeProto, helper, numpy_helper

from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.experiment.inputs.seeded import Recipe, completed
from onnxtool.graph.graph import Graph
from onnxtool.graph.sizes import Shapes, with_shapes
from onnxtool.graph.types import (
    Dim,
    dtype_name,
    dtype_of,
    is_float,
    is_tensor,
    shape_of,
    shape_text,
    shapes_agree,
    type_text,
)


def make_inputs(
    graph: Graph, given: Any = None, *, shapes: Shapes | None = None, seed: int = 0
) -> dict[str, Any]:
    """A value for every input, in the model's order and types.

    What `given` leaves out is made up from `seed`, in the sizes that `shapes` names.
    """
    graph = with_shapes(graph, shapes) if shapes else graph
    return completed(graph, given_inputs(graph, given), Recipe(seed))


def given_samples(graph: Graph, given: Any) -> list[dict[str, Any]]:
    listed = listed_samples(graph, given)
    return [given_sample(graph, listed, position) for position in range(len(listed))]


def listed_samples(graph: Graph, given: Any) -> Sequence[Any]:
    """The samples, unread. `given` is one, a list of them, or a folder with an .npz or .npy file for each."""
    if isinstance(given, str | os.PathLike) and os.path.isdir(folder := Path(given).expanduser()):
        files = sorted(file for file in folder.glob("*") if file.suffix.lower() in (".npz", ".npy"))
        is_test_data = any(folder.glob("input_*.pb")) or (folder / "test_data_set_0").is_dir()
        graph.protect(files)
        return [given] if is_test_data or not files else files
    if not _lists_samples(graph, given):
        return [given]
    if not given:
        raise InputError("`inputs` is an empty list. Give at least one sample, or leave it out.")
    return given


def given_sample(graph: Graph, listed: Sequence[Any], position: int) -> dict[str, Any]:
    try:
        return given_inputs(graph, listed[position])
    except InputError as error:
        if len(listed) == 1:
            raise
        raise InputError(f"{sample_name(listed, position)}: {error}") from error


def sample_name(listed: Sequence[Any], position: int) -> str:
    return listed[position].name if isinstance(listed[position], Path) else f"inputs[{position}]"


def _lists_samples(graph: Graph, given: Any) -> bool:
    """A list can also be the value of an only input: a sequence, or the rows of a tensor."""
    if not isinstance(given, list | tuple):
        return False
    if len(graph.inputs) != 1:
        return all(isinstance(item, Mapping | str | os.PathLike) for item in given)
    (only,) = graph.inputs
    shape = shape_of(only.declared)

    def is_sample(item: Any) -> bool:
        if isinstance(item, Mapping):
            return is_tensor(only.declared) or only.name in item
        if isinstance(item, str):
            return "string" not in type_text(only.declared)
        return isinstance(item, os.PathLike) or (
            shape is not None and getattr(item, "ndim", -1) == len(shape)
        )

    return all(map(is_sample, given)) if given else len(shape or ()) > 1


def given_inputs(graph: Graph, given: Any) -> dict[str, Any]:
    """The user's inputs, read and checked against the model.

    `given` is a dict, the array of an only input, or the path of an .npz or .npy file or of an ONNX
    test-data folder.
    """
    types = {value.name: value.declared for value in graph.inputs}
    feeds = {}
    for name, item in _named(graph, given).items():
        if name not in types and name in graph.main.values and graph.main.values[name].is_input:
            raise InputError(f"{name} has a stored value, which is treated as a weight. Leave it out.")
        if name not in types:
            raise InputError(
                f"The model has no input {name!r} to feed.{did_you_mean(str(name), types)} "
                f"It takes: {', '.join(types) or 'nothing'}."
            )
        feeds[name] = _fitted(name, item, types[name])
    return feeds


def _named(graph: Graph, given: Any) -> Mapping[str, Any]:
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        try:
            graph.protect([path, *path.glob("*put_*.pb"), *path.glob("test_data_set_*/*")])
            given = _read_folder(graph, path) if path.is_dir() else _read_file(graph, path)
        except OSError as error:
            raise InputError(f"Cannot read inputs from {path}: {error.strerror or error}.") from error
    if given is None or isinstance(given, Mapping):
        try:
            return dict(given or {})
        except ValueError as error:  # what `numpy.load` gave is read only now
            raise InputError(f"Cannot read the inputs: {error}. Save text as `dtype=str`.") from error
    names = [value.name for value in graph.inputs]
    if len(names) == 1 and (isinstance(given, list) or hasattr(given, "__array__")):
        return {names[0]: given}
    raise InputError(
        f"Give the inputs by name ({', '.join(names)}): as a dict, an .npz file or an ONNX test-data folder."
    )


def _read_file(graph: Graph, path: Path) -> Any:
    try:
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        with stored:
            arrays = dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not an .npz or .npy file of plain arrays. Save one with `numpy.savez`, with text "
            "as `dtype=str`, or name an ONNX test-data folder."
        ) from error
    names = [value.name for value in graph.inputs]
    unnamed = [f"arr_{position}" for position in range(len(names))]  # what `savez` calls them
    if list(arrays) == unnamed and not set(names) & set(unnamed):
        return dict(zip(names, arrays.values(), strict=True))
    return arrays


def _read_folder(graph: Graph, folder: Path) -> dict[str, Any]:
    if (folder / "test_data_set_0").is_dir():
        folder /= "test_data_set_0"
    files = {
        int(m[1]): file for file in folder.iterdir() if (m := re.fullmatch(r"input_(\d+)\.pb", file.name))
    }
    inputs = graph.inputs
    if (inputs and not files) or max(files, default=-1) >= len(inputs):
        raise InputError(
            f"{folder} has {len(files)} files named like input_0.pb, but the model takes {len(inputs)}. "
            "Name the folder of this model's test data."
        )
    found = {}
    for position, file in sorted(files.items()):
        value = inputs[position]
        kind = value.declared.WhichOneof("value") if value.declared is not None else None
        message, unpack = _STORED.get(kind or "", _STORED["tensor_type"])
        try:
            proto = message.FromString(file.read_bytes())
            item = unpack(proto, str(folder)) if message is TensorProto else unpack(proto)
        except (DecodeError, ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
            raise InputError(f"{file} does not hold a {type_text(value.declared)}: {error}") from error
        found[proto.name if any(proto.name == v.name for v in inputs) else value.name] = item
    return found


_STORED: dict[str, tuple[Any, Any]] = {
    "tensor_type": (TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    "map_type": (onnx.MapProto, numpy_helper.to_dict),
}


def _fitted(name: str, item: Any, type_: TypeProto | None) -> Any:
    """`item` in the declared type, if that loses nothing but floating-point digits."""
    if type_ is not None and type_.HasField("optional_type"):
        return None if item is None else _fitted(name, item, type_.optional_type.elem_type)
    if type_ is not None and type_.HasField("sequence_type"):
        if not isinstance(item, list | tuple | np.ndarray):
            raise InputError(f"{name} is {type_text(type_)}: give it a list of arrays.")
        return [_fitted(name, part, type_.sequence_type.elem_type) for part in item]
    if not is_tensor(type_) or not dtype_of(type_):
        return item
    try:
        array = numpy_helper.to_array(item) if isinstance(item, TensorProto) else np.asarray(item)
        array = _converted(array, dtype_of(type_))
    except (ValueError, TypeError, OverflowError, RuntimeError, KeyError) as error:
        raise InputError(f"{name} is {type_text(type_)}, which its value cannot become: {error}.") from error
    shape = shape_of(type_)
    if shape in ((), (1,)) and array.size == 1:
        return array.reshape((1,) * len(shape))
    if shape is not None and not shapes_agree(shape, array.shape):
        said = f"{name} is {type_text(type_)}, but its value has shape {shape_text(array.shape)}."
        raise InputError(said + _shape_remedy(shape, array.shape))
    return array


def _shape_remedy(declared: Sequence[Dim], shape: Sequence[int]) -> str:
    if shapes_agree(declared, (1, *shape)):
        return " Add the batch axis, as in `array[None]`."
    if shape and (shapes_agree(declared, shape[1:]) or shapes_agree(declared, (1, *shape[1:]))):
        return " Give several samples as a list, or as a folder with a file for each."
    return ""


def _converted(array: np.ndarray[Any, Any], dtype: int) -> np.ndarray[Any, Any]:
    if dtype == TensorProto.STRING:
        return array.astype(str).astype(object)
    wanted = helper.tensor_dtype_to_np_dtype(dtype)
    if array.dtype.type is np.void and array.itemsize == wanted.itemsize:
        return array.view(wanted)  # numpy saves bfloat16 and its like as plain bytes
    if array.dtype.kind in "OSUT" or (array.dtype.kind == "c" and wanted.kind != "c"):
        raise ValueError("it is not an array of real numbers")
    with np.errstate(all="ignore"):
        converted = array.astype(wanted, order="C", copy=False)
        if array.dtype == wanted:
            fits = True
        elif is_float(dtype) or wanted.kind == "c":
            # Rounding is expected. Overflow is not, and the types that have no infinity hide it.
            top = float(ml_dtypes.finfo(wanted).max)
            lost = np.isfinite(array) & (~np.isfinite(converted) | (np.abs(array) / 1.25 > np.float64(top)))
            fits = not (lost | (np.isfinite(converted) & ~np.isfinite(array))).any()
        else:
            fits = np.array_equal(converted, array)
    if not fits:
        raise ValueError(f"some of its numbers do not fit {dtype_name(dtype)}")
    return converted
