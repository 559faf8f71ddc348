import time

import numpy as np
import onnx
import pandas as pd
import pytest

import onnxtool as ot
from onnxtool.core import progress
from onnxtool.core.errors import Cancelled
from tests.support import CASES


class Stuck(ot.Backend):
    name = "stuck"

    def load(self, path):
        time.sleep(3600)


def marked(explorer):
    return sorted(node.op for node in explorer.graph.view.marks)


def test_a_check_marks_lists_and_selects_the_culprits():
    explorer = ot.explore(ot.samples.load("denoiser"), "onnxruntime")
    result = explorer.wait()
    assert result is explorer.result
    assert explorer.problems.equals(result.problems)
    assert (marked(explorer), explorer.selected) == (["Conv"], result.findings[0].node)
    assert "NOT_IMPLEMENTED" in explorer._bench.backend_log.text
    still = explorer._repr_mimebundle_()["text/html"]
    assert "data:image/svg+xml" in still
    assert "float64" in still

    explorer._chooser.value = "openvino"
    assert explorer.wait().backend == explorer.backend == "openvino"
    assert "Pad" in marked(explorer)


def test_the_selection_is_one_everywhere():
    explorer = ot.explore(CASES / "ort_three_culprits.onnx", "onnxruntime")
    ids = explorer.wait().problems["node"].tolist()
    table = explorer._bench.problems.table
    table.selected = 1
    assert explorer.selected == explorer.graph.selected == explorer._bench.node._facts["id"] == ids[1]
    explorer.graph.selected = ids[0]
    assert table.selected == 0
    innocent = min(set(explorer.model.nodes["id"]) - set(ids))
    explorer.selected = innocent
    assert (table.selected, explorer.selected) == (None, innocent)
    explorer._bench.lists.ops.selected = 0
    assert explorer.graph.search == f"op:{explorer._bench.lists.ops.frame['op'].iloc[0]}"
    assert len(explorer.cut().nodes) >= len(explorer.graph.matches) > 0


def test_the_faults_of_the_file_show_without_a_backend():
    explorer = ot.explore(CASES / "reader/cycle.onnx")
    assert explorer.wait() is None
    assert "cycle" in set(explorer.problems["cause"])


def test_a_stuck_backend_can_be_cancelled_and_an_unknown_one_is_named():
    explorer = ot.explore(ot.samples.load("denoiser"), Stuck())
    assert explorer._chooser.label == "stuck"
    explorer.cancel()
    with pytest.raises(Cancelled):
        explorer.wait()
    explorer.check("openvion")
    with pytest.raises(ot.BackendError):
        explorer.wait()
    assert "Did you mean 'openvino'" in explorer.job._error


def test_a_prediction_is_said_to_be_one():
    explorer = ot.explore(CASES / "ort_custom_domain_op.onnx", "onnx-mlir:table")
    explorer.wait()
    assert "predicted" in explorer.job.message
    assert set(explorer._bench.problems.table.frame["evidence"]) == {"table"}


def test_compile_and_compare_get_tabs_of_their_own(tmp_path):
    explorer = ot.explore(ot.samples.load("thumbnail"))
    explorer._settings.out = f" {tmp_path} "
    explorer.compile("openvino")
    assert explorer.wait().ok
    build = explorer._bench.pages["Build"]
    assert sorted(build.files.frame["file"]) == sorted(path.name for path in tmp_path.iterdir())
    build.placement.selected = 1
    assert explorer.selected == 1
    explorer.compare()
    assert not explorer.wait().ok
    assert (marked(explorer), explorer.graph.view.overlay.title) == (["Resize"], "error")
    explorer.show(ot.samples.load("denoiser"))
    assert not {"Build", "Numbers"} & set(explorer._bench.tabs.titles)
    explorer.close()
    assert explorer.graph.comm is None


def test_fix_puts_the_rewritten_model_in_the_picture():
    model = ot.samples.load("denoiser")
    explorer = ot.explore(model, "onnxruntime")
    explorer.wait()
    explorer.fix()
    explorer.wait()
    assert explorer.model is not model
    assert marked(explorer) == []
    assert ot.check(explorer.model, "onnxruntime").ok


def test_costs_are_summed_per_group_at_the_given_sizes(minilm):
    explorer = ot.explore(minilm)
    explorer.color("multiply-accumulates")
    explorer._bench.coloring._fields["sequence_length"].value = "128"
    explorer.wait()
    assert explorer.shapes == {"sequence_length": 128}
    macs = 128 * (4 * 384 * 384 + 2 * 384 * 1536 + 2 * 128 * 384)
    picture = explorer.graph._drawn
    assert [number for box, number in picture.numbers.items() if len(box.members) == 101] == [macs] * 6
    explorer.color(pd.Series({3: "mine"}, name="owner"))
    assert explorer.graph._picture["legend"]["title"] == explorer._bench.coloring.choice.value == "owner"
    explorer.color(None)
    assert explorer.graph.view.overlay is None


def test_with_no_model_one_can_be_chosen_by_its_path(tmp_path):
    explorer = ot.explore()
    explorer._opener._on_path(str(tmp_path / "absent.onnx"))
    with pytest.raises(ot.ModelError, match="no file"):
        explorer.wait()
    explorer._opener._on_path(f' "{ot.samples.path("denoiser", folder=tmp_path)}" ')
    explorer.wait()
    assert explorer.model.name == "denoiser"


def test_slips_get_a_message_and_durations_a_scale():
    model = ot.samples.load("thumbnail")
    explorer = ot.explore(model)
    explorer.wait()
    for slip, message in (
        (lambda: setattr(explorer, "selected", -1), "no node -1"),
        (lambda: explorer.color(model.nodes), "not by a DataFrame"),
        (lambda: ot.explore(model, height="500px"), "number of pixels"),
        (lambda: model.cut(nodes=["Resize"]), "no node Resize"),
    ):
        with pytest.raises(ot.InputError, match=message):
            slip()
    assert len(model.cut(nodes=2).nodes) == 1
    explorer.color(pd.Series(pd.to_timedelta([1, 2], unit="ms")))
    explorer.wait()
    assert list(explorer.graph.view.overlay.values.values()) == [0.001, 0.002]
    explorer.close()


def test_the_steps_outlast_another_backend_and_the_original_is_one_click_away(tmp_path):
    original = ot.samples.load("denoiser")
    explorer = ot.explore(original, "onnxruntime")
    explorer.wait()
    explorer.fix()
    explorer.wait()
    steps, rewritten = explorer._steps, explorer.model
    explorer._version.value = True
    assert (explorer.model, marked(explorer)) == (original, ["Conv"])
    assert "does not compile" in explorer.job.message
    explorer._version.value = False

    explorer._chooser.value = "openvino"
    assert explorer.wait().headline.startswith("denoiser-rewritten ")
    assert explorer.model is rewritten
    assert (steps.result, steps._undo.disabled, steps._saving.layout.display) == (None, False, None)
    explorer.fix()
    assert "1 earlier step" in explorer.wait().notes[-1]
    assert "ot.Repair(repair.model, 'openvino')" in steps.rewrites.python()
    for expected in (rewritten, original, original):
        steps.undo()
        steps.job.wait()
        assert explorer.model is expected


def test_numbers_and_build_show_only_what_belongs_to_the_settings(tmp_path):
    explorer = ot.explore(ot.samples.load("thumbnail"))
    bench = explorer._bench
    for start in (explorer.compile, explorer.compare):
        start("openvino")
        compared = explorer.wait()
    explorer.backend = "onnxruntime"
    assert not {"Build", "Numbers"} & set(bench.pages)
    assert (explorer.result, explorer.job.message, marked(explorer)) == (None, "", [])
    assert explorer.graph.view.overlay is None
    assert not {"error", "placement"} & set(bench.coloring.choice.options)
    explorer.backend = "openvino"
    assert (bench.pages["Numbers"].errors.result, explorer.job.message) == (compared, compared.headline)

    (tmp_path / "file").write_text("mine")
    explorer.compile(out=tmp_path / "file")
    with pytest.raises(ot.OutputError):
        explorer.wait()
    assert "Build" not in bench.pages


def test_fix_and_the_button_keep_the_inputs_of_the_last_compare():
    explorer = ot.explore(ot.samples.load("thumbnail"), "openvino")
    ((name, made_up),) = ot.compare(explorer.model, "onnxruntime").inputs.items()
    assert explorer._settings._shown["inputs"]["label"] == "made up"
    explorer.compare(inputs={name: made_up / 2}, tolerance=0.02)
    explorer.wait()
    assert explorer._settings._shown["inputs"]["label"] == "yours, tolerance=0.02"
    for start in (explorer.compare, explorer.fix):
        start()
        assert (explorer.wait().inputs[name] == made_up / 2).all()
    explorer._settings._on_set("inputs", "nowhere")
    assert "no variable or file named nowhere" in explorer._settings._error
    explorer.compare()
    with pytest.raises(ot.InputError, match="nowhere"):
        explorer.wait()
    explorer._settings._on_clear("inputs")
    assert (explorer._settings._shown["inputs"]["label"], explorer._settings._error) == ("made up", "")
    explorer.close()


def test_sizes_that_fix_builds_in_come_back_with_undo():
    text = '<ir_version: 8, opset_import: ["": 13]> g (float[n, m] x) => (float[n, m] y) { y = Relu(x) }'
    explorer = ot.explore(onnx.parser.parse_model(text))
    explorer.shapes["n"] = 3
    explorer.fix()
    explorer.wait()
    fields = explorer._bench.coloring._fields
    assert (explorer.model.inputs["shape"][0], list(fields)) == ((3, "m"), ["m"])
    fields["m"].value = "5"
    assert explorer.shapes == {"n": 3, "m": 5}
    explorer.check()
    assert explorer.wait().ok
    explorer._steps.undo()
    explorer._steps.job.wait()
    assert [field.value for field in explorer._bench.coloring._fields.values()] == ["3", "5"]


def test_flags_stay_with_their_backend_and_reach_every_verb():
    explorer = ot.explore(ot.samples.load("thumbnail"), "onnxruntime")
    explorer._settings._on_set("flags", "--level=none")
    assert "with --level=none" in explorer.wait().headline
    explorer.check("openvino")
    assert explorer.wait().setup.backend.flags == ()
    explorer._settings._on_set("device", "AUTO")
    assert explorer.wait().backend == explorer.backend == "openvino:AUTO"
    assert explorer._chooser.value == "openvino"
    explorer.compare("onnxruntime")
    assert "with --level=none" in explorer.wait().headline


def test_a_cancelled_search_shows_what_it_had_found(monkeypatch):
    from onnxtool.diagnose.check.diagnosis import Diagnosis

    def run_and_be_cancelled(diagnosis, run=Diagnosis.run):
        run(diagnosis)
        explorer.cancel()
        progress.checkpoint()

    monkeypatch.setattr(Diagnosis, "run", run_and_be_cancelled)
    explorer = ot.explore(ot.samples.load("denoiser"))
    explorer.check()
    with pytest.raises(Cancelled):
        explorer.wait()
    assert (explorer.result.incomplete, marked(explorer)) == (True, ["Conv"])
    assert "(incomplete): 1 problem so far" in explorer.job.message


def test_a_row_of_steps_is_let_go_after_a_cancel_and_apply_bears_a_double_click(monkeypatch):
    explorer = ot.explore(ot.samples.load("denoiser"))
    steps = explorer._stepper()
    steps.start()
    steps.job.wait()
    with monkeypatch.context() as patch:
        patch.setattr(steps.rewrites, "offer", lambda problem: (steps.job.cancel(), progress.checkpoint()))
        steps._table.selected = 0
        steps.job.join()
    assert (steps.job.state, steps._table.selected) == ("cancelled", None)
    steps._table.selected = 0
    steps.job.wait()
    for _ in range(2):
        steps._apply.click()
    assert steps.job.wait().ok
    assert (len(steps.rewrites.history), steps.job._error) == (1, "")


def upload(explorer, folder, *names):
    opener = explorer._opener
    opener._on_begin()
    for name, file in (each if isinstance(each, tuple) else (each, each) for each in names):
        opener._on_chunk(memoryview((folder / file).read_bytes()), name)
    opener._on_end()
    explorer.wait()
    return opener.missing


def test_weights_can_be_uploaded_after_their_model_and_into_its_subfolders(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> g (float[2] x) => (float[2] y) { y = Sum(x, a, b, c) }'
    )
    places = {"a": "one/w.bin", "b": "two/w.bin", "c": "deep/er/c.bin"}
    for number, (name, place) in enumerate(places.items()):
        (tmp_path / place).parent.mkdir(parents=True)
        np.full(2, number, np.float32).tofile(tmp_path / place)
        tensor = model.graph.initializer.add(name=name, dims=[2], data_type=1, data_location=1)
        tensor.external_data.add(key="location", value=place)
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    explorer = ot.explore()
    assert upload(explorer, tmp_path, "net.onnx") == list(places.values())
    assert explorer._opening.children
    assert upload(explorer, tmp_path, ("c.bin", places["c"])) == ["one/w.bin", "two/w.bin"]
    for name, words in {"w.bin": "whole folder", "other.bin": "not what the model lacks"}.items():
        with pytest.raises(ot.InputError, match=words):
            upload(explorer, tmp_path, (name, "one/w.bin"))
    assert upload(explorer, tmp_path, ("net/two/w.bin", "two/w.bin"), ("net/one/w.bin", "one/w.bin")) == []
    assert [explorer.model.weight(name)[0] for name in places] == [0, 1, 2]
    assert (len(explorer.problems), explorer._opening.children) == (0, ())


def test_several_backends_get_a_row_each_which_opens_its_problems():
    explorer = ot.explore(ot.samples.load("denoiser"), ["onnxruntime", "openvino"])
    results, bench = explorer.wait(), explorer._bench
    assert bench.page == "Backends"
    with pytest.raises(ot.InputError, match="Choose one"):
        explorer.compare()
    for row, (name, result) in enumerate(results.results.items()):
        bench.pages["Backends"].table.selected = row
        assert (explorer.backend, explorer.result, explorer.job.message) == (name, result, result.headline)
        assert marked(explorer) == sorted(result.problems["op"])
    explorer.show(ot.samples.load("thumbnail"))
    assert "Backends" not in bench.pages
    explorer.close()
