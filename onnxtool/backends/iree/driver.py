"""Runs a module that IREE has compiled."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np


def load(path: str, function: str, inputs: list[str], outputs: list[tuple[str, str | None]]) -> Any:
    """`outputs` has the name and the element type of each result."""
    from iree import runtime

    module = runtime.load_vm_flatbuffer(Path(path).read_bytes(), driver="local-sync")
    return module, function, inputs, outputs


def run(loaded: Any, values: dict[str, Any]) -> dict[str, Any]:
    module, function, inputs, outputs = loaded
    if packed := [name for name in inputs if isinstance(values[name], tuple)]:
        raise TypeError(f"IREE's Python runtime does not take the element type of {packed[0]}")
    results = module[function](*(np.asarray(values[name], order="C") for name in inputs))
    results = results if len(outputs) > 1 else [results]
    # IREE's integers have no sign.
    return {
        name: np.array(results[i]).astype(dtype or results[i].dtype)
        for i, (name, dtype) in enumerate(outputs)
    }
