"""A quantized model keeps its numbers in another form."""

import numpy as np
import pytest
from onnx import TensorProto

import onnxtool as ot
from onnxtool.rewrite.tensor import Declined
from tests.rewrite.nodes import normal, run
from tests.rewrite.suite import jointly
from tests.support import parse

MS = "com.microsoft"
STORED = """float s = {0.05}, uint8 z = {120}, float[2] t = {0.01, 0.02}, int8[2] o = {0, 0},
    int32[2] b = {900, -500}, int8[2,2,1,1] k = {90, -70, 12, 127}, int8[2,2] w = {-128, 5, 60, 33},
    float[4] twice = {1, 1, 2, 2}"""
CONV = "QLinearConv(q, s, z, k, t, o, s, z, b)"
MIDDLES = {
    "conv": f"r = {CONV}",
    "product": "r = QLinearMatMul(q, s, z, w, t, o, s, z)",
    "residual": f"c = {CONV}\n r = {MS}.QLinearAdd(c, s, z, q, s, z, s, z)",
    "joined": f"c = {CONV}\n r = {MS}.QLinearConcat <axis = 1> (s, z, c, s, z, q, s, z)",
    "halves": f"""c = {CONV}\n a, e = Split <axis = 1, num_outputs = 2> (c)\n u = Resize(e, , twice)
        v = Resize(a, , twice)\n r = {MS}.QLinearMul(u, s, z, v, s, z, s, z)""",
    "head": f"""c = {CONV}\n p = MaxPool <kernel_shape = [2, 2]> (c)\n f = Flatten(p)
        r = {MS}.QGemm <transB = 1, alpha = 0.5> (f, s, z, w, t, o, b, s, z)""",
}
X = {"x": normal(3, 2, 2, 2)}


def model_of(middle):
    nodes = f"q = QuantizeLinear(x, s, z)\n {middle}\n y = DequantizeLinear(r, s, z)"
    dims = "?,?" if "Flatten" in middle else "?,?,?,?"
    return parse(f"g (float[3,2,2,2] x) => (float[{dims}] y) <{STORED}> {{ {nodes} }}", com_microsoft=1)


def steps_apart(graph, model):
    return np.abs(run(ot.Model(graph), X)["y"] - run(model, X)["y"]).max() / 0.05


@pytest.mark.parametrize("case", MIDDLES)
def test_the_operator_form_becomes_qdq(case):
    model = model_of(MIDDLES[case])
    graph = jointly(model, "in_qdq", "QuantizeLinear").graph
    assert steps_apart(graph, model) < 1.01
    for node in (node for node in graph.nodes if "uantizeLinear" not in node.op):
        assert {value.producer.op for value in node.reads if value.producer} == {"DequantizeLinear"}
        assert [reader.op for reader in node.writes[0].consumers] == ["QuantizeLinear"]


def test_a_model_with_no_quantized_product_stays_as_it_is():
    with pytest.raises(Declined, match="reaches no node"):
        jointly(model_of("r = Transpose(q)"), "in_qdq", "QuantizeLinear")


@pytest.mark.parametrize(
    ("op", "middle"),
    [
        ("QLinearConv", MIDDLES["conv"]),
        ("MatMulInteger", "m = MatMulInteger(q, w, z)\n f = Cast <to = 1> (m)\n r = QuantizeLinear(f, s, z)"),
        ("DequantizeLinear", "v = DequantizeLinear(w, t)\n m = MatMul(x, v)\n r = QuantizeLinear(m, s, z)"),
    ],
)
def test_weights_become_uint8_with_the_same_numbers(op, middle):
    model = model_of(middle)
    graph = jointly(model, "weights_in_uint8", op).graph
    assert steps_apart(graph, model) == 0
    read = {value.constant.data_type for node in graph.nodes for value in node.reads if value.constant}
    assert TensorProto.INT8 not in read
