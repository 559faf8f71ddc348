"""What the user gave the explorer, and the Python that names it again."""

from __future__ import annotations

import inspect
import itertools
import math
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from onnxtool.model import Model

_TAKEN = {"ot", "repair", "result", "kept", "In", "Out"}  # by the printed code, or by IPython
_numbers = itertools.count(1)
_kept: weakref.WeakValueDictionary[int, Given] = weakref.WeakValueDictionary()


class Given:
    """A value that equals only itself, so that arrays can be part of a state. A file counts as it is now."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._literal = _literal(value)
        self._stamp = _stamp(value) if isinstance(value, str | os.PathLike) else None
        self._number = next(_numbers)
        _kept[self._number] = self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Given):
            return NotImplemented
        if self._literal:
            return (self._literal, self._stamp) == (other._literal, other._stamp)
        return self.value is other.value

    def variable(self) -> str | None:
        """The notebook's name for it, if it has one at this moment."""
        return next((name for name, value in variables().items() if value is self.value), None)

    def code(self) -> str:
        return self._literal or self.variable() or f"kept({self._number})"


def kept(number: int) -> Any:
    """An object that an explorer holds, and that the notebook has no variable for."""
    return _kept[number].value


def accepted(verb: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that the verb takes."""
    known = inspect.signature(verb).parameters
    return {name: value for name, value in options.items() if name in known}


def variables() -> dict[str, Any]:
    """Those of the notebook, or of the script."""
    found = dict(vars(sys.modules["__main__"]))
    return {name: value for name, value in found.items() if name[0] != "_" and name not in _TAKEN}


def model_code(model: Model) -> str | None:
    """For a model that is a file or one of the samples."""
    from onnxtool import samples

    graph, name = model.graph, model.name
    if graph.verbatim and graph.files and not graph.weights.source.remote:
        return repr(str(graph.files[0]))
    if name in samples.names() and graph.format == "onnx" and not graph.has_sidecar:
        return f"ot.samples.load({name!r})" if samples.load(name).to_onnx() == model.to_onnx() else None
    return None


def _literal(value: Any) -> str | None:
    if isinstance(value, os.PathLike):
        return repr(os.path.abspath(os.path.expanduser(value)))
    plain = type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))
    return repr(value) if plain else None


def _stamp(path: Any) -> object:
    """A folder's own time does not change when a sample in it is written over."""
    try:
        path = Path(path).expanduser()
        samples = sorted([*path.glob("*.npz"), *path.glob("*.pb"), *path.glob("test_data_set*/*.pb")])
        return [(facts.st_size, facts.st_mtime_ns) for facts in map(Path.stat, [path, *samples])]
    except (OSError, ValueError, RuntimeError):
        return None
