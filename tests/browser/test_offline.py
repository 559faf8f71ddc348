import pytest
from playwright.sync_api import expect

import onnxtool as ot
from onnxtool.draw.search import Search
from tests.browser.jupyter import private_page
from tests.support import parse


@pytest.fixture
def page(browser):
    with private_page(browser) as opened:
        yield opened


def test_a_page_finds_what_python_finds(page, tmp_path):
    body = "{ added = Relu(x) b = Add(added, gain) y = Neg(b) }"
    model = ot.load(parse("g (float[1] x) => (float[1] y) <float[1] gain = {2}>" + body))
    page.goto(model.save_picture(tmp_path / "page.html").as_uri())
    for query in ["ADD", "gain", "op: relu", "re: ^y$", "Neg|Relu", "nothing", " x "]:
        page.get_by_label("Search the nodes").fill(query)
        expect(page.locator(".ot-match b")).to_have_text(
            [node.op for node in Search(model.graph).find(query)]
        )
    page.get_by_role("button", name="Nodes").click()
    expect(page.locator(".ot-row:visible")).to_have_text(["0Reluadded", "1Addb", "2Negy"])
