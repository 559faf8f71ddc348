"""The base of the backends that are one plugin provider of ONNX Runtime, installed by an extra."""

from __future__ import annotations

import platform
import sys
from typing import Any, ClassVar

from onnxtool.backends.onnxruntime.backend import OnnxRuntime


class Plugin(OnnxRuntime):
    package: ClassVar[str]  # the Python package that holds the provider
    extra: ClassVar[str]
    wheels: ClassVar[tuple[str, ...]]  # the systems and processors that it is built for

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"plugin": self.package}

    def version(self) -> str:
        return self.probed()["version"]

    def about(self) -> str:
        hardware = self.probed()["hardware"]
        hardware = self.stand_in if hardware == "CPU" else hardware
        return f"{hardware}, on onnxruntime {self.installed()['version']}"

    def remedy(self, said: str) -> str:
        if not said.startswith("No module named"):
            return super().remedy(said)
        if (here := f"{platform.system()} {platform.machine()}") not in self.wheels:
            return f"It has no wheel for {here}, only for {', '.join(self.wheels)}."
        wanted = self.package if self.python else f'".[{self.extra}]"'
        where = "" if self.python else " in onnxtool's folder"
        return f"Get it with `{self.python or sys.executable} -m pip install {wanted}`{where}."
