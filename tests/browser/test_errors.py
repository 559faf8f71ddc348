from playwright.sync_api import expect


def test_a_click_on_the_plot_selects_the_node_and_shows_its_values(notebook):
    output = notebook.run(
        "import onnxtool as ot\n"
        "result = ot.compare(ot.samples.load('thumbnail'), 'openvino')\n"
        "view = result.explore(); view"
    )
    caption = output.locator(".ot-caption")
    expect(caption).to_contain_text("Resize")
    expect(output.locator(".ot-box.ot-bad")).to_have_count(1)

    output.locator(".ot-plot circle").first.click(force=True)
    notebook.until("view.graph.selected == result.errors.node[0]")
    expect(output.locator(".ot-facts")).to_contain_text("reference")
    expect(output.locator('.ot-row [data-column="backend"]').first).to_have_text(
        notebook.value("view.errors.values.frame.backend[0]")
    )
    notebook.page.keyboard.press("ArrowRight")
    notebook.until("view.selected == result.errors.node[1]")
