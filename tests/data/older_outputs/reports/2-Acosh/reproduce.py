"""Shows the fault that README.md describes. The exit status is 0 once it is mended."""

import os
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

here = Path(__file__).resolve().parent


def read(file, kind="Tensor"):
    proto = getattr(onnx, kind + "Proto").FromString((here / "test_data_set_0" / file).read_bytes())
    unpack = {"Tensor": "to_array", "Sequence": "to_list", "Optional": "to_optional", "Map": "to_dict"}
    return getattr(numpy_helper, unpack[kind])(proto)


inputs = {
    'a': read('input_0.pb'),
}

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

options = onnxruntime.SessionOptions()

session = onnxruntime.InferenceSession(here / "model.onnx", options, ['CPUExecutionProvider'], enable_fallback=False)
names = ['y']
outputs = dict(zip(names, session.run(names, inputs)))
print("The fault did not show.")
