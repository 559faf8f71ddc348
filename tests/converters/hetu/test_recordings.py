"""Graphs and outputs recorded from real Hetu."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.converters import hetu
from onnxtool.converters.hetu import recording
from tests.converters.hetu.standins import run
from tests.support import DATA

GRAPHS = ("mlp", "cnn", "misc", "extra")


def arrays(name, kind):
    with np.load(DATA / "hetu" / f"{name}.npz") as stored:
        return [stored[f"{kind}{k}"] for k in range(sum(key.startswith(kind) for key in stored))]


@pytest.mark.parametrize("opset", range(11, 24))
@pytest.mark.parametrize("name", GRAPHS)
def test_gives_hetus_own_outputs(name, opset, tmp_path):
    executor, inputs, outputs = recording.load(DATA / "hetu" / f"{name}.json")
    hetu.export(executor, inputs, outputs, tmp_path / "m.onnx", "job", opset=opset)
    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert (model.graph.name, model.opset_import[0].version) == ("job", opset)
    assert [info.name for info in model.graph.input] == [node.name for node in inputs]
    assert [info.name for info in model.graph.output] == [node.name for node in outputs]
    feeds = {node.name: array for node, array in zip(inputs, arrays(name, "input"), strict=True)}
    for found, expected in zip(run(tmp_path / "m.onnx", feeds), arrays(name, "output"), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)
    assert "hetu" not in sys.modules


@pytest.mark.parametrize("name", ["mlp", "cnn", "extra"])
def test_a_symbolic_batch_takes_any_size(name):
    result = ot.convert(DATA / "hetu" / f"{name}.json", to="onnx", batch="N")
    assert result.model.inputs["shape"][0][0] == "N"
    thrice = np.concatenate(arrays(name, "input") * 3)
    found = run(result.files[0], {result.model.inputs.name[0]: thrice})
    for array, expected in zip(found, arrays(name, "output"), strict=True):
        np.testing.assert_allclose(array, np.concatenate([expected] * 3), rtol=1e-5, atol=1e-5)


def test_a_recording_goes_on_through_a_chain(tmp_path):
    result = ot.convert(DATA / "hetu/cnn.json", to="openvino", out=tmp_path / "cnn.xml", opset=13)
    assert result.to_dict()["converters"] == ["hetu", "openvino"]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cnn.bin", "cnn.xml"]
    first = result.earlier[0]
    assert first.model.header["opsets"] == {"": 13}
    assert first.ops.set_index("op").loc["Conv2dOp"].tolist() == ["conv", 2]
    assert "count_include_pad=1" in first.nodes.set_index("op").produced["Avg_Pool2dOp"]


@pytest.fixture
def copy(tmp_path):
    for suffix in (".json", ".npz"):
        shutil.copy(DATA / "hetu" / f"mlp{suffix}", tmp_path)
    return tmp_path / "mlp.json"


def test_a_recording_saved_by_an_editor_reads_the_same(copy):
    before = ot.convert(copy, to="onnx").files[0].read_bytes()
    copy.write_text(json.dumps(json.loads(copy.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")
    assert ot.convert(copy, to="onnx").files[0].read_bytes() == before


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.with_suffix(".npz").unlink(), "Put mlp.npz beside it"),
        (lambda path: path.with_suffix(".npz").write_bytes(b"PK\3\4"), "damaged"),
        (lambda path: path.write_text(path.read_text()[:2000]), "damaged"),
        (lambda path: path.write_text('{"format_version": 2,' + path.read_text()[1:]), "Upgrade onnxtool"),
        (
            lambda path: path.write_text(path.read_text().replace('"inputs": [0]', '"inputs": []', 1)),
            "x, which",
        ),
    ],
)
def test_a_spoilt_recording_is_refused(copy, spoil, words):
    spoil(copy)
    with pytest.raises(ot.ModelError, match=words):
        ot.convert(copy, to="onnx")


def test_the_recording_is_never_overwritten(copy):
    with pytest.raises(ot.OutputError, match="belongs to the model"):
        ot.convert(copy, to="onnx", out=copy)
