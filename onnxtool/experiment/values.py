"""Holds the value of every tensor of a run, on disk once they outgrow memory."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxtool.core import cleanup
from onnxtool.core.errors import OutputError
from onnxtool.graph.index import Value

IN_MEMORY = 128 << 20
_SMALL = 1 << 10


class Values(MutableMapping[Any, Any]):
    def __init__(self, in_memory: int | None = None) -> None:
        self._room = IN_MEMORY if in_memory is None else in_memory
        self._items: dict[Hashable, Any] = {}
        self._held = 0
        self._file: Path | None = None
        self.largest = 0  # the bytes of the largest array so far

    def __setitem__(self, value: Hashable, item: Any) -> None:
        size = item.nbytes if isinstance(item, np.ndarray) else 0
        self.largest = max(self.largest, size)
        if size > _SMALL and self._held + size > self._room and item.dtype != object:
            item = self._spill(item)
        else:
            self._held += size
        self._items[value] = item

    def _spill(self, array: np.ndarray[Any, Any]) -> _Spilled:
        self._file = self._file or cleanup.new_folder(self) / "values"
        try:
            with self._file.open("ab") as file:
                offset = file.tell()
                array.tofile(file)
        except OSError as error:
            raise OutputError(
                f"Cannot keep the model's inner tensors: {error}. Use smaller inputs or set TMPDIR."
            ) from error
        return _Spilled(offset, array.dtype, array.shape)

    def __getitem__(self, value: Hashable) -> Any:
        item = self._items[value]
        if isinstance(item, _Spilled) and self._file:
            flat = np.fromfile(self._file, item.dtype, math.prod(item.shape), offset=item.offset)
            return flat.reshape(item.shape)
        return item

    def outline(self, value: Value) -> Any:
        """The value, or something with its `dtype` and `shape` if it would have to be read back."""
        return self._items[value]

    def size(self, values: Iterable[Value]) -> int:
        """The bytes of those of `values` that are here."""
        items = (self._items.get(value) for value in values)
        return sum(
            math.prod(x.shape) * x.dtype.itemsize for x in items if isinstance(x, np.ndarray | _Spilled)
        )

    def __contains__(self, value: object) -> bool:
        return value in self._items

    def __delitem__(self, value: Value) -> None:
        del self._items[value]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class _Spilled(NamedTuple):
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
