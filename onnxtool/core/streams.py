"""Standard streams that take any text, and whose reader may leave, as `head` does."""

import codecs
import contextlib
import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from onnxtool.core.errors import OutputError

_STAND_INS = {
    "✔": "OK",
    "✘": "FAIL",
    "…": "...",
    "×": "x",
    "→": "->",
    "←": "<-",
    "–": "-",
    "−": "-",
    "·": "-",
}
_GONE = (errno.EPIPE, errno.EINVAL)  # Windows reports a closed pipe as the second


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_STAND_INS.get(sign) or ascii(sign)[1:-1] for sign in lacking), error.end


codecs.register_error("onnxtool", _stand_in)


def encodable(text: str) -> str:
    """`text` with stand-ins for the signs that standard output cannot take, as a pipe on Windows cannot."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "onnxtool").decode(encoding)


class _Tolerant:
    """A stream that drops what is written once nobody reads it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> "_Tolerant":
        return _Tolerant(self._stream.buffer)

    def write(self, data: str | bytes) -> int:
        self._attempt(self._stream.write, data)
        return len(data)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *args: object) -> None:
        try:
            action(*args)
        except OSError as error:
            # What is still buffered must go somewhere, or Python fails on it again as it exits.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if error.errno not in _GONE:
                raise OutputError(f"Cannot print: {error.strerror}. Send the output elsewhere.") from error


@contextlib.contextmanager
def tolerant() -> Iterator[None]:
    """Inside this, printing cannot stop the work, unless output that somebody wants is lost."""
    streams = [stream or io.TextIOWrapper(io.BytesIO()) for stream in (sys.stdout, sys.stderr)]
    for stream in streams:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="onnxtool")
    out: Any = _Tolerant(streams[0])
    err: Any = _Tolerant(streams[1])
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield
