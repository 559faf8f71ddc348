import json
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxtool as ot
from onnxtool.cli.main import main
from onnxtool.graph import pairing
from tests import ir
from tests.support import CASES, parse

TEXT = """g (float[n,2] x) => (float[n,2] y) <float[2,2] w = {1, 2, 3, 4}> {
    a = MatMul(x, w)
    b = LeakyRelu<alpha=0.1>(a)
    k = Constant<value_float=2.0>()
    c = Mul(b, k)
    y = Sub(c, a)
}"""
BRANCHES = """g (float[2] x, bool c) => (float[2] y) {
    y = If (c) <then_branch = a () => (float[2] t) { t = Elu<alpha=2.0>(x) },
                else_branch = b () => (float[2] e) <float[2] e = {1, 2}> { }>
}"""


def disguised(model, seed=0):
    """The same model without node names, with other tensor names, and in another order."""
    rng, names = random.Random(seed), {"": ""}
    twin = onnx.ModelProto.FromString(model.SerializeToString())
    graph = twin.graph
    for item in (*graph.input, *graph.initializer, *graph.output, *graph.value_info):
        item.name = names.setdefault(item.name, f"t{rng.random()}")
    for node in graph.node:
        node.name = ""
        for side in (node.input, node.output):
            side[:] = [names.setdefault(name, f"t{rng.random()}") for name in side]
    graph.node.sort(key=lambda _: rng.random())
    return twin


def rows(before, after, **options):
    changes = ot.diff(before, after, **options).changes.fillna({"op": ""})
    return sorted(changes[["change", "op", "aspect"]].agg(" ".join, axis=1)) if len(changes) else []


@pytest.mark.parametrize("hide", [lambda model: model, disguised], ids=["named", "disguised"])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", []),
        ("alpha=0.1", "alpha=0.2", ["changed LeakyRelu attribute"]),
        ("3, 4}", "3, 5}", ["changed MatMul weight"]),
        ("value_float=2.0", "value_float=3.0", ["changed Constant weight"]),
        ("value_float=2.0", "value=float {2.0}", []),
        ("c = Mul(b, k)", "e = Exp(b) c = Mul(e, k)", ["added Exp node"]),
        ("LeakyRelu<alpha=0.1>", "Tanh", ["added Tanh node", "removed LeakyRelu node"]),
        ("Sub(c, a)", "Sub(c, b)", ["changed Sub input"]),
        ("Sub(c, a)", "Sub(c, nothing)", ["changed Sub input"]),
        ("Sub(c, a)", "Sub(a, c)", ["changed Sub input"] * 2),
        ("float[n,2]", "float[m,2]", []),
        ("float[n,2]", "float[1,2]", ["changed  type"]),
        ("(float[n,2] y)", "(float[n,2] y, float[n,2] b)", ["added  output"]),
        ("(float[n,2] x)", "(float[n,2] x, bool unused)", ["added  input"]),
    ],
)
def test_one_edit(old, new, expected, hide):
    assert rows(parse(TEXT), hide(parse(TEXT.replace(old, new)))) == expected


def test_what_a_row_says():
    changed = parse(TEXT.replace("alpha=0.1", "alpha=0.2").replace("3, 4}", "3, 5}"), opset=19)
    result = ot.diff(parse(TEXT), changed)
    assert result.changes[["item", "before", "after"]].values.tolist() == [
        ["ai.onnx", "18", "19"],
        ["w", "float32[2,2] [1, 2, 3, 4]", "float32[2,2] [1, 2, 3, 5]"],
        ["alpha", "0.1", "0.2"],
    ]
    assert result.changes.node_after.tolist()[1:] == [0, 1]
    assert not result.ok and result.pairs == {i: i for i in range(5)}


def test_rows_follow_the_graph():
    changed = parse(TEXT.replace("b = LeakyRelu<alpha=0.1>(a)", "e = Exp(a) b = LeakyRelu<alpha=0.2>(e)"))
    assert ot.diff(parse(TEXT), changed).changes.op.tolist() == ["Exp", "LeakyRelu"]


def test_a_default_is_the_same_stated_or_not():
    assert rows(parse(TEXT.replace("0.1", "0.01")), parse(TEXT.replace("<alpha=0.1>", ""))) == []
    softmax = "g (float[2,3] x) => (float[2,3] y) {y = Softmax<axis=1>(x)}"
    assert rows(parse(softmax, opset=11), parse(softmax, opset=13)) == ["changed  opset"]


def test_element_types():
    single = "g (float[2] x) => (float[2] y) {y = Relu(x)}"
    wrapped = "g (float[2] x) => (float[2] y) {a = Cast<to=10>(x) b = Relu(a) y = Cast<to=1>(b)}"
    assert rows(parse(single), parse(wrapped)) == ["added Cast node"] * 2 + ["changed Relu type"]


def test_renamed_inputs_are_noted():
    result = ot.diff(parse(TEXT), parse(TEXT.replace(" x)", " image)").replace("(x,", "(image,")))
    assert result.ok and result.notes == ["Renamed: x → image."]


def test_swapped_inputs_are_a_change():
    text = "g (float[2] a, float[2] b) => (float[2] y) {y = Sub(a, b)}"
    assert rows(parse(text), parse(text.replace("(a, b)", "(b, a)"))) == ["changed Sub input"] * 2


def test_bodies_and_functions():
    assert rows(parse(BRANCHES), parse(BRANCHES.replace("2.0", "3.0"))) == ["changed Elu attribute"]
    assert rows(parse(BRANCHES), parse(BRANCHES.replace("{1, 2}", "{1, 3}"))) == ["changed If weight"]
    model = onnx.load(CASES / "ov_local_function.onnx")
    other = onnx.load(CASES / "ov_local_function.onnx")
    other.functions[0].node.add(op_type="Neg", input=other.functions[0].input[:1], output=["spare"])
    assert rows(model, other) == ["added Neg node"]


def test_large_weights(tmp_path):
    def model(last):
        made = parse("g (float[1000] x) => (float[1000] y) {y = Add(x, w)}")
        weight = np.array([np.nan] * 999 + [last], np.float32)
        made.graph.initializer.append(numpy_helper.from_array(weight, "w"))
        return made

    assert (
        ot.diff(model(1), model(1.5)).changes.after[0]
        == "float32[1000], 1 of 1,000 values differ by up to 0.5"
    )
    assert ot.diff(model(1), model(1.5), weights=False).ok
    onnx.save(model(1), tmp_path / "m.onnx", save_as_external_data=True, location="w.data")
    assert ot.diff(model(1), tmp_path / "m.onnx").ok
    (tmp_path / "w.data").unlink()
    assert "not compared" in ot.diff(model(2), tmp_path / "m.onnx").notes[0]


def chain(ops):
    """Numbered as exporters do, so that one more node renames all that follow."""
    nodes = [helper.make_node(op, [f"t{i}"], [f"t{i + 1}"], f"{op}_{i}") for i, op in enumerate(ops)]
    ends = ([helper.make_tensor_value_info(f"t{i}", 1, [2])] for i in (0, len(ops)))
    return helper.make_model(helper.make_graph(nodes, "chain", *ends))


def test_numbered_names_do_not_mislead():
    ops = ["Relu", "Tanh", "Exp"] * 30
    edited = [*ops[:10], "Neg", "Abs", "Sin", *ops[10:40], *ops[41:70], "Cos", *ops[70:]]
    added = [f"added {op} node" for op in ("Abs", "Cos", "Neg", "Sin")]
    assert rows(chain(ops), chain(edited)) == [*added, "removed Tanh node"]


def test_names_settle_what_structure_cannot():
    before = parse("g (float[2] x) => (float[2] y) {a = Relu(x) b = Relu(a) y = Relu(b)}")
    after = parse("g (float[2] x) => (float[2] y) {a = Relu(x) new = Relu(a) b = Relu(new) y = Relu(b)}")
    assert ot.diff(before, after).changes.name.tolist() == ["new"]


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_with_random_edits(seed):
    rng = random.Random(seed)
    model, names = parse("g (float[2] x) => (float[2] y) {}"), ["x"]
    for i in range(120):
        op = rng.choice(["Relu", "Tanh", "Add", "Mul"])
        inputs = [names[-1], rng.choice(names[-6:])][: 1 + (op in ("Add", "Mul"))]
        names.append("y" if i == 119 else f"v{i}")
        model.graph.node.add(op_type=op, input=inputs[:: rng.choice([1, -1])], output=names[-1:])
    edited = onnx.ModelProto.FromString(model.SerializeToString())
    for i in rng.sample(range(120), 6):
        edited.graph.node.add(op_type="Neg", input=edited.graph.node[i].input[:1], output=[f"new{i}"])
        edited.graph.node[i].input[0] = f"new{i}"
    assert rows(model, disguised(edited, seed)) == ["added Neg node"] * 6


def test_the_work_grows_with_the_size(monkeypatch):
    def fan(width, middle):
        calls = " ".join(f"a{i} = Relu(x) b{i} = {middle}(a{i}) c{i} = Exp(b{i})" for i in range(width))
        ends = ", ".join(f"c{i}" for i in range(width))
        return disguised(parse(f"g (float[2] x) => (float[2] y) {{{calls} y = Sum({ends})}}"), len(middle))

    def work(width):
        seen.clear()
        assert len(rows(fan(width, "Neg"), fan(width, "Tanh"))) == 2 * width
        return sum(seen)

    def counting(left, *args, **options):
        seen.append(1 + len(left := list(left)))
        return alike(left, *args, **options)

    seen, alike = [], pairing._alike
    monkeypatch.setattr(pairing, "_alike", counting)
    assert work(400) < 11 * work(40)


@pytest.mark.parametrize(
    "name", ["reader/cycle", "reader/odd_names", "ort_loop_body_where_bool", "ort_duplicate_node_names"]
)
def test_an_odd_model_equals_itself(name):
    assert ot.diff(CASES / f"{name}.onnx", CASES / f"{name}.onnx").ok


def test_ir(tmp_path):
    edits = (
        ('"SoftMax" version="opset8"', '"SoftMax" version="opset1"'),
        ('keep_dims="false"', 'keep_dims="true"'),
    )
    changed = ir.saved(ir.convnet(), tmp_path, *edits)
    assert rows(ir.convnet(), changed) == ["changed ReduceMean attribute", "changed SoftMax opset"]


@pytest.mark.hub
def test_minilm_against_its_quantized_form(minilm, minilm_quantized):
    summary = ot.diff(minilm, minilm_quantized).summary
    assert {(change, op, aspect): count for change, op, aspect, count in summary.values} == {
        ("removed", "MatMul", "node"): 36,
        ("added", "MatMulInteger", "node"): 36,
        ("added", "DynamicQuantizeLinear", "node"): 24,
        ("added", "Cast", "node"): 36,
        ("added", "Mul", "node"): 72,
        ("added", "DequantizeLinear", "node"): 3,
        ("changed", "Gather", "weight"): 3,
        ("changed", "Gather", "type"): 3,
    }
    hidden = ot.diff(minilm, disguised(onnx.load(minilm_quantized))).summary
    assert sorted(hidden.values.tolist()) == sorted(summary.values.tolist())


def test_the_command(tmp_path, capsys):
    a, b, page = (str(tmp_path / name) for name in ("a.onnx", "b.onnx", "diff.html"))
    changed = parse(TEXT.replace("0.1", "0.2"))
    changed.graph.node[1].name = "<script>"
    onnx.save(parse(TEXT), a)
    onnx.save(changed, b)
    assert main(["diff", a, a]) == 0
    assert "no changes" in capsys.readouterr().out
    assert main(["diff", a, b, "--json", "-o", page]) == 1
    assert [row["item"] for row in json.loads(capsys.readouterr().out)["changes"]] == ["alpha"]
    text = (tmp_path / "diff.html").read_text()
    assert "&lt;script&gt;" in text and "<script>" not in text
    assert main(["diff", a, b, "--all"]) == 1
    assert "node_after" in capsys.readouterr().out
    assert main(["diff", a, b, "-o", a]) == main(["diff", a, page + ".onnx"]) == 2
