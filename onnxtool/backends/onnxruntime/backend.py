"""ONNX Runtime."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

from onnxtool.backends import feeds
from onnxtool.backends.base import Backend, Feeds
from onnxtool.backends.build import Build
from onnxtool.backends.onnxruntime import fusions
from onnxtool.core import worker
from onnxtool.core.errors import BackendError, did_you_mean
from onnxtool.core.process import Outcome
from onnxtool.graph.io.read import read

CPU = "CPUExecutionProvider"


class OnnxRuntime(Backend):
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

    def version(self) -> str:
        return _installed()[0]

    def about(self) -> str:
        return ", ".join(_installed()[1])

    def prepare(self) -> None:
        providers = _installed()[1]
        if self.provider not in providers:
            raise BackendError(
                f"ONNX Runtime has no {self.provider} here.{did_you_mean(self.provider, providers)} "
                f"Install a build that has it, or choose from: {', '.join(providers)}."
            )

    def load(self, path: Path) -> Any:
        return self.session(path, self.options())

    def options(self) -> Any:
        import onnxruntime

        return fusions.configure(onnxruntime.SessionOptions(), self.flags)

    def session(self, path: Path, options: Any) -> Any:
        import onnxruntime

        # With the fallback on, a refusal by the provider would pass as a success on the CPU.
        return onnxruntime.InferenceSession(path, options, providers=[self.provider], enable_fallback=False)

    def execute(self, loaded: Any, inputs: Feeds) -> dict[str, Any]:
        return feeds.run_onnxruntime(loaded, inputs)

    def products(self, stem: str) -> list[str]:
        return [f"{stem}.optimized.onnx"]

    def is_product(self, suffix: str) -> bool:
        return suffix == ".onnx"

    def build(self, build: Build) -> Outcome:
        out = build.folder / f"{build.stem}{build.suffix or '.optimized.onnx'}"
        build.announce_own(self.name, out, self.flags)
        outcome = build.call(fusions.optimise, self.session, self.flags, build.model, out)
        if outcome.ok:
            build.places = fusions.places(build.graph, read(out), outcome.value)
        return outcome

    def reason(self, outcome: Outcome) -> str:
        text = " ".join(outcome.message.split())
        text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed: ?)?", "", text)
        text = re.sub(r"^Exception during initialization: ", "", text)
        # A source location and a C++ signature stand before the words that matter.
        text = re.sub(
            r"\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^]]*\])? )?",
            "",
            text,
        )
        return text.rpartition(" was false. ")[2] or text


@functools.cache
def _installed() -> tuple[str, list[str]]:
    failure = "ONNX Runtime does not start; reinstall it with `pip install onnxruntime`"
    return worker.value(_describe, failure=failure, error=BackendError)


def _describe() -> tuple[str, list[str]]:
    import onnxruntime

    return onnxruntime.__version__, onnxruntime.get_available_providers()
