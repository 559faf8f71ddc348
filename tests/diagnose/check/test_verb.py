import random

import pytest

import onnxtool as ot
from onnxtool.core import progress
from tests.faults import FAULTS, compiles, plant, relu_clip
from tests.support import CASES, cases, node_suite

BACKENDS = ["onnxruntime", "openvino"]


@pytest.mark.parametrize("case", cases(*BACKENDS), ids=lambda case: case["file"])
def test_each_known_case_gets_exactly_its_culprits(case):
    model = ot.load(CASES / case["file"])
    refused = case["fails_at"] in ("compile", "crash")
    assert compiles(model.to_onnx(), case["backend"]) != refused, "the backend has changed"
    result = ot.check(model, case["backend"])
    assert result.ok != refused
    assert set(result.problems.output.dropna()) == set(case["culprits"]) - set(case["found_by_running"])
    assert result.problems.empty != refused
    assert bool(result.together) == case["together"]
    assert all(problem.detail and problem.cause != "unknown" for problem in result.findings)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_verdict_on_the_node_suite_is_the_backends_own(backend):
    verdicts = set()
    for name in random.Random(0).sample(sorted(node_suite()), 60):
        model = node_suite()[name].model
        result = ot.check(model, backend)
        assert result.ok == compiles(model, backend) == result.problems.empty, name
        verdicts.add(result.ok)
    assert verdicts == {True, False}


@pytest.mark.hub
@pytest.mark.parametrize("backend", BACKENDS)
def test_faults_planted_in_minilm(minilm, backend):
    assert ot.check(minilm, backend).ok
    model, guilty = plant(minilm, FAULTS[backend], seed=11)
    assert set(ot.check(model, backend).problems.output) == guilty


@pytest.mark.hub
def test_faults_planted_in_kokoro(kokoro):
    model, guilty = plant(kokoro, [*FAULTS["onnxruntime"], relu_clip], seed=11)
    assert set(ot.check(model, "onnxruntime").problems.output) == guilty


def test_several_backends_stand_side_by_side():
    results = ot.check(ot.samples.load("denoiser"), BACKENDS)
    assert results.ops.set_index("op").loc[["Conv", "Pad", "Relu"], BACKENDS].to_numpy().tolist() == [
        ["✘ 1 dtype", "ok"],
        ["ok", "✘ 1 attribute"],
        ["ok", "ok"],
    ]
    assert not results.ok
    assert results["onnxruntime"].problems.message.item() == "No Conv kernel for float64; float32 has one."


def test_progress_is_reported_and_only_the_whole_compile_is_logged():
    steps, log = [], []
    with progress.watching(progress.Watcher(lambda step, *_: steps.append(step), log.append)):
        result = ot.check(ot.samples.load("fusion"), "onnxruntime")
    assert {"Compiling on onnxruntime", "Probing nodes"} <= set(steps)
    assert "Unexpected data type" in result.log
    assert "".join(log).strip() in result.log


@pytest.mark.parametrize(
    ("backend", "options", "words"),
    [
        ("openvno", {}, "mean 'openvino'"),
        ("openvino:TPU", {}, "no device TPU"),
        ("onnxruntime:CPUProvider", {}, "mean 'CPUExecutionProvider'"),
        ([], {}, "at least one"),
        ("openvino", {"timeout": "5"}, "above 0"),
    ],
)
def test_wrong_arguments_name_the_remedy(backend, options, words):
    with pytest.raises(ot.OnnxToolError, match=words):
        ot.check(ot.samples.load("fusion"), backend, **options)
