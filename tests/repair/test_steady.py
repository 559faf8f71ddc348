"""Wrong numbers that only the whole model shows."""

import numpy as np
import pytest
from onnx import numpy_helper

import onnxtool as ot
from tests.flawed import Narrow
from tests.support import parse


@pytest.mark.parametrize("zero", ["uint8 z = {0}", "int8 z = {-128}"])
def test_a_product_that_saturates_stays_quantized_and_gets_right(zero):
    text = """g (float[4,32] x) => (float[4,8] y)
        <float s = {0.004}, ZERO, int8 o = {0}, float t = {0.1}> {
        q = QuantizeLinear(x, s, z)\n a = DequantizeLinear(q, s, z)\n b = DequantizeLinear(w, s, o)
        p = MatMul(a, b)\n r = QuantizeLinear(p, t, z)\n y = DequantizeLinear(r, t, z) }"""
    model, random = parse(text.replace("ZERO", zero)), np.random.default_rng(0)
    model.graph.initializer.append(numpy_helper.from_array(random.integers(100, 128, (32, 8), np.int8), "w"))
    result = ot.fix(model, "onnxruntime", inputs={"x": random.uniform(0.3, 1, (4, 32))})
    assert result.ok and result.error < 0.01
    assert set(result.steps["rule"]) <= {"weights_in_uint8"}  # a processor with VNNI needs no step
    assert list(result.model.nodes["op"]) == [node.op_type for node in model.graph.node]


def test_a_coarse_gelu_of_a_narrow_device_is_written_out_everywhere():
    model = parse("g (float[64] x) => (float[64] y) { a = Gelu(x)\n y = Gelu(a) }", opset=20)
    result = ot.fix(model, Narrow("float16", wrong={"Gelu": "HardSwish"}))
    assert result.ok and result.error < 1e-3
    assert result.steps[["rule", "nodes"]].to_numpy().tolist() == [["gelu_by_sigmoid", 2]]
