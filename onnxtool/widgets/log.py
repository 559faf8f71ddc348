"""A live log, or any long text, whose lines can be linked to nodes."""

from __future__ import annotations

import re
import threading
from typing import Any

import traitlets

from onnxtool.core.display import html_card, html_details
from onnxtool.draw.frontend import bundle
from onnxtool.widgets.panel import Panel, with_fallback

PAGE_LINES = 500
MAX_LINE = 4000
REFRESH_SECONDS = 0.1
_COLOR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Log(Panel):
    """Shows a page of `text` at a time. `link` gives a line's node, and a click on it sets `selected`.

    Any thread may `append`. The browser hears of it ten times a second at most.
    """

    _esm = bundle("log.js")
    _css = bundle("log.css")

    link = traitlets.Callable(None, allow_none=True)
    selected = traitlets.CInt(None, allow_none=True).tag(sync=True)
    empty = traitlets.Unicode("Nothing has been logged.").tag(sync=True)
    title = traitlets.Unicode().tag(sync=True)
    _page = traitlets.Dict().tag(sync=True)

    def __init__(self, text: str = "", **traits: Any) -> None:
        self._lock = threading.RLock()
        self._lines = [""]  # the last one is not finished
        self._first: int | None = None  # None follows the end
        self._links: dict[str, int | None] = {}
        self._timer: threading.Timer | None = None
        super().__init__(**traits)
        if text:
            self.show(text)

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def append(self, text: str) -> None:
        with self._lock:
            self._lines[-1:] = (self._lines[-1] + text).split("\n")
            if self._timer is None:
                self._timer = threading.Timer(REFRESH_SECONDS, self._refresh)
                self._timer.daemon = True
                self._timer.start()

    def show(self, text: str) -> None:
        """Replace the text, and show it from the top."""
        with self._lock:
            self._lines, self._links = text.split("\n"), {}
            self._on_page(0 if text else None)

    def replace(self, text: str) -> None:
        """Replace the text, and keep the reader's place."""
        with self._lock:
            self._lines = text.split("\n")
            self._refresh()

    def clear(self) -> None:
        self.show("")

    def _node(self, line: str) -> int | None:
        if self.link is not None and line not in self._links:
            node = self.link(line)
            self._links[line] = None if node is None else int(node)
        return self._links.get(line)

    @traitlets.observe("link")
    def _relink(self, _change: object) -> None:
        with self._lock:
            self._links = {}
            self._refresh()

    @traitlets.observe("selected")
    def _turn_to_selected(self, _change: object) -> None:
        with self._lock:
            if self.selected is not None and self.selected not in self._page.get("nodes", ()):
                lines = (n for n, line in enumerate(self._lines) if self._node(line) == self.selected)
                if (number := next(lines, None)) is not None:
                    self._on_page(max(number - 10, 0))

    def _on_page(self, first: int | None) -> None:
        with self._lock:
            self._first = first
            self._refresh()

    def _on_copy(self) -> None:
        self.send({"copy": self.text})

    def _refresh(self) -> None:
        with self._lock, self._showing_errors():
            self._timer = None
            total = len(self._lines) - (not self._lines[-1])
            last = max(total - PAGE_LINES, 0)
            first = last if self._first is None else min(max(self._first, 0), last)
            lines = self._lines[first : min(first + PAGE_LINES, total)]
            self._page = {
                "first": first,
                "total": total,
                "following": self._first is None,
                "lines": [_plain(line) for line in lines],
                "nodes": [self._node(line) for line in lines],
            }

    def _repr_mimebundle_(self, **_: Any) -> Any:
        end = "\n".join(map(_plain, self._lines[-PAGE_LINES:]))
        return with_fallback(self, end, html_card("", html_details("Log", end)))


def _plain(line: str) -> str:
    """What a terminal would leave of a line: no colour codes, and the last state of a progress bar."""
    line = _COLOR_CODE.sub("", line.rstrip("\r").rpartition("\r")[2])
    return line if len(line) <= MAX_LINE else line[:MAX_LINE] + "…"
