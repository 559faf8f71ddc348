"""What once went wrong with the real compiler: on that where it is installed, and on its recordings."""

import json
import os
import shutil

import pytest
from onnx import TensorProto, TypeProto

import onnxtool as ot
from tests.support import DATA, parse

FAULTS = DATA / "onnx_mlir" / "logs" / "faults"
REAL = shutil.which("onnx-mlir") or os.environ.get("ONNX_MLIR_HOME")
real = pytest.mark.skipif(not REAL, reason="onnx-mlir is not installed")


def tensor_of(dtype):
    return TypeProto.Tensor(elem_type=dtype).SerializeToString() + b"\x12"  # a shape follows


# The cause, some words of the message, and the bytes by which the stand-in knows a model with that fault.
ANSWERS = {
    "abort_attribute": ("attribute", "axes", [b"Resize"]),
    "abort_constant": (
        "constant",
        "a constant for its input axes",
        [b"Unsqueeze", tensor_of(TensorProto.INT64)],
    ),
    "abort_dtype": ("dtype", "No Atan kernel for float16", [b"Atan", tensor_of(TensorProto.FLOAT16)]),
    "abort_unknown_op": ("op", "FastGelu from the domain com.microsoft", [b"FastGelu"]),
    "cast_blames_input": (
        "dtype",
        "int64 to uint8",
        [tensor_of(TensorProto.INT64), tensor_of(TensorProto.UINT8)],
    ),
    "pad_axes_unknown": ("optional", "xes", [b"Pad"]),
}


@pytest.fixture(params=[pytest.param("real", marks=real), "recorded"])
def compiler(request):
    """Call it with the name of a recording to get the backend."""

    def replaying(name, signs=()):
        if request.param == "recorded":
            machine = request.getfixturevalue("installed")
            machine.set("run", f"faults/{name}")
            machine.set("signs", json.dumps([sign.decode("latin-1") for sign in signs]))
        return ot.OnnxMlir()

    return replaying


@pytest.mark.parametrize("name", ANSWERS)
def test_a_refusal_gets_its_cause_even_if_it_is_an_abort(name, compiler):
    cause, words, signs = ANSWERS[name]
    (problem,) = ot.check(FAULTS / name / "model.onnx", compiler(name, signs)).findings
    assert (problem.node, problem.cause) == (0, cause)
    assert words in problem.message


def test_check_fails_on_the_flags_that_compile_fails_on(compiler):
    backend, model = (
        compiler("march_native").with_flags("--march=native"),
        FAULTS / "march_native" / "model.onnx",
    )
    assert not ot.compile(model, backend).ok
    (problem,) = ot.check(model, backend).findings
    assert problem.node is None and "llc: error: invalid target" in problem.message


def test_a_size_that_the_model_names_with_a_comma_is_the_fault(compiler):
    model = parse('g (float["Min(512, n)"] x) => (float["Min(512, n)"] y) { y = Neg(x) }')
    backend = compiler("abort_dtype", [b"512, n"])
    (problem,) = ot.check(model, backend).findings
    assert (problem.node, problem.cause) == (None, "name")


def test_a_size_that_we_name_blames_no_node(compiler):
    model = parse("""g (float[512] table, float[n] x, float16[2] h) => (float[m] z, float16[2] y)
        <int64[1] zero = {0}> { n = Shape(x)  s = Slice(table, zero, n)  t = Neg(s)
        z = Concat<axis=0>(t, x)  y = Atan(h) }""")
    graph = ot.load(model).graph
    assert "," in graph.types[graph.nodes[1].writes[0]].tensor_type.shape.dim[0].dim_param
    assert b"512," not in graph.cut(graph.nodes[2:3]).proto.SerializeToString()
    backend = compiler("abort_dtype", ANSWERS["abort_dtype"][2])
    assert list(ot.check(model, backend).problems.output) == ["y"]


@real
@pytest.mark.parametrize(
    "nodes",
    ["a = Relu(x)  b = Reshape(a, s)", "a = Identity(x)  b = Reshape(x, s)", "a = Neg(x)  b = Reshape(w, s)"],
)
def test_outputs_may_share_a_buffer(nodes):
    stored = "<int64[1] s = {6}, float[3,2] w = {1,2,3,4,5,6}>"
    assert ot.compare(
        parse(f"g (float[2,3] x) => (float[2,3] a, float[6] b) {stored} {{ {nodes} }}"), "onnx-mlir"
    ).ok


@real
def test_constants_may_lie_in_a_file_of_their_own():
    flags = (FAULTS / "constants_file" / "command.txt").read_text().split()[2:-1]
    backend, model = ot.backend("onnx-mlir", flags=flags), ot.samples.load("classifier")
    assert any(file.name.endswith(".constants.bin") for file in ot.compile(model, backend).files)
    assert ot.compare(model, backend).ok
