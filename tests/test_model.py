import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxtool as ot
from tests.support import CASES, parse

EVERYTHING = """
g (float[n,2] x, seq(int64[1]) items, map(string, float) table, optional(bool) maybe, float top = {6.0})
   => (float[n,2] y) {
  [clip] a = Clip(x, , top)
  [choice] b = If(flag) <then_branch = yes () => (float[n,2] t) { t = Neg(a) },
                         else_branch = no () => (float[n,2] t) { t = Abs(a) }>
  y = my.Twice<gain = 2.0>(b)
}
<domain: "my", opset_import: ["": 18]>
Twice <gain> (p) => (q) { q = LeakyRelu<alpha: float = @gain>(p) }
"""


@pytest.fixture
def proto():
    proto = parse(EVERYTHING, my=1)
    proto.graph.initializer.append(numpy_helper.from_array(np.array(True), "flag"))
    proto.producer_name, proto.domain, proto.model_version, proto.doc_string = "maker", "org.x", 3, "About"
    helper.set_model_props(proto, {"licence": "MIT"})
    return proto


def test_nodes_cover_bodies_and_functions(proto):
    nodes = ot.load(proto).nodes
    assert nodes.id.tolist() == list(range(6))
    assert nodes[["op", "graph"]].to_numpy().tolist() == [
        ["Clip", ""],
        ["If", ""],
        ["Twice", ""],
        ["LeakyRelu", "my.Twice"],
        ["Neg", "choice/then_branch"],
        ["Abs", "choice/else_branch"],
    ]
    assert nodes.inputs[0] == ["x", "", "top"]


def test_inputs_are_only_what_must_be_fed(proto):
    assert ot.load(proto).inputs.to_numpy().tolist() == [
        ["x", "float32", ("n", 2)],
        ["items", "sequence<int64>", None],
        ["table", "map<string,float32>", None],
        ["maybe", "optional<bool>", None],
    ]


def test_text_has_the_header_then_a_line_per_node(proto):
    lines = ot.load(proto).text().splitlines()
    assert {
        "opsets: ai.onnx 18, my 1",
        "producer_name: maker",
        "domain: org.x",
        "model_version: 3",
        "doc_string: About",
        "metadata licence: MIT",
    } <= set(lines[: lines.index("")])
    assert {
        "  a = Clip(x, _, top)  # clip",
        "      t = Neg(a)",
        "  y = my.Twice(b) {gain=2}",
        "  q = LeakyRelu(p) {alpha='@gain'}",
    } <= set(lines)


def test_every_kind_of_attribute_is_spelt():
    tensor = numpy_helper.from_array(np.int64([1, 2]))
    sparse = helper.make_sparse_tensor(tensor, tensor, [9])
    graph = helper.make_graph([], "body", [], [])
    type_ = helper.make_tensor_type_proto(TensorProto.INT8, [3])
    singles = {"a": 0.5, "b": 1, "c": b"\xffx", "d": tensor, "e": graph, "f": sparse, "g": type_}
    proto = parse("g (float x) => (float y) { }")
    proto.graph.node.append(
        helper.make_node("Op", [], ["y"], **singles, **{k.upper(): [v] for k, v in singles.items()})
    )
    spelt = ["0.5", "1", "'\\\\xffx'", "int64[2] [1, 2]", "graph of 0 nodes", "sparse int64[9]", "int8[3]"]
    for name, text in zip(singles, spelt, strict=True):
        assert f"{name}={text}" in ot.load(proto).text()
        assert f"{name.upper()}=[{text}]" in ot.load(proto).text()


def test_a_model_proto_is_neither_changed_nor_followed(proto):
    before = proto.SerializeToString()
    model = ot.load(proto)
    ot.check(model, "onnxruntime")
    assert proto.SerializeToString() == before
    proto.graph.node[0].op_type = "Other"
    assert model.to_onnx().SerializeToString() == before


def test_odd_names_are_kept_and_stay_text():
    model = ot.load(CASES / "reader" / "odd_names.onnx")
    assert {"<lambda>/<b> & co", "two\nlines", "C:\\new\\table\\"} <= set(model.nodes.name)
    assert "two\\nlines:0 = Neg(" in model.text()


@pytest.mark.hub
def test_minilm(minilm):
    model = ot.load(minilm)
    assert model.title == "all-MiniLM-L6-v2 · 637 nodes · opset 11"
    assert model.ops["count"].sum() == 637
    assert model.problems.empty
    assert model.weight("embeddings.word_embeddings.weight").shape == (30522, 384)


def test_a_cut_refuses_an_input_that_it_would_not_use():
    model = ot.samples.load("classifier")
    early, middle, late = (model.nodes.outputs[row][0] for row in (0, 2, 4))
    for inputs in ([late], [early, "image"]):
        with pytest.raises(ot.InputError, match=f"do not need '{inputs[-1]}'"):
            model.cut(inputs=inputs, outputs=[middle])
