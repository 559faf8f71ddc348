"""Whole jobs in the explorer, done with the mouse alone."""

import numpy as np
import onnx
from playwright.sync_api import expect

import onnxtool as ot
from tests.browser.test_explorer import explore, tab
from tests.support import DATA, target
from tests.widgets import converted

DETECTOR = DATA / "field" / "detector.onnx"


def press(output, label):
    output.get_by_role("button", name=label, exact=True).first.click()


def enter(output, label, text):
    """Key by key, as `fill` would not notice a box that swallows them."""
    box = output.get_by_label(label, exact=True)
    box.clear()
    box.press_sequentially(text)
    box.press("Enter")


def status(output):
    return output.locator(".ot-explorer > .ot-job-panel .ot-job").first


def test_own_inputs_flags_and_folder(notebook, lab, tmp_path):
    ((name, value),) = ot.compare(ot.samples.load("thumbnail"), "onnxruntime").inputs.items()
    np.savez(lab.folder / "mine.npz", **{name: np.full_like(value, 1)})
    np.save(tmp_path / "sent.npy", np.full_like(value, 2))
    notebook.run(f"import numpy as np\nphoto = np.full({value.shape}, 3.0)")
    output = explore(notebook, "ot.samples.load('thumbnail'), 'onnxruntime'")
    whose = output.locator(".ot-setting-inputs .ot-whose")
    expect(whose).to_have_text("made up")
    enter(output, "Inputs", "absent.npz")
    expect(output.locator(".ot-settings-panel .ot-error")).to_contain_text("Cannot read inputs")
    ways = [
        lambda: enter(output, "Inputs", "mine.npz"),
        lambda: output.locator(".ot-setting-inputs input[type=file]").set_input_files(tmp_path / "sent.npy"),
        lambda: enter(output, "Inputs", "photo"),
    ]
    for number, give in enumerate(ways, 1):
        give()
        expect(whose).to_have_text("yours")
        expect(output.get_by_role("tab", name="Numbers")).to_have_count(0)
        press(output, "Compare")
        expect(output.get_by_role("tab", name="Numbers")).to_be_visible()
        assert notebook.value(f"float(e.result.inputs[{name!r}].mean())") == number
    press(output, "Go back to made-up inputs")
    expect(whose).to_have_text("made up")

    enter(output, "Flags", "--level=basic")
    output.get_by_label("Write to").fill("built")  # and no Enter
    press(output, "Compile")
    expect(status(output)).to_contain_text("compiled on onnxruntime")
    expect(status(output)).to_contain_text("--level=basic")
    assert list((lab.folder / "built").glob("thumbnail*"))


def test_a_fix_for_two_backends_and_back_to_the_original(notebook, lab):
    output = explore(notebook, "ot.samples.load('denoiser'), 'onnxruntime'")
    steps, red = output.locator(".ot-steps"), output.locator(".ot-box.ot-bad")
    tab(output, "Steps")
    press(steps, "Find problems")
    steps.locator(".ot-row").click()
    picture = steps.locator(".ot-pictures img").first
    assert picture.evaluate("async (img) => (await img.decode(), img.width / img.naturalWidth)") >= 0.9
    steps.get_by_role("button", name="Apply").dblclick()
    expect(steps.locator(".ot-job")).to_contain_text("works on onnxruntime")
    expect(output.locator(".ot-error:visible")).to_have_count(0)
    expect(output.locator(".ot-heading")).to_contain_text("denoiser-rewritten")
    press(output, "As opened")
    expect(red).to_have_count(1)
    press(output, "Rewritten")
    expect(red).to_have_count(0)

    output.get_by_label("Backend").select_option("openvino")
    expect(status(output)).to_contain_text("denoiser-rewritten does not compile on openvino")
    press(output, "Fix")
    expect(steps.locator(".ot-job")).to_contain_text("works on openvino")
    press(steps, "Save")
    expect(steps.locator(".ot-code")).to_contain_text("result.save('denoiser-fixed.onnx')")
    saved = (file := lab.folder / "denoiser-fixed.onnx").read_bytes()
    file.unlink()
    notebook.run(steps.locator(".ot-code pre").inner_text())
    assert file.read_bytes() == saved


def test_a_converted_model_gets_its_accuracy_back(notebook, lab, tmp_path):
    onnx.save(converted.HALF, lab.folder / "half.onnx")
    onnx.save(converted.ORIGINAL, tmp_path / "wide.onnx")
    np.savez(lab.folder / "large.npz", **converted.INPUTS)
    output = explore(notebook, "'half.onnx'")
    press(output, "Original…")
    output.locator(".ot-setting-original input[type=file]").set_input_files(tmp_path / "wide.onnx")
    expect(output.locator(".ot-setting-original .ot-whose")).to_have_text("3 nodes")
    enter(output, "Inputs", "large.npz")
    press(output, "Compare")
    expect(status(output)).to_contain_text("loses the accuracy of wide")
    output.locator(".ot-ranking .ot-row", has_text="Sqrt").click()
    expect(output.locator(".ot-box.ot-selected")).to_contain_text("Sqrt")
    expect(output.locator(".ot-explanation")).to_contain_text("65504")
    press(output, "Beside the original")
    expect(output.locator(".ot-diff-side").first.locator(".ot-box.ot-selected")).to_contain_text("Sqrt")
    press(output, "Fix")
    expect(output.locator(".ot-kept")).to_contain_text("Mul")
    expect(output.locator(".ot-diff, .injected")).to_have_count(0)
    expect(output.locator(".ot-steps .ot-code")).to_contain_text("original=")


def test_from_a_problem_to_its_line_of_code_and_its_bug_report(notebook, lab, tmp_path):
    model = onnx.load(DETECTOR)
    next(node for node in model.graph.node if node.op_type == "InstanceNormalization").op_type = "Unheard"
    onnx.save(model, tmp_path / "detector.onnx")
    output = explore(notebook, f"{str(tmp_path / 'detector.onnx')!r}, 'onnxruntime'")
    press(output, "By line of code")
    expect(output.locator(".ot-row:visible").first).to_contain_text("export_field.py:70self.norm (GroupNorm)")
    enter(output, "Write to", "reports")
    press(output, "Write a bug report")
    expect(output.locator(".ot-reporting")).to_contain_text("The bug report is in")
    assert "Unheard" in (lab.folder / "reports/bug-detector-Unheard/README.md").read_text()
    tab(output, "Node")
    expect(output.locator(".ot-node .ot-statement")).to_contain_text("self.norm(self.stem(image))")


def test_weights_from_a_subfolder_come_after_their_model(notebook, tmp_path):
    (tmp_path / "weights").mkdir()
    model = ot.samples.load("denoiser").to_onnx()
    onnx.save(
        model, tmp_path / "net.onnx", save_as_external_data=True, location="weights/w.bin", size_threshold=0
    )
    output = notebook.run("import onnxtool as ot\ne = ot.explore()\ne")
    output.locator(".ot-opener input[multiple]").set_input_files(tmp_path / "net.onnx")
    expect(output.locator(".ot-lacking")).to_contain_text("weights/w.bin")
    expect(output.locator(".ot-row:visible").first).to_contain_text("is missing")
    output.locator("input[webkitdirectory]").set_input_files(tmp_path / "weights")
    expect(output.locator(".ot-opener")).to_have_count(0)
    assert notebook.value("[e.wait(), len(e.model.problems)]") == [None, 0]


def test_a_model_is_opened_by_typing_its_path(notebook):
    output = notebook.run("import onnxtool as ot\not.explore()")
    enter(output, "Path or URL", str(DETECTOR))
    expect(output.locator(".ot-opener")).to_have_count(0)


def test_all_backends_then_one_of_them_coloured_by_device(notebook):
    target("qnn")
    output = explore(notebook, repr(str(DETECTOR)))
    notebook.run("e.shapes = {'batch': 1}")
    output.get_by_label("Backend").select_option("all")
    rows = output.locator(".ot-backends .ot-row")
    expect(rows.filter(has_text="onnxruntime")).to_contain_text("✔ compiles")
    rows.filter(has_text="qnn").click()
    expect(status(output)).to_contain_text("on the device")
    expect(output.locator(".ot-box.ot-bad")).to_have_count(notebook.value("len(e.result.problems)"))
    expect(output.locator(".ot-box.ot-bad .ot-value").first).to_have_text("CPU")
    expect(output.locator(".ot-link.ot-border").first).to_be_attached()
    enter(output, "Device", "SM8750")
    expect(status(output)).to_contain_text("qnn:SM8750 2")
