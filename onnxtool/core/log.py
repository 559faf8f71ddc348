"""What a child process prints: read as it comes, held to a limit, and turned into text."""

import locale
import os
import re
import threading
from collections.abc import Callable

MAX_BYTES = 250_000_000  # what is kept of a log; a job that prints twice as much is ended
_PIECE = 8 << 20
_MARK = os.urandom(16).hex().encode()
# On Windows, a library that prints wide strings, as ONNX Runtime does, puts lines of UTF-16 among the rest.
_WIDE_LINES = re.compile(rb"(?s)((?:(?:[\t\x1b -~]\0){4}(?:[^\n].|\n[^\0]){0,30000}+(?:\n\0)*+)++)")


class Log:
    """A pipe that a thread keeps empty. Unlike a file, it cannot grow between two looks at its size.

    The child prints into `sink`. The thread calls `on_flood` the moment that the limit is passed.
    """

    def __init__(self, on_flood: Callable[[], None]) -> None:
        source, sink = os.pipe()
        self.sink = os.fdopen(sink, "wb", buffering=0)
        self.flooded = False
        self._on_flood = on_flood
        self._data = bytearray()
        self._streamed = 0
        self._changed = threading.Condition()
        self._reader = threading.Thread(target=self._read, args=[source], name="onnxtool-log", daemon=True)

    def start(self) -> None:
        self._reader.start()

    def _read(self, source: int) -> None:
        while data := os.read(source, 1 << 16):
            with self._changed:
                if self.flooded or self.sink.closed:
                    continue
                self._data += data
                if len(self._data) > 2 * MAX_BYTES + len(_MARK):
                    self.flooded = True
                    self._on_flood()
                self._changed.notify()
        os.close(source)

    def catch_up(self) -> None:
        """Wait for all that has been printed so far: it is ahead of a mark that goes into the pipe now."""
        start = len(self._data)
        self.sink.write(_MARK)
        with self._changed:
            self._changed.wait_for(lambda: self.flooded or self._data.find(_MARK, start) >= 0)
            if (mark := self._data.find(_MARK, start)) >= 0:
                del self._data[mark : mark + len(_MARK)]

    def news(self, *, ended: bool) -> str:
        """The next few megabytes of whole lines, and once the job has `ended`, its unfinished line too."""
        with self._changed:
            data, start = self._data, self._streamed
            end = data.find(b"\n", start + _PIECE) + 1
            if not end:
                end = len(data) if ended else max(start, data.rfind(b"\n", start) + 1)
            if data[end : end + 1] == b"\0" and end > start:  # the other half of a wide line break
                end += 1
            self._streamed, piece = end, data[start:end]
        return decode(piece)

    def take(self) -> str:
        """The end of what was printed since the last call."""
        self.catch_up()
        with self._changed:
            data, self._data, self._streamed = self._data, bytearray(), 0
        del data[:-MAX_BYTES]
        return decode(data)

    def close(self) -> None:
        with self._changed:
            self.sink.close()
            self._data = bytearray()


def decode(data: bytes | bytearray) -> str:
    parts = _WIDE_LINES.split(data) if b"\0" in data else [data]
    texts = (part.decode("utf-16-le", "replace") if i % 2 else _narrow(part) for i, part in enumerate(parts))
    return "".join(texts).replace("\r\n", "\n")


def _narrow(data: bytes | bytearray) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:  # a Windows program prints in the system's code page
        return data.decode(locale.getencoding(), "replace")
