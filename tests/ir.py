"""Small IR models, written by OpenVINO itself."""

import numpy as np
import openvino as ov
from openvino import opset13 as ops

WEIGHT = np.arange(4 * 3 * 3 * 3, dtype=np.float32).reshape(4, 3, 3, 3) / 100


def parameter(shape, dtype=np.float32, name="x"):
    return ops.parameter(ov.PartialShape(shape), dtype, name=name)


def convnet(shape="[?,3,8,8]"):
    x = parameter(shape)
    conv = ops.convolution(x, ops.constant(WEIGHT, name="w"), [1, 1], [1, 1], [1, 1], [1, 1], name="conv")
    mean = ops.reduce_mean(ops.relu(conv, name="relu"), np.array([2, 3]), name="mean")
    last = ops.softmax(mean, 1, name="softmax")
    last.output(0).set_names({"y"})
    return ov.Model([last], [x], "convnet")


def saved(model, folder, *edits, name="model"):
    """The path of the model's .xml, after each edit `(old, new)` of its text."""
    path = folder / f"{name}.xml"
    ov.save_model(model, path, compress_to_fp16=False)
    text = path.read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)
    return path


def from_onnx(model):
    return ov.Core().read_model(model.SerializeToString())
