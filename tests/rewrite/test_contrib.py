"""The rules for what ONNX Runtime's optimizers and quantizers emit give what its kernels give."""
# ruff: noqa: E501 (a row of a table reads best on one line)

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import onnxtool as ot
from onnxtool.rewrite.tensor import Declined
from tests.rewrite.nodes import agrees, normal, one_node
from tests.support import parse

contrib = partial(one_node, domain="com.microsoft")
ints = partial(np.array, dtype=np.int32)
X = normal(2, 3, 16)
SCALE, ZERO = np.float32(0.05), np.uint8(120)


def codes(*shape, dtype=np.uint8, high=127):
    return np.random.default_rng(shape).integers(high, size=shape).astype(dtype)


MASKS = [None, ints([3, 2]), ints([3, 2, 1, 0]), ints([[1, 0, 1], [1, 1, 0]]), codes(2, 3, 3, dtype=np.int32, high=2) | np.eye(3, dtype=np.int32)]  # fmt: skip


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("opset", [11, 18])
def test_attention_with_each_kind_of_mask(mask, opset):
    inputs = [X, normal(16, 40) / 4, normal(40), mask, None, normal(1, 2, 3, 3)]
    settings = {"num_heads": 2, "qkv_hidden_sizes": [16, 16, 8], "scale": 0.2}
    agrees("attention", *contrib("Attention", inputs, opset=opset, open_axes=(0, 1), **settings))


def test_attention_with_a_past():
    past, settings = normal(2, 2, 2, 4, 8), {"num_heads": 2, "unidirectional": 1, "outputs": 2}
    agrees("attention", *contrib("Attention", [X, normal(16, 48) / 4, normal(48), None, past], **settings))
    weights = [codes(16, 48, dtype=np.int8), normal(48), SCALE, np.abs(normal(48)) / 500]
    inputs = [codes(2, 3, 16), *weights, ints([7, 6]), np.uint8(60), codes(48, dtype=np.int8), past]
    agrees("attention", *contrib("QAttention", inputs, **settings))


@pytest.mark.parametrize(
    ("rest", "settings"),
    [
        ([normal(2, 5, 16), normal(2, 5, 8), normal(40), ints([5, 2]), normal(2, 1, 3, 5)], {"scale": 0.1}),
        ([normal(2, 2, 5, 8), normal(2, 2, 5, 8, seed=1), normal(48)], {}),
        ([-X, X / 2, None, ints([[1, 0, 1, 1, 1]] * 2), None, normal(2, 2, 2, 8), normal(2, 2, 2, 8, seed=1)], {"unidirectional": 1, "outputs": 3}),
    ],
)  # fmt: skip
def test_multi_head_attention(rest, settings):
    agrees("multi_head_attention", *contrib("MultiHeadAttention", [X, *rest], fed=3, num_heads=2, **settings))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("x", "places", "half", "settings"),
    [
        (X, [[0, 1, 2], [5, 3, 4]], 4, {}),
        (X, [2], 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
        (normal(2, 2, 3, 8), [1], 4, {}),
    ],
)
def test_rotary_embedding(x, places, half, settings, interleaved):
    inputs = [x, places, np.cos(normal(9, half)), np.sin(normal(9, half))]
    agrees(
        "rotary_embedding", *contrib("RotaryEmbedding", inputs, fed=2, interleaved=interleaved, **settings)
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0},
        {"local_window_size": 2},
    ],
)
@pytest.mark.parametrize(
    ("count", "past", "lengths", "packed"),
    [(3, 0, [3, 3], False), (1, 4, [5, 3], True), (2, 3, [5], False), (1, 8, [4, 2], False)],
    ids=["prompt", "uneven", "more", "roomy"],
)
def test_grouped_attention(count, past, lengths, packed, settings):
    batch = len(lengths)
    new = [normal(batch, count, width, seed=seed) for seed, width in enumerate([64, 32, 32])]
    inputs = [np.concatenate(new, axis=2), None, None] if packed else new
    inputs += [
        normal(batch, 2, past, 16),
        normal(batch, 2, past, 16, seed=1),
        ints(lengths) - 1,
        ints(max(lengths)),
    ]
    inputs += [np.cos(normal(9, 8)), np.sin(normal(9, 8))] * settings.get("do_rotary", 0)
    case = contrib("GroupQueryAttention", inputs, fed=7, outputs=3, num_heads=4, kv_num_heads=2, **settings)
    agrees("grouped_attention", *case)


@pytest.mark.parametrize("full", [False, True])
def test_embeddings(full):
    ids = ints([[1, 5, 2], [0, 6, 3]])
    tables = [normal(7, 8), normal(4, 8), normal(2, 8) if full else None, normal(8), normal(8, seed=1)]
    inputs = [
        ids,
        ids % 2 if full else None,
        *tables,
        *[ints([[1, 1, 1], [1, 0, 0]]), ints([[3, 1, 2]])] * full,
    ]
    agrees("embeddings", *contrib("EmbedLayerNormalization", inputs, outputs=2 + full, open_axes=(0, 1)))


def test_quantized_embeddings():
    ids, tables = (
        ints([[1, 5, 2], [0, 6, 3]]),
        [codes(7, 8), codes(4, 8), codes(2, 8), codes(8), codes(8)[::-1]],
    )
    inputs = [ids, ids % 2, *tables, ints([[1, 1, 1], [1, 0, 0]]), *np.abs(normal(5)), *codes(5)]
    agrees("embeddings", *contrib("QEmbedLayerNormalization", inputs, outputs=2))


@pytest.mark.parametrize(
    ("inputs", "settings"),
    [
        ([codes(3, 5), SCALE, ZERO, codes(5, 4), SCALE, np.uint8(60)], {"alpha": 0.5}),
        ([codes(5, 3), SCALE, ZERO, codes(4, 5, dtype=np.int8), np.abs(normal(4)) / 50, codes(4, dtype=np.int8), ints([900, -70, 0, 4000]), np.float32(0.2), ZERO], {"transA": 1, "transB": 1, "alpha": 0.5}),
    ],
)  # fmt: skip
def test_quantized_gemm(inputs, settings):
    agrees("quantized_gemm", *contrib("QGemm", inputs, **settings), steps=1)


IMAGE = [codes(2, 4, 4, 3, high=256), SCALE, ZERO]
OTHER = [codes(4, 3, high=256), np.float32(0.02), np.uint8(100)]
SHARES = [np.float32(1 / 256), np.uint8(0)]


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        ("Add", [*IMAGE, *OTHER, SCALE, ZERO], {}),
        ("Mul", [*IMAGE, *OTHER, SCALE, ZERO], {}),
        ("Where", [normal(4, 3) > 0, *IMAGE, *OTHER, SCALE, ZERO], {"fed": 2}),
        ("LeakyRelu", [*IMAGE, SCALE, ZERO], {"alpha": 0.3}),
        ("Softmax", [*IMAGE, *SHARES], {"axis": 2, "opset_": 13}),
        ("Softmax", [*IMAGE, *SHARES], {"axis": 2, "opset_": 11}),
        ("GlobalAveragePool", [*IMAGE, SCALE, ZERO], {"channels_last": 1}),
        ("AveragePool", [*IMAGE, SCALE, ZERO], {"channels_last": 1, "kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
    ],
)  # fmt: skip
def test_quantized_ops(op, inputs, settings):
    agrees("qlinear", *contrib(f"QLinear{op}", inputs, **settings), steps=1)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zeros", [False, True])
def test_packed_weights(bits, with_zeros):
    packed, scales = codes(5, 3, 2 * bits, high=256), normal(5, 3)
    zeros = codes(5, -(-3 * bits // 8), high=256) if with_zeros else None
    settings = {"bits": bits, "block_size": 16}
    inputs = [normal(2, 40), packed, scales, zeros, None, normal(5)]
    agrees("unpacked_weights", *contrib("MatMulNBits", inputs, K=40, N=5, **settings))
    inputs = [packed.reshape(5, -1), [[4, 0], [-2, 1]], scales, zeros]
    agrees("unpacked_table", *contrib("GatherBlockQuantized", inputs, fed=0, **settings))


def test_a_table_of_signed_nibbles():
    inputs = [(codes(5, 32, dtype=np.int8, high=16) - 8).astype(ml_dtypes.int4), [4, 0], normal(5, 2)]
    agrees("unpacked_table", *contrib("GatherBlockQuantized", inputs, fed=0, opset=21, block_size=16))


def test_attention_with_sinks_is_declined():
    inputs = [X, X, X, None, None, ints([2, 2]), ints(3), *[None] * 4, normal(1)]
    case = contrib("GroupQueryAttention", inputs, outputs=3, num_heads=1, kv_num_heads=1)
    with pytest.raises(Declined, match="sinks"):
        agrees("grouped_attention", *case)


@pytest.mark.parametrize("each", [(2,), (2, 16)])
def test_quantized_lstm(each):
    scale, zero = np.abs(normal(*each)) / 200, np.full(each, 64, np.uint8)
    inputs = [X, codes(2, 16, 16), codes(2, 4, 16), normal(2, 32), *[None] * 4, scale, zero, scale * 2, zero]
    case = contrib("DynamicQuantizeLSTM", inputs, outputs=3, hidden_size=4, direction="bidirectional")
    agrees("float_lstm", *case, tolerance=0.02)


def test_attention_in_float16():
    x = (X * 200).astype(np.float16)  # its scores overflow float16
    case = contrib("MultiHeadAttention", [x, x, x], fed=3, num_heads=2, unidirectional=1)
    agrees("multi_head_attention", *case)


def quantized_sum(tmp_path, rules=None):
    """With these scales some sums lie halfway between two steps. The type of `g` is not declared."""
    constants = "float s = {0.011}, float t = {0.03}, float u = {0.04}, uint8 z = {121}"
    nodes = """
        sum = com.microsoft.QLinearAdd(a, s, z, b, t, z, u, z)
        g = com.microsoft.QGemm <transB = 1> (sum, u, z, w, s, z, , v, z)
        y = DequantizeLinear(g, v, z)"""
    header = f"g (uint8[200,64] a, uint8[200,64] b, uint8[8,64] w) => (float[200,8] y) <{constants}, float v = {{0.2}}>"
    (tmp_path / "npu.txt").write_text(
        "\n".join(["Add", "Sub", "Mul", "Cast", "MatMul", "Transpose", "QuantizeLinear", "DequantizeLinear"])
    )
    inputs = {"a": codes(200, 64, high=256), "b": codes(200, 64, high=256)[::-1], "w": codes(8, 64, high=256)}
    model = parse(f"{header} {{ {nodes} }}", com_microsoft=1)
    return ot.fix(model, ot.OpTable(tmp_path / "npu.txt"), inputs=inputs, rules=rules)


def test_ties_may_round_the_other_way(tmp_path):
    result = quantized_sum(tmp_path)
    assert result.ok and result.steps["caveat"].str.contains("halfway").all(), result


def test_a_wrong_way_to_round_is_not_taken_for_ties(tmp_path):
    rules = ot.rules.copy()
    rules.remove("QLinearAdd", domain="com.microsoft")

    @rules.register("QLinearAdd", domain="com.microsoft")
    def biased(node, op):
        node.warn("It rounds up too often.", lossy=np.float32)
        total = op.DequantizeLinear(*node.inputs[:3]) + op.DequantizeLinear(*node.inputs[3:6])
        return op.QuantizeLinear(total + node.inputs[6] * 0.3, *node.inputs[6:])

    result = quantized_sum(tmp_path, rules)
    assert not result.ok and "`biased` was tried, but it changes the numbers" in " ".join(result.notes)
