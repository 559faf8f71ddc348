import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.experiment.reference import run_reference
from onnxtool.graph import mend
from tests.support import parse

SOFTMAX = "g (float[1,2,4,4] x) => (float[1,2,4,4] y) { y = Softmax<axis=1>(x) }"
# `Outer` passes on an attribute that its call may leave out, and then the default of `Act` holds.
NESTED = """g (float[2] x) => (float[2] y) { a = lib.Outer(x)  b = lib.Outer<leak=0.25>(a)  y = lib.Act(b) }
<domain: "lib", opset_import: ["": 18, "lib": 1]>
Outer <leak> (v) => (o) { o = lib.Act<leak: float = @leak>(v) }
<domain: "lib", opset_import: ["": 18]>
Act <leak: float = 0.5> (v) => (o) { o = LeakyRelu<alpha: float = @leak>(v) }
"""


def output(graph, x):
    return run_reference(graph, {"x": x}).outputs["y"]


@pytest.mark.parametrize(("source", "target"), [(13, 11), (11, 13)])
def test_softmax_keeps_its_meaning(source, target):
    model = ot.load(parse(SOFTMAX, opset=source, ir_version=7))
    result = ot.convert(model, "onnx", opset=target)
    x = np.random.default_rng(0).normal(size=(1, 2, 4, 4)).astype(np.float32)
    np.testing.assert_allclose(output(result.model.graph, x), output(model.graph, x), atol=1e-6)
    assert "match the source's for made-up inputs" in result.notes[-1]


def test_defaults_of_attributes_survive_inlining_and_printing(tmp_path):
    model = ot.load(parse(NESTED, lib=1))
    text = ot.convert(model, "onnx-text").text
    forms = [
        mend.inlined(model.graph),
        ot.convert(model, "onnx", opset=21).model.graph,
        mend.inlined(ot.load(onnx.parser.parse_model(text)).graph),
        mend.inlined(ot.load(model.save(tmp_path / "m.onnxtxt")).graph),
    ]
    for graph in forms:
        assert not graph.proto.functions
        assert output(graph, np.float32([-16, 1])).tolist() == [-1, 1]


def test_a_wrong_rewrite_is_caught_on_the_inputs_that_show_it(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x)  b = HardSwish(a)  y = Neg(b) }")
    ot.rules.register("HardSwish")(lambda node, op: op.Relu(node.inputs[0]))
    try:
        far, near = {"x": np.float32([-5, 5])}, {"x": np.float32([-1, 1])}
        assert ot.convert(model, "onnx", opset=13, inputs=far).ok
        wrong = ot.convert(model, "onnx", opset=13, inputs=[far, near], out=tmp_path / "m.onnx")
    finally:
        ot.rules.remove("HardSwish")
    assert wrong.problems[["output", "cause"]].values.tolist() == [["b", "wrong-result"]]
    assert not wrong.ok and not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize(
    ("node", "why"),
    [("acme.Mystery(x)", "No reference can run the source"), ("RandomNormalLike(x)", "random")],
)
def test_the_headline_says_what_could_not_be_tested(node, why):
    result = ot.convert(parse(f"g (float[2] x) => (float[2] y) {{ y = {node} }}", acme=1), "onnx", opset=17)
    assert result.ok and result.headline.endswith("but its numbers were not tested")
    assert why in result.notes[-1]
