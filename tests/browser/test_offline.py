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


def test_the_wheel_stops_at_the_end_and_a_second_click_brings_a_node_back(page, tmp_path):
    steps = " ".join(f"t{n + 1} = Relu(t{n})" for n in range(40))
    model = ot.load(parse(f"g (float[1] t0) => (float[1] t40) {{ {steps} }}"))
    page.goto(model.save_picture(tmp_path / "page.html").as_uri())
    page.get_by_role("button", name="Nodes").click()
    row, first = page.locator('.ot-row[data-row="0"]:visible'), page.locator('.ot-box[data-node="0"]')
    row.click()
    page.locator(".ot-stage").hover()
    page.mouse.wheel(0, 100_000)
    expect(first).not_to_be_in_viewport()
    expect(page.locator(".ot-is-output")).to_be_in_viewport()
    row.click()
    expect(first).to_be_in_viewport()
    page.get_by_label("Search the nodes").fill("relu")
    page.get_by_label("Search the nodes").press("Enter")
    expect(page.locator(".ot-tally")).to_have_text("2 of 40")
