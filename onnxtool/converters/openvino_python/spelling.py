"""Values and names as Python source. Whatever comes from the model goes through here."""

import math
import re
from typing import Any

import numpy as np

_MAX_NAME = 36


class Code(str):
    """Text that is source already, and needs no quotes."""


def literal(value: Any) -> str:
    if isinstance(value, Code):
        return value
    if isinstance(value, str):
        text = repr(value)
        return text if '"' in value or "'" in value else f'"{text[1:-1]}"'
    if isinstance(value, float) and not math.isfinite(value):
        return "-" * (math.copysign(1, value) < 0) + ("np.nan" if math.isnan(value) else "np.inf")
    if value is None or isinstance(value, bool | int | float | bytes):
        return repr(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | set):
        return f"[{', '.join(map(literal, sorted(value) if isinstance(value, set) else value))}]"
    kind = type(value).__name__
    if kind == "Type":
        return f"Type.{value.to_string()}"
    if kind == "PartialShape":
        return f"ov.PartialShape({literal(str(value))})"
    raise TypeError(f"a {kind} has no spelling in Python")


def call(function: str, /, *args: Any, **keywords: Any) -> Code:
    words = [*map(literal, args), *(f"{key}={literal(value)}" for key, value in keywords.items())]
    return Code(f"{function}({', '.join(words)})")


def shortened(value: Any) -> Any:
    """`value` with each float32 in its shortest form: 1e-05, not 9.99999974e-06."""
    if isinstance(value, list):
        return [shortened(item) for item in value]
    with np.errstate(over="ignore"):
        if isinstance(value, float) and float(np.float32(value)) == value:
            return float(str(np.float32(value)))
    return value


def snake(text: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", text.replace("MatMul", "Matmul"))
    return re.sub(r"[^a-z0-9]+", "_", spaced.lower()).strip("_")


def stem(name: str) -> str:
    """The telling end of a node's name, as an identifier; empty if the name tells nothing."""
    words = snake(re.sub(r"_output_\d+$", "", name)).split("_")
    kept: list[str] = []
    while words and len("_".join([words[-1], *kept])) <= _MAX_NAME:
        kept.insert(0, words.pop())
    return re.sub(r"^(\d+(_|$))+", "", "_".join(kept)).lstrip("0123456789")
