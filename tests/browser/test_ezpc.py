from playwright.sync_api import expect


def test_stages_slider_and_passes(notebook):
    output = notebook.run(
        "import onnxtool as ot\n"
        "secure = ot.convert(ot.samples.load('classifier'), to='ezpc', bitlength=40, shapes={'batch': 1})\n"
        "secure = secure.explore()\n"
        "secure"
    )
    expect(output.locator(".ot-job[data-state=done]")).to_be_visible()
    chosen = output.locator(".ot-line.ot-chosen:visible")

    output.locator('.ot-box[data-node="1"]').click()
    expect(chosen.filter(has_text="Relu4(1, 6, 6, 6")).to_contain_text("12, true")
    output.locator(".ot-costs tr", has_text="No pass").click()
    expect(chosen.filter(has_text="Relu4(1, 12, 12, 6")).to_be_visible()

    output.get_by_label("Scale", exact=True).fill("19")
    expect(output.locator(".ot-reading")).to_contain_text("overflows in /")
    expect(chosen.filter(has_text="Relu4")).to_contain_text("19, true")

    output.locator(".lm-TabBar-tab", has_text="Typed").click()
    expect(chosen).to_contain_text("real[1,6,12,12] = relu(")
    output.locator(".ot-line:visible", has_text="matmul(").click()
    notebook.until("(secure.selected, secure.graph.selected, secure.stage) == (7, 7, 'typed')")
