"""The base of the backends that are one plugin provider of ONNX Runtime, installed by an extra."""

from __future__ import annotations

from typing import Any, ClassVar

from onnxtool.backends.onnxruntime.backend import OnnxRuntime


class Plugin(OnnxRuntime):
    package: ClassVar[str]  # the Python package that holds the provider

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"plugin": self.package}

    def version(self) -> str:
        return self.probed()["version"]

    def versions(self) -> dict[str, str]:
        return super().versions() | {"onnxruntime": self.installed()["version"]}

    def about(self) -> str:
        hardware = self.probed()["hardware"]
        hardware = self.stand_in if hardware == "CPU" else hardware
        return f"{hardware}, on onnxruntime {self.installed()['version']}"

    def remedy(self, said: str) -> str:
        return f"Get it with `{self.install}`." if "No module named" in said else super().remedy(said)
