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


def main() -> None:
    held: set[int | str] = set()
    for line in sys.stdin:
        (held.add if line[0] == "+" else held.discard)(json.loads(line[1:]))
    # Processes go first, or they could write into a folder that is being removed.
    for item in sorted(held, key=lambda item: isinstance(item, str)):
        with contextlib.suppress(OSError):
            if isinstance(item, str):
                (shutil.rmtree if os.path.isdir(item) else os.unlink)(item)
            elif sys.platform == "win32":
                os.kill(item, signal.SIGTERM)
            else:
                os.killpg(item, signal.SIGKILL)


if __name__ == "__main__":
    main()
