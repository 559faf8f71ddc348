import pytest

import onnxtool as ot
from tests.support import DATA, parse

TABLES = DATA / "op_tables"


def node(call, x="1,1,9,9", more="", stored="", opset=18):
    """A model of one node, whose output is left for inference."""
    model = parse(
        f"g (float[{x}] x{more}) => (float y) <{stored}> {{ y = {call} }}".replace("<> ", ""), opset=opset
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def conv(attributes="", x="1,1,9,9", w="1,1,3,3"):
    return node(f"Conv{attributes}(x, w)", x, f", float[{w}] w")


CONV, CONV_3D = conv(), conv(x="1,1,3,3,3", w="1,1,1,1,1")
STORED_CONV = node("Conv(x, w, b)", stored="float[1,1,1,1] w = {1}, float[1] b = {0}")
RELU, RELU_5D, RELU_OPEN = node("Relu(x)"), node("Relu(x)", "1,1,1,1,2"), node("Relu(x)", "n,1,2,2")
SCALES = "float[4] s = {1, 1, 2, 2}"
NEAREST, CUBIC = (
    node('Resize(x, "", s)', stored=SCALES),
    node('Resize<mode="cubic">(x, "", s)', stored=SCALES),
)
BOUNDS = "int64[1] a = {0}, int64[1] b = {1}"
SLICE = node("Slice(x, a, b)", stored=BOUNDS)
CASES = [
    (
        "shape",
        CONV,
        CONV_3D,
        ["2D only", "Only 1D/2D Conv is supported.", "4D input", "2-D convolutions only"],
    ),
    ("shape", STORED_CONV, CONV_3D, ["rank 4", "input must be 4D"]),
    ("shape", RELU, RELU_5D, ["rank <= 4", "Max rank: 4", "up to 4D", "at most 4 dimensions", "rank 2-4"]),
    (
        "shape",
        RELU,
        RELU_5D,
        ["Input rank must be >=3 & <=4", "dims < 5", "rank 4 or less", "max. rank 4", "4D tensors only"],
    ),
    (
        "shape",
        RELU,
        RELU_OPEN,
        ["static shapes only", "No dynamic shapes", "Dynamic shapes: no", "batch size 1"],
    ),
    ("shape", RELU, RELU_OPEN, ["Dynamic input shapes are unsupported", "shapes must be static"]),
    (
        "shape",
        node("Unsqueeze(x, a)", "2", stored=BOUNDS),
        node("Unsqueeze(x, a)", stored=BOUNDS),
        ["rank ≤ 4", "rank 1-4"],
    ),
    (
        "constant",
        STORED_CONV,
        CONV,
        [
            "constant weights",
            "second input must be constant",
            "Weights and bias should be constant",
            "W must be an initializer",
        ],
    ),
    ("constant", SLICE, node("Slice(x, a, e)", more=", int64[1] e", stored=BOUNDS), ["constant bounds"]),
    (
        "attribute",
        CONV,
        conv(w="1,1,9,9"),
        ["kernel <= 7", "kernel size up to 7x7", "max kernel 7", "3x3 kernel only"],
    ),
    (
        "attribute",
        CONV,
        conv(w="1,1,1,3"),
        ["kernel 1x1 or 3x3", "kernel in [2, 7]", "kernel between 2 and 7"],
    ),
    (
        "attribute",
        CONV,
        conv("<strides=[1,3]>"),
        ["stride 1 or 2", "strides < 3", "stride in {1, 2}", "stride must not exceed 2"],
    ),
    (
        "attribute",
        conv("<dilations=[1,1]>"),
        conv("<dilations=[2,2]>"),
        ["no dilation", "dilations must be 1"],
    ),
    ("attribute", CONV, conv("<group=2>", "1,2,9,9", "2,1,3,3"), ["group = 1", "only group=1 is supported"]),
    (
        "attribute",
        node("Softmax<axis=3>(x)"),
        node("Softmax<axis=1>(x)"),
        ["last axis only", "axis = -1", "axis != 1", "axis >= 2"],
    ),
    ("attribute", node("Softmax(x)"), node("Softmax(x)", opset=11), ["last axis only"]),
    (
        "attribute",
        NEAREST,
        CUBIC,
        [
            "mode: nearest, linear",
            "nearest mode only",
            "nearest only",
            "mode != cubic",
            "mode=cubic is not supported",
        ],
    ),
    (
        "attribute",
        SLICE,
        node("Slice(x, a, b, a, c)", stored=BOUNDS + ", int64[1] c = {2}"),
        ["steps must be 1"],
    ),
    ("optional", CONV, STORED_CONV, ["no bias"]),
]


def predict(table, model):
    return table.predict(ot.load(model).graph)


@pytest.mark.parametrize(
    ("remark", "cause", "good", "bad"),
    [pytest.param(remark, *case, id=remark) for *case, remarks in CASES for remark in remarks],
)
def test_a_limit_is_checked_and_saved(remark, cause, good, bad, table, tmp_path):
    npu = table(f'Op,Notes\n{good.graph.node[0].op_type},"{remark}"')
    saved = ot.OpTable(npu.save(tmp_path / "npu.json"))
    assert saved.identity() == npu.identity()
    assert predict(npu, good) == predict(saved, good) == []
    (problem,) = predict(npu, bad)
    assert [problem] == predict(saved, bad)
    assert problem.cause == cause
    assert remark.rstrip(".") in problem.message


@pytest.mark.parametrize(
    "remark",
    [
        "2D only on the first core",
        "if group > 1, kernel <= 3",
        "kernel <= 7 or stride 1",
        "3D is supported",
        "dims <= 4096",
        "weights <= 4096",
        "channels <= 64",
        "auto_pad: sideways",
        "not 2D only",
        "no dilation, stride 1",
        "2D input",
    ],
)
def test_half_an_understanding_is_none(remark, table):
    (problem,) = predict(table(f'Op,Notes\nConv,"{remark}"'), CONV)
    assert problem.cause == "remark"
    assert remark in problem.message


def test_columns_and_sentences_set_limits_too(table):
    npu = ot.OpTable(TABLES / "npu_limits.csv")
    assert set(npu.ops.remark) == {""}
    assert predict(npu, RELU) == []
    assert (
        predict(npu, RELU_5D)[0].message
        == 'npu_limits limits Relu to "Max rank: 4", but its input X has rank 5.'
    )
    for text in ("Op,Supported,Dynamic shapes\nRelu,✓,✗", "Static shapes only.\nRelu"):
        assert [[p.cause for p in predict(table(text), m)] for m in (RELU, RELU_OPEN)] == [[], ["shape"]]


def test_a_limit_holds_for_the_types_of_its_row(table):
    assert predict(table("Op,Types,Notes\nRelu,int8,rank <= 4\nRelu,fp32,"), RELU_5D) == []
    assert predict(table("Op,Types,Notes\nRelu,int8,\nRelu,fp32,rank <= 4"), RELU_5D) != []


def test_a_predicate_settles_only_what_was_not_understood(table):
    def accept(node, remark):
        return node.inputs[0].shape[1] <= 1 and node.attributes["group"] == 1 if "channel" in remark else None

    npu = table("Op,Notes\nConv,2D only; few channels\nRelu,slow", accept=accept)
    assert ot.check(CONV, npu).ok
    wide = conv(x="1,2,9,9", w="1,2,3,3")
    assert [predict(npu, m)[0].cause for m in (CONV_3D, wide, RELU)] == ["shape", "remark", "remark"]
    with pytest.raises(ot.InputError, match=r"`accept` failed on y and 'slow'.*ZeroDivision"):
        predict(table("Relu,slow", accept=lambda node, remark: 1 / 0), RELU)


def test_the_identity_follows_all_that_decides(table):
    settled = {"slow": True}
    npu = table("Relu,slow", accept=lambda node, remark: settled[remark])
    before = npu.identity()
    assert before == npu.identity()
    settled["slow"] = False
    others = [table(text) for text in ("Relu,slow", "Relu", "Relu,rank <= 4", "Relu,rank <= 5")]
    assert len({before, *(each.identity() for each in (npu, *others))}) == 6


def test_a_table_of_version_1_predicts_as_it_did(tmp_path):
    old = ot.OpTable(TABLES / "vendor.v1.json")
    model = node("MatMul(x, x)")
    assert predict(old, model) == predict(ot.OpTable(old.save(tmp_path / "again.json")), model) == []
    assert [problem.cause for problem in predict(ot.OpTable(TABLES / "vendor.csv"), model)] == ["remark"]
