"""The jobs that the converters give OpenVINO, with its refusals as the problems of a conversion."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnxtool.backends.openvino.reading import failure
from onnxtool.converters.job import ConversionError
from onnxtool.core import worker


def call(function: Callable[..., Any], *args: Any, doing: str) -> Any:
    """Run a job in the worker. OpenVINO's refusal, or its crash, is a problem of the whole model."""
    outcome = worker.call(function, *args, timeout=None)
    if not outcome.ok:
        raise ConversionError([failure(outcome, doing)])
    return outcome.value
