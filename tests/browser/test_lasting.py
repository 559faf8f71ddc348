from playwright.sync_api import expect


def test_a_notebook_without_its_kernel_shows_the_picture_and_the_verdict(lab):
    with lab.notebook() as notebook:
        output = notebook.run("import onnxtool as ot\ne = ot.explore(ot.samples.load('denoiser'))\ne")
        still, live = output.locator(".ot-still"), output.locator(".ot-explorer")
        output.get_by_role("button", name="Check").click()
        expect(still).to_contain_text("does not compile on onnxruntime")
        expect(live).to_be_visible()
        expect(still).to_be_hidden()

        notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(still).to_be_visible()
        expect(live).to_be_hidden()

        notebook.reload()
        expect(output.get_by_text("model not found")).to_be_attached()
        expect(output.get_by_text("model not found")).to_be_hidden()
        expect(still.get_by_alt_text("The graph")).to_be_visible()
        expect(still.get_by_text("does not compile on onnxruntime")).to_be_visible()
        expect(still.get_by_text("Run the cell again")).to_be_visible()
