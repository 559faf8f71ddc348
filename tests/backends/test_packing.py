import numpy as np
import pytest
from onnx import TensorProto, helper

import onnxtool as ot
from tests.support import parse, trials

BACKENDS = pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])


def run(backend, text, **inputs):
    outcome = trials(backend).run(ot.load(parse(text, opset=21)).graph, inputs)
    assert outcome.ok, outcome.text
    return outcome.value


@BACKENDS
@pytest.mark.parametrize("name", ["bfloat16", "float8e4m3fn", "int4", "uint4"])
def test_types_that_numpy_lacks(backend, name):
    dtype = getattr(TensorProto, name.upper())
    x = np.array([[1, 2, 3]]).astype(helper.tensor_dtype_to_np_dtype(dtype))
    outputs = run(
        backend,
        f"""g ({name}[1,3] x) => (float[1,3] wide, {name}[1,3] y) {{
            wide = Cast<to = 1>(x)
            twice = Add(wide, wide)
            y = Cast<to = {dtype}>(twice)
        }}""",
        x=x,
    )
    assert outputs["wide"].tolist() == [[1, 2, 3]]
    assert (outputs["y"].dtype, outputs["y"].tolist()) == (x.dtype, [[2, 4, 6]])


@BACKENDS
def test_scalars_and_renamed_ends(backend):
    outputs = run(
        backend,
        """g (float x) => (float a, float b) {
            a = Dropout(x)
            b = Identity(a)
        }""",
        x=np.float32(3),
    )
    assert [outputs[name].tolist() for name in ("a", "b")] == [3, 3]


def test_text():
    words = np.array(["é", "two"], object)
    outputs = run("onnxruntime", "g (string[2] x) => (string[2] y) { y = Identity(x) }", x=words)
    assert outputs["y"].tolist() == ["é", "two"]


def test_sequences_and_optionals():
    outputs = run(
        "onnxruntime",
        """g (seq(float[]) xs, optional(float[1]) maybe) => (int64 n, bool has) {
            n = SequenceLength(xs)
            has = OptionalHasElement(maybe)
        }""",
        xs=[np.zeros(1, np.float32)] * 2,
        maybe=None,
    )
    assert (outputs["n"], outputs["has"]) == (2, False)
