import json

import pytest

import onnxtool as ot
from onnxtool.cli.main import main
from tests.support import CASES, DATA


def test_without_out_the_source_is_printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["convert", str(ot.samples.path("classifier")), "--to", "openvino", "-o", "m.xml"]) == 0
    capsys.readouterr()
    assert main(["convert", "m.xml", "--to", "openvino-python"]) == 0
    printed = capsys.readouterr()
    assert "build" in compile(printed.out, "m.py", "exec").co_names
    assert "m.weights.npz was not written" in printed.err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.bin", "m.xml"]


def test_options_become_flags(tmp_path, capsys):
    words = [str(DATA / "hetu/mlp.json"), "--to", "onnx", "--opset", "12", "--batch", "N"]
    assert main(["convert", *words, "-o", str(tmp_path), "--json"]) == 0
    model = ot.load(json.loads(capsys.readouterr().out)["files"][0])
    assert (model.header["opsets"], model.inputs["shape"][0]) == ({"": 12}, ("N", 12))


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--to", "openvino-python"], 1, "Unsupported padding mode"),
        (["--to", "onnx"], 2, "with --out"),
        (["--to", "onnx-text", "--compress-to-fp16"], 2, "has no option"),
        (["--to", "tflite"], 2, "Choose from"),
    ],
)
def test_exit_status(words, status, said, capsys):
    assert main(["convert", str(CASES / "ov_pad_wrap.onnx"), *words]) == status
    assert said in "".join(capsys.readouterr())


def test_converters_and_handlers_are_listed(capsys):
    assert main(["converters", "--json"]) == 0
    pairs = {(row["source"], row["target"]) for row in json.loads(capsys.readouterr().out)["converters"]}
    assert {("hetu", "onnx"), ("onnx", "ezpc"), ("openvino", "openvino-python")} <= pairs
    assert main(["converters", "hetu"]) == 0
    assert ["GeluOp", "20", "gelu"] in [line.split() for line in capsys.readouterr().out.splitlines()]


def test_a_dash_is_standard_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["convert", str(CASES / "ov_pad_wrap.onnx"), "--to", "onnx-text", "-o", "-"]) == 0
    assert "Pad" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())
