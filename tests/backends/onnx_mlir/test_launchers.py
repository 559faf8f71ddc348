import os
import shutil

import numpy as np
import onnx
import pytest

import onnxtool as ot
from onnxtool.backends.onnx_mlir.launchers import IMAGE
from onnxtool.core import progress
from onnxtool.core.errors import Cancelled
from tests.platforms import WINDOWS, posix_only
from tests.support import DATA, parse

LOGS = DATA / "onnx_mlir" / "logs"
FINE = LOGS / "ok_emit_lib" / "model.onnx"


def values(call, option):
    return [call[i + 1] for i, word in enumerate(call) if word == option]


def test_a_container_runs_as_the_user_and_its_log_has_the_users_paths(docker, tmp_path):
    folder = tmp_path / ("-a b, é" if WINDOWS else '-a: "b", é')
    folder.mkdir()
    model = shutil.copy(FINE, folder / "my net.onnx")
    result = ot.compile(model, "onnx-mlir", out=folder / "out")
    assert result.files == [folder / "out" / "my_net.so"]
    (call,) = docker.calls("run")
    assert values(call, "--user") == ([] if WINDOWS else [f"{os.geteuid()}:{os.getegid()}"])
    assert f'from "{model}"' in result.log
    assert f'Generated "{result.files[0]}"' in result.log
    assert ".onnxtool-" not in result.command
    assert "Linux" in result.notes[0]
    assert not docker.calls("pull")


def test_external_data_is_mounted_too(docker, tmp_path):
    model = parse("g (float[999] x) => (float[999] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(999, np.float32), "w"))
    (tmp_path / "data").mkdir()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="data/w.bin")
    assert ot.compile(tmp_path / "m.onnx", "onnx-mlir").ok
    mounts = values(docker.calls("run")[0], "--mount")
    assert len([m for m in mounts if m.endswith(("-in/m.onnx,readonly", "-in/data/w.bin,readonly"))]) == 2


def test_only_compile_pulls_a_missing_image(machine):
    machine.install("docker")
    assert ot.check(FINE, "onnx-mlir").predicted
    assert not machine.calls("pull")
    streamed = []
    assert ot.compile(FINE, "onnx-mlir", on_log=streamed.append).ok
    assert "Pull complete" in "".join(streamed)
    assert not ot.check(FINE, "onnx-mlir").predicted
    assert machine.calls("pull") == [["docker", "pull", IMAGE]]
    ot.check(FINE, ot.OnnxMlir(pull=True))
    assert len(machine.calls("pull")) == 2


@pytest.mark.parametrize(
    ("state", "text", "message"),
    [
        ("down", "Cannot connect to the Docker daemon", "daemon is not running"),
        ("down", "permission denied while trying to connect", "may not use the docker daemon"),
        ("offline", "", "Cannot pull .* no such host"),
        ("broken", "", "could not start .* invalid mount"),
    ],
)
def test_each_fault_of_the_engine_has_its_own_message(state, text, message, machine):
    machine.install("docker")
    machine.set(state, text)
    with pytest.raises(ot.BackendError, match=message):
        ot.compile(FINE, "onnx-mlir")
    if state == "down":
        assert ot.check(FINE, "onnx-mlir").predicted


def test_a_missing_client_is_named(machine):
    with pytest.raises(ot.BackendError, match="podman client was not found"):
        ot.check(FINE, "onnx-mlir:podman")


@pytest.mark.parametrize(
    ("engine", "info", "userns", "as_user"),
    [
        ("podman", "  rootless: true", ["keep-id"], True),
        ("docker", " Security Options:\n  rootless", [], False),
    ],
)
@posix_only("user ids")
def test_rootless_engines_keep_the_files_the_users(engine, info, userns, as_user, machine):
    machine.install(engine)
    machine.set("image")
    machine.set("info", info)
    assert ot.compile(FINE, "onnx-mlir").ok
    (call,) = machine.calls("run")
    assert (values(call, "--userns"), "--user" in call) == (userns, as_user)


def test_a_crash_in_a_container_is_a_crash(docker):
    docker.set("run", "crash_assert")
    result = ot.compile(LOGS / "crash_assert" / "model.onnx", "onnx-mlir")
    assert result.status == "crash"
    assert "SIGABRT" in result.headline


def test_cancel_removes_the_container_and_its_files(docker, tmp_path):
    docker.set("run", "hang")
    watcher = progress.Watcher(on_log=lambda text: "working" in text and watcher.cancel())
    with progress.watching(watcher), pytest.raises(Cancelled):
        ot.compile(FINE, "onnx-mlir", out=tmp_path)
    assert docker.calls("rm") == [["docker", "rm", "--force", *values(docker.calls("run")[0], "--name")]]
    assert not list(tmp_path.iterdir())
