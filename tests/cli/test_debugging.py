"""The commands compare, reduce and cut."""

import json

import numpy as np
import pytest

import onnxtool as ot
from onnxtool.cli.main import main
from tests.support import CASES

RESIZE = str(CASES / "ov_resize_antialias.onnx")


def test_compare(tmp_path, capsys):
    assert main(["compare", RESIZE, "-b", "openvino", "--json"]) == 1
    assert [row["output"] for row in json.loads(capsys.readouterr().out)["problems"]] == ["small"]
    np.savez(tmp_path / "in.npz", image=np.full((1, 3, 8, 8), 0.25))
    assert (
        main(["compare", RESIZE, "-b", "onnxruntime", "--inputs", str(tmp_path / "in.npz"), "--errors"]) == 0
    )
    printed = capsys.readouterr().out
    assert "0.25" in printed and "head_bias" in printed
    assert main(["compare", RESIZE, "-b", "openvino", "--tolerance", "10"]) == 0
    assert main(["compare", RESIZE, "-b", "openvino", "--shape", "batch=2"]) == 2
    assert "no input or dimension 'batch'" in capsys.readouterr().err


def test_reduce(tmp_path, capsys):
    assert main(["reduce", RESIZE, "-b", "openvino", "-o", str(tmp_path), "--json"]) == 1
    assert str(tmp_path / "model.onnx") in json.loads(capsys.readouterr().out)["files"]
    assert list(ot.load(tmp_path / "model.onnx").nodes["op"]) == ["Resize"]


@pytest.mark.parametrize("choice", [["--inputs", "stem_act", "--outputs", "small"], ["--nodes", "2-3"]])
def test_cut(choice, tmp_path, capsys):
    assert main(["cut", RESIZE, "-o", str(tmp_path / "piece.onnx"), *choice]) == 0
    assert "2 nodes, from stem_act to small" in capsys.readouterr().out
    assert ot.compare(tmp_path / "piece.onnx", "onnxruntime").ok


def test_cut_names_a_wrong_tensor(tmp_path, capsys):
    assert main(["cut", RESIZE, "-o", str(tmp_path / "piece.onnx"), "--outputs", "smal"]) == 2
    assert "Did you mean 'small'" in capsys.readouterr().err
