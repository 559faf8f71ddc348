"""The samples that PyTorch exported. Their nodes are as it wrote them: no fault was planted."""

from pathlib import Path

import onnx

FOLDER = Path(__file__).parent
ABOUT = {
    "unet": "A small U-Net, exported from PyTorch. OpenVINO refuses its circular padding.",
    "spotter": "A trained finder of stars, exported from PyTorch. An NPU leaves parts of it to the CPU.",
}


def read(name: str) -> onnx.ModelProto:
    model = onnx.load(FOLDER / f"{name}.onnx")
    model.graph.name = name  # PyTorch calls every graph "main_graph"
    return model
