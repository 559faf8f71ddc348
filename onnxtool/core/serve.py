"""The worker process's side: take a job from stdin, answer on stdout."""

import errno
import os
import pickle
import sys
from pathlib import Path
from typing import IO

import cloudpickle

from onnxtool.core import cleanup
from onnxtool.core.errors import OnnxToolError, OutputError
from onnxtool.core.privacy import silence_telemetry

_serving = False


def in_worker() -> bool:
    return _serving


def serve() -> None:
    global _serving
    _serving = True
    silence_telemetry()
    cleanup.adopt(Path(os.environ["TMPDIR"]))
    os.chdir(os.environ["TMPDIR"])  # whatever a library drops in its working folder is cleaned up
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the model

    # Native code reads and prints on descriptors 0 and 1, so the conversation moves off them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    while requests.peek(1):
        _send(_answer(pickle.load(requests), replies), replies)


def _answer(request: bytes, replies: IO[bytes]) -> bytes:
    try:
        function, args = pickle.loads(request)
        _send(b"", replies)
        return cloudpickle.dumps(("ok", function(*args), ""))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error = OutputError(f"Cannot write a file: {error.strerror}. Free space or set TMPDIR.")
        ours = error if isinstance(error, OnnxToolError) else None
        return pickle.dumps(("error", ours, str(error) or type(error).__name__))


def _send(reply: bytes, replies: IO[bytes]) -> None:
    pickle.dump(reply, replies)
    replies.flush()
