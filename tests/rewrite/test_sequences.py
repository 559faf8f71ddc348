"""The rules for recurrent ops, Fourier transforms and Col2Im give what ONNX Runtime's kernels give."""

import numpy as np
import onnx
import pytest

import onnxtool as ot
from tests.rewrite.nodes import agrees, normal, one_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op, direction, *, full=True, **settings):
    count, width, is_lstm = 1 + (direction == "bidirectional"), GATES[op] * 4, op == "LSTM"
    inputs = [normal(5, 3, 2), normal(count, width, 2), normal(count, width, 4) / 2]
    if full:
        inputs += [normal(count, 2 * width), np.array([5, 2, 0], np.int32), normal(count, 3, 4)]
        inputs += [normal(count, 3, 4, seed=1), normal(count, 12)] * is_lstm
    return one_node(op, inputs, outputs=2 + is_lstm, direction=direction, hidden_size=4, **settings)


@pytest.mark.parametrize(("rule", "open_axes"), [("steps_in_loop", (0, 1)), ("unroll_steps", (1,))])
@pytest.mark.parametrize(
    ("op", "direction", "settings"),
    [
        ("RNN", "forward", {"full": False}),
        ("RNN", "bidirectional", {"activations": ["Relu", "Tanh"], "clip": 0.8}),
        ("GRU", "reverse", {"clip": 0.8}),
        ("GRU", "bidirectional", {"linear_before_reset": 1, "opset": 11}),
        ("GRU", "forward", {"linear_before_reset": 1, "full": False}),
        ("LSTM", "bidirectional", {"full": False}),
        ("LSTM", "bidirectional", {"clip": 0.8}),
        ("LSTM", "reverse", {"input_forget": 1}),
        (
            "LSTM",
            "forward",
            {
                "activations": ["HardSigmoid", "Softsign", "ScaledTanh"],
                "activation_alpha": [0.3, 1.5],
                "activation_beta": [0.4, 0.7],
            },
        ),
    ],
)
def test_recurrent_ops(op, direction, settings, rule, open_axes):
    agrees(rule, *recurrent(op, direction, open_axes=open_axes, **settings))


def test_a_target_without_loop_needs_a_fixed_length(tmp_path):
    ops = "Add Mul MatMul Sigmoid Tanh Gather Split Concat Unsqueeze Reshape Expand Shape"
    (tmp_path / "npu.txt").write_text(ops.replace(" ", "\n"))
    npu = ot.OpTable(tmp_path / "npu.txt")
    assert "must be fixed with `shapes`" in ot.fix(recurrent("LSTM", "forward", full=False)[0], npu).notes[-1]
    assert ot.fix(recurrent("LSTM", "forward", full=False, open_axes=())[0], npu).ok


@pytest.mark.parametrize(
    ("parts", "window", "length", "onesided", "fed"),
    [
        (1, normal(8), None, 1, False),
        (1, None, 7, 1, False),
        (2, None, 8, 0, False),
        (1, normal(6), 6, 0, True),
    ],
)
def test_stft(parts, window, length, onesided, fed):
    model, feeds, expected = one_node("STFT", [normal(2, 30, parts), 3, window, length], onesided=onesided)
    if fed:  # a window that is known only at run time
        model.graph.input.append(onnx.helper.make_tensor_value_info("x2", 1, window.shape))
        del model.graph.initializer[1]
        feeds["x2"] = window
    agrees("strided_conv", model, feeds, expected)


@pytest.mark.parametrize(
    ("parts", "rest", "settings"),
    [
        (1, [], {"opset": 17, "onesided": 1}),
        (2, [9], {"opset": 17, "axis": 2, "inverse": 1}),
        (2, [4, 1], {"opset": 20}),
        (1, [], {"opset": 20}),
    ],
)
def test_dft(parts, rest, settings):
    agrees("fourier_matrix", *one_node("DFT", [normal(2, 6, 5, parts), *rest], **settings))


@pytest.mark.parametrize("fed", [1, 2])
def test_col2im_with_blocks_that_stop_short(fed):
    settings = {"strides": [3, 2], "dilations": [1, 2], "pads": [1, 0, 0, 2], "open_axes": ()}
    agrees("overlap_add", *one_node("Col2Im", [normal(2, 12, 9), [9, 8], [2, 3]], fed=fed, **settings))
