"""Mistreats a real kernel, prints what is left over, and exits with 1 if anything is.

python -m tests.benchmarks.stress [jobs] [disk] [checks]

jobs: in the middle of each kind of job, interrupt the kernel, kill the worker, and restart the kernel.
disk: write each kind of output where no file can grow past 1 KB.
checks: run 200 checks in one kernel.
"""

import ast
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from jupyter_client import KernelManager

PATIENCE = 60  # seconds
FULL_BYTES = 1024
CHECKS = 200
MAX_GROWTH = 10 << 20  # bytes, over the last 150 checks: the allocators' own noise is a few MB

# It is sent as a cell, so that its classes reach the worker by value, as a user's do.
SETUP = '''
import contextlib, gc, os, resource, subprocess, sys, tempfile, threading
import onnxtool as ot
from onnxtool.backends.onnxruntime.backend import OnnxRuntime
from onnxtool.core import worker
from onnxtool.experiment.memory import SHARED

MARK = os.path.abspath("../middle")

def hang():
    """As a compiler would: with a temporary file and a process of its own. Only the first call hangs."""
    with contextlib.suppress(FileExistsError):
        with open(MARK, "x") as mark:
            tempfile.mkstemp()
            helper = subprocess.Popen(["sleep", "600"])
            mark.write(str(os.getpid()))
        helper.wait()

class HangsCompiling(ot.Backend):
    def load(self, path):
        hang()

class HangsRunning(OnnxRuntime):
    def execute(self, loaded, inputs):
        hang()
        return super().execute(loaded, inputs)

class HangsWriting(ot.converters.Converter):
    name, target, suffix = "hangs", "hangs", ".txt"
    def write(self, job):
        job.path.write_text("half")
        worker.value(hang, failure="Cannot convert")

script = 'printf half > "$2"; mktemp; sleep 600 & echo $$ > "$3"; wait'
hangs_linking = ot.Command(["sh", "-c", script, "sh", "{model}", "{out}", MARK])

def explore(backend):
    global explorer
    explorer = ot.explore(CLASSIFIER, backend)
    return explorer.wait()

def outcome(job):
    """How a job ended, in its own words. Any error but our own is left to fail the cell."""
    SHARED.clear()  # or a job that has once succeeded would not run again
    try:
        result = job()
    except ot.OnnxToolError as error:
        return f"{type(error).__name__}: {error}"
    words = [getattr(result, "headline", ""), *(p.message for p in getattr(result, "findings", [])[:1])]
    return ". ".join(words)

CLASSIFIER, DENOISER, THUMBNAIL = (f"models/{name}.onnx" for name in ("classifier", "denoiser", "thumbnail"))
'''
MODELS = "for name in ('classifier', 'denoiser', 'thumbnail'): ot.samples.path(name, folder='models')"
WORKS = "ot.check(DENOISER, 'onnxruntime').problems.name.tolist() == ['/blur/Conv']"

HANGING = {
    "check": "ot.check(CLASSIFIER, HangsCompiling())",
    "compile": "ot.compile(CLASSIFIER, hangs_linking, out='out/kept.txt')",
    "compare": "ot.compare(CLASSIFIER, HangsRunning())",
    "reduce": "ot.reduce(CLASSIFIER, HangsRunning(), out='reports')",
    "fix": "ot.fix(CLASSIFIER, HangsRunning())",
    "convert": "ot.convert(CLASSIFIER, HangsWriting(), out='out/kept.txt')",
    "sweep": "ot.sweep('models', HangsCompiling(), out='sweep', fresh=True, jobs=2)",
    "explorer": "explore(HangsCompiling())",
}
WRITING = {
    "save": "ot.load(CLASSIFIER).save('out/kept.onnx')",
    "picture": "ot.load(CLASSIFIER).save_picture('out/picture.svg')",
    "compile": "ot.compile(CLASSIFIER, 'openvino', out='out')",
    "compile for onnxruntime": "ot.compile(CLASSIFIER, 'onnxruntime', out='out')",
    "reduce": "ot.reduce(THUMBNAIL, 'openvino', out='out')",
    "fix": "ot.fix(DENOISER, 'onnxruntime').save('out/kept.onnx')",
    "convert to IR": "ot.convert(CLASSIFIER, 'openvino', out='out')",
    "convert to Python": "ot.convert(CLASSIFIER, 'openvino-python', out='out')",
    "convert to EzPC": "ot.convert(CLASSIFIER, 'ezpc', out='out', shapes={'batch': 1})",
    "sweep": "ot.sweep('models', 'onnxruntime', out='resumed')",
}


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def is_guardian(process):
    with contextlib.suppress(psutil.Error):
        return any(word.endswith("guardian.py") for word in process.cmdline())
    return False


class Session:
    """A kernel with a temporary folder of its own, and a user's files that must stay as they are."""

    def __init__(self, home):
        self.work, self.temp, self.mark = home / "work", home / "temp", home / "middle"
        self.faults = 0
        self.seen = set()  # each process that the kernel has started: an orphan is no longer its child
        self.temp.mkdir()
        (self.work / "out").mkdir(parents=True)
        for name in ("kept.txt", "kept.onnx"):
            (self.work / "out" / name).write_text("an earlier result")
        self.manager = KernelManager(connection_file=str(home / "kernel.json"))
        self.manager.start_kernel(
            cwd=self.work,
            env=os.environ | {"TMPDIR": str(self.temp), "IPYTHONDIR": str(home / "ipython")},
            extra_arguments=["--HistoryManager.enabled=False"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.client = self.manager.client()
        self.client.start_channels()
        self.set_up()
        self.run(MODELS)
        self.files = self.user_files()

    def set_up(self):
        self.client.wait_for_ready(PATIENCE)
        self.kernel = psutil.Process(self.manager.provisioner.pid)
        self.run(SETUP)

    def start(self, code="", value="None"):
        return self.client.execute(code, user_expressions={"value": value}, stop_on_error=False)

    def reply(self, request):
        while True:
            message = self.client.get_shell_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") == request:
                return message["content"]

    def run(self, code="", value="None"):
        reply = self.reply(self.start(code, value))
        reply = reply["user_expressions"]["value"] if reply["status"] == "ok" else reply
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return ast.literal_eval(reply["data"]["text/plain"])

    def start_hanging(self, job):
        """Returns the request and the process that hangs, once one does."""
        self.mark.unlink(missing_ok=True)
        request = self.start(f"ended = outcome(lambda: {job})")
        assert wait_for(lambda: self.mark.exists() and self.mark.read_text(), PATIENCE), self.reply(request)
        self.children()
        return request, psutil.Process(int(self.mark.read_text()))

    def children(self):
        found = self.kernel.children(recursive=True)
        self.seen.update(found)
        return found

    def user_files(self):
        paths = [path for name in ("models", "out") for path in (self.work / name).rglob("*")]
        paths += self.work.rglob(".onnxtool-*")
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def left_over(self, *, running):
        """While the kernel runs, it may keep its guardian and one empty folder."""
        processes = [p for p in self.seen if is_alive(p) and not (running and is_guardian(p))]
        files = self.user_files()
        changed = [path for path in files | self.files if files.get(path) != self.files.get(path)]
        return [
            *(f"process {process.pid}" for process in processes),
            *(f"temporary {path}" for path in self.temp.glob("*/*" if running else "*")),
            *(f"changed {path.relative_to(self.work)}" for path in changed),
        ]

    def report(self, title, faults=(), *, running=True, said=""):
        if running:
            self.children()
            self.run("worker.shut_down(); gc.collect()")  # idle workers are kept on purpose
        wait_for(lambda: not self.left_over(running=running), 5)
        faults = [*faults, *self.left_over(running=running)]
        print(f"{title:36}{'; '.join(faults) or 'clean'}{said and f'  ({said[:150]})'}", flush=True)
        self.faults += len(faults)
        self.files = self.user_files()

    def close(self):
        self.children()
        self.client.stop_channels()
        self.manager.shutdown_kernel()
        self.report("shut down", running=False)
        for process in filter(is_alive, self.seen):
            process.kill()


def jobs(session):
    for name, job in HANGING.items():
        request, _ = session.start_hanging(job)
        session.manager.interrupt_kernel()
        error = session.reply(request).get("ename")
        session.report(f"{name}: interrupt", [f"ended with {error}"] * (error != "KeyboardInterrupt"))

        # A job may try again, and then succeed. It must end with a result or an error of ours.
        request, victim = session.start_hanging(job)
        victim.kill()
        error = session.reply(request).get("ename")
        said = "" if error else session.run(value="ended")
        faults = [f"ended with {error}"] * bool(error)
        faults += ["the next check went wrong"] * (not session.run(value=WORKS))
        session.report(f"{name}: kill the worker", faults, said=said)

        session.start_hanging(job)
        session.manager.restart_kernel(now=True)  # by SIGKILL, so the kernel has no chance to clean up
        session.report(f"{name}: restart", running=False)
        session.set_up()


def disk(session):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, ({}, resource.RLIM_INFINITY))"
    session.run("sys.dont_write_bytecode = True; os.environ['PYTHONDONTWRITEBYTECODE'] = '1'")
    for name, job in WRITING.items():
        session.run(limit.format(FULL_BYTES))
        error = session.reply(session.start(f"ended = outcome(lambda: {job})"))
        session.run(limit.format("resource.RLIM_INFINITY"))
        if error["status"] == "ok":
            said = session.run(value="ended")
            faults = ["the disk is not named as the cause"] * (not said.startswith("OutputError"))
        else:
            said, faults = error["evalue"], [f"ended with {error['ename']}"]
        session.report(f"{name}: full disk", faults, said=said)
    works = session.run(value=f"{WORKS} and len({WRITING['sweep']}.models) == 3")
    session.report("after the full disk", ["the next check or sweep went wrong"] * (not works))


def checks(session):
    def use(count):
        session.run(
            f"for _ in range({count} // 2):\n"
            f"    assert {WORKS} and ot.check(CLASSIFIER, 'openvino').ok\n"
            "gc.collect()"
        )
        family = [session.kernel, *session.children()]
        return {
            "bytes": sum(process.memory_info().rss for process in family),
            "processes": len(family),
            "open files": sum(process.num_fds() for process in family),
            "threads": session.run(value="threading.active_count()"),
            "temporary files": len(list(session.temp.rglob("*"))),
        }

    warm, last = use(50), use(CHECKS - 50)
    growth = {name: last[name] - warm[name] for name in warm}
    faults = [
        f"{more:,} more {name}" for name, more in growth.items() if more > MAX_GROWTH * (name == "bytes")
    ]
    session.report(
        f"{CHECKS} checks",
        faults,
        said=f"{warm['bytes'] / 1e6:.1f} MB after 50, then {last['bytes'] / 1e6:.1f} MB",
    )


def main(names):
    parts = {part.__name__: part for part in (jobs, disk, checks)}
    with tempfile.TemporaryDirectory() as home, contextlib.closing(Session(Path(home))) as session:
        for name in names or parts:
            parts[name](session)
    print(f"{session.faults} faults." if session.faults else "Nothing was left over.")
    return int(session.faults > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
