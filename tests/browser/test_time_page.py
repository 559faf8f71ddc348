"""The Profile button."""

from playwright.sync_api import expect

from tests.browser.test_explorer import explore
from tests.browser.test_jobs import press, status


def test_a_profile_colours_the_picture_and_leads_to_the_hottest_node(notebook):
    output = explore(notebook, "ot.samples.load('transformer'), 'onnxruntime'")
    press(output, "Profile")
    expect(status(output)).to_contain_text("transformer takes")
    expect(output.locator(".ot-left")).to_contain_text("share of time")
    assert notebook.value("e.graph.view.overlay.number(e.model.graph.nodes)") > 0.5  # summed
    output.locator(".ot-row:visible").first.click()
    notebook.until("e.selected == e.result.nodes.id[0]")
    notebook.run("e.backend = 'openvino'")
    expect(output.get_by_role("tab", name="Time")).to_have_count(0)
