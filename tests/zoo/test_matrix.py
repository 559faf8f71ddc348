import json

import pytest

import onnxtool as ot
from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from onnxtool.cli.main import main
from onnxtool.zoo import suite
from tests.platforms import python


class Flawed(OnnxRuntime):
    def execute(self, loaded, inputs):
        if len(inputs) == 2:
            raise ValueError("one input is enough")
        return {name: value * 1.01 for name, value in super().execute(loaded, inputs).items()}


def steps(result, case):
    return [
        tuple(row)
        for row in result.cases.query("case == @case")[["compiles", "runs", "right", "status"]].values
    ]


def test_each_step_is_told_apart():
    result = ot.matrix(["onnxruntime", "openvino", Flawed()], ops=["Det", "neg", "PRelu"])
    assert steps(result, "test_det_2d")[:2] == [(True, True, True, "ok"), (False, False, False, "refused")]
    assert steps(result, "test_neg") == [(True, True, True, "ok")] * 2 + [(True, True, False, "wrong")]
    assert steps(result, "test_prelu_example")[2] == (True, False, False, "refused")
    ops = result.ops.set_index(["op", "backend"])
    assert list(ops.loc["Det", "openvino"]) == [2, 0, 0, 0, "unsupported"]
    assert list(ops.loc["Neg", "onnxruntime (2)"]) == [2, 2, 2, 0, "unsupported"]
    assert "PRelu (expanded)" in ops.index
    assert list(result.totals.ops_supported) == [3, 2, 0]


def test_random_ops_sequences_and_text_are_judged_fairly():
    result = ot.matrix("onnxruntime", ops="Dropout SequenceInsert StringConcat")
    assert set(result.cases.status[result.cases.compiles]) == {"ok"}
    assert steps(result, "test_training_dropout") == [(True, True, True, "ok")]


def test_a_compiler_that_runs_nothing():
    row = ot.matrix(ot.Command(python("pass", "{model}")), ops="Neg").ops.iloc[0]
    assert (row.compiles, row.status) == (2, "supported") and row[["runs", "right"]].isna().all()


def test_every_case_has_its_op_and_a_key_of_its_content():
    cases = {case.name: case for case in suite.cases()}
    assert len(cases) > 2000 and cases["test_softmax_axis_0_expanded"].op == "Softmax"
    assert len({cases[name].digest("") for name in ("test_abs", "test_neg", "test_string_concat")}) == 3
    with pytest.raises(ot.InputError, match="Did you mean 'Conv'"):
        ot.matrix("onnxruntime", ops="Convv")


def test_the_command(tmp_path, capsys):
    for reused in (False, True):
        assert main(["matrix", "Abs", "Det", "-b", "openvino", "-o", str(tmp_path), "--json"]) == 1
        data = json.loads(capsys.readouterr().out)
        assert [(op["op"], op["right"]) for op in data["ops"]] == [("Abs", 1), ("Det", 0)]
        assert bool(data["notes"]) == reused
    assert "| Det | 2 | ✘ 0 / 0 / 0 |" in (tmp_path / "matrix.md").read_text(encoding="utf-8")
