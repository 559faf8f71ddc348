import numpy as np
import openvino as ov
from openvino import opset13 as ops

import onnxtool as ot
from tests import ir


def run(model, folder, *inputs):
    path = model.save(folder / "piece.xml")
    return ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(list(inputs))[0]


def test_two_halves_compute_what_the_whole_does(tmp_path):
    whole = ot.load(ir.convnet())
    first, second = whole.cut(outputs=["relu"]), whole.cut(inputs=["relu"])
    assert (list(first.nodes.name), list(second.nodes.name)) == (["conv", "relu"], ["mean", "softmax"])
    assert list(second.inputs.name) == ["relu"]
    x = np.random.default_rng(0).random((2, 3, 8, 8), np.float32)
    expected = run(whole, tmp_path, x)
    np.testing.assert_allclose(run(second, tmp_path, run(first, tmp_path, x)), expected, rtol=1e-5)
    assert (tmp_path / "piece.bin").stat().st_size == 16  # the axes, and none of the kernel


def test_a_compressed_weight_stays_a_weight():
    x = ir.parameter([2])
    weight = ops.convert(ops.constant(np.float16([1, 2])), "f32")
    model = ot.load(ov.Model([ops.add(ops.relu(x, name="relu"), weight, name="add")], [x]))
    piece = model.cut(nodes=model.nodes.id[model.nodes.name == "add"])
    assert (list(piece.nodes.op), list(piece.inputs.name)) == (["Convert", "Add"], ["relu"])
