"""The rules of `fix`, a file per family. The first line of a rule's docstring is what its step says."""

from onnxtool.repair.rules import (
    activations,
    arithmetic,
    contrib,
    control,
    indexing,
    layouts,
    linalg,
    logic,
    ml,
    norms,
    padding,
    quantization,
    reductions,
    sampling,
    shapes,
    training,
)
from onnxtool.repair.rules.base import rules

__all__ = [
    "activations",
    "arithmetic",
    "contrib",
    "control",
    "indexing",
    "layouts",
    "linalg",
    "logic",
    "ml",
    "norms",
    "padding",
    "quantization",
    "reductions",
    "rules",
    "sampling",
    "shapes",
    "training",
]
