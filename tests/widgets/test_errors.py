import numpy as np
import pytest

import onnxtool as ot
from onnxtool.diagnose.compare import error_tables
from onnxtool.widgets.errors import ErrorsView
from tests.flawed import Flawed
from tests.support import parse

MODEL = parse("g (float[n, 3] x) => (float[n, 3] y) { a = Neg(x)\n b = Sin(a)\n y = Exp(b) }")


@pytest.fixture(scope="module")
def result():
    return ot.compare(MODEL, Flawed("Sin", "Cos"))


def test_node_tensor_and_plot_follow_each_other(result):
    view = ErrorsView(result)
    assert (view.tensor, view.selected, view.plot.selected) == ("b", 1, 1)
    view.selected = 2
    assert (view.tensor, view.table.selected) == ("y", 2)
    view.plot.selected = 0
    assert view.selected == 0 and not view.values.frame["difference"].any()
    with pytest.raises(ot.InputError, match="no tensor"):
        view.tensor = "nothing"


def test_running_again_in_other_sizes(result):
    explorer = result.explore()
    assert explorer.graph.selected == 1
    explorer.sizes["n"].value = 5
    explorer.rerun()
    assert explorer.job.wait().inputs["x"].shape == (5, 3)
    assert len(explorer.errors.values.frame) == 15


def test_the_largest_differences_come_first():
    expected = np.zeros((30, 40), np.float32)
    actual = expected.copy()
    actual[7, 9], actual[20, 1] = 2, np.nan
    table = error_tables.elements(actual, expected, 5)
    assert list(table["index"][:2]) == ["[20, 1]", "[7, 9]"] and len(table) == 5
    assert list(error_tables.elements(None, np.array(1.5), 5)["reference"]) == ["1.5"]
