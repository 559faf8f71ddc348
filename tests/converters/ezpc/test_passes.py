import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxtool.converters.ezpc import RunError
from onnxtool.converters.ezpc.frontend.infer import infer
from onnxtool.converters.ezpc.lowering import ir
from onnxtool.converters.ezpc.running.interpret import Cleartext
from onnxtool.converters.job import Unsupported
from tests.converters.ezpc.helpers import assert_right, assert_same, converted, feeds_for, model_of

POOL = "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>"
# Each keeps the shape 1×3×3×3, so that they combine freely. `$` is the result, and A and B earlier tensors.
STEPS = [
    "$ = Relu(A)",
    f"$ = {POOL}(A)",
    f"$r = Relu(A) $ = {POOL}($r)",
    f"$r = Relu(A) $t = Transpose<perm = [0, 2, 3, 1]>($r) $ = {POOL}($t)",
    "$r = Relu(A) $ = MaxPool<kernel_shape = [2, 2], dilations = [2, 1], pads = [1, 0, 1, 1]>($r)",
    "$ = AveragePool<kernel_shape = [3, 2], pads = [1, 1, 1, 0], count_include_pad = 1>(A)",
    "$ = Conv<pads = [1, 1, 1, 1]>(A, w, b)",
    "$ = Mul(A, b)",
    "$ = MatMul(A, m)",
    "$ = Add(A, B)",
    "$ = Sub(A, B)",
    "$g = GlobalAveragePool(A) $h = HardSigmoid($g) $ = Mul($h, B)",
    "$ = Transpose<perm = [0, 3, 1, 2]>(A)",
    "$ = Identity(A)",
    "$c = Concat<axis = 1>(A, B) $ = Gather<axis = 1>($c, cells)",
    "$f = Flatten(A) $r = Relu($f) $ = Reshape($r, shape)",
    "$s = Squeeze(A) $t = Transpose($s) $ = Reshape($t, shape)",
]


@st.composite
def networks(draw):
    lines = []
    for i, step in enumerate(draw(st.lists(st.sampled_from(STEPS), min_size=2, max_size=8)), 1):
        a, b = (f"v{i - draw(st.integers(1, min(i, 3)))}" for _ in "ab")
        lines.append(re.sub(r"\bB\b", b, re.sub(r"\bA\b", a, step)).replace("$", f"v{i}"))
    ends = sorted({len(lines), *draw(st.lists(st.integers(1, len(lines)), max_size=3))})
    outputs = ", ".join(f"float[1,3,3,3] v{i}" for i in ends)
    text = f"g (float[1,3,3,3] v0) => ({outputs}) {{ {' '.join(lines)} }}"
    return model_of(text, w=(3, 3, 3, 3), b=(3,), m=(3, 3), cells=[4, 0, 2], shape=[1, 3, 3, 3])


@given(networks())
def test_no_pass_changes_the_integers(model):
    compiled, feeds = assert_right(model).compilation, feeds_for(model)
    runs = []
    for swap, liveness in itertools.product([False, True], repeat=2):
        varied = compiled.varied(swap=swap, liveness=liveness)
        runs.append(varied.codec.results(varied.cleartext(feeds).run(), raw=True))
        assert_same(runs[0], runs[-1])


@settings(max_examples=30)
@given(networks())
def test_each_buffer_is_freed_once_right_after_its_last_use(model):
    lines = converted(model).stage("ir").splitlines()
    mentions = {}
    for number, line in enumerate(lines):
        for name in re.findall(r"\b[xwtq]\d+\b", line.partition("#")[0]):
            mentions.setdefault(name, []).append(number)
    for name, (*used, last) in mentions.items():
        assert f"free {name}" not in [lines[number] for number in used]
        if lines[last] != f"output {name}":
            assert lines[last] == f"free {name}"
            assert all(line.startswith("free ") for line in lines[used[-1] + 1 : last]) or name[0] == "x"


def calls(result):
    return re.findall(r"^  (Relu|MaxPool|AvgPool)\d?\(", result.text, re.MULTILINE)


@pytest.mark.parametrize(
    ("outputs", "body", "order"),
    [
        ("y", f"r = Relu(x) y = {POOL}(r)", ["MaxPool", "Relu"]),
        ("y", f"r = Relu(x) d = Dropout(r) y = {POOL}(d)", ["MaxPool", "Relu"]),
        ("y r", f"r = Relu(x) y = {POOL}(r)", ["Relu", "MaxPool"]),
        ("y", f"r = Relu(x) p = {POOL}(r) y = Add(p, r)", ["Relu", "MaxPool"]),
        ("y", f"r = Relu(x) p = {POOL}(x) y = Add(p, r)", ["Relu", "MaxPool"]),
        ("y", "r = Relu(x) y = AveragePool<kernel_shape = [1, 1]>(r)", ["Relu", "AvgPool"]),
    ],
)
def test_the_swap_fires_only_where_it_is_safe(outputs, body, order):
    ends = ", ".join(f"float[1,2,4,4] {name}" for name in outputs.split())
    assert calls(assert_right(model_of(f"g (float[1,2,4,4] x) => ({ends}) {{ {body} }}"))) == order


@pytest.fixture
def block():
    text = """g (float[1,2,4,4] x) => (float[1,3,2,2] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w) r = Relu(c)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    }"""
    return model_of(text, w=(3, 2, 3, 3))


@pytest.mark.parametrize(
    ("options", "swaps", "frees"),
    [({"swap": False}, False, True), ({"liveness": False}, True, False), ({"optimize": False}, False, False)],
)
def test_each_pass_can_be_switched_off(block, options, swaps, frees):
    result = converted(block, **options)
    assert (calls(result)[0] == "MaxPool", "ClearMem" in result.text) == (swaps, frees)


def test_costs_with_and_without_each_pass(block):
    costs = converted(block).costs.set_index("passes")
    x, w, c, y = 32, 54, 48, 12  # the elements of each tensor; x and y are held in two layouts
    assert costs.loc["none"].tolist() == [c * 18, c + 3 * y, c, 8 * (2 * x + w + 2 * c + 2 * y)]
    assert costs.loc["both"].tolist() == [c * 18, y + 3 * y, y, 8 * (x + w + c)]


def test_the_interpreter_sees_a_use_after_free(block):
    compiled = converted(block).compilation
    steps = list(compiled.program.steps)
    first = next(i for i, (step, _) in enumerate(steps) if isinstance(step, ir.Free))
    inputs = compiled.codec.integers(np.ones((1, 2, 4, 4)))
    early = [*steps[: first - 1], steps[first], steps[first - 1], *steps[first + 1 :]]
    for broken in (early, [*steps, steps[first]]):
        with pytest.raises(RunError, match="Use after free: x1"):
            Cleartext(replace(compiled.program, steps=broken), [], inputs).run()


def test_inference_sees_a_pass_that_breaks_sizes_or_lifetimes(block):
    ast = converted(block).compilation.ast
    wider = [
        replace(let, attributes={**let.attributes, "group": 2}) if let.op == "conv" else let
        for let in ast.lets
    ]
    with pytest.raises(Unsupported, match="does not fit 2 channels"):
        infer(replace(ast, lets=wider))
    with pytest.raises(Unsupported, match="does not exist"):
        infer(replace(ast, lets=sorted(ast.lets, key=lambda let: let.op == "relu")))
