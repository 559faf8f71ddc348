"""Killing, cancelling, and others' executors."""

import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import psutil
import pytest

import onnxtool as ot
from onnxtool.cli.main import main
from onnxtool.core import progress
from onnxtool.core.errors import Cancelled
from onnxtool.zoo import schedule
from tests.platforms import WINDOWS
from tests.support import DATA, missing
from tests.zoo.helpers import Watched, chain, until, write

NAMES = ["a", "b", "c", "d-wait", "e"]
KILLED = """
import sys, onnxtool as ot
from onnxtool.zoo.schedule import following
from tests.zoo.helpers import Watched
with following(lambda rows: print(rows[0].entry.name, flush=True)):
    ot.sweep(sys.argv[1] + "/zoo", Watched(sys.argv[1] + "/diary"), out=sys.argv[1] + "/out", jobs=1)
"""


@pytest.fixture
def backend(tmp_path):
    write(tmp_path / "zoo", {f"{name}.onnx": chain("Relu", note=name) for name in NAMES})
    return Watched(tmp_path / "diary")


def waiting(backend):
    """The worker that holds the waiting model, and the process that started it."""
    until(lambda: "d-wait" in backend.compiled())
    line = next(line for line in backend.diary.read_text().splitlines() if line.startswith("d-wait"))
    return [psutil.Process(int(pid)) for pid in line.split()[1:]]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_sweep_resumes(backend, tmp_path):
    argv = [sys.executable, "-c", KILLED, tmp_path]
    with subprocess.Popen(argv, cwd=DATA.parents[1], stdout=subprocess.PIPE, text=True) as sweeping:
        try:
            assert [sweeping.stdout.readline() for _ in range(3)] == ["a.onnx\n", "b.onnx\n", "c.onnx\n"]
            worker, _ = waiting(backend)
        finally:
            sweeping.kill()
    until(lambda: is_gone(worker))
    backend.gate.touch()
    result = ot.sweep(tmp_path / "zoo", backend, out=tmp_path / "out")
    assert result.ok and len(result.models) == 5 and result.reused == 3
    assert Counter(backend.compiled()) == Counter([*NAMES, "d-wait"])


def test_cancelling_ends_the_compile_and_keeps_what_arrived(backend, tmp_path):
    arrived = []
    watcher = progress.Watcher()
    watcher.on_wait = lambda: len(arrived) == 3 and "d-wait" in backend.compiled() and watcher.cancel()
    with pytest.raises(Cancelled), progress.watching(watcher), schedule.following(arrived.extend):
        ot.sweep(tmp_path / "zoo", backend, out=tmp_path / "out", jobs=1)
    assert not psutil.pid_exists(int(backend.diary.read_text().split()[-2]))
    assert ot.sweep(tmp_path / "zoo", backend, out=tmp_path / "out", first=3).reused == 3


def test_progress(backend, tmp_path):
    seen = []
    with progress.watching(progress.Watcher(on_progress=lambda *report: seen.append(report))):
        ot.sweep(tmp_path / "zoo")
    assert seen[-1] == ("Sweeping", 5, 5)


def test_a_process_pool_and_its_breaking(backend, tmp_path):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, ThreadPoolExecutor(1) as killer:
        killer.submit(lambda: waiting(backend)[1].kill())
        with pytest.raises(ot.OnnxToolError, match="results so far are stored"):
            ot.sweep(tmp_path / "zoo", backend, out=tmp_path / "out", executor=pool)
    backend.gate.touch()
    with ThreadPoolExecutor(1) as threads:
        result = ot.sweep(tmp_path / "zoo", backend, out=tmp_path / "out", executor=threads)
    assert result.ok and result.reused == 3


def test_a_dask_cluster_that_loses_a_worker(backend, tmp_path, capsys):
    if WINDOWS and len({time.time() for _ in range(100)}) > 20:
        pytest.skip("Dask waits for ever for the coarse ticks of Windows' clock, which Wine's lacks")
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        missing("Dask")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path / "dask"}

    def kill():
        _, owner = waiting(backend)
        assert owner.pid != os.getpid()
        owner.kill()
        backend.gate.touch()

    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, ThreadPoolExecutor(1) as killer:
        killed = killer.submit(kill)
        with Client(cluster, set_as_default=False) as client:
            result = ot.sweep(tmp_path / "zoo", backend, executor=client)
        killed.result()
        assert list(result.models.ok) == [True] * 5
        assert backend.compiled().count("d-wait") == 2

        assert main(["sweep", str(tmp_path / "zoo"), "--scheduler", cluster.scheduler_address]) == 0
        assert "5 models with 1 op" in capsys.readouterr().out
