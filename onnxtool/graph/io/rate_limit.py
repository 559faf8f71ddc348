"""Waits out a server's rate limit, in sight of the user and open to a cancel."""

from __future__ import annotations

import contextlib
import email.utils
import math
import re
import time
from collections.abc import Mapping

from onnxtool.core import progress
from onnxtool.core.errors import ModelError

PAUSES = (2, 8, 30, 90, 180)  # seconds, where the server names none; in all, the hub's window of five minutes
LONGEST = 900
_deadlines: dict[object, float] = {}  # of the waits that are under way, in any thread


class RateLimited(ModelError):
    """The server goes on refusing for too many requests."""


class Patience:
    """The waits of one request."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._pauses = iter(PAUSES)

    def wait(self, headers: Mapping[str, str]) -> None:
        """Wait as long as the headers of a 429 ask."""
        pause, asked = next(self._pauses, None), _asked(headers)
        if pause is None or asked > LONGEST:
            when = f"in {math.ceil(asked / 60)} min" if asked else "later"
            raise RateLimited(
                f"Cannot read {self._address}: the server's rate limit is reached (429). Try again {when}. "
                "Servers allow more to users who are logged in, as with `hf auth login`."
            )
        deadline = _deadlines[self] = time.monotonic() + (asked or pause)
        try:
            with progress.shown():
                while (left := deadline - time.monotonic()) > 0:
                    progress.report(_countdown(left))
                    time.sleep(min(left, 0.1))
        finally:
            del _deadlines[self]


def notice() -> str | None:
    """The countdown of any thread that waits, for a progress line that does not follow that thread."""
    left = max(list(_deadlines.values()), default=0) - time.monotonic()
    return _countdown(left) if left > 0 else None


def _countdown(seconds: float) -> str:
    return f"Waiting {math.ceil(seconds)} s for the server's rate limit"


def _asked(headers: Mapping[str, str]) -> float:
    """The seconds that the server asks for, or 0."""
    if spent := re.search(r";\s*r=0\s*;\s*t=(\d{1,9})", headers.get("RateLimit", "")):
        return int(spent[1]) + 1  # it is rounded down
    after = headers.get("Retry-After", "").strip()
    with contextlib.suppress(ValueError, OverflowError):
        if after.isdecimal():
            return float(int(after))
        return max(0, email.utils.parsedate_to_datetime(after).timestamp() - time.time())
    return 0
