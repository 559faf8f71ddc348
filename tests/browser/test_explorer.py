import re

import onnx
import pytest
from playwright.sync_api import expect

import onnxtool as ot
from tests.browser.jupyter import private_page
from tests.support import CASES


def explore(notebook, arguments, name="e"):
    output = notebook.run(f"import onnxtool as ot\n{name} = ot.explore({arguments})\n{name}.wait()\n{name}")
    expect(output.locator(".ot-box").first).to_be_attached()
    return output


def group(output, title):
    return output.locator(".ot-is-group").filter(has=output.page.locator(f"text:text-is('{title}')"))


def tab(output, title):
    output.locator(".lm-TabBar-tab", has_text=title).first.click()


def test_folding_search_and_keys(notebook, minilm):
    output = explore(notebook, repr(str(minilm)))
    layer = group(output, "layer.2")
    expect(layer).to_contain_text("101 nodes")
    layer.scroll_into_view_if_needed()
    before = layer.locator(".ot-shape").bounding_box()
    layer.click()
    expect(group(output, "attention")).to_be_visible()
    after = output.locator(".ot-open").last.bounding_box()
    assert after["y"] == pytest.approx(before["y"], abs=3)
    output.locator(".ot-handle", has_text="layer.2").click()
    expect(layer).to_be_visible()

    search = output.get_by_label("Search the nodes")
    search.fill("op:Softmax")
    expect(output.locator(".ot-tally")).to_have_text("6 matches")
    expect(output.locator(".ot-hits")).to_have_text(["1 found"] * 6)
    search.press("Enter")
    chosen = output.locator(".ot-box.ot-selected")
    expect(chosen).to_contain_text("Softmax")
    expect(chosen).to_be_in_viewport()
    search.press("Escape")

    for key in ("ArrowDown", "Enter"):
        notebook.page.keyboard.press(key)
    notebook.until("e.model.nodes.op[e.selected] == 'MatMul'")
    output.get_by_role("button", name="↑ Softmax").click()
    expect(output.locator(".ot-node")).to_contain_text("Softmax-11")
    output.locator(".ot-stage").press("Backspace")
    expect(group(output, "self")).to_have_class(re.compile("ot-selected"))


def test_two_explorers_linked_selection_dark_theme_and_reload(notebook):
    first = explore(notebook, f"{str(CASES / 'ort_three_culprits.onnx')!r}, 'onnxruntime'")
    second = explore(notebook, "ot.samples.load('classifier')", "other")
    ids = notebook.value("e.problems.node.tolist()")
    expect(first.locator(".ot-box.ot-bad")).to_have_count(2)
    expect(second.locator(".ot-box.ot-bad")).to_have_count(0)
    first.locator(".ot-row:visible").nth(1).click()
    expect(first.locator(".ot-box.ot-selected")).to_have_attribute("data-node", str(ids[1]))
    first.get_by_role("button", name="Fit to view").click()
    first.locator(f'.ot-box[data-node="{ids[0]}"]').click()
    expect(first.locator('.ot-row[aria-selected="true"]:visible')).to_have_attribute("data-row", "0")
    assert notebook.value("[e.selected, other.selected]") == [ids[0], None]

    def brightness(selector):
        script = """element => {
            const pen = new OffscreenCanvas(1, 1).getContext("2d");
            pen.fillStyle = getComputedStyle(element).fill;
            pen.fillRect(0, 0, 1, 1);
            return pen.getImageData(0, 0, 1, 1).data[1];
        }"""
        return second.locator(selector).first.evaluate(script)

    assert brightness(".ot-shape") > 180 > 80 > brightness(".ot-box .ot-title")
    notebook.theme("Dark")
    try:
        assert brightness(".ot-shape") < 80 < 180 < brightness(".ot-box .ot-title")
    finally:
        notebook.theme("Light")

    notebook.reload()
    expect(first.locator(".ot-box.ot-bad.ot-selected")).to_have_attribute("data-node", str(ids[0]))
    first.locator(".ot-row:visible").nth(1).click()
    notebook.until(f"e.selected == {ids[1]}")


def test_problems_are_counted_by_kind(notebook, tmp_path):
    steps = "a = Erf(x) b = Erf(a) c = Tan(b) y = Erf(c)"
    file = tmp_path / "kinds.onnx"
    onnx.save(
        onnx.parser.parse_model(
            f'<ir_version: 8, opset_import: ["": 13]> g (double[2] x) => (double[2] y) {{ {steps} }}'
        ),
        file,
    )
    output = explore(notebook, f"{str(file)!r}, 'onnxruntime'")
    kinds, rows = output.locator(".ot-kinds > button"), output.locator(".ot-row:visible")
    expect(kinds).to_have_text(["3 Erf dtype", "1 Tan dtype"])
    kinds.last.click()
    expect(rows).to_have_count(1)
    notebook.until("e.selected == 2")
    notebook.value("setattr(e, 'selected', 3)")  # a node of another kind must not stay hidden
    expect(rows).to_have_count(4)


def test_markup_in_names_stays_text(notebook, lab, tmp_path):
    model = onnx.load(CASES / "reader/odd_names.onnx")
    markup = '<img src=x onerror="document.title=1"><u>$x$'
    model.graph.node[0].op_type = markup
    file = tmp_path / "<u>odd.onnx"
    onnx.save(model, file)
    output = explore(notebook, f"{str(file)!r}, 'onnxruntime'")
    expect(output.locator(".ot-heading")).to_contain_text("<u>odd")
    expect(output.locator(".ot-row:visible").first).to_contain_text(markup)
    output.get_by_label("Search the nodes").fill("<lambda>")
    output.locator(".ot-match", has_text="<lambda>/<b> & co").click()
    for title, text in {"Node": "<lambda>/<b> & co", "Log": markup, "Ops": markup}.items():
        tab(output, title)
        expect(output.locator(".widget-tab-contents")).to_contain_text(text)
        expect(output.locator("img:not([alt]), u, lambda, mjx-container")).to_have_count(0)

    with private_page(lab.browser) as page:
        page.goto(ot.load(file).save_picture(tmp_path / "odd.html").as_uri())
        page.locator('.ot-box[data-node="2"]').click()
        expect(page.locator(".ot-node")).to_contain_text("<lambda>/<b> & co")  # its input
        expect(page.locator("img, u, lambda")).to_have_count(0)


def test_the_offline_page_opens_groups_and_finds_nodes(lab, minilm, tmp_path):
    with private_page(lab.browser) as page:
        page.goto(ot.load(minilm).save_picture(tmp_path / "minilm.html").as_uri())
        group(page.locator("body"), "layer.1").click()
        expect(page.locator(".ot-is-node", has_text="Softmax")).to_have_count(1)
        page.get_by_label("Search the nodes").fill("layer.4/attention/self/Softmax")
        page.locator(".ot-match").click()
        expect(page.locator("nav")).to_contain_text("layer.4")
        expect(page.locator(".ot-node")).to_contain_text("Softmax-11")


def test_a_long_table_sorts_filters_and_shows_a_callbacks_error(notebook):
    output = notebook.run(
        "import pandas as pd\nfrom onnxtool.widgets.table import Table\n"
        "t = Table(pd.DataFrame({'id': range(50_000), 'name': [f'n{i % 1000}' for i in range(50_000)]}))\n"
        "t.observe(lambda change: 1 / (change.new - 49_998), 'selected')\nt"
    )
    for _ in range(2):
        output.get_by_role("columnheader", name="id").click()
    rows = output.locator(".ot-row")
    rows.first.click()
    notebook.until("t.selected == 49_999")
    assert rows.count() < 50
    output.get_by_role("grid").press("ArrowDown")
    expect(output.get_by_role("alert")).to_contain_text("ZeroDivisionError")
    output.get_by_role("grid").press("End")
    expect(output.locator('.ot-row[data-row="0"]')).to_be_in_viewport()
    output.get_by_placeholder("Filter").fill("n999")
    expect(output.locator(".ot-note")).to_have_text("50 of 50,000 rows")


def test_notebook_7_at_900_pixels(lab):
    with lab.notebook(app="notebook", width=900) as notebook:
        output = explore(notebook, "ot.samples.load('control-flow')")
        output.locator(".ot-handle", has_text="Loop").click()
        expect(group(output, "Loop")).to_be_visible()
        stage, tabs = (output.locator(part).bounding_box() for part in (".ot-stage", ".jupyter-widget-tab"))
        assert stage["width"] > 350
        assert stage["x"] + stage["width"] <= tabs["x"] + 1 < tabs["x"] + tabs["width"] <= 900


def test_upload_past_jupyters_message_limit_then_download(notebook, tmp_path):
    model = ot.samples.load("denoiser").to_onnx()
    model.graph.initializer.add(name="ballast", data_type=2, dims=[11_000_000], raw_data=bytes(11_000_000))
    onnx.save(model, tmp_path / "heavy.onnx", save_as_external_data=True, location="heavy.bin")
    output = notebook.run("import onnxtool as ot\ne = ot.explore()\ne")
    expect(output.locator(".ot-sample")).to_have_count(len(ot.samples.names()))
    output.locator(".ot-opener input[multiple]").set_input_files(
        [tmp_path / "heavy.onnx", tmp_path / "heavy.bin"]
    )
    expect(output.locator(".ot-heading")).to_contain_text("heavy")
    assert notebook.value("e.model.weight('ballast').size") == 11_000_000
    with notebook.page.expect_download() as download:
        output.get_by_label("Save as").select_option("SVG")
    assert download.value.path().read_text().startswith("<svg")


def test_a_panel_that_loads_slowly_still_hears_from_python(notebook):
    output = notebook.run(
        "import onnxtool as ot\nfrom onnxtool.widgets.graph_view import GraphView\n"
        "class Slow(GraphView):\n"  # anywidget gives up on a module after two seconds
        "    _esm = 'await new Promise((done) => setTimeout(done, 2200));' + GraphView._esm\n"
        "slow = Slow(ot.samples.load('thumbnail'))\nslow"
    )
    expect(output.locator(".ot-box", has_text="Resize")).to_be_attached()
    notebook.run("slow.search = 'op:Resize'")
    expect(output.locator(".ot-tally")).to_have_text("1 match")
