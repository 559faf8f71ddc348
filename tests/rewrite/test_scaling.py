import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxtool as ot
from onnxtool.rewrite.scaling import in_range
from onnxtool.rewrite.tensor import Declined
from tests.converted import normal, rms_norm, rows, with_weights
from tests.flawed import Half
from tests.support import target

BODIES = [
    "s = Mul(h, h) m = ReduceMean(s, last) r = Sqrt(m) i = Reciprocal(r) y = Mul(h, i)",
    "s = Pow(h, two) m = ReduceSum(s, last) r = Pow(m, root) y = Mul(r, h)",
    "a = Relu(h) b = Gemm(a, w, bias) c = Add(b, h) y = LayerNormalization <epsilon = 1e12> (c, bias, bias)",
    "s = Mul(h, h) size = Shape(s) t = Reshape(s, size) u = Div(h, t) y = Tanh(u)",
]


def traced(model, inputs):
    return ReferenceEvaluator(model).run(None, inputs, intermediate=True)


@pytest.mark.parametrize("body", BODIES)
def test_the_results_stay_and_every_tensor_fits(body):
    model = with_weights(
        f"g (float[2,16] x) => (float[2,16] y) <int64[1] last = {{-1}}> {{ h = MatMul(x, w) {body} }}",
        w=normal(16, 16) * 3000,
        bias=normal(16),
        two=2,
        root=-0.5,
    )
    inputs = {"x": normal(2, 16) * 10}
    before = traced(model, inputs)
    graph = in_range(ot.load(model).graph, lambda value: float(abs(before[value.name]).max()))
    onnx.checker.check_model(scaled := graph.weights.filled(graph.proto), full_check=True)
    after = traced(scaled, inputs)
    np.testing.assert_allclose(after["y"], before["y"], rtol=1e-5)
    assert max(abs(after[name]).max() for node in scaled.graph.node for name in node.output) < 65504


def test_a_model_that_fits_is_left_alone():
    with pytest.raises(Declined):
        in_range(ot.load(rms_norm()).graph, lambda value: 10.0)


def test_fix_scales_around_a_norm():
    result = ot.fix(rms_norm(), Half(), inputs=rows(2))
    assert result.ok and result.steps["rule"].tolist() == ["scale"] and not result.steps["lossy"].any()


def test_so_it_does_on_the_npu():
    npu = target("qnn")
    result = ot.fix(rms_norm(30_000), npu, inputs=rows(1))
    assert result.ok and "scale" in result.steps["rule"].tolist()
