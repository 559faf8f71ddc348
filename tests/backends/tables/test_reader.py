"""An op passes only by a row that was wholly understood."""

import warnings

import openpyxl
import pytest

import onnxtool as ot
from onnxtool.graph.schemas import op_names
from tests.support import DATA, parse

TABLES = DATA / "op_tables"
MODEL = parse("g (float[2,2] x) => (float y) { r = Relu(x)  y = Det(r) }")


def failing(table):
    return [problem.op for problem in table.predict(ot.load(MODEL).graph)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("heading", ["NPU", "Supported"])
def test_ticks(heading, encoding, table):
    assert failing(table(f"Operator,{heading}\nRelu,✓\nDet,✗\n", encoding)) == ["Det"]


@pytest.mark.parametrize(
    "text",
    [
        "Operator,Supported\nRelu,Yes\nDet,X",
        "Operator,NPU\nRelu,O\nDet,X",
        "Operator,NPU\nRelu,x\nDet,",
        "Operator,Supported\nRelu,Yes\nDet,Yes (CPU only)",
        "Operator,Supported\nRelu,Yes\nDet,next quarter",
        "Operator,Status\nRelu,Done\nDet,In review",
        "Operator,Notes\nRelu,\nDet,Not supported on this device",
        "Operator,Notes\nRelu,-\nDet,ask your sales contact",
        "Operator,Runs on\nRelu,NPU\nDet,CPU",
        "Operator,Executed by\nRelu,NPU\nDet,Host",
        "Operator,Framework\nRelu,ONNX\nRelu,Caffe\nDet,TensorFlow",
        "Operator,CPU fallback\nRelu,no\nDet,yes",
        "Operator,Description\nRelu,Rectifier\nDet,Determinant (runs on the host)",
        "Operator,Anything\nRelu,\nDet,whatever",
        "Operator,Types\nRelu,fp32\nPlanned,\nDet,fp32",
        "Operator,Types,,\n,FP32,INT8\nRelu,Y,Y\nDet,,",
        "ONNX op,Acme layer\nRelu,Activation\nDet,-",
        "Operator,NPU,Notes\nRelu,✓,\nDet,,\nElu,△,",
        "Operator,Notes\nRelu,\nDet 3x3,",
        "Relu\n# CPU\nDet",
        "- Det\n  - small matrices\n  - one core\n- Relu",
        "Op,Runs on\nRelu,NPU\nLinear algebra,\nDet,CPU",
        "Op,NPU\nRelu,✓\n\nMaths\nOp,NPU\nDet,X",
        "Relu\nDet - coming soon",
        "Relu\nDet (Q3)",
        "Relu\nDet,CPU",
        "Relu, Det (planned)",
        "Relu\nDet  # on the CPU",
        "Relu\nDet*",
        "Relu\n\nThe following ops will be added in a future release:\nDet",
        "Relu\n\nWishlist\nDet",
        "Relu\nNot supported:\nMaths:\nDet",
        "Relu\n# coming soon\nDet",
        "# Supported\n- Relu\n# Roadmap\n- Det",
        "# Acme\n## Supported\n- Relu\n## Ideas\n- Det",
        "# Acme\n- Relu\n\n**Under review**\n\n- Det",
        "# Acme\n- Relu\n\nThese are left to the host processor.\n\n- Det",
        "# Acme\n## ONNX\n- Relu\n## TensorFlow Lite\n- Det",
        "## Ops\n- Relu\n- Det\n## Limitations\n- Det: square matrices of 3",
        "## Supported ops\n- Relu\n## Other ops\n- Det",
        "- Relu\n- [ ] Det\n- ~~Det~~",
        "# Acme\n- ✅ Relu\n- ❌ Det",
        "# Acme\n## Supported\n- Relu\n## Limitations\n- Det",
        "# Acme CPU and NPU\n- Relu\n## CPU\n- Det",
        "Op,Supported\nRelu,Y\nDet,v2",
        "Op,Since SDK\nRelu,1.0\nDet,2027 Q3",
        "Op,Parameters\nRelu,\nDet,3x3",
        "Op,Opset\nRelu,6+\nDet,-",
        "ONNX op,Acme layer\nRelu,Activation\nDet,TBD",
    ],
)
def test_what_is_not_plainly_supported_does_not_pass(text, table):
    with warnings.catch_warnings(action="ignore"):
        npu = table(text, file="npu.md" if "\n- " in text else "npu.txt")
    assert failing(npu) == ["Det"]
    assert "Det" not in set(npu.ops.op[npu.ops.supported])


@pytest.mark.parametrize(
    ("text", "quoted"),
    [
        ("Op,Supported\nRelu,Y\nDet,Partial", "Partial"),
        ("Op,Supported\nRelu,Y\nDet,Y [EXPERIMENTAL]", "EXPERIMENTAL"),
        ("Op,Types\nRelu,fp32\nDet,fp32 (slow)", "slow"),
        ("Op,Supported\nRelu,Y\nDet,Y\nDet,N", "line 4 lists it as not supported"),
        ("Op,Types,Notes\nRelu,,\nDet,fp32,\n,,small ones", "small ones"),
        ("|Op|NPU|\n|-|-|\n|Relu|✓|\n|Det|✓<sup>1</sup>|\n\n<sup>1</sup> With firmware 3", "With firmware 3"),
    ],
)
def test_a_reservation_is_quoted(text, quoted, table):
    (problem,) = ot.check(MODEL, table(text)).findings
    assert (problem.op, problem.cause) == ("Det", "remark")
    assert f'"{quoted}"' in problem.message


@pytest.mark.parametrize(
    "text",
    [
        "# Acme NPU\n## Activation functions\n- Relu\n## Linear algebra\n- Det",
        "Acme NPU, release 2\n\n# asked for by the vision team\nRelu\n# since May\nDet  # determinant",
        "No.,Category,Operator,Description,Notes\n1,Activation,Relu,Rectifier,None\n2,Maths,Det,,N/A",
        "Op,NPU\nRelu,x\nDet,X",
        "OPERATOR,SUPPORTED,MAX RANK\nRelu,YES,4\nDet,YES,2",
        "Op,Opset,\n,Min,Max\nRelu,6,21\nDet,11,",
        "Op,Types,Supported\nRelu,fp32,yes\nRelu,int8,no\nDet,,yes",
        "Op,Runs on\nRelu,NPU\nRelu,CPU\nDet,NPU/CPU",
    ],
)
def test_what_limits_nothing_is_no_remark(text, table):
    assert failing(table(text, file="npu.md" if "\n- " in text else "npu.txt")) == []


@pytest.mark.parametrize(
    ("column", "good", "bad", "message"),
    [
        ("opset", "6+", "Jul-13", "turned it into a date"),
        ("opset", "6+", "17-11", "ends before it starts"),
        ("types", "fp32", "flaot32", "Did you mean 'float32'"),
        ("supported", "yes", "maybe", "write yes or no"),
    ],
)
def test_a_bad_cell_costs_its_row(column, good, bad, message, table):
    with pytest.warns(UserWarning, match=f"line 3.*{message}"):
        assert failing(table(f"op,{column}\nRelu,{good}\nDet,{bad}")) == ["Det"]


@pytest.mark.parametrize("case", [str, str.lower, str.upper])
@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("", "{}"),
        ("", "- {}"),
        ("", "\n{}"),
        ("", "{} 6+"),
        ("", "{} fp32"),
        ("", "{},6+,fp32"),
        ("", "{}: static shapes only"),
        ("Op,Notes", "{},"),
        ("|Op|Supported|\n|-|-|", "|{}|yes|"),
    ],
)
def test_no_op_is_taken_for_a_word(heading, row, case, table):
    ops = table("\n".join([heading, *(row.format(case(op)) for op in op_names())])).ops
    assert list(ops.op[ops.supported & (ops.remark == "")]) == op_names()


def test_a_rule_in_the_prose_is_quoted(table):
    npu = table("# Acme\n\nAll operators require int8 inputs.\n\n- Relu\n- Det", file="npu.md")
    assert "also says: All operators require int8 inputs." in ot.check(MODEL, npu).notes[0]


def test_the_tables_of_other_frameworks_are_left_out():
    ops = ot.OpTable(TABLES / "other_frameworks.md").ops
    assert dict(zip(ops.op, ops.supported, strict=True)) == {"Add": True, "Mean": False, "Relu": True}
    assert set(ops.remark) == {""}


def test_a_section_or_a_device_can_be_chosen(table):
    page = "# Kernels\n## Ops of the NPU\n|Op|Opset|\n|-|-|\n|Relu|6+|\n## Ops of the DSP\n- Det"
    assert failing(table(page, section="npu")) == ["Det"]
    assert failing(table(page, section=["NPU", "DSP"])) == []
    assert failing(table("Op,Runs on\nRelu,NPU\nDet,DSP", column="DSP")) == ["Relu"]
    for section in ("GPU", "Ops"):
        with pytest.raises(ot.InputError, match=r"no single section.*Ops of the NPU"):
            table(page, section=section)


def test_only_the_types_of_the_data_count(table):
    npu = table("|Op|Types|\n|-|-|\n|Gather|**T** = tensor(float)<br/> **Tind** = tensor(int64)|")
    assert list(npu.ops.types) == ["float32"]


def test_the_types_of_outputs_admit_no_inputs(table):
    assert failing(table("Op,Input types,Output types\nRelu,fp32,fp32\nDet,int8,fp32")) == ["Det"]


def test_an_empty_formatted_cell_is_not_read(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Operator", "Supported"], ["Relu", "yes"]):
        book.active.append(row)
    book.active["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(tmp_path / "npu.xlsx")
    assert failing(ot.OpTable(tmp_path / "npu.xlsx")) == ["Det"]
