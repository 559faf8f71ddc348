from playwright.sync_api import expect


def test_a_click_on_a_node_shows_its_statement(notebook):
    output = notebook.run(
        "import onnxtool as ot\n"
        "view = ot.convert(ot.samples.load('classifier'), to='openvino-python').explore()\nview"
    )
    relu = notebook.value("int(view.result.source.nodes.query('op == \"Relu\"').id.iloc[0])")
    output.locator(f'.ot-box[data-node="{relu}"]').first.click()
    expect(output.locator(".ot-line", has_text="opset1.relu(block1_conv)")).to_have_count(2)
    expect(output).to_contain_text("Handler: typed_call")
    output.locator(".ot-line", has_text="opset1.matmul(").first.click()
    notebook.until("view.result.source.nodes.op[view.selected] == 'Gemm'")
