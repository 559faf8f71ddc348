from playwright.sync_api import expect

from tests.support import CASES


def test_the_whole_walk(lab, notebook):
    page = notebook.run(
        f"import onnxtool as ot\nview = ot.explore({str(CASES / 'ort_three_culprits.onnx')!r})\nview"
    )
    page.get_by_role("tab", name="Steps").click()
    steps = page.locator(".ot-steps")
    rows, red = steps.locator(".ot-row"), page.locator(".ot-box.ot-bad")

    def press(label):
        steps.get_by_role("button", name=label, exact=True).click()

    press("Find problems")
    expect(rows).to_have_count(2)
    expect(red).to_have_count(2)

    rows.filter(has_text="GRU").click()
    expect(steps.locator(".ot-reproducer")).to_contain_text("layout=1")
    expect(steps.locator(".ot-offer")).to_contain_text("Transpose to layout=0")
    expect(steps.locator(".ot-pictures img")).to_have_count(2)
    assert notebook.value("view.model.nodes['op'][view.selected]") == "GRU"

    press("Skip")
    expect(rows.filter(has_text="GRU")).to_contain_text("skipped")
    expect(steps.locator(".ot-offer")).to_contain_text("Loses precision")
    press("Apply")
    expect(rows).to_have_count(1)
    expect(red).to_have_count(1)
    expect(steps.locator(".ot-code")).to_contain_text("repair.apply(repair.propose('angle'))")

    press("Undo")
    expect(red).to_have_count(2)
    expect(steps.locator(".ot-code")).not_to_contain_text("apply")

    rows.filter(has_text="GRU").click()
    expect(steps.locator(".ot-offer")).to_contain_text("layout=0")
    press("Apply")
    expect(rows).to_have_count(1)
    press("Fix all")  # it also mends the Conv, which fails only when it runs
    expect(steps.locator(".ot-job")).to_contain_text("works on onnxruntime")
    expect(red).to_have_count(0)
    expect(steps.locator(".ot-done summary")).to_have_count(3)

    steps.locator(".ot-saving input").fill("mended.onnx")
    (lab.folder / "mended.onnx").write_text("mine")
    press("Save")
    expect(steps.locator(".ot-asking")).to_contain_text("mended.onnx exists already")
    press("Keep it")
    expect(steps.locator(".ot-asking")).to_be_hidden()
    assert (lab.folder / "mended.onnx").read_text() == "mine"
    press("Save")
    press("Replace")
    expect(steps.locator(".ot-code")).to_contain_text("result.save('mended.onnx')")
    saved = (lab.folder / "mended.onnx").read_bytes()
    (lab.folder / "mended.onnx").unlink()
    notebook.run(steps.locator(".ot-code pre").inner_text() + "\nview.close()")
    assert (lab.folder / "mended.onnx").read_bytes() == saved
