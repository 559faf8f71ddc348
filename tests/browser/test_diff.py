from playwright.sync_api import expect

from tests.browser.jupyter import private_page

CELL = """
import onnx, onnxtool as ot
def model(body):
    head = '<ir_version: 10, opset_import: ["": 18]> g (float[2] x) => (float[2] y)'
    return onnx.parser.parse_model(head + body)
before = model("{a = Elu<alpha=2.0>(x) b = Neg(a) y = Exp(b)}")
after = model("{s = Sin(x) a = Elu<alpha=3.0>(s) y = Exp(a)}")
before.graph.name = after.graph.node[0].name = "<img src=x class=injected>"
view = ot.diff(before, after).explore()
view
"""
STATE = "(view.before.selected, view.after.selected, view.table.selected)"


def test_the_table_and_both_pictures_follow_each_other(notebook):
    output = notebook.run(CELL)
    left, right = (output.locator(".ot-diff-side").nth(side) for side in (0, 1))
    expect(left.locator('.ot-box[data-node="1"]')).to_contain_text("removed")
    expect(right.locator('.ot-box[data-node="0"]')).to_contain_text("added")
    output.locator(".ot-row", has_text="alpha: 2 → 3").click()
    notebook.until(f"{STATE} == (0, 1, 1)")
    left.locator('.ot-box[data-node="1"]').click()
    notebook.until(f"{STATE} == (1, None, 2)")
    expect(right.locator(".ot-beside")).to_have_attribute("data-node", "1")
    right.locator('.ot-box[data-node="2"]').click()
    notebook.until(f"{STATE} == (2, 2, None)")
    expect(output.locator(".injected")).to_have_count(0)


def test_so_do_they_on_the_offline_page(notebook, lab):
    notebook.run(CELL + "view.diff.save('diff.html')")
    with private_page(lab.browser) as page:
        page.goto((lab.folder / "diff.html").as_uri())
        left, right = (page.locator("section").nth(side) for side in (0, 1))
        page.locator(".ot-row", has_text="alpha: 2 → 3").click()
        expect(left.locator(".ot-selected.ot-box")).to_have_attribute("data-node", "0")
        expect(right.locator(".ot-selected.ot-box")).to_have_attribute("data-node", "1")
        left.locator('.ot-box[data-node="1"]').click()
        expect(page.locator('.ot-row[aria-selected="true"]')).to_contain_text("removed")
        expect(right.locator(".ot-selected.ot-box")).to_have_count(0)
        expect(right.locator(".ot-beside")).to_have_attribute("data-node", "1")
        expect(page.locator(".injected")).to_have_count(0)
