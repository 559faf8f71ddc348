"""A row of an op table, as it was understood."""

from __future__ import annotations

from typing import NamedTuple

from onnxtool.backends.tables.cells import Range
from onnxtool.backends.tables.limits import Limit


class Support(NamedTuple):
    """Without `opsets` or `types`, it holds for all."""

    opsets: tuple[Range, ...] = ()
    types: frozenset[str] = frozenset()
    remark: str = ""  # all that the vendor wrote beside the op
    limits: tuple[Limit, ...] = ()  # the parts of the remark that were understood
    unread: tuple[str, ...] = ()  # and the others
    affirmed: bool = False  # the row says yes, or gives opsets or types
