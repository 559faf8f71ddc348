"""WebGPU, through ONNX Runtime's provider. Without a GPU, a software Vulkan driver runs the model."""

from __future__ import annotations

import os
from typing import Any

from onnxtool.backends import scripts
from onnxtool.backends.onnxruntime.plugin import Plugin
from onnxtool.graph.graph import Graph

# SwiftShader, the software driver that comes with these browsers.
_DRIVERS = ("/usr/lib/chromium/vk_swiftshader_icd.json", "/opt/google/chrome/vk_swiftshader_icd.json")


class WebGpu(Plugin):
    package = "onnxruntime_ep_webgpu"
    install = 'pip install "onnxtool-jupyter[webgpu]"'
    stand_in = "software driver"
    causes = ((r"kernel not found", "op"), *Plugin.causes)

    def __init__(self) -> None:
        super().__init__("WebGpuExecutionProvider")
        self.name = "webgpu"

    def defaults(self) -> dict[str, Any]:
        # Both only add to the choice, in which a real GPU comes first.
        environment = {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
        if found := next(filter(os.path.exists, _DRIVERS), None):
            environment["VK_ADD_DRIVER_FILES"] = found
        return super().defaults() | {"environment": environment}

    def script(self, graph: Graph, *, runs: bool) -> str | None:
        script = super().script(graph, runs=runs) or ""
        for path in _DRIVERS:  # these tell nothing of the user, and the script can do without them
            script = script.replace(scripts.spelt(path), repr(path))
        return script

    def remedy(self, said: str) -> str:
        if "adapter" not in said.lower():
            return super().remedy(said)
        return (
            "It needs a GPU or a software driver. On Linux, install the Vulkan loader and Chromium "
            "(`apt install libvulkan1 chromium`), or name a driver in VK_ICD_FILENAMES."
        )
