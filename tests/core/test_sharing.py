import numpy as np
import pytest
from onnx import helper, numpy_helper, parser

import onnxtool as ot
from onnxtool.core.problems import Problem
from onnxtool.core.sharing import without_paths


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Load model from /home/ann/models/net.onnx failed: a/b", "Load model from net.onnx failed: a/b"),
        ('File "/projects/x/train.py", line 7', 'File "train.py", line 7'),
        ("/onnxruntime_src/core/graph.cc:12 /Users/ann/My Models/v2", "graph.cc:12 v2"),
        (r"C:\Users\Ann Lee\net.onnx and 'D:\\work\\a.bin'", "net.onnx and 'a.bin'"),
        (r"\\server\share\net.onnx, file:///srv/a/b.xml, C:/models/c", "net.onnx, b.xml, c"),
        (r"in /home/ann or C:\Users\ann", "in ~ or ~"),
        ("cc -I/opt/ann/include --out=/tmp/x/y", "cc -Iinclude --out=y"),
    ],
)
def test_only_the_last_name_of_a_path_is_left(text, left):
    assert without_paths(text) == left


@pytest.mark.parametrize(
    "text",
    [
        "/encoder/layer.0/attention/Add_output_0",
        "/net/0/Conv and /data/fc.weight",
        "https://example.org/home/a/model.onnx hf://owner/repo/model.onnx",
        "vision/resnet/model.onnx ./a/b.py 1/2 </g></text>",
        r"a\\nb \x00",
    ],
)
def test_names_and_addresses_stay(text):
    assert without_paths(text) == text


def telling_model(folder):
    model = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 19, "own": 1]>
        g (float[4] x) => (float[4] y) {{
            a = own.Twice(x)
            b = own.Look<table = "{folder}/words.txt">(a)
            y = Add(b, W)
        }}
        <domain: "own", opset_import: ["": 19]> Twice (p) => (q) {{ q = Add(p, p) }}""")
    graph = model.graph
    graph.name = f"{folder}/export.py"
    graph.node[2].name = f"{folder}/layers/add"
    graph.initializer.append(numpy_helper.from_array(np.ones(4, "f"), "W"))
    for part in (model, graph, *model.functions, *graph.node, *graph.initializer, *graph.input):
        part.doc_string = "SECRET"
        part.metadata_props.add(key="SECRET", value="SECRET")
    graph.node[1].attribute.append(helper.make_attribute("n", 1, doc_string="SECRET"))
    return ot.load(model)


@pytest.mark.parametrize("suffix", [".html", ".svg", ".dot"])  # a PNG is the SVG's pixels
def test_a_saved_picture_holds_nothing_private(tmp_path, suffix):
    said = "Cannot open /home/SECRET/words.txt"
    problem = Problem(stage="compile", cause="op", node=1, message=said, detail=said)
    path = telling_model("/home/SECRET").save_picture(tmp_path / f"p{suffix}", problems=[problem], boxes=50)
    text = path.read_text(encoding="utf-8")
    assert "words.txt" in text
    assert "SECRET" not in text


def test_a_diff_page_holds_nothing_private(tmp_path):
    changes = ot.diff(telling_model("/home/SECRET"), telling_model("/mnt/SECRET"))
    text = changes.save(tmp_path / "d.html").read_text(encoding="utf-8")
    assert "words.txt" in text
    assert "SECRET" not in text


def test_the_reports_of_a_sweep_hold_no_path(tmp_path):
    result = ot.sweep(
        [tmp_path / "SECRET" / "gone.onnx", ot.samples.load("classifier")], out=tmp_path / "out"
    )
    assert "SECRET" in result.models.error[0]
    for path in result.files:
        assert str(tmp_path) not in path.read_text(encoding="utf-8")


@pytest.mark.parametrize("channels", [1, 16])  # a large weight stays in its file until it is written
def test_a_bug_report_holds_no_remarks_of_weights_or_attributes(tmp_path, channels):
    model = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 19]>
        g (double[1,{channels},4,4] x) => (double[1,{channels},2,2] y) {{ y = Conv<group = 1>(x, W) }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((channels, channels, 3, 3)), "W"))
    model.graph.node[0].attribute[0].doc_string = "SECRET"
    for part in (model, *model.graph.initializer):
        part.doc_string = "SECRET"
        part.metadata_props.add(key="k", value="SECRET")
    written = ot.reduce(model, "onnxruntime", out=tmp_path).files
    assert written
    assert not [path.name for path in written if b"SECRET" in path.read_bytes()]
