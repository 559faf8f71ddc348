"""With the real git-lfs, and a remote in a folder."""

import shutil
import subprocess

import pytest

import onnxtool as ot
from onnxtool.core import cleanup
from tests.support import missing
from tests.zoo.helpers import chain, column, weighted, write, write_external

ODD = "text/a, [b] *é.onnx"


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def snapshot(folder):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")
    }


@pytest.fixture(scope="module")
def author(tmp_path_factory):
    if not shutil.which("git-lfs"):
        missing("git-lfs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
        patch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
        folder = tmp_path_factory.mktemp("author")
        write(folder, {ODD: chain("lab.Fold"), "vision/net.onnx": weighted(), "README": b"zoo"})
        write_external(folder / "vision" / "split.onnx", weighted(seed=1))
        (folder / ".lfsconfig").write_text("[lfs]\nfetchexclude = *\n")
        git(folder, "init", "-b", "main")
        git(folder, "lfs", "install", "--local")
        git(folder, "lfs", "track", "*.onnx", "*.data")
        git(folder, "add", ".")
        git(folder, "commit", "-m", "Add the models")
        yield folder


@pytest.fixture
def clone(author, tmp_path):
    git(tmp_path, "init", "--bare", "-b", "main", "remote.git")
    git(author, "push", (tmp_path / "remote.git").as_uri(), "main")
    git(tmp_path, "clone", "remote.git", "clone")
    assert (tmp_path / "clone" / ODD).read_text().startswith("version https://git-lfs")
    return tmp_path / "clone"


def test_the_clone_is_untouched_and_downloads_are_dropped(clone, tmp_path):
    (clone / "README").write_text("staged")
    git(clone, "add", "README")
    (clone / "README").write_text("edited")
    before, temporary = snapshot(clone), cleanup.new_folder().parent
    earlier = set(temporary.rglob("net.onnx"))  # of other tests
    result = ot.sweep(clone, "onnxruntime", out=tmp_path / "out")
    assert column(result, "status") == {ODD: "refused", "vision/net.onnx": "ok", "vision/split.onnx": "ok"}
    assert snapshot(clone) == before
    assert not [*(tmp_path / "out").rglob("*.onnx"), *set(temporary.rglob("net.onnx")) - earlier]
    assert result.load("split").weight("w").shape == (2000,)

    shutil.rmtree(tmp_path / "remote.git")
    assert ot.sweep(clone, "onnxruntime", out=tmp_path / "out").reused == 3
    lost = ot.sweep(clone, "onnxruntime", model="net").models.iloc[0]
    assert lost.status == "unreadable" and "cannot fetch net.onnx" in lost.error


def test_kept_downloads_are_used_again(author, clone, tmp_path):
    out = tmp_path / "out"
    ot.sweep(clone / "vision", "onnxruntime", out=out)
    ot.sweep(clone / "vision", "onnxruntime", out=out, keep=True)
    for name in ("net.onnx", "split.onnx", "split.onnx.data"):
        assert (out / "downloads" / name).read_bytes() == (author / "vision" / name).read_bytes()
    shutil.rmtree(tmp_path / "remote.git")
    assert ot.sweep(clone / "vision", "onnxruntime", out=out, keep=True, fresh=True).ok


def test_a_pulled_model_whose_weights_are_not(author, clone):
    shutil.copy(author / "vision" / "split.onnx", clone / "vision")
    assert ot.sweep(clone, "onnxruntime", model="split").ok


def test_a_pointer_outside_a_clone(clone, tmp_path):
    shutil.copy(clone / "vision" / "net.onnx", tmp_path)
    assert "outside its clone" in ot.sweep(tmp_path / "net.onnx").models.error[0]


def test_ops_only_reads_ranges_from_an_lfs_server(author, clone, hub):
    hub.files["lfs/objects"] = {"net.onnx": (author / "vision" / "net.onnx").read_bytes()}
    git(clone, "config", "lfs.url", f"{hub.url}/lfs")
    assert ot.sweep(clone, model="net").models.ops[0] == ["Add"]
    assert hub.downloads and all(ranged for _, ranged in hub.downloads)
