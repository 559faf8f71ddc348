import onnxtool as ot
from tests.converters.test_convert import MODEL, Words, teach
from tests.support import DATA


def test_a_new_handler_turns_the_view_green():
    converter = Words()
    view = ot.convert(MODEL, to=converter).explore()
    assert view.handlers.frame.values.tolist() == [
        ["Tanh", 2, "", "missing"],
        ["Erf", 1, "", "missing"],
        ["Relu", 1, "<lambda>", "waiting"],
    ]
    view.handlers.selected = 1
    assert (view.selected, view.source.selected, view.outcome.selected) == (2, 2, 1)
    assert "no handler for Erf" in view.detail.text
    teach(converter)
    view.again()
    assert view.wait().ok
    assert set(view.handlers.frame.status) == {"mapped"}
    assert "Became:\n    erf" in view.detail.text and "def lower(node):" in view.detail.text


def test_both_pictures_follow_each_other():
    view = ot.convert(DATA / "hetu/misc.json", to="onnx").explore()
    source, made = view.result.source.nodes, view.result.model.nodes
    view.outcome.selected = made.id[made.op == "Cast"].iloc[0]
    assert source.op[view.selected] == "OneHotOp"
    view.selected = source.id[source.op == "ReciprocalSqrtOp"].item()
    assert made.op[view.outcome.selected] == "Reciprocal"
    assert view.handlers.frame.handler[view.handlers.selected] == "reciprocal_sqrt"
    assert view.handlers.frame.status.iloc[-1] == "unused"


def test_lines_of_text_lead_to_their_nodes():
    view = ot.convert(MODEL, to="onnx-text").explore()
    assert [n for n in map(view.outcome.link, view.result.text.splitlines()) if n is not None] == [0, 1, 2, 3]
