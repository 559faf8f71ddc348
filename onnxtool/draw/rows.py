"""A DataFrame as the plain data that the browser's table takes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from onnxtool.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 200_000
MAX_CELL = 1000


def table_data(
    frame: pd.DataFrame, *, wrap: str | None = None, bar: str | None = None, kinds: Sequence[str] = ()
) -> dict[str, Any]:
    """Rows that agree in the columns `kinds` are counted above the table, and can be shown alone."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A table shows a pandas DataFrame, not a {type(frame).__name__}.")
    shown = frame.head(MAX_ROWS)
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        shown = shown.reset_index(allow_duplicates=True) if len(frame) else shown
    columns = []
    for name, column in shown.items():
        numeric = pd.api.types.is_any_real_numeric_dtype(column)
        present = column.astype(object).where(column.notna(), None).tolist()
        cells = [_number(cell) for cell in present] if numeric else [_text(cell) for cell in present]
        columns.append(
            {"name": str(name), "numeric": numeric, "wrap": name == wrap, "bar": name == bar, "cells": cells}
        )
    return {"columns": columns, "rows": len(shown), "total": len(frame), "kinds": list(kinds)}


def _number(cell: float | None) -> float | str | None:
    # JSON has no infinity; JavaScript's Number() reads these two words.
    return cell if cell is None or math.isfinite(cell) else "-" * (cell < 0) + "Infinity"


def _text(cell: object) -> str:
    if isinstance(cell, list | tuple):
        cell = ", ".join("?" if item is None else str(item) for item in cell)
    text = "" if cell is None else str(cell)
    return text if len(text) <= MAX_CELL else text[:MAX_CELL] + "…"
