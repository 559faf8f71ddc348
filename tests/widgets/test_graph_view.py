import json
import re

import pandas as pd
import pytest

import onnxtool as ot
from onnxtool.graph.sizes import parse_size
from onnxtool.widgets.coloring import Coloring
from onnxtool.widgets.graph_view import GraphView
from onnxtool.widgets.table import Table
from tests.support import parse


def page_data(file):
    return json.loads(re.search(r'id="data">(.*?)</script>', file.read_text(encoding="utf-8"))[1])


def test_a_sum_with_unknown_parts_is_a_lower_bound():
    view = GraphView(ot.samples.load("transformer"))
    groups = {group.label: group.nodes for group in view.view.folding.closed()}
    costs = {groups["layer.0"][0].id: 5, groups["layer.0"][1].id: None, groups["layer.1"][0].id: 7}
    view.color(pd.Series(costs | {groups["mask"][0].id: None}, dtype="Int64"), combine="sum")
    assert sorted(re.findall(r'class="ot-ink"[^>]*>([^<]*)', view._picture["svg"])) == ["7", "?", "≥ 5"]


def test_the_next_model_starts_without_search_neighbours_or_error():
    view = GraphView(ot.samples.load("denoiser"), search="op:Conv", neighborhood=1)
    for _ in range(2):
        view._on_step(1, view.search)
    assert (view._found["place"], view._found["total"]) == (2, 3)
    view.set_state({"selected": 999})
    assert view._error
    view.show(ot.samples.load("classifier"))
    assert (view.search, view.matches, view.neighborhood, view._error) == ("", [], 0, "")


def test_a_click_on_the_selected_row_reaches_its_observers():
    table, heard = Table(pd.DataFrame({"a": [1, 2]})), []
    table.selected = 1
    table.observe(lambda change: heard.append(change.new), "selected")
    table._receive(table, {"action": "again"}, [])
    assert heard == [1]


def test_an_error_goes_with_the_users_next_action():
    view = GraphView(ot.samples.load("denoiser"))
    view.set_state({"selected": 999})
    view._receive(view, {"action": "seen"}, [])
    assert view._error
    view.set_state({"selected": 1})
    assert not view._error


def test_saved_pictures_of_the_explorer_name_backend_and_verdict(tmp_path):
    explorer = ot.explore(ot.samples.load("denoiser"), "onnxruntime")
    explorer.wait()
    explorer.graph.neighborhood = 1
    for suffix in (".svg", ".dot", ".html"):
        text = explorer.save(tmp_path / f"x{suffix}").read_text(encoding="utf-8")
        assert "does not compile on onnxruntime" in text
    assert len(page_data(tmp_path / "x.html")["graph"]["places"]) == len(explorer.model.nodes)


def test_a_picture_shows_a_fault_of_the_whole_model():
    model = ot.load(parse("g (float[1] x) => (float[1] y) { y = Relu(x) }", ir_version=0))
    assert "The whole model: The model states no IR version." in model.svg(problems=model.problems)


def test_a_diff_points_to_where_a_removed_node_was_and_saves_both_sides(tmp_path):
    head = "g (float[2] x) => (float[2] y) { a = Elu(x) b = Abs(a) "
    view = ot.diff(parse(head + "c = Neg(b) y = Exp(c) }"), parse(head + "y = Exp(b) }")).explore()
    view.before.selected = 2
    assert (view.after.selected, view.after._beside) == (None, 1)
    view.before.selected = 0
    assert (view.after.selected, view.after._beside) == (0, None)
    assert len(page_data(view.after.save(tmp_path / "x.html"))["sides"]) == 2


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1,024", 1024),
        ("1x1,280", (1, 1280)),
        ("1,3,224,224", (1, 3, 224, 224)),
        ("(1, 1,024)", (1, 1024)),
        ("1 3", (1, 3)),
        ("1,3,024,2", None),
        ("1.5", None),
    ],
)
def test_sizes_as_people_type_them(text, size):
    assert parse_size(text) == size


def test_the_box_of_one_size_takes_one_number():
    coloring = Coloring(GraphView(parse("g (float[n] x) => (float[n] y) { y = Relu(x) }")))
    coloring.reset()
    coloring._fields["n"].value = "1x2"
    assert "like 128" in coloring.job._error
    coloring._fields["n"].value = "1,280"
    assert (coloring.shapes, coloring.job._error) == ({"n": 1280}, "")
