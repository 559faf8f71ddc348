import numpy as np
import pytest

import onnxtool as ot
from tests.converters.ezpc.helpers import EZPC, converted, model_of

CNN = EZPC / "golden/cnn"


@pytest.fixture(scope="module")
def view():
    view = converted(CNN / "model.onnx", bitlength=40).explore(np.load(CNN / "input.npy"))
    view.wait()
    yield view
    view.close()


def test_every_scale_is_measured_against_the_float_model(view):
    table = view.precision.set_index("scale")
    assert table.index.tolist() == list(range(1, 20))
    assert table["error"][12] == pytest.approx(5.59e-3, rel=0.01)
    assert table["headroom"][12] > 0 > table["headroom"][19]
    assert "on your inputs" in view.jobs.message


def test_the_text_follows_stage_scale_and_passes_and_the_files_do_not(view):
    view.stage, view.scale, view.swap = "ir", 9, False
    assert view.text + "\n" == converted(CNN / "model.onnx", bitlength=40, scale=9, swap=False).stage("ir")
    assert view.result.files[0].read_text() == view.result.text


def test_what_shows_without_widgets(view):
    assert "multiplications" in view._repr_mimebundle_()["text/html"]


def test_a_scale_that_does_not_compile_shows_why():
    model = model_of("g (float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.float32(1e6))
    view = ot.convert(model, to="ezpc", scale=4, bitlength=33).explore()
    assert view.wait()["headroom"].iloc[-1] < 0
    view.scale = 15
    assert view.text == "" and "Lower `scale`" in view.jobs._error
    view.close()


def test_the_picture_has_the_sizes_and_the_notes_follow_the_scale():
    model = model_of("g (float[n,2] x) => (float[n,2] y) { y = Mul(x, w) }", w=np.float32(0.01))
    view = converted(model, scale=14, bitlength=33, shapes={"n": 3}).explore()
    assert view.graph.model.inputs["shape"][0] == (3, 2)
    assert view._tuning._notes == []
    view.scale = 8
    assert "At scale 8" in view._tuning._notes[0]
    view.close()


@pytest.mark.parametrize("stage", ["ir", "ezpc"])
def test_the_first_line_of_a_node_is_where_it_computes(view, stage):
    lines = view.result.compilation.lines(stage)
    start = next(number for number, line in enumerate(lines) if "StartComputation" in line.text)
    assert {line.node for line in lines[:start]} == {None}


def test_each_tab_has_its_text_before_python_hears_of_a_click():
    view = ot.convert(ot.samples.load("classifier"), to="ezpc", shapes={"batch": 1}).explore()
    assert all(page._page["lines"] for page in view._tabs.children)
    view._tabs.set_state({"selected_index": None})
    assert view.stage == "ezpc"
    view.close()
