import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper

import onnxtool as ot
from onnxtool.graph.analysis.costs import costs
from tests import ir
from tests.support import parse

# Inputs, a call that gives y, and its count worked out by hand.
STANDARD = [
    ("float[2,6,8,8] x, float[4,3,3,3] w", "Conv<group=2, strides=[2,2]>(x, w)", 2 * 4 * 3 * 3 * 27),
    ("float[1,4,5,5] x, float[4,3,2,2] w", "ConvTranspose<strides=[2,2]>(x, w)", 25 * 4 * 3 * 4),
    ("float[1,4,5,5] x, float[4,3,2,2] w", "ConvTranspose<group=2>(x, w)", 25 * 4 * 3 * 4),
    ("float[5,1,2,3] a, float[7,3,4] b", "MatMul(a, b)", 5 * 7 * 2 * 3 * 4),
    ("float[3] a, float[7,3,4] b", "MatMul(a, b)", 7 * 3 * 4),
    ("float[2,3] a, float[3] b", "MatMul(a, b)", 6),
    ("float[3,2] a, float[5,3] b", "Gemm<transA=1, transB=1>(a, b)", 2 * 3 * 5),
    ("uint8[2,3] a, uint8[3,5] b", "MatMulInteger(a, b)", 30),
    ("uint8[2,3] a, uint8[3,5] b, float s, uint8 z", "QLinearMatMul(a, s, z, b, s, z, s, z)", 30),
    ("uint8[1,2,4,4] x, uint8[3,2,1,1] w, float s, uint8 z", "QLinearConv(x, s, z, w, s, z, s, z)", 96),
    ("float[7,2,3] a, float[1,3,5] b", 'Einsum<equation="...ij,...jk->...ik">(a, b)', 7 * 2 * 3 * 5),
    ("float[2,3] a, float[3,5] b, float[5,7] c", 'Einsum<equation="ij,jk,kl">(a, b, c)', 30 + 70),
    ("float[2,3] a", 'Einsum<equation="ij->ji">(a)', 0),
    ("float[9,2,3] x, float[1,20,3] w, float[1,20,5] r", "LSTM<hidden_size=5>(x, w, r)", 18 * 20 * 8),
    (
        "float[9,2,3] x, float[2,15,3] w, float[2,15,5] r",
        'GRU<hidden_size=5, direction="bidirectional">(x, w, r)',
        2 * 18 * 15 * 8,
    ),
    ("float[2,4,3,8] q, float[2,2,5,8] k, float[2,2,5,6] v", "Attention(q, k, v)", 2 * 4 * 3 * 5 * (8 + 6)),
    (
        "float[2,3,32] q, float[2,5,16] k, float[2,5,12] v",
        "Attention<q_num_heads=4, kv_num_heads=2>(q, k, v)",
        2 * 4 * 3 * 5 * (8 + 6),
    ),
    ("float[2,3] a", "Relu(a)", 0),
]
CONTRIB = [
    (
        "float[2,32] a, uint8[5,1,16] b, float[5] s",
        "MatMulNBits<K=32, N=5, bits=4, block_size=32>(a, b, s)",
        320,
    ),
    ("float[3,2] a, float[3,5] b", "FusedMatMul<transA=1>(a, b)", 30),
    ("float[2,3,8] x, float[8,24] w", "Attention<num_heads=2>(x, w)", 6 * 8 * 24 + 2 * 2 * 3 * 3 * 8),
    ("float[2,3,8] q, float[2,5,8] k", "MultiHeadAttention<num_heads=2>(q, k, k)", 2 * 2 * 3 * 5 * 8),
]


def one_node(inputs, call):
    model = parse(f"g ({inputs}) => (float y) {{y = {call}}}", opset=23, com_microsoft=1, my=1)
    model.graph.output[0].ClearField("type")
    return model


def table(model, shapes=None):
    return costs(ot.load(model).graph, shapes)


@pytest.mark.parametrize(
    ("inputs", "call", "macs"), [*STANDARD, *((i, f"com.microsoft.{c}", n) for i, c, n in CONTRIB)]
)
def test_macs(inputs, call, macs):
    assert table(one_node(inputs, call)).macs.tolist() == [macs]


@pytest.mark.parametrize(("inputs", "call", "macs"), STANDARD)
def test_the_same_op_in_ir(inputs, call, macs):
    assert table(ir.from_onnx(one_node(inputs, call))).macs.sum(skipna=False) == macs


def test_what_is_unknown_is_missing_until_sizes_are_given():
    model = one_node("float16[n,3] a, float16[3,5] b", "MatMul(a, b)")
    assert table(model).isna().values.tolist() == [[False, True, True]]
    assert table(model, {"n": 4}).values.tolist() == [[0, 60, 40]]
    assert table(one_node("float[2] a", "my.Thing(a)")).macs[0] is pd.NA
    with pytest.raises(ot.InputError, match="no input or dimension 'm'"):
        table(model, {"m": 4})


def test_a_weight_counts_once_where_it_is_applied():
    model = parse("""g (float[1,4] x) => (float[4] y) <int64[1] flat = {4}, float half = {0.5}> {
        size = Shape(w)
        wide = Cast<to=1>(w)
        a = MatMul(x, wide)
        b = MatMul(a, wide)
        c = Mul(b, half)
        y = Reshape(c, flat)
    }""")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT16, [4, 4], np.ones(16)))
    assert table(model).parameters.tolist() == [0, 0, 16, 0, 0, 0]


def test_ir_takes_sizes_by_input():
    model = ir.convnet("[?,3,?,?]")
    assert table(model).macs.isna().tolist() == [True, False, False, False]
    assert table(model, {"x": (2, 3, 5, 5)}).loc[0].tolist() == [108, 2 * 25 * 108, 2 * 4 * 25 * 4]


@pytest.mark.hub
def test_minilm(minilm, minilm_quantized):
    sizes, width = {"batch_size": 1, "sequence_length": 128}, 384
    macs = 6 * (128 * 12 * width * width + 2 * 128 * 128 * width)
    plain, quantized = (table(path, sizes).sum(skipna=False) for path in (minilm, minilm_quantized))
    assert plain.macs == quantized.macs == macs
    assert plain.parameters == 22_713_216 - width * (width + 1)  # the published count, less the pooler
