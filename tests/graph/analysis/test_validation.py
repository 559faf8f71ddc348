import pytest

import onnxtool as ot
from tests.support import node_suite, parse


@pytest.mark.parametrize(
    ("body", "cause", "words"),
    [
        ("y = Add(x, ghost)", "invalid", "reads ghost, which nothing produces"),
        ("z = Relu(x)", "invalid", "Nothing produces the output y"),
        ("y = Relu(x) y = Neg(x)", "name", "already has a value"),
        ("[a] t = Relu(x) [a] y = Neg(t)", "name", "share the name a"),
        ("y = Add(x, y)", "cycle", "cycle through y"),
        ("y = Rleu(x)", "op", "Did you mean 'Relu'"),
        ("y = Gelu(x)", "opset", "from opset 20"),
        ("y = acme.Thing(x)", "opset", "imports no opset"),
        ("y = Relu(x, x)", "invalid", "at most 1"),
        ("y = Relu<alpha = 1.0>(x)", "attribute", "no attribute alpha"),
        ("y = Cast(x)", "attribute", "needs the attribute to"),
        ("y = Softmax<axis = 1.0>(x)", "attribute", "of type int"),
    ],
)
def test_a_damaged_model_opens_with_its_fault(body, cause, words):
    problems = ot.load(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}")).problems
    assert problems[["stage", "cause"]].to_numpy().tolist() == [["read", cause]]
    assert words in problems.message.item()


def test_a_function_that_calls_itself():
    model = parse(
        'g (float[2] x) => (float[2] y) { y = my.F(x) } <domain: "my"> F (a) => (b) { b = my.F(a) }', my=1
    )
    assert ot.load(model).problems.cause.tolist() == ["cycle"]
    assert ot.check(model, "onnxruntime").problems.cause.tolist() == ["cycle"]


def test_no_valid_model_of_the_node_suite_has_a_fault():
    assert {
        name: faults
        for name, case in node_suite().items()
        if (faults := ot.load(case.model).problems.message.tolist())
    } == {}
