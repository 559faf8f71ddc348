import pytest

import onnxtool as ot
from tests.support import parse, target

INTEGERS = parse("g (int64[4] x) => (int64[1,4] y) <int64[1] axes = {0}> { y = Unsqueeze(x, axes) }")


@pytest.fixture(autouse=True)
def installed():
    target("webgpu")


def test_a_fallback_has_a_reason_and_a_cause_and_an_option_mends_it():
    result = ot.check(INTEGERS, "webgpu")
    (row,) = result.findings
    assert (row.stage, row.cause) == ("placement", "dtype") and "kernel not found" in row.detail
    assert "[I:" not in result.log
    assert ot.check(INTEGERS, ot.backend("webgpu", flags="enableInt64=1")).ok
    with pytest.raises(ot.InputError, match="enableInt64"):
        ot.backend("webgpu", flags="enableInt46=1")


def test_the_log_of_a_compile_links_to_the_node_that_is_left():
    built = ot.compile(parse("g (float[2,2] x) => (float y) { a = Relu(x)\n y = Det(a) }"), "webgpu")
    assert [(row.op, row.cause) for row in built.findings] == [("Det", "op")]
    assert {built.link(line) for line in built.log.splitlines() if "not found" in line} == {1}


def test_shape_arithmetic_on_the_cpu_is_a_note():
    model = parse(
        """g (float[n,2,3] x) => (float[n,6] y) <int64[1] rest = {-1}> {
            a = Relu(x)\n n = Shape<end=1>(a)\n shape = Concat<axis=0>(n, rest)\n y = Reshape(a, shape) }"""
    )
    result = ot.check(model, ot.backend("webgpu", flags="--level=none"))
    assert result.ok and "Concat" in result.notes[0] and result.headline.endswith("in 1 piece")


def test_any_plugin_can_be_named():
    backend = ot.backend("onnxruntime:WebGpuExecutionProvider", flags="--plugin=onnxruntime_ep_webgpu")
    assert ot.check(INTEGERS, backend).problems.stage.tolist() == ["placement"]
