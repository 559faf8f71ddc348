"""The ONNX Runtime backend."""

from __future__ import annotations

import re
from typing import Any

from onnxtool.backends.build import Build
from onnxtool.backends.onnxruntime import driver, fusions
from onnxtool.backends.runtime import Runtime
from onnxtool.core.errors import BackendError, InputError, did_you_mean
from onnxtool.core.process import Outcome
from onnxtool.graph import walk
from onnxtool.graph.io.read import read
from onnxtool.graph.io.write import MAX_INLINE
from onnxtool.graph.types import tensor_bytes

CPU = "CPUExecutionProvider"
_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
# A row of `problems` already names the node, and this way of doing so would leave no room for the reason.
_PREAMBLE = re.compile(r"Non-zero status code returned while running \S+ node\. Name:'.*?' Status Message: ")


class OnnxRuntime(Runtime):
    family = "onnxruntime"
    driver = driver
    install = "pip install onnxruntime"
    causes = (
        (r"is not a registered function/op|No Op registered for", "op"),
        (r"Could not find an implementation|Failed to find kernel", "op"),
        (
            r"Type Error|TypeInferenceError|Unsupported (tensor )?(data )?type|Invalid tensor data type",
            "dtype",
        ),
        (r"ShapeInferenceError", "shape"),
        (r"[Aa]ttribute", "attribute"),
    )

    def __init__(self, provider: str = CPU) -> None:
        self.provider = provider
        self.name = "onnxruntime" if provider == CPU else f"onnxruntime:{provider}"

    def prepare(self) -> None:
        super().prepare()
        providers = self.installed()["devices"]
        if self.provider not in providers:
            raise BackendError(
                f"ONNX Runtime has no {self.provider} here.{did_you_mean(self.provider, providers)} "
                f"Install a build that has it, or choose from: {', '.join(providers)}."
            )

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"provider": self.provider}
        for flag in self.flags:
            key, equals, value = flag.partition("=")
            if key == "--level" and value in _LEVELS:
                settings["level"] = _LEVELS[value]
            elif flag == "--verbose":
                settings["log_level"] = 0
            elif equals and not key.startswith("-"):
                settings.setdefault("entries", {})[key] = value
            else:
                raise InputError(
                    f"ONNX Runtime has no flag {flag}. It takes --level={'|'.join(_LEVELS)}, --verbose, "
                    "and settings of the session as key=value."
                )
        return settings

    def products(self, stem: str) -> list[str]:
        return [f"{stem}.optimized.onnx"]

    def is_product(self, suffix: str) -> bool:
        return suffix == ".onnx"

    def build(self, build: Build) -> Outcome:
        out = build.folder / f"{build.stem}{build.suffix or '.optimized.onnx'}"
        build.announce_own(self.name, out, self.flags, self.python)
        settings, given = self.settings(), read(build.model)
        entries = settings.get("entries", {}) | {"session.record_ep_graph_assignment_info": "1"}
        # Otherwise the new model would point at the old one's data, from another folder.
        if len(given.files) > 1 or sum(map(tensor_bytes, walk.tensors(given.proto))) > MAX_INLINE:
            entries["session.optimized_model_external_initializers_file_name"] = f"{out.name}.data"
        # The last level lays tensors out for this very processor, which a saved model should not rely on.
        saving = {"level": _LEVELS["extended"], "log_level": 1, **settings}
        saving |= {"entries": entries, "save_as": str(out)}
        outcome = self.drive(build, "optimise", str(build.model), settings, saving)
        if outcome.ok:
            build.places = fusions.places(build.graph, read(out), outcome.value)
        return outcome

    def reason(self, outcome: Outcome) -> str:
        text = _PREAMBLE.sub("", " ".join(outcome.message.split()))
        text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed: ?)?", "", text)
        text = re.sub(r"^Exception during initialization: ", "", text)
        # A source location and a C++ signature stand before the words that matter.
        text = re.sub(
            r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^]]*\])? )?",
            "",
            text,
        )
        return text.rpartition(" was false. ")[2] or text
