import numpy as np
import pytest

import onnxtool as ot
from onnxtool.core import worker
from tests.providers import directly
from tests.support import DATA, parse, target


@pytest.fixture(autouse=True)
def installed():
    target("qnn")


@pytest.mark.parametrize("name, causes", [("unet", {"attribute"}), ("swin", {"shape"})])
def test_the_rows_are_the_nodes_that_fall_back(name, causes):
    path = DATA / "field" / f"{name}.onnx"
    shapes = {name: x.shape for name, x in np.load(path.with_suffix(".npz")).items()}
    left, pieces, _ = worker.call(directly, "qnn", str(path), shapes).value
    result = ot.check(path, "qnn", shapes=shapes)
    table = result.placement
    assert left and set(table.kernel[table.left]) == set(left)
    assert result.problems.node.tolist() == table.node[table.left].tolist()
    assert set(result.problems.op) <= {"Pad", "Reshape", "Transpose"}  # and not the MatMul that they feed
    assert set(result.problems.stage) == {"placement"} and set(result.problems.cause) == causes
    assert "(simulated)" in result.headline and result.headline.endswith(f"in {pieces} pieces")


def test_the_table_has_devices_pieces_and_borders():
    model = parse(
        "g (float[4] x) => (float[4] y) { a = Relu(x)\n b = Tanh(a)\n c = Erf(b)\n d = Tanh(c)\n y = Neg(d) }"
    )
    result = ot.check(model, "qnn")
    assert result.headline.endswith("4 of 5 nodes (80%) on the device, in 2 pieces")
    table = result.placement
    assert table.left.tolist() == [False, False, True, False, False]
    assert table.piece.fillna(0).tolist() == [1, 1, 0, 2, 2]
    assert table.border.tolist() == [False, True, True, True, False]
    assert "Erf" in table.reason[2] and result.to_dict()["placement"][2]["piece"] is None


def test_a_node_with_two_reasons_to_fall_back_has_a_cause():
    model = parse(
        "g (bool[1,2] x) => (bool[1,1,1,2] y) <int64[1,1,1,2,2] at = {0, 0, 0, 1}> { y = GatherND(x, at) }"
    )
    (row,) = ot.check(model, "qnn").findings
    assert row.cause == "dtype" and "bool in 5-D; float32 in 4-D" in row.message


def test_a_node_in_a_branch_takes_the_branch_with_it():
    model = parse(
        """g (float[4] x, bool c) => (float[4] y) { a = Relu(x)\n y = If(c) <
            then_branch = t () => (float[4] r) { r = Erf(a) },
            else_branch = e () => (float[4] s) { s = Tanh(a) }> }"""
    )
    rows = {row.op: row for row in ot.check(model, "qnn").findings}
    assert rows["Erf"].cause == "op" and "inside it" in rows["If"].message
    assert "with the If" in rows["Tanh"].message


def test_open_sizes_are_one_problem_and_the_run_is_on_the_device():
    model = parse("g (float[batch,4] x) => (float[batch,4] y) { a = Tanh(x)\n y = Add(a, x) }")
    for verb in (ot.check, ot.compile):
        (row,) = verb(model, "qnn").findings
        assert (row.node, row.stage, row.cause) == (None, "placement", "shape") and "batch" in row.message
    x = np.full((3, 4), 0.123456, np.float32)
    result = ot.compare(model, "qnn", inputs={"x": x})
    assert len(result.findings) == 1 and "at batch=3, every node on the device" in result.headline
    assert not np.allclose(*result.values("y"), rtol=1e-5)  # which the CPU's would be
    assert ot.check(model, "qnn", shapes={"batch": 3}).ok


def test_quantizing_the_ends_on_the_cpu_is_only_a_note():
    model = parse(
        """g (float[1,4] x) => (float[1,4] y) <float s = {0.1}, uint8 z = {128}> {
            q = QuantizeLinear(x, s, z)\n d = DequantizeLinear(q, s, z)\n t = Abs(d)
            r = QuantizeLinear(t, s, z)\n y = DequantizeLinear(r, s, z) }"""
    )
    result = ot.check(model, "qnn")
    assert result.ok and "QuantizeLinear" in result.notes[0]
    assert not ot.check(model, ot.backend("qnn", flags="offload_graph_io_quantization=0")).notes


def test_a_bias_that_the_cpu_dequantizes_is_a_fallback_and_is_mended():
    model = parse(
        """g (float[1,4] x) => (float[1,4] y) <int32[4] b = {1,2,3,4}, float[4] s = {1,2,1,2}> {
            d = DequantizeLinear <axis = 0> (b, s)\n y = Add(x, d) }"""
    )
    assert ot.check(model, "qnn").problems["op"].tolist() == ["DequantizeLinear"]
    assert ot.fix(model, "qnn").ok


def test_compile_writes_the_context_binary(tmp_path):
    result = ot.compile(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), "qnn:SM8750", out=tmp_path)
    assert result.ok and "qnn:SM8750" in result.headline
    assert sorted(path.name for path in result.files) == ["g_ctx.onnx", "g_ctx_qnn.bin"]


@pytest.mark.parametrize(
    "name, flags",
    [("qnn:SM9999", ()), ("qnn:999", ()), ("qnn:0", ()), ("qnn", "htp_mode=burst"), ("qnn", "htp_arch=99")],
)
def test_an_unknown_chip_or_option_is_refused(name, flags):
    with pytest.raises(ot.OnnxToolError, match=r"qnn:SM8550|no setting htp_mode|architecture: 99"):
        ot.backend(name, flags=flags)


def test_fix_brings_a_model_onto_the_device_in_one_piece(tmp_path):
    path = DATA / "field" / "unet.onnx"
    result = ot.fix(path, "qnn", inputs=path.with_suffix(".npz"))
    assert result.ok and result.headline.endswith("at batch=2 only")
    left, pieces, _ = worker.call(directly, "qnn", str(result.save(tmp_path / "fixed.onnx"))).value
    assert (left, pieces) == ([], 1)


def test_scores_that_tie_in_float16_are_chosen_before_their_sigmoid():
    text = """g (float[1,8] x) => (float[1,2] y) <int64[1] k = {2}, float[8] box = {1, 2, 3, 4, 5, 6, 7, 8}>
        { p = Sigmoid(x)\n score, best = TopK(p, k)\n b = Gather(box, best)\n y = Mul(b, score) }"""
    result = ot.fix(parse(text), "qnn", inputs={"x": [[9.0, 0, 9.2, 1, 10, 2, 9.6, 9.4]]})
    assert result.ok and list(result.steps["rule"]) == ["choose_before_squashing"]
