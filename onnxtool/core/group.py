"""A process with all that it starts, which end together, and at the latest when this process does.

That is a process group on POSIX, which the guardian watches, and a job object on Windows.
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import psutil

from onnxtool.core import cleanup

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _CREATE_SUSPENDED = 0x4
    _SET_QUOTA_AND_TERMINATE = 0x101
    _EXTENDED_LIMITS = 9
    _KILL_ON_CLOSE = 0x2000
    _NO_CRASH_DIALOG = 0x400

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64 bits, of which only the flags are set."""

        _fields_ = (("times", ctypes.c_int64 * 2), ("flags", wintypes.DWORD), ("rest", ctypes.c_int64 * 15))

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE

    def _checked(result: int | None) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    class Group:
        def __init__(self, argv: Sequence[str], **options: Any) -> None:
            # It starts suspended, so that it can start nothing before it is in the job.
            flags = cleanup.DETACHED["creationflags"] | _CREATE_SUSPENDED
            self.leader = subprocess.Popen(argv, creationflags=flags, **options)
            self._job = wintypes.HANDLE()
            try:
                self._enter_job()
                psutil.Process(self.leader.pid).resume()
            except BaseException:
                self.leader.kill()
                self.close()
                raise

        def _enter_job(self) -> None:
            self._job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
            limits = _Limits(flags=_KILL_ON_CLOSE | _NO_CRASH_DIALOG)
            size = ctypes.sizeof(limits)
            _checked(_kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, ctypes.byref(limits), size))
            leader = wintypes.HANDLE(
                _checked(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, 0, self.leader.pid))
            )
            try:
                _checked(_kernel.AssignProcessToJobObject(self._job, leader))
            finally:
                _kernel.CloseHandle(leader)

        def kill(self) -> None:
            _kernel.TerminateJobObject(self._job, 1)

        def close(self) -> None:
            _kernel.CloseHandle(self._job)
            self._job = wintypes.HANDLE()

else:

    class Group:
        def __init__(self, argv: Sequence[str], **options: Any) -> None:
            self.leader = subprocess.Popen(argv, **cleanup.DETACHED, **options)
            cleanup.guard(self.leader.pid)

        def kill(self) -> None:
            for member in family(self.leader):  # also those that have left the group
                with contextlib.suppress(psutil.Error):
                    member.kill()
            with contextlib.suppress(OSError):
                os.killpg(self.leader.pid, signal.SIGKILL)  # also those whose parent has gone

        def close(self) -> None:
            cleanup.release(self.leader.pid)


def family(leader: subprocess.Popen[Any]) -> list[psutil.Process]:
    """A process that still runs, and its descendants."""
    if leader.poll() is None:
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(leader.pid)
            return [root, *root.children(recursive=True)]
    return []
