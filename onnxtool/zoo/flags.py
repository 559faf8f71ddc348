"""Which compiler flags each model gets."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnxtool.backends.build import split_flags
from onnxtool.core.errors import InputError, did_you_mean
from onnxtool.zoo.entry import Entry
from onnxtool.zoo.find import choose
from onnxtool.zoo.records import Target


def assign(flags: Any, entries: Sequence[Entry], targets: list[Target]) -> dict[str, list[Target]]:
    """The targets of each model that has flags.

    `flags` maps a model's name or a pattern to flags, or to flags by backend. Bare flags are for every model.
    """
    names = [target.name for target in targets]
    words: dict[str, dict[str, tuple[str, ...]]] = {}
    for wanted, given in (flags if isinstance(flags, Mapping) else {"*": flags} if flags else {}).items():
        chosen = choose(entries, str(wanted))
        for name, its in (given if isinstance(given, Mapping) else dict.fromkeys(names, given)).items():
            if name not in names:
                raise InputError(
                    f"There are flags for {name!r}, which is not swept.{did_you_mean(name, names)}"
                )
            more = tuple(split_flags(its))
            for entry in chosen:
                own = words.setdefault(entry.name, {})
                own[name] = own.get(name, ()) + more

    @functools.cache
    def flagged(position: int, flags: tuple[str, ...]) -> Target:
        target = targets[position]
        return replace(target, backend=target.backend.with_flags(flags), flags=flags) if flags else target

    return {
        model: [flagged(i, own.get(name, ())) for i, name in enumerate(names)] for model, own in words.items()
    }
