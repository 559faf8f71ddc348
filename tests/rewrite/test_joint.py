"""Rewrites of several nodes together: patterns, ranks, types and masks."""

import numpy as np
import pytest
from onnx import TensorProto

import onnxtool as ot
from onnxtool.core.registry import Registry
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.graph.types import dtype_name, dtype_of, shape_of
from onnxtool.rewrite import moves
from onnxtool.rewrite.tensor import Declined
from tests.rewrite.nodes import normal, run
from tests.rewrite.suite import jointly, mistake, rewritten
from tests.rewrite.test_rules import RULES
from tests.support import DATA, parse


def changed(name, op, text, *, opset=21, tolerance=None, **given):
    """The graph that a move makes, once it is seen to give the same numbers."""
    model = parse(text, opset=opset)
    feeds = make_inputs(ot.load(model).graph, given, seed=1)
    graph = jointly(model, name, op).graph
    assert not mistake(graph, feeds, run(model, feeds), tolerance)
    return graph


def inner_types(graph):
    return [graph.types[v] for node in graph.nodes for v in node.writes if v not in graph.outputs]


def dtypes(graph):
    return {dtype_name(dtype_of(type_)) for type_ in inner_types(graph)}


def ops(graph):
    return [node.op for node in graph.nodes]


HIGH = {
    "windows": "t = Transpose <perm = [0, 1, 3, 2, 4, 5]> (h)",
    "every axis moves": "t = Transpose <perm = [5, 3, 0, 2, 4, 1]> (h)",
    "reversed": "t = Transpose(h)",
    "heads": "p = Transpose <perm = [2, 0, 3, 1, 4, 5]> (h)\n t = Gather(p, last)",
    "split": "a, b = Split <axis = 3, num_outputs = 2> (h)\n c = Mul(a, b)\n t = Concat <axis = 1> (c, a)",
    "broadcast": "a = Add(h, w)\n b = Relu(a)\n t = Softmax <axis = 2> (b)",
    "repeat": "a = Unsqueeze(h, two)\n t = Expand(a, times)",
    "slice": "t = Slice(h, starts, ends, axes)",
    "reduce": "t = ReduceMean(h, axes)",
    "product": "a = Transpose <perm = [0, 1, 2, 3, 5, 4]> (h)\n t = MatMul(h, a)",
    "quantized": "a = QuantizeLinear(h, scale)\n t = DequantizeLinear(a, scale)",
}


@pytest.mark.parametrize("batch", ["2", "n"])
@pytest.mark.parametrize("case", HIGH)
def test_no_tensor_keeps_more_than_four_axes(case, batch):
    text = f"""g (float[{batch},720] x) => (float[?] y)
        <int64[6] s = {{-1, 2, 3, 4, 5, 6}}, int64[1] flat = {{-1}}, int64 last = {{-1}},
         int64[1] two = {{2}},
         int64[5] times = {{3, 1, 1, 1, 1}}, float[3,1,1,1] w = {{1, 2, 3}}, int64[2] axes = {{2, -2}},
         int64[2] starts = {{1, -3}}, int64[2] ends = {{99, -1}}, float scale = {{0.02}}>
        {{ h = Reshape(x, s)\n {HIGH[case]}\n y = Reshape(t, flat) }}"""
    graph = changed("fewer_axes", "Reshape", text, x=np.random.default_rng(0).normal(size=(2, 720)))
    assert max(len(shape_of(type_)) for type_ in inner_types(graph)) <= 4


def test_whole_numbers_stay_int32_between_their_nodes():
    text = """g (int32[6] i, float[9,2] table) => (float[5,2] y)
        <int64 k = {3}, int64[1] one = {1}, int64[1] end = {9223372036854775807}>
        { a = Cast <to = 7> (i)\n b = Mul(a, k)\n c = Slice(b, one, end)
          d = Div(c, k)\n y = Gather(table, d) }"""
    assert dtypes(changed("in_int32", "Mul", text, i=[0, 8, -2, 3, 5, 1])) == {"int32"}


@pytest.mark.parametrize("compare", ["Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal"])
@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_truth_values_become_numbers(compare, dtype):
    text = f"""g ({dtype}[6] a, {dtype}[6] b, float[6] x) => (float[6] y, float[6] z)
        <float hidden = {{-inf}}, int64[6] order = {{5, 4, 3, 2, 1, 0}}>
        {{ p = {compare}(a, b)\n q = Cast <to = 9> (a)\n r = Gather(q, order)\n s = Not(r)\n t = And(p, q)
           u = Or(t, s)\n v = Xor(u, q)\n y = Where(v, x, hidden)\n z = Cast <to = 1> (p) }}"""
    graph = changed("truths_as_numbers", "And", text, a=[0, 1, -2, 3, 0, 5], b=[0, 2, -3, 3, 1, 4])
    assert dtypes(graph) == {"float32"}


@pytest.mark.parametrize(
    "nodes",
    [
        "q = QuantizeLinear(x, s, z)\n r = Transpose(q)\n y = DequantizeLinear(r, s, z)",
        "q = QuantizeLinear(x, t)\n y = DequantizeLinear(q, t)",
        "q = QuantizeLinear(x, s, z)\n r = MatMulInteger(q, w, z)\n y = Cast <to = 1> (r)",
        "q = QuantizeLinear(x, s, z)\n r = QLinearMatMul(q, s, z, w, s, z, s, z)\n"
        "y = DequantizeLinear(r, s, z)",
    ],
)
def test_uint8_becomes_int8_with_the_same_numbers(nodes):
    assert "uint8" not in dtypes(changed("in_int8", "QuantizeLinear", quantized(nodes)))


def quantized(nodes):
    stored = (
        "float s = {0.02}, uint8 z = {100}, uint8[2,2] w = {110, 135, 97, 128}, float[2] t = {0.1, 0.003}"
    )
    return f"g (float[2,2] x) => (float[2,2] y) <{stored}> {{ {nodes} }}"


def test_a_pair_of_quantizers_needs_no_integers():
    text = quantized("q = QuantizeLinear(x, s, z)\n y = DequantizeLinear(q, s, z)")
    assert dtypes(changed("rounded_floats", "QuantizeLinear", text)) == {"float32"}


@pytest.mark.parametrize(
    ("x", "w", "product"), [("3,4", "4,2", "MatMulInteger"), ("1,2,3,3", "1,2,2,2", "ConvInteger")]
)
def test_dynamic_quantization_goes_back_to_float(x, w, product):
    text = f"""g (float[{x}] x) => (float[{",".join("?" * len(x.split(",")))}] y)
        <uint8[{w}] w = {{0, 255, 7, 128, 127, 90, 200, 31}}, uint8 z = {{120}}, float t = {{0.1}}>
        {{ q, s, zero = DynamicQuantizeLinear(x)\n both = Mul(s, t)\n p = {product}(q, w, zero, z)
           f = Cast <to = 1> (p)\n y = Mul(f, both) }}"""
    graph = changed("back_to_float", "DynamicQuantizeLinear", text, tolerance=0.02)
    assert ops(graph) == [product.removesuffix("Integer")]
    for fill in (None, 0.0, -2.0):
        given = {} if fill is None else {"x": np.full(list(map(int, x.split(","))), fill)}
        exact = changed("steps_in_floats", "DynamicQuantizeLinear", text, tolerance=1e-6, **given)
        assert dtypes(exact) == {"float32", "bool"}


@pytest.mark.parametrize("between", ["Flatten(p)", "Transpose(p)", "ReduceMax <keepdims = 0> (p, one)"])
@pytest.mark.parametrize("choice", ["y, i = TopK(t, one)", "i = ArgMin(t)\n y = Neg(x)"])
def test_scores_are_chosen_before_they_are_squashed(between, choice):
    nodes = f"p = Tanh(x)\n t = {between}\n {choice}"
    text = f"g (float[4,5] x) => (y, i) <int64[1] one = {{1}}> {{ {nodes} }}"
    graph = changed("choose_before_squashing", "TopK" if "TopK" in choice else "ArgMin", text)
    assert ops(graph)[-1] == "Tanh" if "TopK" in choice else "Tanh" not in ops(graph)


ATTENDING = """g (float[2,4] x, bool[4] keep) => (float[2,4] y) <float zero = {0}, float low = {-3e38}>
    { mask = Where(keep, zero, low)\n a = Add(x, mask)\n b = Softmax(a)
      c = IsNaN(b)\n y = Where(c, zero, b) }"""


def test_the_guard_after_softmax_goes():
    graph = changed("without_nan_guard", "IsNaN", ATTENDING, keep=[True, False, True, True])
    assert ops(graph) == ["Where", "Add", "Clip", "Softmax"]


@pytest.mark.parametrize("op", ["Where", "Add", "Softmax"])
def test_a_mask_comes_to_fit_float16(op):
    graph = changed("milder_mask", op, ATTENDING, keep=[True, False, True, True])
    assert graph.array(graph.nodes[0].inputs[2]) == -10000


def test_a_huge_number_that_is_also_used_elsewhere_stays():
    with pytest.raises(Declined, match="reaches no node"):
        changed("milder_mask", "Softmax", ATTENDING.replace("Where(c, zero, b)", "Where(c, a, b)"))


def table(tmp_path, names):
    (tmp_path / "npu.txt").write_text("\n".join(names.split()))
    return ot.OpTable(tmp_path / "npu.txt")


def test_a_pattern_of_the_user_mends_a_node_in_its_middle(tmp_path):
    rules = ot.rules.copy()

    @rules.register("Exp(Log|Log1p)")
    def cancel(node, op):
        return op.Relu(node.source("Log").inputs[0])

    model = parse("g (float[3] x) => (float[3] y) { a = Log(x)\n y = Exp(a) }")
    result = ot.fix(model, table(tmp_path, "Exp Relu"), rules=rules, inputs={"x": [1, 2, 3]})
    assert result.ok and ops(result.model.graph) == ["Relu"]


def test_a_bad_pattern_is_named(tmp_path):
    rules = ot.rules.copy()
    rules.register("Exp(Log")(lambda node, op: None)
    with pytest.raises(ot.OnnxToolError, match=r"not 'Exp\(Log'"):
        ot.fix(parse("g (float[3] x) => (float[3] y) { y = Log(x) }"), table(tmp_path, "Exp"), rules=rules)


def test_a_mask_of_truth_values_is_never_just_cast():
    assert not list(moves.casts("Attention", [TensorProto.BOOL]))


@pytest.mark.parametrize("rule", ["added_mask", "plain_attention"])
def test_a_query_with_no_key_still_gives_zeros(rule):
    text = "g (float[1,2,2,4] x, bool[2,2] m) => (float[1,2,2,4] y) { y = Attention(x, x, x, m) }"
    model, feeds = parse(text, opset=23), {"x": normal(1, 2, 2, 4), "m": np.array([[0, 0], [0, 1]], bool)}
    y = run(ot.Model(rewritten(model, RULES[rule]).graph), feeds)["y"]
    assert not y[:, :, 0].any() and np.allclose(y[:, :, 1], feeds["x"][:, :, 1])


def test_vit_comes_to_fit_the_limits_of_a_table():
    npu = ot.OpTable(DATA / "op_tables" / "npu_limits.csv")
    result = ot.fix(DATA / "field" / "vit.onnx", npu, shapes={"batch": 2})
    assert result.ok and ot.check(result.model, npu).ok
    original = ot.load(DATA / "field" / "vit.onnx").graph
    assert all(node.proto.metadata_props for node in original.nodes)
    assert all(node.proto.metadata_props for node in result.model.graph.nodes)


def test_bytes_stay_int32_between_their_nodes():
    text = """g (float[3] x) => (float[3] y) <uint8 k = {2}>
        { a = Cast <to = 2> (x)\n b = Max(a, k)\n y = Cast <to = 1> (b) }"""
    assert dtypes(changed("bytes_in_int32", "Max", text, x=[0.5, 7.9, 255])) == {"int32"}


def test_an_empty_result_needs_none_of_its_nodes(tmp_path):
    model = parse("g (float[0,3] x) => (float[3,0] y) { a = Sin(x)\n y = Transpose(a) }")
    assert ot.fix(model, table(tmp_path, "Expand")).ok


def test_a_mask_of_ones_is_also_tested_with_padding(tmp_path):
    model = parse(
        "g (int64[9] m, float[9] x) => (float[9] y) { a = Abs(m)\n b = Cast <to = 1> (a)\n y = Mul(x, b) }"
    )
    npu, ones, rules = (
        table(tmp_path, "Cast Mul Max"),
        {"m": np.ones(9, np.int64)},
        Registry("wrong", several=True),
    )
    rules.register("Abs")(lambda node, op: op.Max(node.inputs[0], 1))
    assert ot.fix(model, npu, inputs=ones).ok
    assert list(ot.fix(model, npu, inputs=ones, rules=rules).problems.cause) == ["wrong-result"]
