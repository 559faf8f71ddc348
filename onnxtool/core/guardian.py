"""A tiny program that outlives its parent just long enough to clean up after it.

It reads `+` and `-` lines that name process groups and paths. When its input closes, which happens
however the parent ends, it removes those that remain. It imports nothing but the standard library.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import time

_PATIENCE = 4.0  # seconds


def main() -> None:
    held: set[int | str] = set()
    for line in sys.stdin:
        (held.add if line[0] == "+" else held.discard)(json.loads(line[1:]))
    # Processes go first, or they could write into a folder that is being removed. Windows ends them itself.
    for group in held:
        if sys.platform != "win32" and isinstance(group, int):
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)
    paths = [path for path in held if isinstance(path, str)]
    deadline = time.monotonic() + _PATIENCE
    # A process takes a moment to die, and until then Windows keeps the files that it has open.
    while (paths := [path for path in paths if not _remove(path)]) and time.monotonic() < deadline:
        time.sleep(0.05)


def _remove(path: str) -> bool:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(path)
    return not os.path.lexists(path)


if __name__ == "__main__":
    main()
