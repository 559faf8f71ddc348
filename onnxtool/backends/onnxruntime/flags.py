"""ONNX Runtime's flags, as the keywords of the driver's `load`."""

import os
from collections.abc import Iterable
from typing import Any

from onnxtool.core.errors import InputError

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
UNCHECKED = "--unchecked"


def parsed(flags: Iterable[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for flag in flags:
        key, equals, value = flag.partition("=")
        if key == "--level" and value in LEVELS:
            settings["level"] = LEVELS[value]
        elif key == "--plugin" and value:
            settings["plugin"] = value
        elif key == "--custom-ops" and value:
            settings.setdefault("custom_ops", []).append(value)
        elif flag == "--verbose":
            settings["log_level"] = 0
        elif equals and key and not key.startswith("-"):
            settings.setdefault("entries" if "." in key else "options", {})[key] = value
        elif flag != UNCHECKED:
            raise InputError(
                f"ONNX Runtime has no flag {flag}. It takes --level={'|'.join(LEVELS)}, --verbose, "
                f"--plugin=LIBRARY, --custom-ops=LIBRARY, {UNCHECKED}, and settings of the session or the "
                "provider as key=value."
            )
    return settings


def anchored(flag: str) -> str:
    """With a library's path made absolute, since the worker has a working folder of its own."""
    key, _, value = flag.partition("=")
    if key not in ("--plugin", "--custom-ops") or not value:
        return flag
    if os.path.isfile(path := os.path.abspath(os.path.expanduser(value))):
        return f"{key}={path}"
    if not all(part.isidentifier() for part in value.split(".")) or value.endswith((".so", ".dll", ".dylib")):
        raise InputError(f"There is no file {value}. Give {key} a library's path, or its Python package.")
    return flag
