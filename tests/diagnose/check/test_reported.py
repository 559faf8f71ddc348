"""Faults that users reported, and others of their kinds: the right node, the right cause, and the mend."""

import json
import locale
import shlex
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.cli.main import main
from onnxtool.core.process import Outcome
from onnxtool.experiment.reference import run_reference
from tests.support import DATA, parse

REPORTED = DATA / "reported"
CASES = {
    case["file"].removesuffix(".onnx"): case for case in json.loads((REPORTED / "cases.json").read_text())
}
ORT = "onnxruntime"

# The cause, some words of the message, and the steps of `fix`.
ANSWERS = {
    "ov_function_default_attribute": ("function", "is not expanded", ["inline", "inline"]),
    "ort_external_shape_constant": ("constant", "Reshape needs split inside the model", ["embed"]),
    "ort_branch_reuses_outer_name": ("name", "It writes h", ["rename"]),
    "ort_half_cast_left_behind": (
        "dtype",
        "Cast gives float32, but its output is declared float16",
        ["retype"],
    ),
    "ort_text_default_locale": ("attribute", "locale 'en_US.UTF-8', which is missing", ["portable_locale"]),
    "ort_dq_axis_old_opset": ("attribute", "opset 13", ["opset"]),
    "ort_branch_with_inputs": ("invalid", "declares inputs", ["capture"]),
    "ort_function_constant_attribute": ("attribute", "lacks the attribute by", []),
    "ov_loop_growing_list": ("combination", "only together", ["start_with_a_row"]),
    "ov_nested_loop_rewrites_circle": ("combination", "only together", ["reshape_to_itself"]),
}


def has_english_locale():
    before = locale.setlocale(locale.LC_CTYPE)
    try:
        return bool(locale.setlocale(locale.LC_CTYPE, "en_US.UTF-8"))
    except locale.Error:
        return False
    finally:
        locale.setlocale(locale.LC_CTYPE, before)


def verdicts(result):
    return {problem.output: problem.cause for problem in result.findings}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_reported_fault_is_named_reduced_and_mended(name):
    if "locale" in name and has_english_locale():
        pytest.skip("this machine has the locale")
    case, (cause, words, steps) = CASES[name], ANSWERS[name]
    model, backend = ot.load(REPORTED / case["file"]), case["backend"]
    checked = ot.check(model, backend)
    assert verdicts(checked) == dict.fromkeys(case["culprits"], cause)
    assert words in checked.findings[0].message
    (reproducer,) = ot.reduce(model, backend, node=checked.findings[0].node).reproducers
    assert not ot.check(reproducer.model, backend).ok
    fixed = ot.fix(model, backend)
    assert [step.rule for step in fixed.history] == steps
    assert fixed.ok or not case["fixable"], fixed
    assert fixed.proof["compiled"] == bool(steps)


def test_a_default_attribute_is_no_fault():
    path = REPORTED / "ort_function_default_healthy.onnx"
    assert ot.compare(path, ORT).ok
    assert ot.fix(path, ORT).headline.endswith("as it is")


def test_external_constants_fail_from_the_saved_report_and_not_from_the_saved_fix(tmp_path):
    model = parse("""g (float[2,6] x) => (float[1,2,3,2] y) {
        r = Reshape(x, shape)  u = Unsqueeze(r, axes)  y = Mul(u, gain) }""")
    stored = {"shape": np.int64([2, 3, 2]), "axes": np.int64([0]), "gain": np.float32([2])}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in stored.items())
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    assert verdicts(ot.check(tmp_path / "m.onnx", ORT)) == {"r": "constant", "u": "constant"}
    ot.reduce(tmp_path / "m.onnx", ORT, out=tmp_path / "reports")
    saved = list((tmp_path / "reports").rglob("*.onnx"))
    assert len(saved) == 2 and not any(ot.check(path, ORT).ok for path in saved)
    assert ot.check(ot.fix(tmp_path / "m.onnx", ORT).save(tmp_path / "fixed.onnx"), ORT).ok


def test_a_body_may_read_the_outer_tensor_whose_name_it_then_takes():
    model = parse("""g (float[2] x, bool c) => (float[2] y) { h = Neg(x)
        y = If(c) <then_branch = a () => (float[2] t) { h = Exp(h)  t = Add(h, h) },
                   else_branch = b () => (float[2] e) { e = Abs(h) }> }""")
    assert verdicts(ot.check(model, ORT)) == {"h": "name"}
    feeds = {"x": np.float32([0, 1]), "c": np.array(True)}
    y = run_reference(ot.fix(model, ORT).model.graph, feeds).outputs["y"]
    np.testing.assert_allclose(y, 2 * np.exp([0, -1]), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "words", "step"),
    [
        (
            "(float[2] x) => (float[2] y) <float16[2] a> { a = Neg(x)  y = Add(a, x) }",
            "Neg gives float32, but its output is declared float16",
            "undeclare",
        ),
        (
            "(float16[2] x) => (float16[2] y) <float16[2] a>"
            "{ s = Shape(x)  a = ConstantOfShape(s)  y = Add(a, x) }",
            "ConstantOfShape gives float32, but its output is declared float16",
            "retype",
        ),
    ],
)
def test_a_wrong_declaration_goes_unless_the_readers_rely_on_it(text, words, step):
    model = parse(f"g {text}")
    assert words in ot.check(model, ORT).problems.message.item()
    fixed = ot.fix(model, ORT)
    assert [done.rule for done in fixed.history] == [step] and fixed.proof["ran"]


def test_an_input_of_a_later_opset_raises_the_opset_and_keeps_the_other_nodes_meaning():
    text = (
        "g (float[2,3,4] x) => (float[1,2,3,4] y) <int64[1] a = {0}> { s = Softmax(x)  y = Unsqueeze(s, a) }"
    )
    fixed = ot.fix(parse(text, opset=11, ir_version=7), ORT)
    assert fixed.model.graph.opsets[""] == 13
    y = run_reference(fixed.model.graph, {"x": np.zeros((2, 3, 4), np.float32)}).outputs["y"]
    np.testing.assert_allclose(y, 1 / 12, rtol=1e-6)


class NoFolding(ot.Backend):
    """Needs a stored `k` for TopK, and a stated size for what Erf reads."""

    def load(self, path):
        graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
        stored = {tensor.name for tensor in graph.initializer}
        shapes = {info.name: info.type.tensor_type.shape.dim for info in (*graph.input, *graph.value_info)}
        for node in graph.node:
            if node.op_type == "TopK" and node.input[1] not in stored:
                raise ValueError("k must be a constant")
            dims = shapes.get(node.input[0])
            if node.op_type == "Erf" and not (dims and all(dim.dim_value for dim in dims)):
                raise ValueError("sizes must be static")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(float[2] y) <int64[1] one = {1}> { k = Add(one, one)  y, i = TopK(x, k) }", "constant"),
        ("(float[2,2] y) <int64[2] h = {1,1}> { s = Add(h, h)  r = Reshape(x, s)  y = Erf(r) }", "shape"),
    ],
)
def test_a_node_that_only_feeds_the_guilty_one_is_not_blamed(text, cause):
    model = parse(f"g (float[4] x) => {text}")
    assert verdicts(ot.check(model, NoFolding())) == {"y": cause}
    fixed = ot.fix(model, NoFolding())
    assert fixed.ok and list(fixed.steps["rule"]) == ["fold"]


class Slow(ot.Backend):
    """Reports a second for each node, without taking it."""

    def attempt(self, graph, limits):
        seconds = len(graph.nodes)
        return Outcome("ok" if seconds < limits.timeout else "timeout", seconds=min(seconds, limits.timeout))


def test_times_that_only_add_up_blame_no_node():
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x)  b = Neg(a)  c = Neg(b)  y = Neg(c) }")
    result = ot.check(model, Slow(), timeout=3.5)
    assert verdicts(result) == {None: "timeout"}
    assert result.incomplete and not result.ok and "could not tell" in result.headline


def test_a_timeout_that_no_node_explains_has_the_exit_status_2(tmp_path, capsys):
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    command = shlex.join([sys.executable, "-c", "import time; time.sleep(60)"]) + " {model}"
    assert main(["check", str(tmp_path / "m.onnx"), "-b", command, "--timeout", "0.1"]) == 2
    assert "could not tell" in capsys.readouterr().out


def test_remarks_that_were_not_understood_are_no_prediction_of_failure(tmp_path):
    (tmp_path / "npu.csv").write_text("Op,Supported,Remarks\nRelu,Yes,ask your field engineer\nNeg,Yes,\n")
    table = ot.OpTable(tmp_path / "npu.csv")
    unsure = ot.check(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), table)
    assert not unsure.ok and "not understood" in unsure.headline and "predicted not" not in unsure.headline
    refused = ot.check(parse("g (float[2] x) => (float[2] y) { a = Relu(x)  y = Sin(a) }"), table)
    assert "predicted not to compile" in refused.headline


@pytest.mark.parametrize("through", ["a = Atan(t)", "n = Neg(t)  a = Atan(n)"])
def test_an_input_whose_default_was_folded_is_gone(through):
    ends = "g (float[4] x, double[4] t, float[4] w) => (float[4] y)"
    model = parse(f"{ends} {{ {through}  b = Cast<to=1>(a)  y = Sum(x, b, w) }}")
    model.graph.initializer.extend(
        [numpy_helper.from_array(np.ones(4), "t"), numpy_helper.from_array(np.ones(4, np.float32), "w")]
    )
    fixed = ot.fix(model, ORT)
    assert fixed.ok and [info.name for info in fixed.model.to_onnx().graph.input] == ["x", "w"]
    assert "value of t is now built in" in fixed.history[0].caveat


@pytest.mark.parametrize("turns", [0, 3])
def test_a_list_that_starts_with_a_row_is_as_long_as_before(turns):
    model = ot.load(REPORTED / "ov_loop_growing_list.onnx")
    feeds = {"x": np.ones((1, 4), np.float32), "turns": np.array(turns)}
    before, after = (
        run_reference(m.graph, feeds).outputs["y"] for m in (model, ot.fix(model, "openvino").model)
    )
    np.testing.assert_array_equal(after, before, strict=True)


def test_all_casts_that_were_left_behind_make_one_step():
    model = parse("""g (float16[2] x, int64[2] k) => (float16[2] y) <float16[2] a, float16[2] b> {
        a = Cast<to=1>(k)  m = Mul(x, a)  b = Cast<to=1>(m)  y = Mul(b, x) }""")
    assert ot.fix(model, ORT).steps[["rule", "nodes"]].values.tolist() == [["retype", 2]]


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("Add(x, h)", "its inputs are float32, float16"),
        (
            "If(c) <then_branch = a () => (float16[2] t) { t = Abs(h) },"
            " else_branch = b () => (float[2] e) { e = Abs(x) }>",
            "different types: float16 and float32",
        ),
    ],
)
def test_types_that_clash_are_named_in_words(node, words):
    model = parse(f"g (float[2] x, float16[2] h, bool c) => (float[2] y) {{ y = {node} }}")
    assert words in ot.check(model, ORT).problems.message.item()


def test_the_second_writer_of_a_name_is_not_taken_for_dead():
    model = parse("g (float[2] x) => (float[2] y) { h = Sin(x)  h = Cos(h)  y = Neg(h) }")
    assert "Cos" in list(ot.fix(model, ORT).model.nodes["op"])
