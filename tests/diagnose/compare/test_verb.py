import json

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.backends.references import Evaluator
from onnxtool.core import worker
from onnxtool.diagnose.compare import reference_panel
from onnxtool.experiment import setup, values
from onnxtool.experiment.inputs.given import make_inputs
from tests.flawed import Flawed, Noisy
from tests.support import CASES, cases, parse, trials

CHAIN = parse("""g (float[n, 6] x) => (float[n, 6] y) {
    a = Tanh(x)
    b = Sin(a)
    c = Neg(b)
    d = Sin(c)
    e = Exp(d)
    y = Sqrt(e)
}""")


def blamed(result):
    return {problem.output: problem.cause for problem in result.findings}


@pytest.mark.parametrize("case", [c for c in cases() if c["found_by_running"]], ids=lambda case: case["file"])
def test_cases_that_only_running_finds(case):
    result = ot.compare(CASES / case["file"], case["backend"])
    assert set(blamed(result)) == set(case["culprits"]) and not result.ok
    ran = result.problems[result.problems["stage"] != "compile"]
    assert list(ran["output"]) == case["found_by_running"]
    assert set(ran["stage"]) == {"numbers" if case["fails_at"] == "numbers" else "run"}


@pytest.mark.parametrize(
    "case", [c for c in cases() if c["fails_at"] == "none"], ids=lambda case: case["file"]
)
def test_cases_that_work(case):
    assert ot.compare(CASES / case["file"], case["backend"]).ok


@pytest.mark.hub
@pytest.mark.parametrize("fixture", ["minilm", "minilm_quantized"])
def test_healthy_minilm_has_no_finding(fixture, request):
    result = ot.compare(request.getfixturevalue(fixture), "openvino", seed=2)
    assert result.ok, result
    assert len(result.errors) > 400 and result.errors["error"].notna().all()


def test_each_wrong_node_is_blamed_and_none_that_inherits_its_error():
    result = ot.compare(CHAIN, Flawed("Sin", "Atan"))
    assert blamed(result) == {"b": "wrong-result", "d": "wrong-result"}
    errors = result.errors.set_index("tensor")
    assert list(errors["verdict"]) == ["ok", "wrong", "off", "wrong", "off", "off"]
    assert errors.loc["c", "own_error"] == 0 < errors.loc["c", "error"]
    actual, expected = result.values("b")
    np.testing.assert_allclose(expected, np.sin(np.tanh(result.inputs["x"])), atol=1e-6)
    np.testing.assert_allclose(actual, np.arctan(np.tanh(result.inputs["x"])), atol=1e-6)
    assert result.node_errors.idxmin() == 0
    with pytest.raises(ot.InputError, match="no tensor 'z'"):
        result.values("z")


def test_an_error_that_does_not_reach_an_output_blames_nobody():
    model = parse("g (float[9] x) => (float[9] y) { a = Sin(x)\n y = Sign(a) }")
    result = ot.compare(model, Flawed("Sin", "Atan"))
    assert result.ok and list(result.errors["verdict"]) == ["off", "ok"]


@pytest.mark.parametrize(("fails", "stage"), [(False, "numbers"), (True, "run")])
def test_a_faulty_fusion_that_exposing_switches_off(fails, stage):
    result = ot.compare(CHAIN, Flawed("Sin", "Cos", after="Neg", fails=fails))
    assert blamed(result) == {"c": "combination", "d": "combination"}
    assert result.together == [[2, 3]] and set(result.problems["stage"]) == {stage}


@pytest.mark.parametrize("first", ["Tanh", "Abs"], ids=["behind noise", "behind exact numbers"])
def test_a_faulty_fusion_that_exposing_leaves_on_is_not_taken_for_noise(first):
    model = parse(f"g (float[64] x) => (float[64] y) {{ a = {first}(x) c = Neg(a) d = Sin(c) y = Exp(d) }}")
    result = ot.compare(model, Flawed("Sin", "Cos", after="Neg", eager=True), reference="onnx")
    assert blamed(result) == {"c": "combination", "d": "combination"}


def test_an_amplifier_is_not_called_wrong():
    model = parse("""g (float[4] x) => (float[4] y) <float one = {1}> {
        a = Tanh(x)
        square = Mul(a, a)
        b = Div(one, a)
        y = Add(b, square)
    }""")
    result = ot.compare(model, Noisy("Tanh", 2e-6), inputs={"x": [1, 0.5, 1e-6, -1]})
    assert blamed(result) == {"b": "ill-conditioned"}
    assert "no node is wrong" in result.headline
    assert [
        node.op for node in ot.reduce(model, Noisy("Tanh", 2e-6), inputs=result.inputs).model.graph.nodes
    ] == ["Tanh", "Div"]


def test_a_node_that_cancels_its_inputs_is_ill_conditioned():
    model = parse("g (float[3] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }")
    result = ot.compare(model, Noisy("ReduceSum", 1e-4), inputs={"x": [1000, -1000, 0.001]})
    assert blamed(result) == {"y": "ill-conditioned"}


def test_a_backend_or_the_user_states_the_tolerance():
    backend = Noisy("Tanh", 2e-3)
    assert blamed(ot.compare(CHAIN, backend)) == {"a": "wrong-result"}
    backend.tolerance = 0.01
    result = ot.compare(CHAIN, backend)
    assert result.ok and result.errors["error"].between(1e-4, 0.01).all()
    assert not ot.compare(CHAIN, backend, tolerance=1e-4).ok


def test_random_ops_are_not_blamed_but_a_wrong_node_behind_one_is():
    model = parse("g (float[9] x) => (float[9] y) { r = RandomNormalLike(x)\n s = Add(x, r)\n y = Sin(s) }")
    result = ot.compare(model, "openvino")
    assert result.ok and list(result.errors["verdict"]) == ["random", "ok", "ok"]
    assert blamed(ot.compare(model, Flawed("Sin", "Cos"))) == {"y": "wrong-result"}


def test_wrong_numbers_are_found_on_both_sides_of_a_node_that_does_not_compile():
    model = parse("""g (float[9] x) => (float[9] y) {
        a = Sin(x)
        wide = Cast<to = 11>(a)
        angle = Atan(wide)
        narrow = Cast<to = 1>(angle)
        y = Sin(narrow)
    }""")
    result = ot.compare(model, Flawed("Sin", "Cos"))
    assert blamed(result) == {"angle": "dtype", "a": "wrong-result", "y": "wrong-result"}
    assert "onnx's evaluator for 1 node (Atan)" in result.notes[0]


@pytest.mark.parametrize(
    "owner",
    [
        """y = If(yes) <then_branch = a () => (float[4] t) { u = Neg(x) inner = Sin(u) t = Neg(inner) },
                        else_branch = b () => (float[4] e) { e = Neg(x) }>""",
        """y = Loop(three, yes, x) <body = b (int64 i, bool c, float[4] s) => (bool d, float[4] t) {
            d = Identity(c) inner = Sin(s) t = Add(inner, x) }>""",
        """y = Scan(x, x) <num_scan_inputs = 1, body = b (float[4] s, float item) => (float[4] t) {
            inner = Sin(item) t = Add(s, inner) }>""",
    ],
    ids=["If", "Loop", "Scan"],
)
def test_the_wrong_node_inside_a_body(owner):
    model = parse(f"g (float[4] x, bool yes) => (float[4] y) <int64 three = {{3}}> {{ {owner} }}")
    assert blamed(ot.compare(model, Flawed("Sin", "Cos"))) == {"inner": "wrong-result"}


def test_a_reference_that_is_outvoted(monkeypatch):
    # The first reference is the flawed one here, and the evaluator sides with OpenVINO.
    usual = [Flawed("Exp", "Cosh"), Evaluator()]
    for module in (reference_panel, setup):
        monkeypatch.setattr(module, "references", lambda *_: usual)
    result = ot.compare(CHAIN, "openvino")
    assert result.ok and "disagree on 1 node" in result.headline
    assert any("flawed is outvoted" in note for note in result.notes)


def test_a_chosen_reference_stands_but_the_dissent_is_told():
    result = ot.compare(CHAIN, "openvino", reference=Flawed("Exp", "Cosh"))
    assert blamed(result) == {"e": "wrong-result"} and result.reference == "flawed"
    assert any("references disagree on Exp" in note for note in result.notes)


def test_integers_that_openvino_computes_in_32_bits():
    model = parse("g (int64[2] x) => (int64[2] y) { y = Add(x, x) }")
    assert blamed(ot.compare(model, "openvino", inputs={"x": [2**40 + 1, 1]})) == {"y": "overflow"}


def test_an_index_out_of_range_is_the_inputs_fault_even_if_the_backend_answers():
    model = parse("g (int64[1] i) => (float[1] y) <float[2] table = {1, 2}> { y = Gather(table, i) }")
    result = ot.compare(model, "openvino", inputs={"i": [7]})
    assert "its inputs are at fault" in result.findings[0].message


def test_sequences_unsorted_nodes_and_values_on_disk(monkeypatch):
    monkeypatch.setattr(values, "IN_MEMORY", 0)
    model = parse("""g (float[2, 2000] x) => (float[1, 2000] y) <int64 one = {1}> {
        y = Sin(last)
        parts = SplitToSequence(x)
        last = SequenceAt(parts, one)
    }""")
    result = ot.compare(model, Flawed("Sin", "Cos"))
    assert blamed(result) == {"y": "wrong-result"}
    assert list(result.errors["dtype"]) == ["sequence", "float32", "float32"]
    np.testing.assert_equal(result.values("last").actual, result.inputs["x"][1:])


def test_optionals():
    model = parse("g (float[3] x) => (float[3] y) { maybe = Optional(x)\n y = OptionalGetElement(maybe) }")
    result = ot.compare(model, "onnxruntime")
    assert result.ok and list(result.errors["error"]) == [0, 0]


def test_external_data(tmp_path):
    onnx.save(
        ot.samples.load("thumbnail").to_onnx(),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        location="w",
        size_threshold=64,
    )
    assert list(ot.compare(tmp_path / "m.onnx", "openvino").problems["op"]) == ["Resize"]
    (tmp_path / "w").unlink()
    with pytest.raises(ot.ModelError, match="without its weights"):
        ot.compare(tmp_path / "m.onnx", "openvino")


def test_openvino_ir_is_judged_by_its_outputs(tmp_path):
    def save(source, target):
        import openvino

        openvino.save_model(openvino.Core().read_model(source), target)

    worker.value(save, CHAIN.SerializeToString(), tmp_path / "m.xml", failure="no IR")
    assert "could not be checked" in ot.compare(tmp_path / "m.xml", "openvino").headline
    result = ot.compare(tmp_path / "m.xml", "openvino:AUTO")
    assert result.ok and list(result.errors["tensor"]) == ["y"]
    assert "Only the outputs" in str(result)


def test_a_backend_that_cannot_run_is_refused():
    with pytest.raises(ot.BackendError, match="does not run models"):
        ot.compare(CHAIN, ot.Command("python {model}"))


def test_names_stay_text_and_json_stays_valid():
    model = parse('g (float[9] x) => (float[9] "<img src=x>") { "<img src=x>" = Sin(x) }')
    result = ot.compare(model, Flawed("Sin", "Log"))
    page = result._repr_html_()
    assert "<svg" in page and "Sin: wrong" in page and "<img" not in page
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["errors"][0]["error"] == "Infinity"


def test_the_outputs_shown_are_those_of_the_untouched_model():
    backend = Flawed("Sin", "Cos", after="Neg")
    graph = ot.load(CHAIN).graph
    untouched = trials(backend).run(graph, make_inputs(graph)).value["y"]
    np.testing.assert_equal(ot.compare(CHAIN, backend).values("y").actual, untouched)


def test_nodes_at_which_a_reference_is_outvoted_still_count_as_checked():
    model = parse("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax<axis = 1>(x) }", opset=11)
    result = ot.compare(model, "onnxruntime")
    assert result.ok and " matches on " in result.headline and "could be checked" not in result.headline
    assert result.reference == "openvino"


def test_the_order_of_an_unsorted_top_k_is_free():
    model = parse("""g (float[40] x) => (float[10] y, int64[10] i) <int64[1] k = {10}> {
        v, i = TopK<sorted = 0>(x, k)
        y = Neg(v)
    }""")
    result = ot.compare(model, "onnxruntime", reference="onnx")
    assert result.ok and any("any order" in note for note in result.notes)


def test_a_node_that_is_given_nan_points_at_the_inputs():
    model = parse("g (float[2] x) => (float[2] y) { a = Log(x)\n y = Relu(a) }")
    assert "given NaN" in ot.compare(model, "openvino", inputs={"x": [1, -1]}).findings[0].message


def test_a_match_that_says_little_is_not_passed_off_as_one():
    assert "no finite number in y" not in str(ot.compare(CHAIN, "onnxruntime"))
    assert "no finite number in y" in str(ot.compare(CHAIN, "onnxruntime", inputs=np.full((1, 6), np.nan)))
    assert "with itself" in ot.compare(CHAIN, "openvino", reference="openvino").headline


def test_a_reference_that_trips_over_its_own_mistake_convicts_nobody():
    """The evaluator's MaxPool counts indices anew in each channel, which puts these out of bounds."""
    model = parse("""g (float[1, 3, 2, 2] x) => (float[1, 3, 2, 2] y)
        <int64[3, 1, 1] starts = {0, 4, 8}, float[4] table = {5, 6, 7, 8}> {
        pooled, places = MaxPool<kernel_shape = [1, 1]>(x)
        own = Sub(places, starts)
        y = Gather(table, own)
    }""")
    assert blamed(ot.compare(model, "onnxruntime")) == {}


def test_the_cause_of_a_failure_at_run_time_is_found_by_varying_the_node():
    model = parse("""g (double[2, 1, 1] x, double[1, 3, 1] w, double[1, 3, 1] r) => (double[2, 1, 1, 1] y) {
        y = GRU<hidden_size = 1>(x, w, r)
    }""")
    (problem,) = ot.compare(model, "onnxruntime").findings
    assert (problem.stage, problem.cause) == ("run", "dtype")


def test_the_summary_has_one_row_for_nodes_that_are_wrong_by_different_amounts():
    result = ot.compare(CHAIN, Flawed("Sin", "Exp"))
    assert result.problems["message"].nunique() == 2
    assert result.summary[["op", "nodes", "cause"]].values.tolist() == [["Sin", 2, "wrong-result"]]
