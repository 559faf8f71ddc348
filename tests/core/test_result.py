import io
import json

from onnxtool.core.problems import Problem
from onnxtool.core.result import Result

NASTY = "<img src=x onerror=alert(1)>\x1b[2J\n"


def result():
    rows = [
        Problem(
            node=i,
            name=NASTY,
            op="Add",
            output="y",
            stage="compile",
            cause="dtype",
            message="m",
            detail=NASTY,
        )
        for i in range(5)
    ]
    return Result(False, NASTY, [*rows, Problem(stage="compile", cause="opset", message="too new")], [NASTY])


def test_a_fault_of_the_whole_model_has_missing_values_and_leads_the_summary():
    assert result().problems[["node", "output"]].isna().all(axis=1).tolist() == [False] * 5 + [True]
    assert result().summary[["op", "nodes"]].to_numpy().tolist() == [["(model)", 0], ["Add", 5]]
    assert json.loads(json.dumps(result().to_dict()))["problems"][-1]["node"] is None


def test_names_stay_text_in_a_page_and_a_terminal():
    assert "<img" not in result()._repr_html_()
    assert "&lt;img" in result()._repr_html_()
    assert "\x1b" not in repr(result())
    assert "\\x1b[2J\\n" in repr(result())


def test_a_result_prints_to_a_stream_that_lacks_its_signs(monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    print(Result(False, "net → npu"), flush=True)
    assert stream.buffer.getvalue().strip() == b"FAIL net -> npu"
