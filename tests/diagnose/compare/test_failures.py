"""Faults that show only when a model runs, through `compare`, `reduce` and `fix`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import onnxtool as ot
from tests.support import parse

REPORTED = Path(__file__).parents[2] / "data" / "reported"


def reported(verb, name, *, given=True):
    backend = "openvino" if name.startswith("ov_") else "onnxruntime"
    return verb(REPORTED / f"{name}.onnx", backend, inputs=REPORTED / f"{name}.npz" if given else None)


@pytest.mark.parametrize(
    ("name", "given", "culprit", "words"),
    [
        ("ort_batch_frozen", False, "heads", "{2,6,8}"),
        ("ov_skip_odd_size", True, "both", "up (1×4×14×16) and skip (1×4×15×16)"),
        ("ort_loop_late_turn", False, "pos", "turn 13 of Loop"),
        ("ort_no_detections", True, "y", "rows is empty, so the size for -1 is undefined"),
        ("ov_position_table_too_short", True, "pos", "though the backend answers"),
    ],
)
def test_a_node_that_no_runtime_can_compute_is_blamed_alone(name, given, culprit, words):
    (row,) = reported(ot.compare, name, given=given).findings
    assert (row.output, row.cause) == (culprit, "shape")
    assert words in row.message and "the model or its inputs are at fault" in row.message
    (piece,) = reported(ot.reduce, name, given=given).reproducers
    assert [node.op for node in piece.model.graph.nodes] == [row.op]
    fixed = reported(ot.fix, name, given=given)
    assert not fixed.history and [(f.output, f.message) for f in fixed.findings] == [(culprit, row.message)]


def test_the_script_for_an_answer_that_should_be_an_error_fails(tmp_path):
    reported(ot.reduce, "ov_position_table_too_short").reproducers[0].save(tmp_path)
    ran = subprocess.run([sys.executable, tmp_path / "reproduce.py"], capture_output=True, text=True)
    assert ran.returncode and "should have raised an error" in ran.stderr


def test_the_other_branch_is_tried():
    assert [row.output for row in reported(ot.compare, "ov_branch_else_wrong", given=False).findings] == [
        "small"
    ]
    fixed = reported(ot.fix, "ov_branch_else_wrong", given=False)
    assert fixed.ok and fixed.history[0].op == "Resize"


@pytest.mark.parametrize("verb", [ot.compare, ot.reduce, ot.fix])
def test_a_length_that_we_made_up_is_not_the_models_fault(verb):
    assert reported(verb, "ort_audio_open_length", given=False).ok


@pytest.mark.parametrize(
    ("name", "given", "words", "rule"),
    [
        ("ort_stale_inner_shapes", True, "h is declared as float32[1,4,6], but is 3×4×6", "undeclare"),
        ("ort_stale_inner_shapes", False, "h is declared as float32[1,4,6], but is 2×4×6", "undeclare"),
        ("ort_shared_size_name", True, "src and tgt give `len` two values (3 and 9)", "rename-sizes"),
    ],
)
def test_an_untrue_declaration_is_named_and_removed(name, given, words, rule):
    (row,) = reported(ot.compare, name, given=given).findings
    assert (row.node, row.cause) == (None, "shape") and words in row.message
    assert len(reported(ot.reduce, name, given=given).reproducers) == 1
    fixed = reported(ot.fix, name, given=given)
    assert fixed.ok and [step.rule for step in fixed.history] == [rule]
    assert ot.compare(fixed.model, "onnxruntime", inputs=REPORTED / f"{name}.npz").ok


def test_an_untrue_declaration_that_does_no_harm_is_no_fault():
    model = parse("g (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }")
    assert ot.compare(model, "onnxruntime", inputs={"a": np.arange(2), "b": np.arange(3)}).ok


@pytest.mark.parametrize(("direction", "turn"), [(0, 31), (1, 20)])
def test_a_late_turn_of_a_scan(direction, turn):
    model = parse(f"""g (float[2] x, int64[50] at) => (float[2] y) {{
        y = Scan<num_scan_inputs=1, scan_input_directions=[{direction}], body=b (float[2] h, int64 i)
            => (float[2] next) {{ row = Gather(table, i) next = Add(h, row) }}>(x, at) }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((3, 2), "f"), "table"))
    (row,) = ot.compare(model, "onnxruntime", inputs={"at": 7 * (np.arange(50) == 30)}).findings
    assert row.output == "row" and f"turn {turn} of Scan" in row.message
