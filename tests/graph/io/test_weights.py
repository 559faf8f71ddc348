import hashlib

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxtool as ot
from onnxtool.graph.io import write
from tests import ir
from tests.support import parse

WEIGHT = np.arange(2048, dtype=np.float32).reshape(32, 64)


def dense():
    model = parse("g (float[1,32] x) => (float[1,64] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model


def external(folder, location="model.data"):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(dense(), folder / "model.onnx", save_as_external_data=True, location="model.data")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_a_hub_cache_links_the_model_and_its_data_into_a_folder_of_blobs(tmp_path):
    repository = tmp_path / "models--owner--tiny"
    snapshot = external(repository / "snapshots" / "abc" / "onnx").parent
    (repository / "blobs").mkdir()
    for index, file in enumerate(list(snapshot.iterdir())):
        file.rename(repository / "blobs" / str(index))
        file.symlink_to(f"../../../blobs/{index}")
    model = ot.load(snapshot / "model.onnx")
    assert (model.name, len(model.problems)) == ("tiny", 0)
    np.testing.assert_array_equal(model.weight("w"), WEIGHT)
    assert ot.check(model, ["onnxruntime", "openvino"]).ok


def cached(cache, files, shared):
    """Move `files` into a hub cache, those with a suffix in `shared` into the store of all repositories."""
    repository = cache / "models--owner--tiny"
    snapshot = repository / "snapshots" / "abc" / "onnx"
    snapshot.mkdir(parents=True)
    (repository / "blobs").mkdir()
    for file in list(files):
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        blob = repository / "blobs" / digest
        (snapshot / file.name).symlink_to(f"../../../blobs/{digest}")
        if file.suffix in shared:
            blob.symlink_to(f"../../blobs/{digest[:2]}/{digest}")
            blob = cache / "blobs" / digest[:2] / digest
            blob.parent.mkdir(parents=True, exist_ok=True)
        file.rename(blob)
    return snapshot


@pytest.mark.parametrize("shared", [[".data"], [".onnx"], [".onnx", ".data"]])
def test_a_hub_cache_shares_blobs_among_repositories(tmp_path, shared):
    snapshot = cached(tmp_path / "cache", external(tmp_path / "made").parent.iterdir(), shared)
    (tmp_path / "mine.onnx").symlink_to(snapshot / "model.onnx")
    for path in (snapshot / "model.onnx", tmp_path / "mine.onnx"):
        np.testing.assert_array_equal(ot.load(path).weight("w"), WEIGHT)
        assert ot.check(path, ["onnxruntime", "openvino"]).ok


def test_ir_in_the_shared_blobs_of_a_hub_cache(tmp_path):
    (tmp_path / "made").mkdir()
    made = ir.saved(ir.convnet(), tmp_path / "made", name="net")
    model = ot.load(cached(tmp_path / "cache", made.parent.iterdir(), [".bin"]) / "net.xml")
    np.testing.assert_array_equal(model.weight("w"), ir.WEIGHT)
    assert ot.check(model, "openvino").ok


@pytest.mark.parametrize("trick", ["elsewhere", "other file", "linked store", "linked blobs"])
def test_the_shared_blobs_open_no_other_door(tmp_path, trick):
    cache = tmp_path / "cache"
    shared = [] if trick == "linked blobs" else [".data"]
    snapshot = cached(cache, external(tmp_path / "made").parent.iterdir(), shared)
    path, blob = snapshot / "model.onnx", (snapshot / "model.data").resolve()
    if trick == "elsewhere":
        path = external(tmp_path / "download")
        (path.parent / "model.data").unlink()
        (path.parent / "model.data").symlink_to(blob)
    elif trick == "other file":
        blob.symlink_to(blob.rename(cache / "token"))
    else:
        model = path.read_bytes()
        path.unlink()
        path.write_bytes(model)
        folder = cache / "blobs" if shared else blob.parent
        folder.symlink_to(folder.rename(tmp_path / "private"))
    assert "outside the model's folder" in ot.load(path).problems.message.item()


@pytest.mark.parametrize(
    "location", ["../secret", "a/../../secret", "{}/secret", "..\\secret", "C:secret", "link"]
)
def test_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "secret").write_bytes(WEIGHT.tobytes())
    path = external(tmp_path / "model", location.format(tmp_path))
    if location == "link":
        (tmp_path / "model" / "link").symlink_to(tmp_path / "secret")
    model = ot.load(path)
    assert "outside the model's folder" in model.problems.message.item()
    for use in (lambda: model.weight("w"), lambda: model.save(tmp_path / "copy.onnx")):
        with pytest.raises(ot.ModelError, match="outside"):
            use()
    assert ot.check(model, "onnxruntime").problems[["stage", "cause"]].to_numpy().tolist() == [
        ["read", "weights"]
    ]


def test_a_short_data_file_is_a_problem(tmp_path):
    path = external(tmp_path)
    (tmp_path / "model.data").write_bytes(b"\0" * 100)
    assert "model.data ends early" in ot.load(path).problems.message.item()


def test_a_file_that_changed_is_not_read_as_if_it_had_not(tmp_path):
    onnx.save(dense(), tmp_path / "m.onnx")
    model = ot.load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(b"\0" * 20_000)
    with pytest.raises(ot.ModelError, match="has changed"):
        model.weight("w")


def test_a_model_too_large_for_one_file_is_saved_and_checked_with_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "MAX_INLINE", 1000)
    path = ot.load(dense()).save(tmp_path / "big.onnx")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["big.onnx", "big.onnx.data"]
    np.testing.assert_array_equal(numpy_helper.to_array(onnx.load(path).graph.initializer[0]), WEIGHT)
    assert ot.check(path, ["onnxruntime", "openvino"]).ok


def test_saving_never_replaces_the_model_or_its_data(tmp_path):
    model = ot.load(external(tmp_path))
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for name, apart in (("model.onnx", False), ("model", True)):
        with pytest.raises(ot.OutputError, match="belongs to the model"):
            model.save(tmp_path / name, external_data=apart)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_reads_as_dense(indices):
    proto = parse("g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([7, 8]), "w")
    proto.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    )
    model = ot.load(proto)
    assert model.weight("w").tolist() == [[0, 7, 0], [0, 0, 8]]
    assert model.weights[["shape", "sparse"]].to_numpy().tolist() == [[(2, 3), True]]
    assert model.problems.empty
