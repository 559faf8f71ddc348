"""Near misses. The tutorials' own tests grade the solutions."""

import pytest

import onnxtool as ot
from onnxtool.backends.iree import backend as iree
from onnxtool.course import grade, has_backend


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("comparisons-saved", 864.0),
        ("guilty-ops", ["relu", "clip"]),
        ("most-used-op", "conv"),
        ("largest-weight", "Embeddings.Words"),
    ],
)
def test_another_spelling_of_the_right_answer_passes(exercise, answer):
    assert grade(exercise, answer).ok


@pytest.mark.parametrize(
    ("exercise", "answer", "reason"),
    [
        ("guilty-ops", ["Relu"], "lack 1 more"),
        ("guilty-ops", ["Relu", "Clip", "sqrt"], "Sqrt is not at fault"),
        ("ops-of-a-line", ["Pad"], "Pad comes from another line"),
        ("nested-nodes", 8, "8 is too many"),
        ("comparisons-saved", 648, "648 is too few"),
        ("newest-opset", 22, "No GlobalLpPool kernel at opset 22"),
        ("coarsest-scale", 1, "right for only"),
        ("largest-pixel", 256, "65,536"),
        ("largest-pixel", 254, "room for a larger"),
    ],
)
def test_a_near_miss_is_told_why(exercise, answer, reason):
    verdict = grade(exercise, answer)
    assert not verdict.ok
    assert reason in verdict.headline


@pytest.mark.parametrize(
    ("exercise", "sample", "reason"),
    [
        ("works-on-both", "denoiser", "No Conv kernel for float64"),
        ("works-on-both", "fusion", "inputs of the denoiser"),
        ("small-reproducer", "classifier", "That model compiles"),
        ("small-reproducer", "fusion", "only 2 of its nodes"),
        ("classifier-on-npu", "classifier", "static shapes only"),
        ("well-calibrated", "classifier", "not quantized"),
    ],
)
def test_a_model_that_misses_is_told_why(exercise, sample, reason):
    verdict = grade(exercise, ot.samples.load(sample))
    assert not verdict.ok
    assert reason in verdict.headline


def test_a_missing_backend_is_named_with_its_command(monkeypatch, capsys):
    version = iree._version
    monkeypatch.setattr(iree, "_version", lambda package: version(f"{package}-absent"))
    assert "pip install iree-base-compiler" in grade("raised-opset", None).headline
    assert not has_backend("iree")
    assert "pip install iree-base-compiler" in capsys.readouterr().out
