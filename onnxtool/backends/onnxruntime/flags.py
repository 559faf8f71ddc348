"""ONNX Runtime's flags, as the keywords of the driver's `load`."""

from collections.abc import Iterable
from typing import Any

from onnxtool.core.errors import InputError

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
LIBRARIES = ("--plugin", "--custom-ops")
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
