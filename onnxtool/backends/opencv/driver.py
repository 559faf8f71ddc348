"""Loads and runs models with OpenCV."""

from __future__ import annotations

import re
from typing import Any

import numpy as np


def describe() -> dict[str, Any]:
    import cv2

    return {"version": cv2.__version__, "devices": ["CPU"]}


def load(path: str, fusion: bool = True, winograd: bool = True) -> Any:
    import cv2

    net = cv2.dnn.readNetFromONNX(path)
    if net.empty():
        raise RuntimeError("OpenCV gave an empty net.")  # it only logs the reason
    if not fusion:
        net.enableFusion(False)
    if not winograd:
        net.enableWinograd(False)
    return net


def run(net: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    import cv2

    for name, array in inputs.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise TypeError(f"OpenCV's Python API has no form for the type of the input {name}.")
        # A bare array of rank 3 would be taken for an image with channels.
        net.setInput(cv2.Mat(array.copy(), wrap_channels=False), name)
    names = net.getUnconnectedOutLayersNames()
    return dict(zip(names, net.forward(names)))


def profile(path: str, settings: dict[str, Any], inputs: dict[str, Any], warmups: int, runs: int) -> Any:
    import cv2

    net, seconds = load(path, **settings), []
    for _ in range(warmups + runs):
        run(net, inputs)
        seconds.append(np.ravel(net.getPerfProfile()[1]) / cv2.getTickFrequency())
    # Layers are fused in the first run, so they are asked for after it. Only the dump tells their tensors.
    dumped = re.split(r"(?m)^ {9}// op #\d+$", net.dump())[1:]
    rows = []
    for name, times, text in zip(net.getLayerNames(), np.transpose(seconds[warmups:]).tolist(), dumped):
        lists = dict(re.findall(r"(?ms)^ {12}(inputs|outputs): \[$(.*?)^ {12}\]", text))
        tensors = {
            side: re.findall(r'(?m)^ +"(.*)",? //', lists.get(side, "")) for side in ("inputs", "outputs")
        }
        rows.append({"name": name, "op": net.getLayer(name).type, "seconds": times, **tensors})
    return rows
