import numpy as np
import pandas as pd
import pytest

import onnxtool as ot
from onnxtool.course import answers
from onnxtool.course.answers import Wrong

OPS = ["Relu", "Clip", "Add"]


@pytest.mark.parametrize(
    "answer", [864, 864.0, np.int32(864), np.float32(864), "864", [864], np.array(864), pd.Series([864.0])]
)
def test_numbers_of_equal_value_are_the_same(answer):
    assert answers.whole_number(answer) == 864


@pytest.mark.parametrize("answer", [864.5, float("nan"), float("inf"), True, None, "many", [1, 2], [], 1j])
def test_what_is_no_whole_number_is_refused(answer):
    with pytest.raises(Wrong, match="a whole number"):
        answers.whole_number(answer)


@pytest.mark.parametrize(
    "answer",
    [
        ["relu", "clip"],
        {"RELU", " Clip"},
        "relu, clip",
        pd.Series(["Clip", "Relu", "Relu"]),
        np.array(OPS[:2]),
    ],
)
def test_names_are_read_in_any_letter_case_and_container(answer):
    assert answers.names(answer, OPS, "op") == {"Relu", "Clip"}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [("Rellu", "mean 'Relu'"), ([], "empty"), ([3], "of type int"), (["Relu", "Add"], "one op, not 2")],
)
def test_a_bad_name_gets_a_reason(answer, reason):
    with pytest.raises(Wrong, match=reason):
        answers.name(answer, OPS, "op")


def test_a_result_stands_for_its_model():
    model = ot.samples.load("classifier")
    for answer in (model, model.to_onnx(), ot.convert(model, to="onnx", opset=18)):
        assert set(answers.model(answer).ops.op) == set(model.ops.op)
    with pytest.raises(Wrong, match="of type str"):
        answers.model("classifier")
