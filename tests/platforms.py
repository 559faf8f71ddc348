"""What lets a test run on Windows too, or say why it cannot."""

import faulthandler
import os
import sys
import tempfile
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"
SEGFAULT = "killed by an access violation (0xC0000005)" if WINDOWS else "killed by SIGSEGV"


def segfault():
    faulthandler.disable()
    faulthandler._read_null() if WINDOWS else faulthandler._sigsegv()


def python(script, *words):
    """The command that runs a few lines of Python, with `os`, `sys` and `time` imported."""
    return [sys.executable, "-S", "-u", "-c", f"import os, sys, time\n{script}", *words]


def posix_only(what):
    return pytest.mark.skipif(WINDOWS, reason=f"only POSIX has {what}")


def _links_work():
    with tempfile.TemporaryDirectory() as folder:
        try:
            Path(folder, "link").symlink_to("target")
        except OSError:
            return False
        return os.path.islink(Path(folder, "link"))


SYMLINKS = _links_work()
needs_symlinks = pytest.mark.skipif(not SYMLINKS, reason="symbolic links cannot be made here")
