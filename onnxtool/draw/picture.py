"""A scene with its words, places and colours: all that SVG and DOT are written from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnxtool.core.errors import InputError
from onnxtool.core.problems import COLUMNS, Problem
from onnxtool.core.sharing import without_paths
from onnxtool.draw import layout, palette
from onnxtool.draw.cards import TITLE_SIZE, Caption, Marks, Types, Writer, clip, text_width
from onnxtool.draw.groups import Group
from onnxtool.draw.overlay import Overlay, Scale
from onnxtool.draw.scene import Box, Link, Scene
from onnxtool.graph.graph import Graph
from onnxtool.graph.index import Node

TINT = 0.17


@dataclass(slots=True)
class Look:
    tone: str = palette.NEUTRAL
    tint: float = 0.07
    badge: str = ""  # an overlay's value, so that colour is not the only sign
    shares: dict[str, int] = field(default_factory=dict)  # a group's nodes by tone
    problems: int = 0


def findings_of(problems: Any) -> list[Problem]:
    """The rows of a result, of a `problems` table, or of a list."""
    problems = getattr(problems, "findings", problems)
    if hasattr(problems, "columns"):
        if missing := {"node", "message"} - set(problems.columns):
            raise InputError(f"A problems table needs the column {min(missing)!r}.")
        table = problems.reindex(columns=COLUMNS).astype(object)
        problems = [Problem(**row) for row in table.where(table.notna(), None).to_dict("records")]
    found = list(problems) if isinstance(problems, Iterable) else [] if problems is None else [problems]
    if not all(isinstance(problem, Problem) for problem in found):
        raise InputError("Give a result, such as that of `check`, or its `problems` table.")
    return found


def marks_of(graph: Graph, problems: Iterable[Problem]) -> dict[Node, list[Problem]]:
    marks: dict[Node, list[Problem]] = {}
    for problem in problems:
        if problem.node is not None:
            if not 0 <= problem.node < len(graph.nodes):
                raise InputError(
                    f"{graph.name} has no node {problem.node}: these problems are another model's."
                )
            marks.setdefault(graph.nodes[int(problem.node)], []).append(problem)
    return marks


class Picture:
    def __init__(
        self, scene: Scene, types: Types, marks: Marks, overlay: Overlay | None = None, caption: Caption = ()
    ) -> None:
        self.scene, self.marks, self.overlay, self.caption = scene, marks, overlay, caption
        self.writer = Writer(scene.tree, types, marks)
        self.cards = {box: self.writer.card(box) for box in scene.boxes.values()}
        self.numbers = (
            {box: overlay.number(box.members) for box in self.cards} if overlay and overlay.numeric else {}
        )
        known = (number for number in self.numbers.values() if number is not None)
        self.scale = Scale(known, linear=bool(overlay and overlay.linear))
        self._families: set[str] = set()
        self.looks = {box: self._look(box) for box in self.cards}

    def _look(self, box: Box) -> Look:
        look = Look(problems=sum(node in self.marks for node in box.members) if self.marks else 0)
        if not box.members:
            return look
        if not self.overlay:
            drawn = (node for node in box.members if node not in self.scene.tree.host or node is box.node)
            families = Counter(map(palette.family, drawn))
            self._families |= families.keys()
            look.shares = {tone: families[name] for name, tone in palette.TONES.items() if name in families}
            if box.node:
                look.tone, look.tint = palette.TONES[palette.family(box.node)], TINT
        elif self.overlay.numeric:
            if number := self.numbers[box]:
                look.tone, look.tint = palette.HEAT, 0.06 + 0.5 * self.scale.level(number)
                look.badge = self.overlay.label(number)
            if not self.overlay.unknown.isdisjoint(box.members):  # a part must not pass for the total
                look.badge = f"≥ {look.badge}" if number else "?"
        elif kinds := Counter(self.overlay.of(box.members)):
            tones = self.overlay.tones
            look.shares = {tone: kinds[kind] for kind, tone in tones.items() if kind in kinds}
            if len(kinds) == 1 or not box.group:
                kind = next(iter(kinds))
                look.tone, look.tint, look.badge = (
                    tones.get(kind, palette.NEUTRAL),
                    0.3,
                    clip(without_paths(kind), 16),
                )
        return look

    def is_border(self, link: Link) -> bool:
        crossings = self.overlay.crossings if self.overlay else {}
        return any(v in crossings and not crossings[v].isdisjoint(link.target.members) for v in link.values)

    @property
    def legend(self) -> dict[str, Any]:
        if not self.overlay:
            title, keys = (
                "",
                [(n, tone, TINT * 2) for n, tone in palette.TONES.items() if n in self._families],
            )
        elif self.overlay.numeric:
            ends = {self.overlay.label(self.scale.low): 0.06, self.overlay.label(self.scale.high): 0.56}
            title = self.overlay.title + " (log scale)" * self.scale.logarithmic
            keys = [(text, palette.HEAT, tint) for text, tint in ends.items()]
        else:
            title, keys = (
                self.overlay.title,
                [(clip(without_paths(k), 24), tone, 0.3) for k, tone in self.overlay.tones.items()],
            )
            if self.overlay.crossings:
                keys.append(("border", palette.BORDER, 1.0))
        return {
            "title": clip(without_paths(title), 120),
            "keys": keys + [("problem", palette.BAD, 1.0)] * bool(self.marks),
        }

    def contents(self) -> dict[Group | None, list[Box | Group]]:
        """What lies directly in each frame; None is the page."""
        inside: dict[Group | None, list[Box | Group]] = defaultdict(list)
        for box in self.cards:
            inside[box.frame].append(box)
        for group in self.scene.frames:
            inside[None if group.parent is self.scene.folding.root else group.parent].append(group)
        return inside

    @cached_property
    def layout(self) -> layout.Layout:
        inside = self.contents()

        def statement(item: Box | Group) -> str:
            if isinstance(item, Box):
                return layout.box(item.key, self.cards[item].width, self.cards[item].height)
            width = text_width(self.writer.frame_title(item), TITLE_SIZE, bold=True) + 24
            return layout.frame(item.key, width, [statement(child) for child in inside[item]])

        # A link with no rival at either end is held straight, so that chains read as columns.
        outs, ins = (Counter(getattr(link, end) for link in self.scene.links) for end in ("source", "target"))
        links = [
            layout.link(
                n,
                link.source.key,
                link.target.key,
                1 + 2 * (outs[link.source] == 1) + 2 * (ins[link.target] == 1),
            )
            for n, link in enumerate(self.scene.links)
        ]
        return layout.lay_out(" ".join([*map(statement, inside[None]), *links]))
