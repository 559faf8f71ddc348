import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import onnxtool as ot
from onnxtool.cli.main import main
from onnxtool.core.process import Outcome
from onnxtool.draw import facts, layout, search
from onnxtool.draw.overlay import Overlay, Scale, short_number
from onnxtool.draw.rows import table_data
from onnxtool.draw.view import View
from tests.ir import convnet
from tests.support import CASES, cases, parse

HOSTILE = ['<script>alert("x")</script>', "a\\", "&amp; \\N {a|b}", "</text>\x00\uffff", "<b>"]


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def hostile_model():
    model = parse(
        "g (float[1] x) => (float[1] y) { a = Relu(x) b = Relu(a) c = Relu(b) d = Relu(c) y = Relu(d) }"
    )
    for node, text in zip(model.graph.node, HOSTILE, strict=True):
        node.op_type, node.name = text, f"{HOSTILE[1]}<i>/{text.replace('/', '')}"
    return ot.load(model)


def test_constants_are_lines_in_their_consumer():
    model = parse(
        """g (float[n,2] x) => (float[n,5] z) <float[2,5] w = {1,2,3,4,5,6,7,8,9,10}> {
            two = Constant<value_float = 2.0>()  y = MatMul(x, w)  z = Pow(y, two) }"""
    )
    words = texts(ot.load(model).svg())
    assert "Constant" not in words
    assert " ".join(words).count("MatMul B 2×5 Pow Y = 2") == 1
    assert (words.count("n×5"), texts(ot.load(model).svg(shapes=True)).count("n×5")) == (1, 2)


def test_a_size_that_the_exporter_named_is_drawn_as_unknown():
    model = parse("g (float[n, 3] x) => (float[Negy_dim_0, 3] y) { y = Neg(x) }")
    assert "?×3" in texts(ot.load(model).svg())


def test_the_constants_of_an_ir_layer_are_named_by_their_role():
    words = " ".join(texts(ot.load(convnet()).svg()))
    assert "kernel " in words and "axes = [2, 3]" in words


def test_a_problem_is_drawn_with_its_reason_even_on_a_constant(minilm):
    model = ot.load(minilm)
    constant = next(n for n in model.graph.nodes if n.is_constant and "layer.3" in n.name)
    table = pd.DataFrame({"node": [constant.id, None], "message": ["Too grand.", "Of the whole model."]})
    assert "Too grand." in texts(model.svg(problems=table))
    view = View(model.graph)
    view.mark(table)
    picture = view.picture()
    assert [picture.cards[box].title for box, look in picture.looks.items() if look.problems] == ["layer.3"]
    with pytest.raises(ot.InputError, match="another model's"):
        ot.samples.load("denoiser").svg(problems=table)


@pytest.mark.parametrize(
    "file",
    [case["file"] for case in cases()][::3]
    + [f"reader/{name}.onnx" for name in ("cycle", "odd_names", "unsorted_nodes", "missing_external_data")],
)
def test_damaged_and_unusual_models_draw(file):
    model = ot.load(CASES / file)
    assert {node.op for node in model.graph.nodes} - {"Constant"} <= set(texts(model.svg()))


def test_markup_in_names_stays_text(tmp_path):
    model = hostile_model()
    for svg in (model.svg(), model.graphviz()._repr_mimebundle_()["image/svg+xml"]):
        assert {*HOSTILE[:3], "<b>", "a\\<i>"} <= set(texts(svg))
    page = model.save_picture(tmp_path / "page.html").read_text()
    assert page.count("<script") == 2


def test_show_prints_text_or_writes_each_format(tmp_path, capsys):
    source = str(ot.samples.path("denoiser"))
    assert main(["show", source]) == 0
    assert capsys.readouterr().out == ot.load(source).text() + "\n"
    for suffix, start in {"svg": b"<svg", "PNG": b"\x89PNG", "dot": b"digraph", "html": b"<!doctype"}.items():
        assert main(["show", source, "-o", str(tmp_path / f"x.{suffix}")]) == 0
        assert (tmp_path / f"x.{suffix}").read_bytes().startswith(start)
    assert main(["show", source, "-o", str(tmp_path / "x.gif")]) == 2
    assert ".svg" in capsys.readouterr().err
    assert main(["show", source, "-o", str(tmp_path / "x.svg"), "-b", "onnxruntime"]) == 1
    assert "float64" in capsys.readouterr().err
    assert "ot-bad" in (tmp_path / "x.svg").read_text()


def test_show_imports_neither_pandas_nor_graphviz(tmp_path):
    words = ["show", str(CASES / "ort_conv_float64.onnx"), "-o", str(tmp_path / "x.svg")]
    code = "import sys; from onnxtool.cli.main import main; main(); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code, *words], capture_output=True, text=True
    ).stdout.split()
    assert "onnxtool.draw.svg" in modules
    assert not {"pandas", "pygraphviz", "sympy"} & set(modules)


def test_a_slow_layout_is_tried_again_with_less_effort_and_then_refused(monkeypatch):
    real = layout.worker.call

    def only_straight_lines(function, dot, **options):
        return real(function, dot, **options) if "splines=line" in dot else Outcome("timeout")

    monkeypatch.setattr(layout.worker, "call", only_straight_lines)
    assert layout.lay_out(layout.box("only", 72, 36)).places["only"][2:] == (72, 36)
    monkeypatch.setattr(layout.worker, "call", lambda *_, **__: Outcome("timeout", message="too slow"))
    with pytest.raises(ot.OnnxToolError, match="too slow"):
        layout.lay_out(layout.box("other", 72, 36))


def test_search_by_name_op_tensor_and_pattern(minilm):
    finder = search.Search(ot.load(minilm).graph)
    assert len(finder.find("op:softmax")) == 6
    assert len(finder.find("LAYER.2/")) == 101
    assert [node.op for node in finder.find("word_embeddings.weight")] == ["Gather"]
    assert [node.op for node in finder.find("last_hidden_state")] == ["Add"]
    assert len(finder.find(r"re:layer\.[01]/.*Softmax$")) == len(finder.find("layer.[01].*Softmax")) == 2
    with pytest.raises(ot.InputError, match="regular expression"):
        finder.find("re:(")


def test_a_pattern_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(search, "REGEX_SECONDS", 0.2)
    model = parse(f"g (float[1] x) => (float[1] {'a' * 60}) {{ {'a' * 60} = Relu(x) }}")
    with pytest.raises(ot.InputError, match="no answer"):
        search.Search(ot.load(model).graph).find("re:(a|aa)+b")


def test_overlays_take_ids_names_numbers_and_categories():
    graph = ot.samples.load("denoiser").graph
    first, second = graph.nodes[:2]
    assert Overlay(graph, pd.Series([1, 2, None]), "", "sum").number(graph.nodes) == 3
    assert Overlay(graph, {first.name: 1.5, second.name: np.inf}, "").number(graph.nodes) == np.inf
    assert list(Overlay(graph, {0: True, 1: False}, "").tones) == ["False", "True"]
    for wrong in ({99: 1}, {"nobody": 1}, [1, 2]):
        with pytest.raises(ot.InputError):
            Overlay(graph, wrong, "")


@given(st.lists(st.floats(allow_nan=False), min_size=1))
@example([1.7e308, -1e308])
@example([5e-324, 1.0])
def test_a_scale_is_bounded_and_in_order(numbers):
    levels = list(map(Scale(numbers).level, sorted(numbers)))
    assert levels == sorted(levels)
    assert all(0 <= level <= 1 for level in levels)


def test_short_numbers():
    assert list(map(short_number, [7, 999.9, 147456, 2.5e9, 1e-7])) == ["7", "1 k", "147 k", "2.5 G", "1e-07"]


def test_node_facts_follow_the_opset_and_the_wiring():
    graph = ot.load(parse("g (float[2] x) => (float[2] z) { y = Relu(x) z = Softmax(y) }", opset=12)).graph
    found = facts.node_facts(graph, {}, graph.nodes[1])
    assert found["doc"]["title"].startswith("Softmax-11")
    assert [(row["name"], row["value"], row["default"]) for row in found["attributes"]] == [
        ("axis", "1", True)
    ]
    assert [link["node"] for link in found["inputs"][0]["links"]] == [0]


def test_weight_statistics_leave_out_what_is_not_finite():
    found = facts.weight_facts(np.array([0, 0, 1, 3, np.nan, np.inf], np.float16))
    expected = {"min": "0", "max": "3", "mean": "1", "std": "1.225", "zeros": "33.3%", "not finite": 2}
    assert expected.items() <= found["numbers"].items()
    assert (sum(found["histogram"]), found["histogram"][0], found["histogram"][-1]) == (4, 2, 1)
    for odd in (np.zeros(0), np.array(["a"], object), np.ones(3, bool), np.array([-1e308, 1e308])):
        assert facts.weight_facts(odd)["numbers"]["elements"] == odd.size


def test_table_data_is_plain_json():
    frame = pd.DataFrame({"x": [np.nan, -np.inf], "shape": [(1, None), None]}, index=["a", "b"])
    cells = [column["cells"] for column in table_data(frame)["columns"]]
    assert cells == [["a", "b"], [None, "-Infinity"], ["1, ?", ""]]
