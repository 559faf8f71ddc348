"""What lets a test run on Windows too, or say why it cannot."""

import faulthandler
import io
import sys
import zipfile
from importlib import resources

import pytest

WINDOWS = sys.platform == "win32"
COLON = "" if WINDOWS else ":"  # for odd file names; Windows allows none
EXE = ".exe" if WINDOWS else ""
SEGFAULT = "killed by an access violation (0xC0000005)" if WINDOWS else "killed by SIGSEGV"


def segfault():
    faulthandler.disable()
    faulthandler._read_null() if WINDOWS else faulthandler._sigsegv()


def python(script, *words):
    """The command that runs a few lines of Python, with `os`, `sys` and `time` imported."""
    return [sys.executable, "-S", "-u", "-c", f"import os, sys, time; {script}", *words]


def program(path, source):
    """Make an executable of Python source. On Windows it is an .exe, as pip makes them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shebang = f"#!{sys.executable} -IS\n".encode()
    if not WINDOWS:
        path.write_bytes(shebang + source.encode())
        path.chmod(0o755)
        return path
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as packed:
        packed.writestr("__main__.py", source)
    launcher = (resources.files("pip._vendor.distlib") / "t64.exe").read_bytes()
    path = path.with_name(f"{path.name}.exe")
    path.write_bytes(launcher + shebang + archive.getvalue())
    return path


def as_text(words):
    """A command as the text that a backend's name can be."""
    return " ".join(f'"{word}"' for word in words)


def posix_only(what):
    return pytest.mark.skipif(WINDOWS, reason=f"only POSIX has {what}")
