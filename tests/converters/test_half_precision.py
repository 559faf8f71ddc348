import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import onnxtool as ot
from tests.converted import normal, rms_norm, rows, with_weights
from tests.support import DATA


def halved(model, precision="float16", **options):
    result = ot.convert(model, to="onnx", precision=precision, **options)
    assert result.ok, result
    onnx.checker.check_model(converted := onnx.load(result.files[0]), full_check=True)
    return result, converted


def error(converted, original, inputs):
    actual, expected = (ReferenceEvaluator(model).run(None, inputs)[0] for model in (converted, original))
    assert actual.dtype == expected.dtype
    return abs(actual - expected).max() / abs(expected).max()


def test_what_overflows_is_kept():
    result, model = halved(rms_norm(), inputs=rows(4))
    assert "in float16, with 4 nodes kept in float32" in result.headline
    assert {w.name for w in model.graph.initializer if w.data_type == TensorProto.FLOAT16} == {"w1", "w2"}
    assert error(model, rms_norm(), rows(1)[0]) < 0.01


def test_bfloat16_has_the_range_but_not_the_digits():
    assert "kept" not in halved(rms_norm(), "bfloat16", inputs=rows(4))[0].headline
    assert "kept" in halved(rms_norm(), "bfloat16", inputs=rows(4), tolerance=0.003)[0].headline


def test_bodies_are_converted_and_arithmetic_on_sizes_is_not():
    original = with_weights(
        """g (float[n,16] x, bool c) => (float[n,16] y) {
            size = Shape <end = 1> (x)  count = Cast <to = 1> (size)  root = Sqrt(count)
            scaled = Div(x, root)
            y = If(c) <then_branch = a () => (float[n,16] p) { p = MatMul(scaled, w) },
                       else_branch = b () => (float[n,16] q) { q = Neg(scaled) }> }""",
        w=normal(16, 16),
    )
    result, model = halved(original)
    assert "made-up" in result.headline and [w.data_type for w in model.graph.initializer] == [
        TensorProto.FLOAT16
    ]
    assert ot.load(model).tensors.set_index("name")["dtype"]["root"] == "float32"
    assert error(model, original, {"x": normal(3, 16), "c": np.array(True)}) < 0.01


@pytest.mark.parametrize("name", ["bert", "detector", "tagger"])
def test_real_exports(name):
    import onnxruntime

    inputs, expected = (dict(np.load(DATA / "field" / f"{name}{end}")) for end in (".npz", ".expected.npz"))
    result, _ = halved(DATA / "field" / f"{name}.onnx", inputs=inputs)
    for actual, wanted in zip(
        onnxruntime.InferenceSession(result.files[0]).run(None, inputs), expected.values(), strict=True
    ):
        assert abs(actual - wanted).max() <= abs(wanted).max() / 100
    assert result.files[0].stat().st_size < (DATA / "field" / f"{name}.onnx").stat().st_size


def test_other_formats_are_left_to_a_quantizer():
    with pytest.raises(ot.InputError, match="use a quantizer"):
        ot.convert(rms_norm(), to="onnx", precision="int8")
