"""Keeps the libraries that report home from doing so, without touching the user's settings."""

import os
import sys

QUIET_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def silence_telemetry() -> None:
    """Call this before importing onnxruntime or openvino. The worker process does so as it starts."""
    os.environ.update(QUIET_ENVIRONMENT)
    # openvino falls back on a silent stub when this package cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
