"""Each rule is right where it applies. `tests.benchmarks.fix_rules` tries them on all their suite cases."""
# ruff: noqa: E501 (a row of the table reads best on one line)

import contextlib
import random
from functools import partial

import numpy as np
import pytest
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.experiment.inputs.given import make_inputs
from onnxtool.experiment.reference import run_reference
from onnxtool.repair.state import State
from onnxtool.rewrite import edit, moves
from onnxtool.rewrite.tensor import Declined
from tests.rewrite.suite import cases_of, data, frozen, mistake, rewritten
from tests.support import node_suite, parse

RULES = {entry.name: entry.handler for entry in ot.rules}
MS = "com.microsoft"
U8 = "float s = {0.05}, uint8 z = {120}"

# What the suite has no case for: the rule, the graph's inputs, its constants, its node, and the opset.
WRITTEN = [
    ("scaler", "float[2,3] x", "", "ai.onnx.ml.Scaler <offset = [1.0, 2.0, 3.0], scale = [0.5]> (x)", 18),
    ("small_power", "float[5] x", "float p = {-3}", "Pow(x, p)", 18),
    ("erf_by_tanh", "float[500] x", "", "Erf(x)", 18),
    ("where_by_mask", "bool[9] c, float[9] a", "float b = {-inf}", "Where(c, a, b)", 18),
    ("where_of_truths", "bool[9] c, bool[9] a, bool[9] b", "", "Where(c, a, b)", 18),
    ("name_the_axes", "float[1,n,3,1] x", "", "Squeeze(x)", 11),
    ("constant_shape", "float[n,6] x", "int64[3] s = {0, 2, -1}", "Reshape(x, s)", 18),
    ("as_reshape", "float[a,b,3] x", "", "Unsqueeze <axes = [1, -1]> (x)", 11),
    ("on_last_axis", "float[2,3,4] x", "", "Softmax <axis = 1> (x)", 11),
    ("clip_as_min_max", "float[20] x", "", "Clip <min = -0.5, max = 0.25> (x)", 9),
    ("gather_as_slices", "float[2,7] x", "int64[5] i = {1, 2, -1, 0, 0}", "Gather <axis = 1> (x, i)", 18),
    ("pad_by_gather", "float[n,3] x", "int64[4] p = {1, 7, 0, 5}", 'Pad <mode = "wrap"> (x, p)', 19),
    ("pad_by_concat", "float[3,4] x", "", 'Pad <mode = "reflect", pads = [2, 0, 1, 3]> (x)', 9),
    ("resize_by_gather", "float[1,2,h,w] x", "float[4] s = {1, 1, 1.5, 2}", 'Resize <mode = "linear"> (x, s)', 10),
    ("separate_pad", "float[1,2,h,7] x, float[2,2,4,3] w", "", 'Conv <auto_pad = "SAME_LOWER", strides = [2, 3]> (x, w)', 18),
    ("dense_kernel", "float[1,1,9] x", "float[1,1,3] w = {1, 2, 3}", "Conv <dilations = [3]> (x, w)", 18),
    ("as_image", "float[1,2,9] x, float[3,2,3] w", "", "Conv <pads = [1, 2], strides = [2]> (x, w)", 11),
    ("group_by_group", "float[1,4,5] x, float[6,2,3] w, float[6] b", "", "Conv <group = 2> (x, w, b)", 18),
    ("layer_norm", "float[2,3,4] x, float[3,4] g, float[3,4] b", "", "LayerNormalization <axis = 1> (x, g, b)", 17),
    ("determinant", "float[n,5,5] x", "", "Det(x)", 18),
    ("inverse", "float[2,3,3] x", "", f"{MS}.Inverse(x)", 18),
    ("standard_twin", "float[3,4] x", "", f"{MS}.Trilu <upper = 0> (x)", 13),
    ("contrib_grid_sample", "float[1,2,4,4] x, float[1,3,3,2] g", "", f'{MS}.GridSample <mode = "bicubic"> (x, g)', 18),
    ("gelu", "float[2,4] x, float[4] b", "", f"{MS}.FastGelu(x, b)", 11),
    ("gelu", "float[2,4] x, float[4] b", "", f"{MS}.BiasGelu(x, b)", 20),
    ("quick_gelu", "float[8] x", "", f"{MS}.QuickGelu(x)", 18),
    ("fused_matmul", "float[2,4,3] a, float[2,5,4] b", "", f"{MS}.FusedMatMul <transA = 1, transB = 1, alpha = 0.5> (a, b)", 18),
    ("fused_activation", "float[1,2,5,5] x, float[3,2,3,3] w", "", f'{MS}.FusedConv <activation = "LeakyRelu", activation_params = [0.3]> (x, w)', 18),
    ("fused_activation", "float[2,3] a, float[3,4] b", "", f'{MS}.FusedGemm <activation = "LeakyRelu", activation_alpha = 0.3> (a, b)', 18),
    ("simplified_layer_norm", "float[2,6] x, float[6] g", "", "SimplifiedLayerNormalization(x, g)", 18),
    ("skip_layer_norm", "float[1,2,6] x, float[1,2,6] s, float[6] g, float[6] b, float[6] c", "", f"{MS}.SkipLayerNormalization(x, s, g, b, c)", 12),
    ("skip_layer_norm", "float[1,2,6] x, float[1,2,6] s, float[6] g", "", f"{MS}.SkipSimplifiedLayerNormalization(x, s, g)", 18),
    ("attention", "float[1,3,8] x, float[8,24] w, float[24] b", "int32[1,3] m = {1, 1, 0}", f"{MS}.Attention <num_heads = 2, unidirectional = 1> (x, w, b, m)", 14),
    ("qlinear", "uint8[1,2,3,3] x", U8, f"{MS}.QLinearGlobalAveragePool <channels_last = 0> (x, s, z, s, z)", 18),
    ("qlinear", "uint8[9] x", U8, f"{MS}.QLinearSigmoid(x, s, z, s, z)", 18),
    ("qlinear_concat", "uint8[4] a, uint8[2] b", U8, f"{MS}.QLinearConcat <axis = 0> (s, z, a, s, z, b, s, z)", 18),
    ("integer_product", "float[2,4] x, uint8[4,3] w", U8, f"{MS}.DynamicQuantizeMatMul(x, w, s, z)", 18),
    ("integer_product", "uint8[2,4] x, uint8[4,3] w", U8, f"{MS}.MatMulIntegerToFloat(x, w, s, s, z, z)", 18),
    ("unpacked_weights", "float[2,16] x", "uint8[1,1,8] w = {1, 35, 69, 103, 137, 171, 205, 239}, float[1] s = {0.5}, uint8[1] z = {6}", f"{MS}.MatMulNBits <K = 16, N = 1, bits = 4, block_size = 16> (x, w, s, z)", 18),
    ("without_allowzero", "float[2,6] x", "int64[2] s = {3, 4}", "Reshape <allowzero = 1> (x, s)", 18),
    ("scatter_blocks", "float[n,12,9] x", "int64[2] i = {5, 4}, int64[2] b = {2, 3}", "Col2Im <strides = [2, 1], dilations = [2, 1], pads = [1, 0, 1, 1]> (x, i, b)", 18),
    ("unroll_loop", "float[3] x", "int64 n = {0}, bool c = {1}", "Loop(n, c, x) <body = b (int64 i, bool go, float[3] s) => (bool on, float[3] t) { on = Identity(go)\n t = Mul(s, x) }>", 18),
    ("taken_branch", "float[3] x", "bool c = {0}", "If(c) <then_branch = a () => (float[3] p) { p = Neg(x) }, else_branch = b () => (float[3] q) { q = Abs(x) }>", 18),
    ("unroll_loop", "float[3] x", "int64 n = {3}, bool c = {1}", "Loop(n, c, x) <body = b (int64 i, bool go, float[3] s) => (bool on, float[3] t) { on = Identity(go)\n t = Mul(s, x) }>", 18),
]  # fmt: skip


def written(inputs, constants, node, opset):
    stored = f"<{constants}>" if constants else ""
    model = parse(
        f"g ({inputs}) => (y) {stored} {{ y = {node} }}", opset=opset, com_microsoft=1, ai_onnx_ml=3
    )
    feeds = make_inputs(ot.load(model).graph, seed=1)
    answer = run_reference(ot.load(model).graph, feeds)
    assert answer.outputs, answer.failures
    model.graph.output[0].type.tensor_type.elem_type = numpy_helper.from_array(answer.outputs["y"]).data_type
    return model, feeds, answer.outputs


@pytest.mark.parametrize("row", WRITTEN, ids=[row[0] for row in WRITTEN])
def test_a_rule_agrees_with_the_node_that_it_replaces(row):
    model, feeds, expected = written(*row[1:])
    graph = rewritten(model, RULES[row[0]]).graph
    assert graph.proto.graph.node != model.graph.node
    assert not mistake(graph, feeds, expected)


# One has no reference, so `test_fix` only sees it compile. The other serves a change of opset, below.
ELSEWHERE = {"torch_grid_sample", "scatter_elements", "start_with_a_row", "portable_locale"}
# These families have test files of their own.
ELSEWHERE |= {
    name
    for name, rule in RULES.items()
    if rule.__module__.split(".")[3] in ("ml", "attention", "contrib_quantized", "kernels")
} - {
    "binarizer",
    "features",
    "added_mask",
    "plain_attention",
}
ELSEWHERE |= {entry.name for entry in ot.rules if "(" in entry.op}  # in `test_joint`


@pytest.mark.parametrize("name", sorted(set(RULES) - {row[0] for row in WRITTEN} - ELSEWHERE))
def test_a_rule_gives_what_the_suite_expects(name):
    found = [pair for entry in ot.rules if entry.name == name for pair in cases_of(entry, node_suite())]
    random.Random(0).shuffle(found)
    for _, case in found:
        for model in (case.model, frozen(case)):
            with contextlib.suppress(Declined):
                assert not mistake(rewritten(model, RULES[name]).graph, *data(case), tolerance=1e-3), (
                    case.name
                )
                return
    pytest.fail("No case shows this rule.")


@pytest.mark.parametrize(
    ("inputs", "constants", "node", "old", "new"),
    [
        ("float[2,3,4] x", "", "Softmax <axis = 1> (x)", 11, 17),
        ("float[2,3,4] x", "", "Softmax <axis = 1> (x)", 17, 11),
        ("float[9] x", "", "Clip <min = -0.5> (x)", 9, 18),
        ("float[4,5] x", "", "Slice <starts = [1], ends = [3], axes = [1]> (x)", 9, 18),
        ("float[4,5] x", "int64[2] p = {1, 2}, int64[1] a = {-1}", "Pad(x, p, , a)", 18, 10),
        ("float[1,1,3,3] x", "float[4] s = {1, 1, 2, 2}", 'Upsample <mode = "linear"> (x, s)', 9, 19),
        ("float[1,1,3,3] x", "int64[4] s = {1, 1, 5, 4}", 'Resize <mode = "linear"> (x, , , s)', 13, 11),
        ("float[1,1,3,3] x, float[1,2,2,2] g", "", 'GridSample <mode = "cubic"> (x, g)', 20, 16),
        ("float[2,3] x, float[2] b", "", "Add <broadcast = 1, axis = 0> (x, b)", 6, 13),
        ("float[2,6] x, float[6] g", "", "LayerNormalization(x, g)", 17, 11),
        ("float[1,4] x, float[1,2] u", "int64[1,2] i = {3, 1}", "Scatter <axis = 1> (x, i, u)", 10, 13),
        ("int64 n", "", "HammingWindow(n)", 29, 21),
    ],
)
def test_a_node_keeps_its_meaning_in_another_opset(inputs, constants, node, old, new):
    if old < 7:  # no reference knows the old way to broadcast
        model = parse(f"g ({inputs}) => (float[2,3] y) {{ y = {node} }}", opset=old)
        feeds = make_inputs(ot.load(model).graph)
        expected = {"y": feeds["x"] + feeds["b"][:, np.newaxis]}
    else:
        model, feeds, expected = written(inputs, constants, node, old)
    state = State(ot.load(model).graph, None)
    graph = edit.shift(state.graph, state.facts, new, partial(moves.fallbacks, ot.rules)).graph
    assert graph.opsets[""] == new and ot.Model(graph).problems.empty
    assert not mistake(graph, feeds, expected)
