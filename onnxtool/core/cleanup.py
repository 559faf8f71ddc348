"""Temporary files and child processes that go away with this process, even if it is killed."""

import atexit
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxtool.core import guardian
from onnxtool.core.errors import OutputError

# What keeps a child out of reach of the terminal's Ctrl-C, and of its closing.
DETACHED: dict[str, Any]
if sys.platform == "win32":
    DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
else:
    DETACHED = {"start_new_session": True}

_lock = threading.RLock()
_guardian: subprocess.Popen[bytes] | None = None
_root: Path | None = None
_adopted = False


def guard(item: int | Path) -> None:
    """Have a process group or a path removed if this process dies."""
    _tell("+", item)


def release(item: int | Path) -> None:
    _tell("-", item)


def _tell(sign: str, item: int | Path) -> None:
    global _guardian
    if _adopted:
        return  # the parent removes this process's group and folder
    with _lock:
        if _guardian is None or _guardian.poll() is not None:
            _guardian = subprocess.Popen(
                [sys.executable, "-I", "-S", guardian.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd=Path(sys.executable).anchor,  # Windows cannot remove a folder that a process works in
                **DETACHED,
            )
            if _root:
                guard(_root)
        assert _guardian.stdin
        _guardian.stdin.write(f"{sign}{json.dumps(item, default=str)}\n".encode())


def new_folder(owner: object = None) -> Path:
    """A private temporary folder, removed along with `owner`, or else when the process ends."""
    global _root
    try:
        with _lock:
            if _root is None or not _root.is_dir():
                _root = Path(tempfile.mkdtemp(prefix="onnxtool-"))
                guard(_root)
        folder = Path(tempfile.mkdtemp(dir=_root))
    except OSError as error:
        raise OutputError(f"Cannot make a temporary folder: {error}. Free space or set TMPDIR.") from error
    if owner is not None:
        weakref.finalize(owner, _remove, folder, os.getpid())
    return folder


def _remove(folder: Path, pid: int) -> None:
    if pid == os.getpid():  # a forked child must leave its parent's files alone
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A private temporary folder for the length of a `with` block."""
    folder = new_folder()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def adopt(folder: Path) -> None:
    """Keep temporary files in a folder that the parent process removes."""
    global _root, _adopted
    _root, _adopted = folder, True


@atexit.register
def _finish() -> None:
    if _guardian:
        with contextlib.suppress(subprocess.TimeoutExpired):
            _guardian.communicate(timeout=5)


def _forget() -> None:
    global _guardian, _root, _lock
    if _guardian and _guardian.stdin:
        _guardian.stdin.close()
    _guardian, _root, _lock = None, None, threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget)
