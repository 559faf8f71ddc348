"""The table from ops to handlers that serves every converter and the fix rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from onnxtool.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Handler = Callable[..., Any]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Entry:
    op: str
    domain: str
    since: int
    name: str
    handler: Handler


class Registry:
    """Handlers by op, domain and first opset.

    Registering a key again replaces its handler, so a notebook cell can be run twice. With
    `several`, handlers of different names share a key, as the alternative rewrites of one op do.
    """

    def __init__(self, name: str, *, several: bool = False) -> None:
        self.name = name
        self._several = several
        self._entries: dict[tuple[str, str], list[Entry]] = {}

    def register(self, *ops: str, domain: str = "", since: int = 1) -> Callable[[H], H]:
        """A decorator that makes a function the handler of `ops` from opset `since` on."""
        if not ops or not all(isinstance(op, str) and op for op in ops):
            raise InputError('Name the ops that the handler is for, as in @registry.register("Relu").')
        if not isinstance(since, int) or since < 1:
            raise InputError(f"`since` is the first opset of the handler, 1 or more, not {since!r}.")

        def decorate(handler: H) -> H:
            name = getattr(handler, "__name__", type(handler).__name__)
            for op in ops:
                entries = self._entries.setdefault(_key(op, domain), [])
                entries[:] = [e for e in entries if e.since != since or (self._several and e.name != name)]
                entries.insert(0, Entry(*_key(op, domain), since, name, handler))
            return handler

        return decorate

    def candidates(self, op: str, domain: str = "", opset: int | None = None) -> list[Entry]:
        """The entries that apply at `opset`: the highest `since` first, then the latest registered."""
        entries = self._entries.get(_key(op, domain), [])
        return sorted((e for e in entries if opset is None or e.since <= opset), key=lambda e: -e.since)

    def find(self, op: str, domain: str = "", opset: int | None = None) -> Entry | None:
        """The entry with the highest first opset that is not above `opset`."""
        return next(iter(self.candidates(op, domain, opset)), None)

    def remove(self, op: str, *, domain: str = "") -> None:
        """Forget every handler of an op."""
        self._entries.pop(_key(op, domain), None)

    def copy(self) -> Registry:
        twin = Registry(self.name, several=self._several)
        twin._entries = {key: list(entries) for key, entries in self._entries.items()}
        return twin

    def table(self) -> pd.DataFrame:
        import pandas as pd

        rows = sorted((e.op, e.domain, e.since, e.name) for e in self)
        return pd.DataFrame(rows, columns=["op", "domain", "since", "handler"])

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entries in self._entries.values() for entry in entries)

    def __repr__(self) -> str:
        return f"<Registry {self.name!r}: {len(self._entries)} ops>"


def _key(op: str, domain: str) -> tuple[str, str]:
    return op, "" if domain == "ai.onnx" else domain
