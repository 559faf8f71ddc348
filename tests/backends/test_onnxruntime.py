"""ONNX Runtime's providers, flags and libraries."""

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.backends.onnxruntime import log
from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from tests.support import parse

AZURE = "onnxruntime:AzureExecutionProvider"  # it loads everywhere, and takes no node
MODEL = parse("g (float[1,4] x) => (float[1,4] y) { a = Relu(x)\n y = Add(a, x) }")


@pytest.mark.parametrize("verb", [ot.check, ot.compile, ot.compare, ot.reduce, ot.fix])
def test_no_verb_passes_what_the_provider_leaves_to_the_cpu(verb):
    result = verb(MODEL, AZURE)
    assert [(row.output, row.stage) for row in result.findings] == [("a", "placement"), ("y", "placement")]
    assert verb is ot.reduce or not result.ok


def test_nor_does_a_sweep(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    (row,) = ot.sweep(tmp_path, [AZURE], jobs=1).models.itertuples()
    assert row.status == "refused" and "none of 2 nodes on the device" in row.error


def test_nodes_are_found_in_functions_bodies_and_fusions():
    model = parse(
        """g (float[2,2] x, bool c) => (float[2,2] y) <float[2,2] w = {1,2,3,4}, float[2] b = {1,2}> {
            known = Neg(w)
            product = MatMul(x, known)
            sum = Add(product, b)
            inlined = Mish(sum)
            called = local.F(inlined)
            y = If(c) <then_branch = t () => (float[2,2] r) { r = Erf(called) },
                       else_branch = e () => (float[2,2] s) { s = Abs(called) }>
        }
        <domain: "local", opset_import: ["": 18]> F (p) => (q) { v = Relu(p)\n q = Tanh(v) }""",
        local=1,
    )
    result = ot.compile(model, AZURE)
    assert {row.output for row in result.findings} == {"product", "sum", "inlined", "called", "y", "r", "s"}
    assert result.placement.fate.tolist()[:3] == ["folded", "fused", "fused"]


def test_a_provider_that_does_not_load_is_an_error():
    class Absent(OnnxRuntime):
        """Listed but not loadable, as CUDA is without its libraries: the session only warns."""

        def installed(self):
            return {"version": "1", "devices": [self.provider]}

    with pytest.raises(ot.BackendError, match="CUDAExecutionProvider failed to load"):
        ot.check(MODEL, Absent("CUDAExecutionProvider"))


@pytest.mark.parametrize(
    "name, flag, said",
    [
        ("onnxruntime", "session.disable_prepackin=1", "Did you mean.*session.disable_prepacking"),
        ("onnxruntime", "device_id=0", "CPU has no option"),
        ("onnxruntime", "--custom-ops=absent.so", "no file absent.so"),
        ("onnxruntime", "--custom-ops=absent_package", "No module named"),
        ("onnxruntime:Foo", "--plugin=absent_package", "No module named"),
        (AZURE, "no_such_option=1", "no setting no_such_option"),
    ],
)
def test_unknown_settings_are_refused(name, flag, said):
    with pytest.raises(ot.OnnxToolError, match=said):
        ot.backend(name, flags=flag)


def test_known_settings_are_taken_and_others_on_request():
    assert ot.check(MODEL, ot.backend("onnxruntime", flags="session.disable_prepacking=1")).ok
    assert ot.check(MODEL, ot.backend("onnxruntime", flags="my.own=1 --unchecked")).ok


def test_a_library_of_custom_ops(tmp_path, monkeypatch):
    model = parse(
        "g (string[2] x) => (string[2] y) { y = ai.onnx.contrib.StringUpper(x) }", ai_onnx_contrib=1
    )
    assert not ot.check(model, "onnxruntime").ok
    backend = ot.backend("onnxruntime", flags="--custom-ops=onnxruntime_extensions")
    assert ot.check(model, backend).ok and ot.compile(model, backend, out=tmp_path).ok
    result = ot.compare(model, backend, inputs={"x": np.array(["ab", "c"], object)})
    assert result.values("y").actual.tolist() == ["AB", "C"]


def test_the_verbose_log_of_an_older_version_tells_the_placement():
    line = "2024-01-01 10:00:00.1 [V:onnxruntime:, session_state.cc:1 VerifyEachNodeIsAssignedToAnEp] {}\n"
    said = [" Node(s) placed on [CUDAExecutionProvider]. Number of nodes: 1", "  Relu (a)"]
    said += [" Node(s) placed on [CPUExecutionProvider]. Number of nodes: 1", "  Det (b (2))"]
    kernels, _ = log.placed("".join(map(line.format, said)))
    assert [(k.kernel, k.op, k.device[:3]) for k in kernels] == [
        ("a", "Relu", "CUD"),
        ("b (2)", "Det", "CPU"),
    ]
