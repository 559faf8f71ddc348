import pytest
from playwright.sync_api import expect

from tests.support import DATA
from tests.zoo.helpers import chain, write

pytestmark = pytest.mark.browser

ODD = "<img src=x onerror=alert(1)>.onnx"


def test_the_dashboard_fills_and_opens_a_model(notebook, tmp_path):
    write(
        tmp_path / "zoo",
        {ODD: chain("Relu"), "fold.onnx": chain("Abs", "lab.Fold"), "wait.onnx": chain("Neg")},
    )
    output = notebook.run(
        f"import sys; sys.path.append({str(DATA.parents[1])!r})\n"
        "import onnxtool as ot; from onnxtool.core import worker; from tests.zoo.helpers import Watched\n"
        "worker.shut_down()  # the next one finds the helpers\n"
        f"board = ot.dashboard({str(tmp_path / 'zoo')!r}, Watched({str(tmp_path / 'diary')!r}), jobs=1)\n"
        "board"
    )
    names = output.locator(".ot-grid-row .ot-grid-name")
    expect(names).to_have_text([ODD, "fold.onnx"])
    expect(output.locator(".ot-job").first).to_have_attribute("data-state", "running")
    (tmp_path / "gate").touch()
    expect(output.locator(".ot-cell")).to_have_text(["✔", "✘ Fold", "✔"])
    assert output.locator("img:not([alt])").count() == 0

    output.get_by_role("button", name="Implement next").click()
    output.locator(".ot-op", has_text="lab.Fold").click()
    expect(names).to_have_text(["fold.onnx"])
    output.locator(".ot-cell").click()
    notebook.until("board.selected == 'fold.onnx' and board.explorer is not None")
    expect(output.locator('.ot-box.ot-bad[data-node="1"]')).to_be_visible()


def test_the_dashboard_shows_before_its_first_result(notebook):
    output = notebook.run("from onnxtool.widgets.dashboard import Dashboard\nDashboard()")
    expect(output.get_by_role("button", name="Ops")).to_be_visible()  # the last thing that its script draws
    expect(output.locator(".ot-error:visible")).to_have_count(0)


def test_the_matrix_is_searched(notebook):
    output = notebook.run(
        "import onnxtool as ot\nview = ot.matrix('openvino', ops='Abs Det').explore()\nview"
    )
    expect(output.locator(".ot-share")).to_have_text(["✔ 1/1", "✘ 0/2"])
    output.get_by_placeholder("Search for an op").fill("det")
    expect(output.locator(".ot-grid-row")).to_have_count(1)
    output.locator(".ot-grid-row").click()
    expect(output.locator(".ot-row").first).to_contain_text("No conversion rule")
    notebook.until("view.selected == 'Det'")
