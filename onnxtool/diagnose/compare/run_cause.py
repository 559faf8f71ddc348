"""Why a node that compiles fails when it runs, found by varying one thing at a time."""

from typing import Any

import numpy as np
from onnx import helper

from onnxtool.core.problems import Cause
from onnxtool.diagnose.check.cause import varied
from onnxtool.experiment.excerpt import Excerpt
from onnxtool.experiment.trace import PATIENCE
from onnxtool.experiment.trials import Trials
from onnxtool.graph.index import Value
from onnxtool.graph.types import dtype_of

_KINDS = ("dtype", "opset", "attribute", "optional")  # those under which the node can keep its inputs


def run_cause(excerpt: Excerpt, trials: Trials) -> Cause:
    """`excerpt` is the one node, with the values on which it fails."""
    for variation in varied(excerpt.graph, _KINDS):
        graph = excerpt.graph.derive(variation.model)
        feeds = {value.name: _typed(excerpt.feeds.get(value.name), value) for value in graph.inputs}
        if trials.within(PATIENCE).run(graph, feeds).ok:
            return variation.cause
    return "unknown"


def _typed(item: Any, value: Value) -> Any:
    if not (isinstance(item, np.ndarray) and item.dtype.kind not in "OSU" and dtype_of(value.declared)):
        return item
    with np.errstate(all="ignore"):
        return item.astype(helper.tensor_dtype_to_np_dtype(dtype_of(value.declared)))
