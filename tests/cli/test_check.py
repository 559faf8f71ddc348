import json

import pytest

import onnxtool as ot
from onnxtool.cli.main import main
from tests.support import CASES


def test_it_prints_what_python_shows(capsys):
    path = ot.samples.path("denoiser")
    assert main(["check", str(path), "--backend", "openvino"]) == 1
    assert capsys.readouterr().out == f"{ot.check(path, 'openvino')}\n"


def test_json_for_one_backend_and_for_several(capsys):
    path = str(ot.samples.path("classifier"))
    assert main(["check", path, "-b", "onnxruntime", "--shape", "batch=2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["problems"] == []
    assert (
        main(["check", str(ot.samples.path("fusion")), "-b", "onnxruntime", "-b", "openvino", "--json"]) == 1
    )
    assert [result["ok"] for result in json.loads(capsys.readouterr().out)["results"]] == [False, True]


def test_a_job_that_cannot_be_done_is_one_line_and_status_2(capsys):
    assert main(["check", str(CASES / "reader" / "lfs_pointer.onnx"), "-b", "openvino"]) == 2
    assert capsys.readouterr().err.count("\n") == 1
    with pytest.raises(SystemExit, match="2"):
        main(["check", "model.onnx", "-b", "openvino", "--shape", "batch"])
