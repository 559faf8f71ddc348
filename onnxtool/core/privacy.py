"""Keeps the libraries that report home from doing so, without touching the user's settings."""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from typing import Any

QUIET_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def silence_telemetry() -> None:
    """Call this before importing onnxruntime or openvino. The worker process does so as it starts."""
    os.environ.update(QUIET_ENVIRONMENT)
    # openvino falls back on a silent stub when this package cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    # ONNX Runtime's older builds for Windows ignore the variable, and must be told once they are loaded.
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    elif _ON_IMPORT not in sys.meta_path:
        sys.meta_path.insert(0, _ON_IMPORT)


class _SilenceOnImport:
    """An import hook: onnxruntime is found and loaded as ever, and then told not to report."""

    _searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "onnxruntime" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:  # a mere folder of that name has no loader
            load = spec.loader.exec_module

            def load_and_silence(module: Any) -> None:
                load(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    module.disable_telemetry_events()

            spec.loader.exec_module = load_and_silence  # type: ignore[method-assign]
        return spec


_ON_IMPORT = _SilenceOnImport()
