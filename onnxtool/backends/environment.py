"""What an interpreter holds beside a runtime. Like a driver, this runs in the user's interpreter too."""

from __future__ import annotations

import contextlib
import platform
from importlib import metadata


def versions() -> dict[str, str]:
    found = {}
    for package in ("onnx", "numpy"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return {**found, "python": platform.python_version(), "platform": platform.platform()}
