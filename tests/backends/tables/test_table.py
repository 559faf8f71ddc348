import json

import openpyxl
import pytest

import onnxtool as ot
from onnxtool.backends.tables.cells import opsets_of
from tests.support import DATA, parse

TABLES = DATA / "op_tables"
VENDOR = [
    ["Add", True, "7, 13, 14", "float32"],
    ["Conv", True, "11-17", "float16, float32"],
    ["Det", False, "", ""],
    ["MatMul", True, "13-21", "float32"],
    ["Relu", True, "6+", "float32, int8"],
]


def rows(table):
    return table.ops[["op", "supported", "opsets", "types"]].values.tolist()


def faults(model, table):
    return ot.check(model, table).problems[["op", "cause"]].values.tolist()


@pytest.mark.parametrize("name", ["vendor.csv", "vendor.md", "vendor.v1.json"])
def test_the_forms_of_one_table_read_alike(name):
    assert rows(ot.OpTable(TABLES / name)) == VENDOR


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_spreadsheets_export(encoding, table):
    text = (
        "sep=;\r\nAcme NPU – Übersicht;;;\r\n;;;\r\nNo.;ONNX operator;Min opset;Max opset;FP32;INT8\r\n"
        "1; CONV ;11,0;17;✓;\r\n2;relu;6;;Y;Y\r\n3;Det;;;N;N\r\n;;;\r\n"
    ).replace("✓", "Y")
    assert rows(table(text, encoding)) == [
        ["Conv", True, "11-17", "float32"],
        ["Det", False, "", ""],
        ["Relu", True, "6+", "float32, int8"],
    ]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Supported operators"], [], ["Op", "Since", "Until"], ["Conv", 11, 17.0], ["Relu", 6]):
        book.active.append(row)
    book.save(tmp_path / "npu.xlsx")
    assert rows(ot.OpTable(tmp_path / "npu.xlsx")) == [["Conv", True, "11-17", ""], ["Relu", True, "6+", ""]]


@pytest.mark.parametrize(
    "text",
    [
        "Conv\nLeakyRelu\nMax\n",
        "# ops\n\nconv  # 2D only\nLEAKY_RELU\nonnx::Max",
        "Supported operators:\n- `Conv`\n- Leaky Relu\n- ai.onnx.Max\n",
        "1. Conv\n2. LeakyRelu\n3. Max\n",
        "Conv, LeakyRelu,\nMax",
        "Conv LeakyRelu Max",
        "```text\nConv\nLeakyRelu\nMax\n```",
        ",Values\nop,notes\nConv,\nLeakyRelu,\nMax,",
        "Supported:\nConv\nLeakyRelu\nMax\nNot supported:\nDet",
        "## Unsupported ops\n### Maths\n- Det\n## Ops\n- Conv\n- LeakyRelu\n- Max",
        "op\nConv\nLeakyRelu\nMax",
        "Conv\nLeakyRelu\nMax\n\nThe following operators are not supported:\nDet",
        "# dynamic shapes are not supported\nConv\nLeakyRelu\nMax\nAnything else is unsupported.",
        "Supported: Conv, LeakyRelu\nUnsupported: Det, Einsum\nMaths: Max",
        "## 1. Ops\n- [x] Conv\n- LeakyRelu\n- Max\n## 2. Unsupported ops (CPU)\n- Det\n## Planned\n- Elu",
        "Supported,Unsupported\nConv,Det\nLeakyRelu,Elu\nMax,",
        "- Conv\n- Max\n\n| Op | Notes |\n|-|-|\n| [LeakyRelu][12] | |\n<!--\n| Det | |\n-->",
        "Conv (2D only)\nLeakyRelu - alpha >= 0\nMax rank <= 4",
        'Category,Operators\nLayers,Conv\nActivations,"LeakyRelu, Max"',
        "| Conv | LeakyRelu |\n|---|---|\n| Max | |",
    ],
)
def test_lists_of_names(text, table):
    assert rows(table(text)) == [[op, True, "", ""] for op in ("Conv", "LeakyRelu", "Max")]


@pytest.mark.parametrize(
    "text",
    [
        "| Operators | Remarks |\n|-|-|\n| Conv | no dilation |\n| Det | Not Supported |",
        "|Op|Status|\n|-|-|\n|Conv|:white_check_mark:|\n|Det|:x:|\n\n|Mark|Meaning|\n|-|-|\n|x|never|",
        "op,status\nConv,⚠️\nDet,Not implemented",
        "op,unsupported\nConv,no\nDet,yes",
        "op,runs on\nConv,NPU\nDet,CPU fallback",
        "Operator;Unterstützt\nConv;Ja\nDet;Nein",
        "算子,是否支持\nConv,支持\nDet,不支持",
        "Op,Supported,Op,Supported\nConv,Y,Det,N",
        "Op     Supported\n----   ---------\nConv   Yes\nDet    No",
        "Conv\nDet  # not supported",
    ],
)
def test_ways_of_saying_no(text, table):
    assert rows(table(text)) == [["Conv", True, "", ""], ["Det", False, "", ""]]


@pytest.mark.parametrize(
    ("text", "opsets"),
    [
        ("Op,Opset 11,Opset 12,Opset 13\nAbs,Y,Y,N\nDet,N,-,", ["11-12", ""]),
        ("| Op | WebGL |\n|-|-|\n| Abs | [6-12](a), [13+](b) |\n| Det | |", ["6-12, 13+", ""]),
        ("Op;Opset\nAbs;ai.onnx(6-12,13+)\nDet;none", ["6-12, 13+", ""]),
        ("Op,Opset,Types\nAbs,14+,fp32\n,11,fp16\n,,int8\nDet,none,", ["14+", "11-13", "11-13", ""]),
    ],
)
def test_ways_of_giving_opsets(text, opsets, table):
    ops = table(text).ops
    assert (list(ops.opsets), list(ops.op[~ops.supported])) == (opsets, ["Det"])


@pytest.mark.parametrize(
    "text",
    [
        "Op,Types\nConv,int8/16 (per-tensor)",
        "Op,Types\nConv,qint8 or Int 16 (no fp16)",
        "Op,Types,Unsupported types\nConv,int8 int16 fp16,fp16",
    ],
)
def test_ways_of_giving_types(text, table):
    assert rows(table(text)) == [["Conv", True, "", "int16, int8"]]


def test_a_row_across_the_table_gives_the_domain(table):
    text = "| Op | Opset |\n|-|-|\n| Abs | 6+ |\n| **Operator Domain:** *com.microsoft* | |\n| Gelu | 1+ |"
    assert list(table(text).ops.domain) == ["", "com.microsoft"]


def test_a_sheet_of_unsupported_ops_is_left_out(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Conv"], ["Not supported:"], ["Elu"]):
        book.active.append(row)
    book.create_sheet("Unsupported ops").append(["Det"])
    book.save(tmp_path / "npu.xlsx")
    assert list(ot.OpTable(tmp_path / "npu.xlsx").ops.op) == ["Conv"]


@pytest.mark.parametrize(
    "text",
    [
        "Conv 11-17 fp32",
        "Conv: opset 11 to 17, float",
        "Conv,11,17,float32",
        "Conv\t11..17\tF32",
        "Conv (11-17) f32",
    ],
)
def test_a_row_without_a_heading(text, table):
    assert rows(table(text)) == [["Conv", True, "11-17", "float32"]]


@pytest.mark.parametrize(
    ("cell", "spans"),
    [
        ("<13", ((1, 12),)),
        ("up to 12", ((1, 12),)),
        ("[6, 12]", ((6, 12),)),
        ("9 and later", ((9, None),)),
        ("1-6, 11+", ((1, 6), (11, None))),
        ("7 - latest", ((7, None),)),
        ("all", ()),
    ],
)
def test_opsets(cell, spans):
    assert opsets_of(cell) == spans


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no ONNX op"),
        ("# Roadmap\nDet", "names no ONNX op as supported"),
        ("op,runs on\nConv,NPU\nDet,DSP", "names dsp, npu.*column='dsp'"),
        ("NPU ops:\nConv\nDSP ops:\nDet", "several titles.*section='NPU ops:'"),
        ("Blocklist:\nConv\nDet", "may rule them out"),
        ("All ops are supported except:\nDet", "names no ONNX op as supported"),
        ("op,Broken\nConv,no\nDet,yes", "not clear what a yes under 'Broken' means"),
        ("op,CPU,NPU\nConv,Y,", "several columns"),
        ("op,NPU types,GPU types\nConv,int8,fp32", "several columns"),
        ("op,CPU,NPU\nConv,Y,N", "several columns.*column='CPU'"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(text, message, table):
    with pytest.raises(ot.InputError, match=message):
        table(text)


def test_a_column_can_be_chosen(table):
    assert rows(table("op,CPU,NPU\nConv,Y,N", column="npu")) == [["Conv", False, "", ""]]


def test_an_unknown_name_is_reported_with_the_nearest_match(table):
    with pytest.warns(UserWarning, match=r"line 2: ONNX has no op 'Sofmax'. Did you mean 'Softmax'\?"):
        npu = table("Relu\nSofmax\n")
    result = ot.check(parse("g (float[2] x) => (float[2] y) { y = Softmax(x) }"), npu)
    assert "Did you mean 'Softmax'?" in result.notes[0]
    assert "'Sofmax'" in result.problems.message[0]


def test_op_opset_and_type_are_judged_in_bodies_and_functions_too():
    model = parse(
        """g (float[1,1,2,2] x, double[2] d, bool c) => (float[1,1,2,2] y, double[2] e, float[1,1] z) {
            y = Conv(x, x)
            twice = Add(x, x)
            e = local.F(d)
            z = If(c) <
                then_branch = a () => (float[1,1] p) { p = Det(twice) },
                else_branch = b () => (float[1,1] q) { q = Constant<value = float[1,1] {1}>() }
            >
        }
        <domain: "local", opset_import: ["": 18]> F (i) => (o) { o = Neg(i) }""",
        local=1,
    )
    model.graph.node.add(op_type="Relu", input=["d"], output=["r"])
    result = ot.check(model, str(TABLES / "vendor.csv"))
    assert set(result.problems.evidence) == {"table"}
    assert dict(zip(result.problems.op, result.problems.cause, strict=True)) == {
        "Conv": "opset",
        "If": "op",
        "Relu": "dtype",
        "Neg": "op",
        "Det": "op",
    }


def test_indices_and_conditions_are_not_held_to_the_listed_types(table):
    model = parse(
        """g (float[2] x, int64[1] i) => (float[1] y, int32[1] z) {
            same = Equal(x, x)  w = Where(same, x, x)  y = Gather(w, i)  z = Cast<to = 6>(y)
        }"""
    )
    assert faults(model, table("Equal fp32\nWhere fp32\nGather fp32\nCast fp32")) == [["Cast", "dtype"]]


def test_a_domain_counts(table):
    model = parse(
        "g (float[2] x) => (float[2] z) { y = com.microsoft.Gelu(x)  z = Gelu(y) }", opset=20, com_microsoft=1
    )
    assert list(ot.check(model, table("Gelu")).problems.node) == [0]
    assert list(ot.check(model, table("op,domain\ngelu,com.microsoft")).problems.node) == [1]


def test_a_table_does_not_compile():
    with pytest.raises(ot.BackendError, match="not a compiler"):
        ot.compile(ot.samples.load("fusion"), TABLES / "names.txt")


def test_a_newer_stored_table_is_refused(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(ot.InputError, match="newer onnxtool"):
        ot.OpTable(tmp_path / "t.json")


def test_a_backend_measures_its_own_table(tmp_path):
    def model(op, dtype):
        return parse(f"g ({dtype}[1,1,2,2] x) => ({dtype}[1,1,?,?] y) {{ y = {op} }}")

    tried = [model(op, dtype) for op in ("Conv(x, x)", "Neg(x)") for dtype in ("float", "double")]
    measured = ot.OpTable(ot.OpTable.measure("onnxruntime", tried).save(tmp_path / "ort.json"))
    unseen = parse("g (double[1,1,3] x) => (double[1,1,1] z) { y = Neg(x)  z = Conv(y, y) }")
    assert faults(unseen, measured) == faults(unseen, "onnxruntime") == [["Conv", "dtype"]]
    assert measured.version() == ot.check(tried[0], "onnxruntime").version


def test_published_remarks_hold_for_the_ops_that_were_not_measured(table):
    neg, relu = (parse(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}") for op in ("Neg", "Relu"))
    measured = ot.OpTable.measure("onnxruntime", [neg], published=table("Neg,slow\nRelu,slow"))
    assert (faults(neg, measured), faults(relu, measured)) == ([], [["Relu", "remark"]])
