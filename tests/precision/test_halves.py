import numpy as np
from onnx.reference import ReferenceEvaluator

import onnxtool as ot
from onnxtool.precision.halves import as_hardware
from tests.converted import normal
from tests.support import parse, trials


def test_onnxruntime_is_made_to_round_as_numpy_does_in_bodies_too():
    model = parse(
        """g (float16[256] x, bool c) => (float16[256] y) {
            square = Mul(x, x)  back = Div(square, x)
            y = If(c) <then_branch = a () => (float16[256] p) {
                           sum = Add(back, square)  p = Sub(sum, square) },
                       else_branch = b () => (float16[256] q) { q = Neg(back) }> }"""
    )
    inputs = {"x": np.float16(normal(256) * 200), "c": np.array(True)}
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, inputs)
    assert 0 < np.isnan(expected).sum() < 200
    actual = trials("onnxruntime").run(as_hardware(ot.load(model).graph), inputs).value["y"]
    np.testing.assert_array_equal(actual, expected)
