import importlib.util

import numpy as np
import pytest

import onnxtool as ot
from tests.platforms import COLON
from tests.support import CASES, missing, parse, trials

OLD = parse(
    """g (float[n] x, bool c) => (float[1,n] z) <float[1] one = {1}, int64[2] s = {1, 1}> {
        two = Constant<value = float[1] {2}>()
        y = Add(x, two)
        z = If(c) <
            then_branch = a () => (float[1,n] p) { o = Add(y, one)  p = Unsqueeze<axes = [0]>(o) },
            else_branch = b () => (float[1,n] q) { q = Expand(y, s) }
        >
    }""",
    opset=11,
)


@pytest.fixture(autouse=True)
def installed():
    if not importlib.util.find_spec("iree"):
        missing("IREE")


def linked(result):
    return {result.link(line) for line in result.log.splitlines()} - {None}


def test_a_line_of_mlir_leads_to_an_unnamed_node_in_a_body(tmp_path):
    result = ot.compile(OLD, "iree", out=tmp_path / f"a{COLON}1{COLON}2 é")
    assert result.problems[["output", "cause"]].values.tolist() == [["p", "op"]]
    assert linked(result) == set(result.problems.node)
    assert not list(tmp_path.iterdir())


def test_the_importer_takes_its_own_flag(tmp_path):
    model = parse("g (float[n] x) => (float[1,n] y) { y = Unsqueeze<axes = [0]>(x) }", opset=11)
    result = ot.compile(
        model, "iree", out=tmp_path / "-net.vmfb", flags="--opset-version=17", shapes={"n": 3}
    )
    assert result.files == [tmp_path / "-net.mlir", tmp_path / "-net.vmfb"]
    assert "vtensor<[1,3],f32>" in result.ir
    assert [result.link(line) for line in result.ir.splitlines() if "onnx.Unsqueeze" in line] == [0]
    assert result.command.splitlines()[0].endswith("--opset-version 17")


def test_a_refusal_by_the_importer_names_its_node():
    model = parse("g (float[2] x) => (float[2] z) { y = Neg(x)  z = my.Foo(y) }", my=1)
    model.graph.node[1].attribute.add(name="kind", type="TYPE_PROTO").tp.tensor_type.elem_type = 1
    assert list(ot.compile(model, "iree").problems.op) == ["Foo"]


def test_it_runs_with_the_types_of_the_model():
    model = parse(
        """g (uint8[n] x, bool[2] b, double d) => (uint8[n] y, bool[2] c, double e) {
            y = Add(x, x)  c = Not(b)  e = Add(d, d)
        }"""
    )
    inputs = {"d": np.float64(1 + 2**-40), "x": np.uint8([100, 3]), "b": np.array([True, False])}
    outputs = trials("iree").run(ot.load(model).graph, inputs).value
    for name, expected in {"y": np.uint8([200, 6]), "c": ~inputs["b"], "e": 2 * inputs["d"]}.items():
        np.testing.assert_array_equal(outputs[name], expected, strict=True)


def test_check_finds_the_contrib_op():
    assert list(ot.check(CASES / "iree_contrib_qlinearadd.onnx", "iree").problems.output) == ["q_sum"]


@pytest.mark.hub
def test_minilm_fails_on_an_unsqueeze(minilm):
    result = ot.compile(minilm, "iree")
    assert list(result.problems.op) == ["Unsqueeze"]
    assert linked(result) == set(result.problems.node)
