import time

import pandas as pd
import pytest

import onnxtool as ot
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
    assert "NOT_IMPLEMENTED" in explorer._logs.text.text
    still = explorer._repr_mimebundle_()["text/html"]
    assert "data:image/svg+xml" in still
    assert "float64" in still

    explorer._chooser.value = "openvino"
    assert explorer.wait().backend == explorer.backend == "openvino"
    assert "Pad" in marked(explorer)


def test_the_selection_is_one_everywhere():
    explorer = ot.explore(CASES / "ort_three_culprits.onnx", "onnxruntime")
    ids = explorer.wait().problems["node"].tolist()
    table = explorer._problems.table
    table.selected = 1
    assert explorer.selected == explorer.graph.selected == explorer._node._facts["id"] == ids[1]
    explorer.graph.selected = ids[0]
    assert table.selected == 0
    innocent = min(set(explorer.model.nodes["id"]) - set(ids))
    explorer.selected = innocent
    assert (table.selected, explorer.selected) == (None, innocent)
    explorer._lists.ops.selected = 0
    assert explorer.graph.search == f"op:{explorer._lists.ops.frame['op'].iloc[0]}"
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
    assert set(explorer._problems.table.frame["evidence"]) == {"table"}


def test_compile_and_compare_get_tabs_of_their_own(tmp_path):
    explorer = ot.explore(ot.samples.load("thumbnail"))
    explorer._logs.out.value = f" {tmp_path} "
    explorer.compile("openvino")
    assert explorer.wait().ok
    build = explorer._pages["Build"]
    assert sorted(build.files.frame["file"]) == sorted(path.name for path in tmp_path.iterdir())
    build.placement.selected = 1
    assert explorer.selected == 1
    explorer.compare()
    assert not explorer.wait().ok
    assert (marked(explorer), explorer.graph.view.overlay.title) == (["Resize"], "error")
    explorer.show(ot.samples.load("denoiser"))
    assert not {"Build", "Numbers"} & set(explorer._tabs.titles)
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
    explorer._coloring._fields["sequence_length"].value = "128"
    explorer.wait()
    assert explorer.shapes == {"sequence_length": 128}
    macs = 128 * (4 * 384 * 384 + 2 * 384 * 1536 + 2 * 128 * 384)
    picture = explorer.graph._drawn
    assert [number for box, number in picture.numbers.items() if len(box.members) == 101] == [macs] * 6
    explorer.color(pd.Series({3: "mine"}, name="owner"))
    assert explorer.graph._picture["legend"]["title"] == explorer._coloring.choice.value == "owner"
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
