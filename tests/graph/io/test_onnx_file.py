import gzip
import json
import pickle
import re

import numpy as np
import onnx
import pytest

import onnxtool as ot
from tests.support import CASES, parse

READER_CASES = json.loads((CASES / "reader" / "cases.json").read_text())


@pytest.mark.parametrize("case", READER_CASES, ids=lambda case: case["file"])
def test_files_as_users_had_them(case):
    path = CASES / "reader" / case["file"]
    if case["expect"] == "refused":
        with pytest.raises(ot.ModelError) as refusal:
            ot.load(path)
        assert re.search(case["must_match"], str(refusal.value).replace(path.name, ""), re.IGNORECASE)
        return
    model = ot.load(path)
    assert len(model.nodes) == case["nodes"]
    assert len(model.problems) == bool(case["must_match"])
    assert re.search(case["must_match"] or "", " ".join(model.problems.message), re.IGNORECASE)


@pytest.mark.parametrize("suffix", [".onnxtxt", ".json", ".textproto"])
def test_text_forms_open_whatever_their_name_and_line_ends(tmp_path, suffix):
    original = ot.samples.load("control-flow")
    text = original.save(tmp_path / f"model{suffix}").read_text()
    (tmp_path / "renamed.TXT").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    for name in (f"model{suffix}", "renamed.TXT"):
        model = ot.load(tmp_path / name)
        assert model.nodes[["op", "inputs", "outputs"]].equals(original.nodes[["op", "inputs", "outputs"]])
    assert ot.check(model, "openvino").ok


@pytest.mark.parametrize(
    "tensor",
    [
        onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [2], [1, 2]),
        onnx.helper.make_tensor("w", onnx.TensorProto.STRING, [1], [b"\xff"]),
    ],
    ids=["int4", "bytes"],
)
def test_a_text_that_would_lose_weights_is_not_written(tmp_path, tensor):
    model = parse("g (float x) => (float y) { y = Relu(x) }")
    model.graph.initializer.append(tensor)
    with pytest.raises(ot.OnnxToolError, match="cannot hold"):
        ot.load(model).save(tmp_path / "model.onnxtxt")
    assert not list(tmp_path.iterdir())


def test_a_weight_that_claims_a_huge_shape_is_a_problem_and_no_error():
    model = parse("g (float x) => (y) <float[99999,99999] w = {1}> { y = Add(x, w) }")
    assert ot.load(model).problems.cause.tolist() == ["weights"]
    assert ot.check(model.SerializeToString(), "onnxruntime").problems.cause[0] == "weights"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"model"), "gzip"),
        (pickle.dumps({"weights": 1}), "PyTorch"),
        (b'{"error": "Entry not found"}', "JSON"),
        (b"<ir_version: 8> g (float x) => (float y) { y = Relu(x }", r"text form \(\[ParseError"),
        (b"<ir_version: 8> g (" + b"seq(" * 200_000, "text form"),
        (b"Entry not found", "no ONNX model"),
        (onnx.ModelProto(ir_version=8).SerializeToString(), "no graph"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_what_is_no_model_is_named(data, cause):
    with pytest.raises(ot.ModelError, match=cause):
        ot.load(data)


def test_a_dangling_link_is_called_that(tmp_path):
    (tmp_path / "link.onnx").symlink_to("gone")
    with pytest.raises(ot.ModelError, match="link to gone"):
        ot.load(tmp_path / "link.onnx")


def test_wrong_paths_and_things(tmp_path):
    ot.samples.path("fusion", folder=tmp_path)
    for source, remedy in [
        (tmp_path, "such as .*fusion.onnx"),
        (tmp_path / "fuson.onnx", "mean 'fusion.onnx'"),
        (3, "Give a path"),
    ]:
        with pytest.raises(ot.ModelError, match=remedy):
            ot.load(source)


def test_a_name_that_is_not_utf8_is_spelt_out():
    data = parse("g (float[1] x) => (float[1] y) { [caf_] y = Relu(x) }").SerializeToString()
    assert ot.load(data.replace(b"caf_", b"caf\xe9")).nodes.name.tolist() == ["caf\\xe9"]


@pytest.mark.parametrize(
    "message",
    [
        onnx.numpy_helper.from_array(np.ones((1, 3, 224, 224), np.float32), "input"),
        onnx.numpy_helper.from_array(np.float32(1)),
        onnx.numpy_helper.from_array(np.array(["a", "b"], object)),
        onnx.helper.make_tensor("ids", onnx.TensorProto.INT64, [2], [10, 0]),  # reads as a graph of one node
        onnx.numpy_helper.from_list([np.ones(2)], "sequence"),
    ],
    ids=["image", "scalar", "strings", "integers", "sequence"],
)
def test_a_tensor_file_is_called_that(message, tmp_path):
    (tmp_path / "input_0.pb").write_bytes(message.SerializeToString())
    with pytest.raises(ot.ModelError, match=r"input_0\.pb is a tensor file"):
        ot.load(tmp_path / "input_0.pb")


@pytest.mark.parametrize(("name", "save"), [("x.npy", np.save), ("x.npz", np.savez)])
def test_so_is_one_of_numpy(name, save, tmp_path):
    save(tmp_path / name, np.ones(3))
    with pytest.raises(ot.ModelError, match="is a NumPy tensor file"):
        ot.load(tmp_path / name)
