"""`fix` for devices that need fixed sizes or fall back, and for several backends at once."""

import json

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.backends.placement import Place
from onnxtool.cli.main import main
from onnxtool.core.process import Outcome
from onnxtool.experiment.reference import run_reference
from tests.support import parse, target, trials

FLATTEN = """g (float[n,m,3] x) => (float[n,k] y) <int64[1] zero = {0}, int64[1] rest = {-1}> {
    s = Shape(x)\n b = Gather(s, zero)\n t = Concat <axis = 0> (b, rest)
    r = Reshape(x, t)\n y = Relu(r) }"""
X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 4, 3)


def ops(result):
    return list(result.model.nodes["op"])


class Device(ot.Backend):
    """It compiles everything, and has on its accelerator the nodes that `takes` likes."""

    name, accelerator = "device", "NPU"

    def __init__(self, takes):
        self.takes = takes

    def attempt(self, graph, limits):
        return Outcome("ok")

    def identity(self):
        return f"device {id(self)}"

    def places(self, graph, compiled, limits):
        nodes = (node for node in graph.nodes if not node.is_constant)
        return [Place(n.label, n.op, "NPU" if self.takes(n) else "CPU", (n.id,)) for n in nodes]


def rules_of(**listed):
    rules = ot.Registry("mine", several=True)
    for op, each in listed.items():
        for rule in reversed(each):
            rules.register(op)(rule)
    return rules


def by_max(node, op):
    return op.Max(node.inputs[0], 0.0)


def by_abs(node, op):
    return (op.Abs(node.inputs[0]) + node.inputs[0]) * 0.5


def by_mul(node, op):
    return node.inputs[0] * -1.0


def test_given_sizes_fold_the_shape_arithmetic():
    result = ot.fix(parse(FLATTEN), "onnxruntime", shapes={"n": 2, "m": 4})
    assert result.ok and ops(result) == ["Reshape", "Relu"] and list(result.steps["rule"]) == ["sizes"]
    assert result.headline.endswith("at n=2, m=4 only")
    assert [d.dim_value for d in result.model.to_onnx().graph.output[0].type.tensor_type.shape.dim] == [2, 12]


def test_one_fixed_size_is_folded_while_another_stays_open():
    result = ot.fix(parse(FLATTEN), "onnxruntime", shapes={"n": 2})
    assert result.ok and ops(result) == ["Reshape", "Relu"] and result.headline.endswith("at n=2 only")
    assert run_reference(result.model.graph, {"x": X[:, :3]}).outputs["y"].shape == (2, 9)


def test_a_size_that_depends_on_the_data_is_not_advised_to_be_fixed():
    text = "g (float[4] x) => (float[1,k] y) { a = Abs(x)\n i = NonZero(a)\n y = Cast <to = 1> (i) }"
    notes = " ".join(ot.fix(parse(text), target("qnn")).notes)
    assert "No rewrite for Cast: its sizes are known only at run time" in notes
    assert "`shapes`" not in notes and "register" not in notes


def test_a_size_that_depends_on_the_data_is_not_folded_for_being_declared():
    text = """g (float[n] x) => (float[2] y) <int64[1,4] i> {
        i = NonZero(x)\n s = Shape(i)\n y = Cast <to = 1> (s) }"""
    result = ot.fix(parse(text), "onnxruntime", shapes={"n": 4}, inputs={"x": [1, 2, 3, 4]})
    assert ops(result) == ["NonZero", "Shape", "Cast"]


@pytest.fixture
def static(tmp_path):
    (tmp_path / "static.csv").write_text("op,constraints\nRelu,static shapes only\nReshape,\n")
    return ot.OpTable(tmp_path / "static.csv")


def test_a_target_that_needs_fixed_sizes_gets_those_of_the_inputs(static):
    result = ot.fix(parse(FLATTEN), static, inputs={"x": X})
    assert result.ok and ops(result) == ["Reshape", "Relu"] and result.headline.endswith("at n=2, m=4 only")
    repair = ot.Repair(parse(FLATTEN), static, inputs={"x": X})
    repair.apply(repair.propose("y"))
    assert repair.result().ok


def test_samples_of_several_sizes_fix_none(static):
    result = ot.fix(parse(FLATTEN), static, inputs=[{"x": X}, {"x": X[:1]}])
    assert not result.ok and "only" not in result.headline and "differ in size" in " ".join(result.notes)


def test_sizes_are_fixed_only_if_nothing_else_helps(table):
    result = ot.fix(parse(FLATTEN), table("Shape", "Gather", "Concat", "Reshape", "Max"), inputs={"x": X})
    assert result.ok and "sizes" not in set(result.steps["rule"])
    result = ot.fix(parse(FLATTEN), table("Reshape", "Relu"), inputs={"x": X})
    assert result.ok and list(result.steps["rule"]) == ["sizes"]


def test_a_step_that_breaks_a_fusion_is_not_taken():
    def takes(node):  # it has a Tanh only in some fusions
        before = node.reads[0].producer
        return node.op != "Relu" and not (node.op == "Tanh" and before and before.op == "Max")

    model = parse("g (float[8] x) => (float[8] y) { a = Relu(x)\n y = Tanh(a) }")
    result = ot.fix(model, Device(takes), rules=rules_of(Relu=[by_max, by_abs]))
    assert result.ok and list(result.steps["rule"]) == ["by_abs"]
    assert "It has every node on the device, in 1 piece." in result.notes


def test_what_cannot_move_is_left_and_no_step_adds_a_piece():
    text = """g (float[8] x) => (float[8] y) {
        a = Neg(x)\n b = Abs(a)\n c = Sin(b)\n d = Relu(c)\n y = Cos(d) }"""
    device = Device(lambda node: node.op in ("Abs", "Mul", "Max"))
    result = ot.fix(parse(text), device, rules=rules_of(Relu=[by_max], Neg=[by_mul]))
    assert not result.ok and list(result.steps["op"]) == ["Neg"]
    assert (
        "falls back on device after 1 step: 2 of 5 nodes (40%) on the device, in 1 piece" in result.headline
    )
    assert list(result.problems["op"]) == ["Sin", "Relu", "Cos"]


def test_a_step_that_only_the_piece_needed_is_dropped():
    def takes(node):  # Max is fused into the Tanh after it
        return (
            node.op == "Tanh"
            or node.op in ("Abs", "Add", "Mul")
            or any(node.op == "Max" and reader.op == "Tanh" for reader in node.writes[0].consumers)
        )

    model = parse("g (float[8] x) => (float[8] y) { a = Relu(x)\n y = Tanh(a) }")
    result = ot.fix(model, Device(takes), rules=rules_of(Relu=[by_max], Max=[by_abs]))
    assert result.ok and ops(result) == ["Max", "Tanh"]


def test_an_exact_rewrite_is_preferred_to_a_lossy_cast(tmp_path):
    (tmp_path / "npu.csv").write_text("op,types\nRelu,float16\nMax,float32\nCast,\n")
    result = ot.fix(parse("g (float[8] x) => (float[8] y) { y = Relu(x) }"), tmp_path / "npu.csv")
    assert result.ok and ops(result) == ["Max"] and not result.steps["lossy"].any()


def test_one_model_is_made_for_several_backends(tmp_path, capsys):
    (tmp_path / "one.txt").write_text("Max\nAbs\nAdd\nMul\nNeg")
    (tmp_path / "two.txt").write_text("Relu\nAbs\nAdd\nMul")
    tables = [tmp_path / "one.txt", tmp_path / "two.txt"]
    model = parse("g (float[8] x) => (float[8] y) { a = Relu(x)\n y = Neg(a) }")
    result = ot.fix(model, [*tables, "onnxruntime"], rules=rules_of(Relu=[by_max, by_abs], Neg=[by_mul]))
    assert result.ok and list(result.steps["rule"]) == ["by_abs", "by_mul"]
    assert "is predicted to work on two, and works on onnxruntime" in result.headline
    assert result.proof == {"checker": True, "compiled": None, "ran": None, "matched": True}

    tables[1].write_text("Relu\nMax\nMul")
    onnx.save(model, tmp_path / "m.onnx")
    argv = [
        "fix",
        tmp_path / "m.onnx",
        "-b",
        tables[0],
        "-b",
        tables[1],
        "-o",
        tmp_path / "out.onnx",
        "--json",
    ]
    assert main(list(map(str, argv))) == 0 and json.loads(capsys.readouterr().out)["backend"] == "one, two"
    assert ot.check(tmp_path / "out.onnx", tables).ok


def test_a_problem_names_the_backend_that_has_it(table):
    model = parse("g (double[4] x) => (double[4] y) { y = Atan(x) }")
    result = ot.fix(model, [table("Atan"), "onnxruntime"])
    assert not result.ok and result.steps.empty and result.findings[0].message.startswith("onnxruntime: ")
    with pytest.raises(ot.InputError, match="at least one"):
        ot.fix(model, [])


@pytest.mark.parametrize("right", [True, False])
def test_logic_that_no_input_wakes_is_tested_alone(right, table):
    text = """g (float[8] x) => (float[8] y) <float zero = {0}, bool yes = {1}> {
        a = Abs(x)\n never = Less(a, zero)\n same = Equal(never, yes)\n y = Where(same, a, x) }"""

    def rule(node, op):
        never, yes = node.inputs
        return never & (yes if right else ~yes)

    result = ot.fix(parse(text), table("Abs", "Less", "And", "Where"), rules=rules_of(Equal=[rule]))
    assert len(result.history) == 1 and result.ok == right


def test_new_nodes_keep_the_source_lines_of_those_that_they_replace(table):
    model = parse(FLATTEN.replace("Relu(r)", "Softsign(r)"))
    for line, node in enumerate(model.graph.node):
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=f'File "net.py", line {line}')
    result = ot.fix(model, table("Reshape", "Max", "Neg", "Add", "Div"), shapes={"n": 2, "m": 4})
    assert result.ok and len(result.history) > 2
    first, *rest = result.model.nodes["source"]
    assert first == "net.py:3" and set(rest) == {"net.py:4"}


def test_a_missing_op_is_mended_before_the_faults_beside_it(tmp_path):
    (tmp_path / "npu.csv").write_text(
        "op,types\nQuantizeLinear,\nDequantizeLinear,\nMatMul,\nFlatten,float32\n"
    )
    text = """g (float[2,2] x) => (float[2,2] y)
        <float s = {0.05}, uint8 z = {120}, uint8[2,2] w = {90, 140, 125, 160}> {
        q = QuantizeLinear(x, s, z)\n f = Flatten(q)\n r = QLinearMatMul(f, s, z, w, s, z, s, z)
        y = DequantizeLinear(r, s, z) }"""
    result = ot.fix(parse(text), tmp_path / "npu.csv")
    assert result.ok and list(result.steps["rule"]) == ["in_qdq"]


def test_a_nan_that_the_backend_loses_is_put_back():
    x = np.array([0.5, np.nan, -2], np.float32)
    backend = ot.backend("openvino").at_its_best()
    result = ot.fix(parse("g (float[3] x) => (float[3] y) { y = Exp(x) }"), backend, inputs={"x": x})
    assert result.ok
    assert np.allclose(
        trials(backend).run(result.model.graph, {"x": x}).value["y"], np.exp(x), equal_nan=True
    )


@pytest.mark.parametrize(("other", "ok"), [("Relu", True), ("Neg", False)])
def test_a_node_that_zero_weights_silence_is_tested_on_its_like(other, ok, table):
    text = f"""g (float[8] x) => (float[8] y) <float w = {{0}}>
        {{ a = Mul(x, w)\n b = Relu(a)\n c = {other}(x)\n y = Add(b, c) }}"""
    assert ot.fix(parse(text), table("Mul", "Add", "Max", "Neg")).ok is ok
