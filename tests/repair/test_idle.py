"""A rewrite is not proven by inputs on which its node has nothing to do."""

import pytest

import onnxtool as ot
from tests.support import parse

POSITIONS = """g (int64[6] tokens) => (int64[6] y) <int64 pad = {77777}, int64 axis = {0}> {
    blank = Equal(tokens, pad)  word = Not(blank)  ones = Cast <to = 7> (word)
    counted = Abs(ones)  y = Add(counted, tokens) }"""


def by_max(node, op):
    return op.Max(node.inputs[0], op.Neg(node.inputs[0]))


def by_square(node, op):
    return op.Mul(node.inputs[0], node.inputs[0])


@pytest.mark.parametrize(("rule", "ok"), [(by_max, True), (by_square, False)])
def test_index_arithmetic_that_no_input_wakes_is_tested_alone(rule, ok, table):
    rules = ot.Registry("mine", several=True)
    rules.register("Abs")(rule)
    npu = table("Equal", "Not", "Cast", "Add", "Mul", "Max", "Neg")
    assert ot.fix(parse(POSITIONS), npu, rules=rules).ok is ok
