"""`diff`: which nodes were added, removed and changed between two models."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxtool.core import files, progress, wiring
from onnxtool.core.display import count
from onnxtool.core.errors import InputError
from onnxtool.core.result import Result
from onnxtool.diagnose.diff.changes import Change, changes
from onnxtool.diagnose.diff.picture import counterparts, listing, paint
from onnxtool.draw.page import document, graph_data
from onnxtool.draw.rows import table_data
from onnxtool.draw.view import View
from onnxtool.graph.content import Content
from onnxtool.graph.pairing import Pairs, pair
from onnxtool.model import Model, load

if TYPE_CHECKING:
    import pandas as pd

_LISTED = 30  # more changes than this are shown by op, not one by one


class Diff(Result):
    """`changes`, their `summary`, and `pairs`. It is `ok` if nothing changed."""

    _is_verdict = False

    def __init__(
        self, before: Model, after: Model, rows: list[Change], pairs: dict[int, int], notes: Iterable[str]
    ) -> None:
        nodes = Counter(
            change
            for change, *_ in {(r.change, r.node_before, r.node_after) for r in rows if r.op is not None}
        )
        counts = [f"{nodes[word]:,} {word}" for word in ("added", "removed", "changed") if nodes[word]]
        parts = [f"nodes: {', '.join(counts)}"] if counts else []
        if others := sum(row.op is None for row in rows):
            parts.append(f"{count(others, 'change')} to the whole model")
        super().__init__(
            not rows, f"{before.name} → {after.name} · {' · '.join(parts) or 'no changes'}", notes=notes
        )
        self.before = before
        self.after = after
        self.pairs = pairs  # for each node that both have, its id in `after` by its id in `before`
        self._rows = rows

    @cached_property
    def changes(self) -> pd.DataFrame:
        """A row per added or removed node, and per difference in a changed one."""
        import pandas as pd

        columns = [field.name for field in fields(Change)]
        table = pd.DataFrame(
            [[getattr(row, name) for name in columns] for row in self._rows], columns=columns
        )
        return table.astype({"node_before": "Int64", "node_after": "Int64"})

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The changes, counted by op, most first."""
        import pandas as pd

        counts = Counter((row.change, row.op or "(model)", row.aspect) for row in self._rows)
        rows = [(*key, number) for key, number in counts.most_common()]
        return pd.DataFrame(rows, columns=["change", "op", "aspect", "count"])

    @cached_property
    def _beside(self) -> tuple[dict[int, int], dict[int, int]]:
        """Where to look in `before` for an added node, and in `after` for a removed one."""
        back = {second: first for first, second in self.pairs.items()}
        return counterparts(self.after.graph, back), counterparts(self.before.graph, self.pairs)

    def explore(self, comparison: Any = None) -> Any:
        """The table of changes, under the two models' pictures.

        `comparison` is the result of `compare(after, backend, original=before)`, whose errors colour them.
        """
        return wiring.view_of(self, comparison=comparison)

    def save(self, path: files.PathLike) -> Path:
        """Write both pictures and the table as one `.html` file."""
        if Path(path).suffix.lower() != ".html":
            raise InputError(f"A diff is saved as a web page. End the name {path} in .html.")
        return files.write(path, _page(self), protect=[*self.before.graph.files, *self.after.graph.files])

    def to_dict(self) -> dict[str, Any]:
        facts = {"before": self.before.name, "after": self.after.name}
        return super().to_dict() | facts | {"changes": list(map(asdict, self._rows))}

    def _tables(self) -> list[pd.DataFrame]:
        if len(self._rows) > _LISTED:
            return [self.summary]
        return [self.changes.drop(columns=["node_before", "node_after"])] if self._rows else []


def diff(before: Any, after: Any, *, weights: bool = True) -> Diff:
    """Compare two models node by node. Neither the names of nodes nor their order count as changes.

    With `weights=False`, large weights are compared only by type and shape, and so are not read.
    """
    with progress.shown():
        before, after = load(before), load(after)
        first, second = (Content(model.graph, weights=weights) for model in (before, after))
        pairs = pair(first, second)
        rows = changes(first, second, pairs)
    unread = [f"Some weights were not compared. {reason}" for reason in first.unread | second.unread]
    ids = {node.id: twin.id for node, twin in pairs.nodes.items()}
    return Diff(before, after, rows, dict(sorted(ids.items())), [*unread[:3], *_renamed_ends(pairs)])


def _renamed_ends(pairs: Pairs) -> list[str]:
    """The same model, but code that feeds it by name has to follow."""
    one, other, outputs = pairs.scopes[0]
    ends = [(value, pairs.inputs.get(value)) for value in one.inputs]
    ends += [(one.outputs[i], other.outputs[j]) for i, j in sorted(outputs.items())]
    renamed = [f"{a.name} → {b.name}" for a, b in ends if b and a.name != b.name]
    return [f"Renamed: {', '.join(renamed[:10])}{', …' * bool(renamed[10:])}."] if renamed else []


def _page(diff: Diff) -> str:
    """One HTML file with both pictures and the table, linked. It needs no network."""
    sides = []
    for side, model in (("before", diff.before), ("after", diff.after)):
        view = View(model.graph, on_screen=True)
        paint(view, diff.changes, side)
        sides.append(graph_data(view) | {"title": model.title})
    table, rows = listing(diff.changes)
    data = {
        "title": diff.headline,
        "notes": diff.notes,
        "sides": sides,
        "table": table_data(table, kinds=("change", "op")),
        "rows": rows,
        "pairs": list(diff.pairs.items()),
        "beside": diff._beside,
    }
    return document("diff_page.js", data, diff._repr_html_())
