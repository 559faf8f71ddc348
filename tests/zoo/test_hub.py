"""Against a stand-in for the hub on this machine."""

import pytest

import onnxtool as ot
from onnxtool.core import progress
from onnxtool.graph.io.hub import endpoint
from tests.zoo.helpers import chain, column, weighted, write_external


@pytest.fixture(autouse=True)
def repositories(hub, tmp_path):
    assert endpoint() == hub.url and hub.url.startswith("http://127.0.0.1:")
    write_external(tmp_path / "split.onnx", weighted())
    split = {f"onnx/{name}": (tmp_path / name).read_bytes() for name in ("split.onnx", "split.onnx.data")}
    hub.files |= {
        "lab/two": {"model.onnx": chain("lab.Fold").SerializeToString(), "README.md": b"two", **split},
        "lab/one": {"model.onnx": chain("Relu").SerializeToString()},
        "lab/none": {"model.safetensors": b""},
        "other/big": {"model.onnx": weighted(1_000_000).SerializeToString()},
    }


def test_an_organisation(hub, tmp_path):
    result = ot.sweep("hf://lab", "onnxruntime", out=tmp_path / "out")
    assert column(result, "ok") == {
        "lab/one/model.onnx": True,
        "lab/two/model.onnx": False,
        "lab/two/onnx/split.onnx": True,
    }
    assert not (tmp_path / "out" / "downloads").exists()

    hub.downloads.clear()
    hub.files["lab/two"] |= {"model.onnx": chain("Abs").SerializeToString(), "README.md": b"mended"}
    assert ot.sweep("hf://lab", "onnxruntime", out=tmp_path / "out").ok
    assert hub.downloads == [("model.onnx", False)]


@pytest.mark.parametrize("path", ["onnx", "onnx/", "onnx/split.onnx", "*/s*.onnx"])
def test_a_part_of_a_repository(path):
    assert list(ot.sweep(f"hf://lab/two@main/{path}").models.model) == ["lab/two/onnx/split.onnx"]


def test_keeping(hub, tmp_path):
    folder = (
        ot.sweep("hf://lab/two", "onnxruntime", out=tmp_path / "out", keep=True).downloads / "lab" / "two"
    )
    kept = {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }
    assert kept | {"README.md": b"two"} == hub.files["lab/two"]


def test_ops_only_leaves_the_weights(hub, tmp_path):
    (tmp_path / "npu.txt").write_text("Add\n")
    result = ot.sweep("hf://other/big", tmp_path / "npu.txt", ops_only=True)
    assert (result.models.ops[0], result.models.status[0]) == (["Add"], "ok")
    assert hub.sent < 0.05 * len(hub.files["other/big"]["model.onnx"])


def test_a_url_in_a_list(hub):
    result = ot.sweep(
        [f"{hub.url}/lab/one/resolve/main/{name}?key=secret" for name in ("model.onnx", "gone.onnx")],
        "onnxruntime",
    )
    assert list(result.models.status) == ["ok", "unreadable"]
    assert "secret" not in "".join(result.models.model)


@pytest.mark.parametrize("limited", ["list", "HEAD", "GET"])
def test_the_rate_limit_delays_a_sweep_and_costs_no_model(hub, limited):
    hub.limited, steps = {limited}, []
    with progress.watching(progress.Watcher(on_progress=lambda step, *_: steps.append(step))):
        assert ot.sweep("hf://lab/one", "onnxruntime").ok
    assert "Waiting 1 s for the server's rate limit" in steps


def test_names_that_are_not_there():
    with pytest.raises(ot.InputError, match="Cannot list hf://lab/gone"):
        ot.sweep("hf://lab/gone")
    with pytest.raises(ot.InputError, match="no model in hf://nobody"):
        ot.sweep("hf://nobody")
