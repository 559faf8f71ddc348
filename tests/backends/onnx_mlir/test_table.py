import csv
import random

import pytest

import onnxtool as ot
from tests.support import DATA, node_suite, parse

LOGS = DATA / "onnx_mlir" / "logs"


def test_the_shipped_table_agrees_with_a_sample_of_the_verdicts():
    with (DATA / "onnx_mlir" / "verdicts.csv").open(newline="", encoding="utf-8") as file:
        rows = random.Random(0).sample(list(csv.DictReader(file)), 80)
    models = {row["case"]: node_suite()[row["case"]].model for row in rows}
    right = [ot.check(models[row["case"]], "onnx-mlir:table").ok == (row["ok"] == "true") for row in rows]
    assert sum(right) >= 0.9 * len(rows)


@pytest.mark.parametrize(
    ("run", "name", "cause"),
    [
        ("cannot_lower_blames_novalue", "bad_unpool", "op"),
        ("custom_domain_op", "bad_custom", "op"),
        ("opset_too_new", "bad_cumprod", "op"),
        ("opset_too_old", "old_pad", "opset"),
        ("unsupported_attribute", "bad_resize", "attribute"),
    ],
)
def test_recorded_failures_that_it_was_not_built_from(run, name, cause):
    problems = ot.check(LOGS / run / "model.onnx", "onnx-mlir:table").problems
    assert problems[["name", "cause"]].values.tolist() == [[name, cause]]


def test_what_the_node_suite_happens_to_lack_is_not_refused():
    model = parse(
        """g (float[1,2,4,4] x, float[2] c, float[3,2] w) => (float[1,3] y) <int64[2] axes = {2, 3}> {
            normal = BatchNormalization(x, c, c, c, c)
            mean = ReduceMean<keepdims = 0>(normal, axes)
            y = Gemm<transB = 1>(mean, w)
        }"""
    )
    assert ot.check(model, "onnx-mlir:table").ok


def test_a_type_is_refused():
    model = parse("g (uint8[2] x) => (uint8[2] y) { y = Add(x, x) }")
    assert list(ot.check(model, "onnx-mlir:table").problems.cause) == ["dtype"]
