import locale
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import onnxtool as ot
from onnxtool.core import progress, worker
from onnxtool.core.errors import Cancelled
from tests.platforms import SEGFAULT, segfault


def gone(pid, seconds=20):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def call(function, *args, **options):
    return worker.call(function, *args, lane="test", **options)


def test_the_worker_is_another_process_and_stays_warm():
    first = call(os.getpid).value
    assert first != os.getpid()
    assert call(os.getpid).value == first


def test_native_output_goes_to_the_log_of_its_own_job():
    outcome = call(lambda: (os.write(1, b"out\n"), os.write(2, b"err \xff\n")))
    assert outcome.ok
    assert outcome.log == b"out\nerr \xff\n".decode(locale.getencoding(), "replace")
    assert call(lambda: 1).log == ""


def test_an_exception_is_an_outcome_but_our_own_errors_are_raised():
    outcome = call(lambda: 1 / 0)
    assert (outcome.status, outcome.message) == ("error", "division by zero")

    def refuse():
        raise ot.ModelError("no such weight")

    with pytest.raises(ot.ModelError, match="no such weight"):
        call(refuse)


def test_a_crash_keeps_the_last_words_and_the_next_job_gets_a_new_worker():
    def crash():
        print("last words")
        segfault()

    outcome = call(crash)
    assert (outcome.status, outcome.text) == ("crash", f"last words\n{SEGFAULT}")
    assert call(lambda: 2).value == 2


def test_a_worker_killed_while_idle_is_replaced():
    pid = call(os.getpid).value
    psutil.Process(pid).kill()
    assert gone(pid)
    assert call(lambda: 3).value == 3


def test_limits_on_time_and_memory():
    assert call(time.sleep, 600, timeout=0.2).status == "timeout"
    assert call(lambda: (b"x" * (400 << 20), time.sleep(600)), memory=200 << 20).status == "memory"


def hang_with_a_child():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    print(os.getpid(), child.pid)
    time.sleep(600)


def test_the_log_streams_and_cancel_ends_the_whole_tree():
    said = []

    def hear(text):
        said.append(text)
        if text.endswith("\n"):
            threading.Thread(target=watcher.cancel).start()

    watcher = progress.Watcher(on_log=hear)
    with progress.watching(watcher), pytest.raises(Cancelled):
        call(hang_with_a_child)
    pids = "".join(said).split()
    assert len(pids) == 2
    assert all(gone(int(pid)) for pid in pids)


def test_nothing_is_left_when_the_parent_is_killed(tmp_path):
    script = (
        "from onnxtool.core import files, progress, worker\n"
        "from tests.core.test_worker import hang_with_a_child\n"
        "watcher = progress.Watcher(on_log=lambda text: print(text, end=''))\n"
        "with files.staged('out') as stage, progress.watching(watcher):\n"
        "    (stage / 'half').write_text('written')\n"
        "    worker.call(hang_with_a_child)\n"
    )
    (tmp_path / "tmp").mkdir()
    env = os.environ | {"TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen(
        [sys.executable, "-uc", script], cwd=tmp_path, env=env, stdout=subprocess.PIPE
    ) as parent:
        parent.stdout.readline()
        family = psutil.Process(parent.pid).children(recursive=True)
        assert list((tmp_path / "tmp").iterdir())
        parent.kill()
    assert len(family) >= 3  # the guardian, the worker and its child; on Windows, their consoles too
    assert all(gone(member.pid) for member in family)
    assert [*(tmp_path / "tmp").iterdir(), *(tmp_path / "out").iterdir()] == []
