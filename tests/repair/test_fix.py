import json
import sys
import threading

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxtool as ot
from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from onnxtool.cli.main import main
from onnxtool.experiment.reference import run_reference
from tests.rewrite.suite import mistake
from tests.support import CASES, cases, parse

ATAN = "g (double[4] x) => (double[4] y) { y = Atan(x) }"


def ends(model):
    return [(end.name, end.type) for end in (*model.graph.input, *model.graph.output)]


def ops(result):
    return list(result.model.nodes["op"])


def assert_same(result, model, inputs):
    got, wanted = (
        run_reference(ot.load(m).graph, inputs, "onnxruntime").outputs for m in (result.model, model)
    )
    np.testing.assert_allclose(got["y"], wanted["y"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", [case for case in cases() if case["fixable"]], ids=lambda case: case["file"])
def test_a_fixable_case_is_fixed_by_changing_only_its_culprits(case):
    original = ot.load(CASES / case["file"])
    result = ot.fix(original, case["backend"])
    assert result.ok and result.problems.empty and len(result.steps), result
    assert all(result.proof.values())
    fixed = result.model.to_onnx()
    onnx.checker.check_model(fixed, full_check=True)
    assert ends(fixed) == ends(original.to_onnx())
    innocent = [node for node in original.graph.main.nodes if node.output not in case["culprits"]]
    kept = {(node.op, node.output) for node in result.model.graph.nodes}
    assert {(node.op, node.output) for node in innocent} <= kept
    # Other inputs than those of the proof.
    inputs = ot.Repair(original, case["backend"], seed=7).setup.feeds
    assert not mistake(result.model.graph, inputs, run_reference(original.graph, inputs).outputs)


def test_a_healthy_model_is_left_alone():
    model = ot.load(CASES / "ort_works_without_kernels.onnx")
    result = ot.fix(model, "onnxruntime")
    assert result.ok and result.steps.empty and result.model is model


def test_without_a_reference_the_rewrite_is_offered_but_not_claimed():
    result = ot.fix(CASES / "ort_custom_domain_op.onnx", "onnxruntime")
    assert not result.ok and "GridSample" in ops(result)
    assert result.proof == {"checker": True, "compiled": True, "ran": True, "matched": None}
    assert "No reference can run the original" in result.findings[0].message
    assert "mmdeploy" not in result.model.header["opsets"]


def test_what_cannot_be_fixed_stays_and_the_rest_is_mended():
    text = "g (double[4] x) => (double[4] y, double[4] z) { y = Atan(x)\n z = acme.Mystery(x) }"
    result = ot.fix(parse(text, acme=1), "onnxruntime")
    assert not result.ok and list(result.steps["op"]) == ["Atan"]
    assert list(result.problems["output"]) == ["z"]
    assert result.model.nodes["op"][result.findings[0].node] == "Mystery"
    assert result.notes[-2] == (
        "No rewrite for Mystery: this op has no rule yet. "
        'You can add one with `@ot.rules.register("Mystery", domain="acme")`.'
    )


def test_a_means_that_does_not_apply_is_not_given_as_a_reason():
    text = "g (float[2,2] x, int64[2] n) => (float[2,2] y) { y = ReverseSequence (x, n) }"
    script = "import sys; sys.exit(b'Reverse' in open(sys.argv[1], 'rb').read())"
    picky = ot.Command([sys.executable, "-c", script, "{model}"])
    note = ot.fix(parse(text), picky, inputs={"n": [2, 1]}).notes[-1]
    assert "does not take" not in note and '`@ot.rules.register("ReverseSequence")`' in note


def test_a_model_that_is_itself_wrong_is_not_fixed():
    result = ot.fix(CASES / "ov_reshape_frozen_size.onnx", "openvino")
    assert not result.ok and list(result.problems["output"]) == ["pairs"]


def test_only_a_step_that_loses_precision_is_flagged():
    text = "g (double[4] x, int16[4] a) => (double[4] y, int16[4] b) { y = Atan(x)\n b = Max(a, a) }"
    result = ot.fix(parse(text), "onnxruntime")
    assert result.ok
    assert dict(zip(result.steps["op"], result.steps["lossy"], strict=True)) == {"Atan": True, "Max": False}


def test_a_tolerance_that_the_rewrite_cannot_meet_is_respected():
    result = ot.fix(parse(ATAN), "onnxruntime", tolerance=1e-13)
    assert not result.ok and result.steps.empty


def test_a_cast_that_would_overflow_on_the_inputs_is_not_taken():
    model = parse("g (uint64[3] x) => (uint64[1] y, int64[1] i) <int64[1] k = {1}> { y, i = TopK(x, k) }")
    huge = np.array([2**63 + 1, 5, 2**63 + 3], np.uint64)
    assert ot.fix(model, "onnxruntime", inputs={"x": huge // 2**40}).ok
    assert not ot.fix(model, "onnxruntime", inputs={"x": huge}).ok


def test_alike_nodes_make_one_step():
    chain = "\n".join(f"t{i + 1} = Atan(t{i})" for i in range(30))
    result = ot.fix(parse(f"g (double[4] t0) => (double[4] t30) {{ {chain} }}"), "onnxruntime")
    assert result.ok and list(result.steps["nodes"]) == [30]


def test_a_node_beyond_its_rule_does_not_hold_up_those_like_it():
    text = "g (float[9,9] a, float[2,2] b) => (float p, float q) { p = Det(a)\n q = Det(b) }"
    result = ot.fix(parse(text), "openvino")
    assert list(result.problems["output"]) == ["p"] and list(result.steps["where"]) == ["q"]


def test_a_guilty_node_that_nothing_needs_is_removed():
    text = "g (float[4] x) => (float[4] y) { y = Relu(x)\n z = acme.Mystery(x) }"
    result = ot.fix(parse(text, acme=1), "onnxruntime", reference="openvino")
    assert result.ok and ops(result) == ["Relu"]


def test_the_opset_is_raised_when_a_rule_needs_that(table):
    model = parse("g (float[2,3] a, float[2,3] b) => (float[2,3] y) { y = Max(a, b) }", opset=6, ir_version=3)
    result = ot.fix(model, table("Greater", "Where"))
    assert result.ok and set(ops(result)) <= {"Greater", "Where"}


def test_an_old_transformer_is_raised_for_a_compiler_without_a_search():
    class Modern(OnnxRuntime):
        def load(self, path):
            assert onnx.load(path).opset_import[0].version >= 13, "too old"
            return super().load(path)

    result = ot.fix(ot.samples.load("transformer"), Modern())
    assert result.ok and list(result.steps["rule"]) == ["opset"] and "too old" in result.steps["why"][0]


def test_lowering_the_opset_writes_out_the_ops_that_it_lacks():
    text = (
        "g (float[2,3,4] x, float[4,5] w) => (float[2,3,5] y) { h = Gemm(x, w)\n a = Abs(h)\n y = Log1p(a) }"
    )
    result = ot.fix(parse(text, opset=29), "onnxruntime")
    assert result.ok and result.model.header["opsets"][""] < 29 and "Log1p" not in ops(result)


def test_faults_of_the_whole_model_are_mended_one_behind_the_other():
    model = parse("g (double[4] x) => (double[4] z) { z = Neg(y)\n y = Atan(x) }", ir_version=99)
    for node in model.graph.node:
        node.name = "twin"
    result = ot.fix(model, "onnxruntime")
    assert result.ok and set(result.steps["rule"]) == {"sort", "rename", "ir-version", "cast"}


def test_a_guilty_node_inside_a_function_is_reached():
    text = """g (double[4] x) => (double[4] z) { y = local.Outer(x)\n z = local.Outer(y) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Outer (a) => (b) { b = local.Inner <slope = 0.5> (a) }
        <domain: "local", opset_import: ["": 18]> Inner <slope> (a) => (c) {
            k = Constant <value_float: float = @slope> ()
            w = CastLike(k, a)\n b = Atan(a)\n c = Mul(b, w) }"""
    result = ot.fix(parse(text, local=1), "onnxruntime")
    assert result.ok and not result.model.to_onnx().functions


def test_random_nodes_are_held_fixed_and_never_claimed_once_rewritten():
    text = """g (double[4] x) => (double[4] y) {
        noise = RandomNormalLike(x)\n noisy = Add(x, noise)\n y = Atan(noisy) }"""
    result = ot.fix(parse(text), "onnxruntime")
    assert result.ok and "1 random node" in " ".join(result.notes)
    result = ot.fix(parse("g (float[4] x) => (float[4] y) { y = Bernoulli(x) }", opset=22), "onnxruntime")
    assert not result.ok and result.proof["compiled"] and "random" in result.findings[0].message


def test_external_data_stays_external_and_the_original_is_untouched(tmp_path):
    model = parse("g (double[1,64,6,6] x) => (double[1,64,4,4] y) { y = Conv(x, w) }")
    model.graph.initializer.append(
        numpy_helper.from_array(np.random.default_rng(0).random((64, 64, 3, 3)), "w")
    )
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.bin")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = ot.fix(tmp_path / "m.onnx", "onnxruntime")
    assert result.ok and result.model.graph.proto.ByteSize() < 1000
    with pytest.raises(ot.OutputError):
        result.save(tmp_path / "m.onnx")
    saved = result.save(tmp_path / "out" / "fixed.onnx")
    assert (tmp_path / "out" / "fixed.onnx.data").exists() and ot.check(saved, "onnxruntime").ok
    assert before == {path: path.read_bytes() for path in before}
    (tmp_path / "m.bin").unlink()
    with pytest.raises(ot.ModelError, match="without its weights"):
        ot.fix(tmp_path / "m.onnx", "onnxruntime")


def test_a_table_is_a_target_and_one_rule_may_need_another(table):
    npu = table("Mul", "Add", "Max", "Min")
    result = ot.fix(parse("g (float[2,8] x) => (float[2,8] y) { y = HardSwish(x) }"), npu)
    assert result.ok and result.predicted and ot.check(result.model, npu).ok
    assert list(result.steps["op"])[:2] == ["HardSwish", "HardSigmoid"]
    assert result.proof == {"checker": True, "compiled": None, "ran": None, "matched": True}
    assert any(note.startswith("Not tested: that npu compiles") for note in result.notes)


def test_rules_that_lead_in_a_circle_end(table):
    result = ot.fix(parse("g (float[8] x) => (float[8] y) { y = Relu(x) }"), table("Add", "Sub", "Mul"))
    assert not result.ok and result.steps.empty and list(result.problems["op"]) == ["Relu"]


def test_the_opset_moves_to_what_a_table_lists(tmp_path):
    (tmp_path / "old.csv").write_text("op,opsets\nReduceMean,7-12\nUnsqueeze,7-12\n")
    text = """g (float[2,3] x) => (float[1,2,1] y) <int64[1] a = {1}, int64[1] b = {0}> {
        m = ReduceMean(x, a)\n y = Unsqueeze(m, b) }"""
    result = ot.fix(parse(text), ot.OpTable(tmp_path / "old.csv"))
    assert result.ok and result.model.header["opsets"][""] <= 12 and result.model.weights.empty


def test_a_model_is_rewritten_toward_ezpc():
    text = """g (float[n,2,4,4] x) => (float[n,2,1,1] y) <float[4] s = {1, 1, 2, 2}> {
        a = LeakyRelu(x)\n b = Resize <mode = "linear"> (a, , s)\n c = Abs(b)\n y = GlobalMaxPool(c) }"""
    result = ot.fix(parse(text), "ezpc", shapes={"n": 1})
    assert result.ok and ot.check(result.model, "ezpc").ok, result


def test_what_a_backend_needs_as_a_constant_is_folded(table):
    text = "g (float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> { e = Erf(w)\n y = Mul(x, e) }"
    result = ot.fix(parse(text), table("Mul"))
    assert result.ok and ops(result) == ["Mul"] and len(result.model.weights) == 1


@pytest.mark.parametrize("node", ["Softmax <axis = 1> (w)", "BatchNormalization(w, a, a, a, a)"])
def test_what_the_evaluator_gets_wrong_is_not_folded_by_it(node, table):
    text = f"""g (float[1,2,2] x) => (float[1,2,2] y)
        <float[1,2,2] w = {{1, 2, 3, 4}}, float[2] a = {{1, 2}}> {{
        s = {node}\n e = Erf(s)\n y = Mul(x, e) }}"""
    model = parse(text, opset=11)
    result = ot.fix(model, table("Mul"))
    assert result.ok and ops(result) == ["Mul"]
    assert_same(result, model, {"x": np.ones((1, 2, 2), np.float32)})


@pytest.mark.parametrize("batch", ["n", "?"])
def test_a_batch_size_left_over_from_export_is_not_built_in(batch, table):
    text = f"""g (float[{batch},6] x) => (float[1,6] y) <int64[1] a = {{0}}, float[1,6] r> {{
        r = Relu(x)\n y = ReduceMean(r, a) }}"""
    result = ot.fix(parse(text), table("Relu", "ReduceSum", "Div", "Shape", "Gather", "Cast", "Mul"))
    assert result.ok and "open sizes doubled" in result.notes[0]
    assert_same(result, parse(text), {"x": np.arange(18, dtype=np.float32).reshape(3, 6)})


def test_a_rewrite_that_holds_only_for_a_batch_of_one_is_not_claimed(table):
    rules = ot.Registry("mine", several=True)
    rules.register("ReduceSum")(lambda node, op: op.Abs(node.inputs[0]))
    text = "g (float[n,6] x) => (float[1,6] y) <int64[1] a = {0}> { p = Abs(x)\n y = ReduceSum(p, a) }"
    result = ot.fix(parse(text), table("Abs"), rules=rules)
    assert not result.ok and "doubled" in result.findings[0].message
    assert ot.fix(parse(text), table("Abs"), rules=rules, shapes={"n": 1}).ok


def test_an_output_of_nothing_but_nan_is_no_proof(table):
    text = "g (float[4] x) => (float[4] y) { a = Abs(x)\n b = Neg(a)\n y = Log(b) }"
    result = ot.fix(parse(text), table("Abs", "Mul", "Log"))
    assert not result.ok and "y is all NaN" in result.findings[0].message


@pytest.mark.parametrize("node", ["Softplus(x)", "LayerNormalization(x, g)"])
def test_a_rewrite_holds_far_from_the_inputs_of_the_proof(node, table):
    model = parse(f"g (float[3] x) => (float[3] y) <float[3] g = {{1, 2, 3}}> {{ y = {node} }}")
    listed = "Add Sub Mul Div Neg Abs Relu Exp Log Sqrt ReduceMean Flatten Reshape"
    result = ot.fix(model, table(*listed.split()))
    assert result.ok
    assert_same(result, model, {"x": np.array([4095, 4096, 4097], np.float32)})


def test_gelu_is_written_exactly_in_an_opset_that_lacks_it(table):
    model = parse("g (float[8] x) => (float[8] y) { y = com.microsoft.Gelu(x) }", opset=14, com_microsoft=1)
    result = ot.fix(model, table("Add", "Sum", "Mul", "Div", "Pow", "Erf", "Tanh"))
    assert result.ok and "Erf" in ops(result) and not result.steps["lossy"].any()


def test_a_mean_of_float16_does_not_overflow_as_a_sum(table):
    model = parse("g (float16[900] x) => (float16[1] y) { y = ReduceMean(x) }")
    result = ot.fix(model, table("ReduceSum", "Div", "Cast"))
    assert result.ok
    assert_same(result, model, {"x": np.full(900, 128, np.float16)})


def test_nodes_that_only_pass_a_value_on_are_removed(table):
    text = """g (float[3] x) => (float[3] y) {
        a = Dropout(x)\n b = Relu(a)\n c = Identity(b)\n d = Relu(c)\n y = Identity(d) }"""
    result = ot.fix(parse(text), table("Relu"))
    assert result.ok and ops(result) == ["Relu", "Relu"] and list(result.model.outputs["name"]) == ["y"]


class CompilesOnly(ot.Backend):
    name = "compiler"

    def load(self, path):
        OnnxRuntime().load(path)


def test_a_backend_that_cannot_run_is_proven_on_the_reference():
    result = ot.fix(parse(ATAN), CompilesOnly())
    assert result.ok and result.proof == {"checker": True, "compiled": True, "ran": None, "matched": True}


def test_a_rule_of_the_user_comes_first_and_must_be_right(table):
    rules, npu = ot.rules.copy(), table("Add", "Div", "Abs", "Mul")
    model = parse("g (float[8] x) => (float[8] y) { y = Softsign(x) }")

    @rules.register("Softsign")
    def mine(node, op):
        """My own words."""
        return node.inputs[0] * (1 / (1 + op.Abs(node.inputs[0])))

    assert list(ot.fix(model, npu, rules=rules).steps["change"]) == ["My own words."]

    @rules.register("Softsign")
    def mine(node, op):  # noqa: F811 (as when a cell is run again)
        return node.inputs[0] / (2 + op.Abs(node.inputs[0]))

    assert list(ot.fix(model, npu, rules=rules).steps["rule"]) == ["definition"]


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        (lambda node, op: op.Neg(node.inputs[0]), "changes the numbers"),
        (lambda node, op: op.cast(node.inputs[0], np.int64), "gives int64"),
        (lambda node, op: op.Sigmoidd(node.inputs[0]), "Did you mean 'Sigmoid'"),
        (lambda node, op: node.inputs[5], "raised IndexError"),
        (lambda node, op: node.decline("not today"), "not today"),
        (lambda node, op: None, "returned nothing"),
    ],
)
def test_a_bad_rule_is_explained(rule, said, table):
    rules = ot.Registry("mine", several=True)
    rules.register("Sin")(rule)
    result = ot.fix(parse("g (float[8] x) => (float[8] y) { y = Sin(x) }"), table("Neg", "Cast"), rules=rules)
    assert not result.ok and result.steps.empty and said in " ".join(result.notes)


def test_a_node_that_magnifies_the_rounding_of_a_rewrite_is_named(table):
    rules = ot.Registry("mine", several=True)
    rules.register("Abs")(lambda node, op: op.Max(node.inputs[0], -node.inputs[0]) * 1.000001)
    text = "g (float[8] x) => (float[8] y) <float k = {1e6}> { a = Abs(x)\n b = Mul(a, k)\n y = Sin(b) }"
    result = ot.fix(parse(text), table("Max", "Neg", "Mul", "Sin"), rules=rules)
    assert not result.ok and len(result.history) == 1
    assert result.problems[["op", "cause"]].values.tolist() == [["Sin", "ill-conditioned"]]


def test_float32_outputs_are_held_to_the_narrower_type_inside(table):
    nodes = "h = Cast <to = 10> (x)\n s = Softsign(h)\n t = Tanh(s)\n y = Cast <to = 1> (t)"
    model = parse(f"g (float[500] x) => (float[500] y) {{ {nodes} }}")
    rules = ot.Registry("mine", several=True)
    rules.register("Softsign")(lambda node, op: node.inputs[0] / (op.Abs(node.inputs[0]) + 1) * 3 * (1 / 3))
    result = ot.fix(model, table("Cast", "Tanh", "Abs", "Add", "Div", "Mul"), rules=rules)
    assert result.ok and result.error > 1e-4


def test_a_rule_that_cannot_reach_the_worker_is_refused():
    rules, lock = ot.Registry("mine", several=True), threading.Lock()
    rules.register("Atan")(lambda node, op: lock)
    with pytest.raises(ot.InputError, match="another process"):
        ot.fix(parse(ATAN), "onnxruntime", rules=rules)


def test_a_repair_goes_step_by_step_and_back():
    repair = ot.Repair(CASES / "ort_three_culprits.onnx", "onnxruntime")
    assert set(repair.problems["output"]) == {"states", "angle"}
    first, second = repair.propose("angle"), repair.propose("states")
    repair.apply(first)
    assert list(repair.problems["output"]) == ["states"] and not repair.result().ok
    with pytest.raises(ot.InputError, match="has changed"):
        repair.apply(second)
    with pytest.raises(ot.InputError, match="Did you mean 'states'"):
        repair.propose("state")
    assert repair.finish().ok
    repair.undo()
    assert repair.history == first.steps
    assert first.steps[0]._repr_html_().count("<img") == 2


def test_the_command_writes_only_what_is_proven(tmp_path, capsys):
    out = tmp_path / "fixed.onnx"
    unproven = ["fix", str(CASES / "ort_custom_domain_op.onnx"), "-b", "onnxruntime", "-o", str(out)]
    assert main(unproven) == 1 and not out.exists()
    assert main([*unproven, "--partial"]) == 1 and out.exists()
    capsys.readouterr()
    assert (
        main(["fix", str(CASES / "ort_conv_float64.onnx"), "-b", "onnxruntime", "-o", str(out), "--json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["steps"][0]["lossy"] is True
    assert ot.check(out, "onnxruntime").ok
