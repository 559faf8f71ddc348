import json
import re

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import onnxtool as ot
from onnxtool.converters.ezpc.running.interpret import wide_matmul
from tests.converters.ezpc.helpers import assert_right, converted, model_of, suite_verdict
from tests.support import node_suite


def test_the_node_suite_has_many_right_and_none_wrong():
    ops = {entry.op for entry in ot.converters.get("ezpc").handlers}
    cases = [case for case in node_suite().values() if {n.op_type for n in case.model.graph.node} <= ops]
    verdicts = {case.name: suite_verdict(case) for case in cases}
    assert [name for name, verdict in verdicts.items() if verdict == "wrong"] == []
    assert list(verdicts.values()).count("right") >= 300


def one_op(call, shape, **weights):
    model = model_of(f"g (float[{','.join(map(str, shape))}] x) => (float[1] y) {{ y = {call} }}", **weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@given(st.data(), st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]), st.integers(1, 3))
def test_windows_of_any_geometry(data, op, rank):
    def each(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    sizes, kernel, strides, dilations = each(3, 6), each(1, 3), each(1, 3), each(1, 2)
    assume(all((k - 1) * d < size for k, d, size in zip(kernel, dilations, sizes, strict=True)))
    pads = [data.draw(st.integers(0, k - 1)) for k in kernel * 2]
    settings = f"kernel_shape = {kernel}, strides = {strides}, dilations = {dilations}, pads = {pads}"
    shape, flag = [data.draw(st.integers(1, 2)), 2, *sizes], data.draw(st.integers(0, 1))
    if op.startswith("Conv"):
        w = (2, 4 >> flag, *kernel) if op == "ConvTranspose" else (4, 2 >> flag, *kernel)
        assume(op == "Conv" or all(a + b < n for a, b, n in zip(pads, pads[rank:], sizes, strict=False)))
        assert_right(one_op(f"{op}<{settings}, group = {1 + flag}>(x, w, b)", shape, w=w, b=(4,)))
    else:
        other = ", count_include_pad = 1" if op == "AveragePool" and data.draw(st.booleans()) else ""
        assert_right(one_op(f"{op}<{settings}{', ceil_mode = 1' if flag else other}>(x)", shape))


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Max"])
@pytest.mark.parametrize("other", [(), (3,), (3, 1, 1), (2, 1, 1, 3, 1)])
def test_broadcasting_is_onnxs_even_while_the_image_is_nhwc(op, other):
    text = f"g (float[1,3,3,3] x) => (float[1] y) {{ c = Conv(x, w) y = {op}(b, c) }}"
    assert_right(model_of(text, w=(3, 3, 1, 1), b=other))


@pytest.mark.parametrize(
    ("call", "shape", "weights"),
    [
        ("MatMul(w, x)", [2, 3, 4], {"w": (5, 3)}),
        ("MatMul(x, w)", [2, 1, 3, 4], {"w": (3, 4, 2)}),
        ("MatMul(x, x)", [3], {}),
        ("Gemm<alpha = 0.5, transB = 1>(x, x, x)", [3, 3], {}),
        ("Transpose<perm = [0, 1, 4, 2, 5, 3]>(x)", [1, 2, 2, 3, 2, 2], {}),
        ("Slice(x, a, b, c, d)", [4], {"a": [-9], "b": [-99], "c": [0], "d": [-1]}),
        ("Pad(x, p)", [1, 1], {"p": [1, 0, 0, 2]}),
        ("Clip(x, a, b)", [9], {"a": np.float32(-3.4e38), "b": np.float32("inf")}),
        ("ReduceMean(x, a)", [2, 3, 4, 5], {"a": [-1, 1]}),
        ("Pow(x, e)", [3], {"e": [[3]]}),
        ("ReduceMax<keepdims = 0>(x)", [2, 3, 2], {}),
        ("DepthToSpace<blocksize = 3>(x)", [1, 18, 1, 2], {}),
        ("Concat<axis = 1>(x, w, x)", [2, 1], {"w": (2, 3)}),
    ],
)
def test_less_usual_forms(call, shape, weights):
    assert_right(one_op(call, shape, **weights))


def test_a_large_divisor_keeps_its_digits():
    result = converted(one_op("Div(x, d)", [2], d=np.float32(10_000)))
    assert result.run([30_000, -5_000])["y"] == pytest.approx([3, -0.5], abs=0.003)


def test_divisors_of_very_different_sizes_keep_their_digits():
    result = converted(one_op("Div(x, d)", [4], d=np.float32([0.5, -255, 10_000, 3])))
    assert result.run([1, 510, 30_000, 6])["y"] == pytest.approx([2, -2, 3, 2], rel=0.005)


@pytest.mark.parametrize(("variance", "noted"), [(1e8, True), (4, False)])
def test_a_channel_whose_factor_rounds_away_is_noted(variance, noted):
    model = one_op(
        "BatchNormalization(x, g, g, g, v)", [1, 2], g=np.ones(2, "f"), v=np.float32([1, variance])
    )
    assert any("Raise `scale`" in note for note in converted(model).notes) == noted


@pytest.mark.parametrize(
    "call",
    [
        "BatchNormalization(c, one, one, one, one)",
        "Softmax<axis = -3>(c)",
        "LogSoftmax(c)",
        "GlobalMaxPool(line)",
        "MaxPool<kernel_shape = [2, 3], pads = [1, 0, 0, 1], ceil_mode = 1>(c)",
        "ConvTranspose<group = 2>(c, w, one)",
    ],
)
def test_ops_on_constants_are_right_where_onnxs_evaluator_is_not(call):
    text = f"g (float[1] x) => (float[1] y) {{ k = {call} y = Add(x, k) }}"
    model = model_of(text, opset=11, c=(2, 2, 6, 4), line=(2, 2, 3), w=(2, 1, 2, 2), one=np.float32([1, 2]))
    assert_right(model)


def test_only_a_weight_is_given_to_the_functions_that_sci_restricts():
    text = converted(one_op("MatMul(x, x)", [3, 3])).text
    assert "MatMul2D" not in text and "ActModel" not in text


@pytest.mark.parametrize(
    ("shape", "body", "copies"),
    [
        ("1,2,4,4", "a = Conv(x, w) r = Relu(a) b = Conv(r, w) s = Add(a, b) y = Conv(s, w)", 2),
        (
            "1,4,4,2",
            "t = Transpose<perm = [0, 3, 1, 2]>(x) c = Conv(t, w) y = Transpose<perm = [0, 2, 3, 1]>(c)",
            0,
        ),
        ("1,2,5", "a = Conv(x, line) r = Relu(a) y = Conv(r, line)", 2),
    ],
)
def test_layouts_change_only_where_they_must(shape, body, copies):
    model = model_of(f"g (float[{shape}] x) => (float[1] y) {{ {body} }}", w=(2, 2, 1, 1), line=(2, 2, 2))
    assert len(re.findall(r"^\S+ = \S+  for", assert_right(model).stage("ir"), re.MULTILINE)) == copies


@pytest.mark.parametrize(
    ("call", "cause", "words"),
    [
        ("Div(x, x)", "constant", "divisor must be constant"),
        ("Div(x, zero)", "constant", "divides by zero"),
        ("Pow(x, half)", "constant", "one whole number"),
        ("Pow(x, zero)", "constant", "one whole number"),
        ("Pow(x, nan)", "constant", "one whole number"),
        ("Tile(x, one)", "shape", "each of 4 axes"),
        ("DepthToSpace<blocksize = 2>(x)", "shape", "multiple of 4"),
        ("SpaceToDepth<blocksize = 2>(x)", "shape", "multiple of 2"),
        ("Conv(x, x)", "constant", "filter must be constant"),
        ("Conv(x, w)", "shape", "does not fit 1 channels"),
        ("Add(x, w)", "shape", "do not broadcast"),
        ("Add(x, nan)", "constant", "NaN"),
        ("Add(x, huge)", "overflow", "Lower `scale`"),
        ("Add(x, one)", "dtype", "mixes integers"),
        ("Reshape(x, one)", "shape", "cannot be reshaped"),
        ("Cast<to = 9>(x)", "dtype", "drops bits"),
        ("MaxPool<kernel_shape = [4, 4]>(x)", "shape", "does not fit"),
        (
            'MaxPool<kernel_shape = [1, 1], strides = [3, 3], auto_pad = "SAME_UPPER">(x)',
            "attribute",
            "negative",
        ),
        ("Relu<slope = 1.0>(x)", "attribute", "no attribute slope"),
        (
            "AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1, count_include_pad = 1>(x)",
            "attribute",
            "different counts",
        ),
    ],
)
def test_what_cannot_be_computed_is_refused_by_node_and_reason(call, cause, words):
    numbers = {"zero": np.float32(0), "nan": np.float32("nan"), "huge": np.float32(1e20), "one": [1]}
    numbers["half"] = np.float32(1.5)
    result = ot.convert(one_op(call, [1, 1, 3, 3], w=(2, 2, 2, 2), **numbers), to="ezpc")
    (problem,) = result.findings
    assert (result.ok, result.files, problem.node, problem.cause) == (False, [], 0, cause)
    assert words in problem.message


def test_the_indices_of_max_pool_are_refused_only_if_used():
    text = "g (float[1,1,2,2] x) => (%s) { r = Relu(x) y, i = MaxPool<kernel_shape = [2, 2]>(r) }"
    assert_right(model_of(text % "float[1,1,1,1] y"))
    assert ot.convert(model_of(text % "int64[1,1,1,1] i"), to="ezpc").findings[0].cause == "optional"


@pytest.mark.parametrize("opset", [11, 13])
def test_a_final_softmax_is_left_to_the_client(opset):
    text = "g (float[2,3,2] x) => (float[2,6] y) { s = Softmax<axis = 1>(x) y = Flatten(s) }"
    result = assert_right(model_of(text, opset=opset))
    assert "Softmax is left to the client" in repr(result)
    assert (result.run(np.ones((2, 3, 2)), raw=True)["y"] == 1 << 16).all()
    inner = ot.convert(model_of(text.replace("y = Flatten(s)", "r = Relu(s) y = Flatten(r)")), to="ezpc")
    assert inner.problems["op"].tolist() == ["Softmax"]


def test_a_size_is_never_negative_however_its_input_rounds():
    text = "g (float[2] x) => (float[2] y) { p = Mul(x, w) y = Abs(p) }"
    result = converted(model_of(text, w=np.float32(0.25)))
    assert result.run(np.float32([1, -5]) / 4096, raw=True)["y"].tolist() == [0, 2]


def test_a_refusal_names_the_way_out():
    text = "g (float[2] x) => (float[2] y) { a = Tanh(x) b = Relu(a) y = Sigmoid(b) }"
    result = ot.convert(model_of(text), to="ezpc")
    assert ["the client" in problem.message for problem in result.findings] == [False, True]
    assert "ot.fix" in repr(result)


@pytest.mark.parametrize("length", [1, 7, 5000])
@pytest.mark.parametrize("bits", [(0, 5), (20, 40), (26, 27), (63, 63)])
def test_products_too_wide_for_floats_are_exact(length, bits):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-(2**n), 2**n, (2, 3, length)) for n in bits)
    a[0], b[0] = -(2 ** bits[0]), 2 ** bits[1] - 1  # the largest sums
    np.testing.assert_array_equal(wide_matmul(a, b.swapaxes(1, 2)), a @ b.swapaxes(1, 2), strict=True)


def test_the_sizes_that_a_refusal_suggests_are_enough():
    model = model_of("g (float[n,2,h,w] x) => (float[n,2,h,w] y) { y = Relu(x) }")
    (problem,) = ot.convert(model, to="ezpc").findings
    assert ot.convert(model, to="ezpc", shapes=json.loads(re.search("{.*}", problem.message)[0])).ok
